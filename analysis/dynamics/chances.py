"""The initial distribution and the transitions as tables, with the covariates' effects on them."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from mixzoo.analysis.explaining.coefficients import Coefficients
from mixzoo.analysis.uncertainty.normal_intervals import membership_covariance
from mixzoo.data.covariates import INTERCEPT
from mixzoo.data.errors import InputError
from mixzoo.inference.result import Fit
from mixzoo.models.markov.chain import INITIAL, TRANSITIONS
from mixzoo.models.markov.logit import OF_INITIAL, OF_TRANSITIONS, LogitMarkov
from mixzoo.models.spaces import Parameters

_ENDS = ["sd", "lower", "upper"]


def chance_tables(fit: Fit) -> dict[str, pd.DataFrame]:
    """A move is from an ``origin`` to a ``component``."""
    chain = fit.model.membership
    found = _of_logits(fit, chain) if isinstance(chain, LogitMarkov) else _of_parameters(fit)
    moves = found[TRANSITIONS]
    stays = moves[moves["origin"] == moves["component"]].drop(columns=["origin", "sd"])
    with np.errstate(divide="ignore"):
        steps = {key: 1 / (1 - stays[key]) for key in ("estimate", "lower", "upper")}
    return found | {"stays": stays.assign(**steps).reset_index(drop=True)}


def _of_parameters(fit: Fit) -> dict[str, pd.DataFrame]:
    assert fit.schema.clock is not None
    tables, states = {}, np.arange(fit.n_components)
    for name in (INITIAL, TRANSITIONS):
        estimate = fit.parameters[name]
        axes: dict[str, Any] = {"origin": states} if name == TRANSITIONS else {}
        if estimate.dim() == 3:  # each wave is the one that is entered
            axes["wave"] = fit.schema.clock.waves(1 + estimate.shape[1])[1:]
        axes["component"] = states
        table = pd.MultiIndex.from_product(list(axes.values()), names=list(axes)).to_frame(
            index=False
        )
        table["estimate"] = estimate.flatten().numpy()
        table[_ENDS] = fit.intervals[name].flatten(1).T.numpy() if fit.intervals else np.nan
        tables[name] = table
    return tables


def _of_logits(fit: Fit, chain: LogitMarkov) -> dict[str, pd.DataFrame]:
    """The chances are averaged over the covariates of all first steps, and of all later ones."""
    sequences = fit.training_data().sequences
    assert sequences is not None and sequences.covariates is not None and sequences.kind is not None
    chances, coefficients, tests = [], [], []
    for origin, order, own in _logits(fit, chain):
        is_own = (sequences.wave == 0) == (origin is None)
        counts = np.bincount(sequences.kind, sequences.of_steps * is_own)
        chances.append(own.mean_chances(sequences.covariates, counts))
        table = own.table
        is_known = (table["term"] == INTERCEPT) | table["estimate"].notna()
        coefficients.append(table[is_known & (own.basis.width > 1)].copy())
        tests.append(own.tests[own.tests["comparison"] == "overall"].drop(columns="comparison"))
        for part in chances[-1], coefficients[-1]:
            part["component"] = order[part["component"]]
        for part in chances[-1], coefficients[-1], tests[-1]:
            part.insert(0, "origin", np.nan if origin is None else origin)
    return {
        INITIAL: chances[0].drop(columns="origin"),
        TRANSITIONS: pd.concat(chances[1:]).sort_values(["origin", "component"], ignore_index=True),
        "coefficients": pd.concat(coefficients, ignore_index=True),
        "wald_tests": pd.concat(tests, ignore_index=True),
    }


def _logits(fit: Fit, chain: LogitMarkov) -> Iterator[tuple[int | None, Any, Coefficients]]:
    """Each origin's, in an order of the states that has the reference first: 0, or staying."""
    covariance, places = _covariance(fit, chain)
    for origin in None, *range(fit.n_components):
        name, reference = OF_INITIAL if origin is None else OF_TRANSITIONS, origin or 0
        order = np.array([reference, *(k for k in range(fit.n_components) if k != reference)])

        def own(
            numbers: Parameters, name: str = name, origin: Any = origin, order: Any = order
        ) -> Any:
            of_origin = numbers[name] if origin is None else numbers[name][..., origin, :, :]
            return of_origin.numpy()[..., order, :]

        at = own(places)
        spread = covariance.numpy()[at[:, :, None, None], at]
        draws = None if fit.draws is None else own(fit.draws).reshape(-1, *at.shape)
        yield (
            origin,
            order,
            Coefficients(chain.bases[name], own(fit.parameters), spread, fit.design_df, draws),
        )


def _covariance(fit: Fit, chain: LogitMarkov) -> tuple[Tensor, Parameters]:
    """Of all the chain's coefficients, and the place of each in it."""
    free = chain.prior_unconstrained
    places = free.split(torch.arange(free.width, device="cpu"))
    try:
        return membership_covariance(fit), places
    except InputError:  # there are too many, but the estimates are still of use
        return torch.full([free.width] * 2, torch.nan, dtype=torch.float64, device="cpu"), places
