"""A fit's posterior draws in ArviZ's form, named as in the table of parameters."""

import math
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from mixzoo.analysis import thresholds
from mixzoo.data.covariates import INTERCEPT
from mixzoo.data.errors import InputError
from mixzoo.data.patterns import distinct
from mixzoo.data.sequences.steps import Sequences
from mixzoo.data.table import Table
from mixzoo.inference.result import Fit
from mixzoo.models.markov.batch import SequenceBatch
from mixzoo.models.spaces import Parameters

_SCORES = 1 << 22  # at a time
_TAKEN = "component", "chain", "draw", "row", "coefficient", "term", "origin", "wave"


def arviz_module() -> Any:
    try:
        import arviz
    except ImportError:
        raise InputError("to_arviz needs ArviZ; install it with pip install arviz") from None
    return arviz


def inference_data(fit: Fit, rows: Table | Sequences | None) -> Any:
    """For a fit that has draws. With ``rows``, it holds the log-likelihood of each."""
    assert fit.draws is not None
    draws, groups = fit.draws, {}
    if rows is not None:
        n_draws = math.prod(fit.model.shares(draws).shape[:2])
        stride = math.ceil(n_draws * rows.frequency.sum() / thresholds.MOST_LOG_LIKELIHOODS)
        draws = {name: own[:, ::stride] for name, own in draws.items()}
        groups["log_likelihood"] = {
            "x": _of_sequences(fit, draws, rows)
            if isinstance(rows, Sequences)
            else _log_likelihoods(fit, draws, rows)
        }

    numbers, labels = fit.by_component(draws), fit.labels  # [C, T, K, P]
    clusters = fit.clusters(np.arange(fit.n_components))
    posterior, coords = {"weight": numbers[..., 0]}, {"component": clusters}
    dims = {"weight": ["component"], "x": ["row"]}
    for parameter, own in labels.iloc[1:].groupby("parameter", sort=False):
        # A family of the user's may have a parameter of any name.
        name = str(parameter) + "_" * (parameter in (*dims, *_TAKEN))
        texts = own["column"].where(
            own["level"].isna(), own["column"] + "=" + own["level"].fillna("")
        )
        posterior[name], dims[name] = numbers[..., own.index], ["component", f"{name}_of"]
        coords[f"{name}_of"] = texts.to_numpy(str)
    if fit.model.logit and fit.n_components > 1:
        basis, drawn = fit.model.logit.basis, draws["coefficients"].numpy()
        kept = [r for r in range(len(basis.to_regressors)) if r - 1 not in basis.collinear]
        posterior["coefficient"] = (drawn[:, :, 1:] - drawn[:, :, :1]) @ basis.to_regressors[kept].T
        terms = np.array([INTERCEPT, *(each.name for each in basis.covariates.regressors)])
        dims["coefficient"] = ["against_0", "term"]
        coords |= {"against_0": clusters[1:], "term": terms[kept]}
    for name in fit.model.membership.priors if fit.schema.clock else ():
        posterior[name], dims[name] = draws[name].numpy(), _axes_of(name, draws[name].dim() - 2)
        coords["origin"] = clusters
    return arviz_module().from_dict({"posterior": posterior, **groups}, coords=coords, dims=dims)


def _axes_of(name: str, rank: int) -> list[str]:
    """Of a chain's parameter. Coefficients are on the standard scale."""
    if name.endswith("coefficients"):
        return ["origin", "component", f"{name}_of"][-rank:]
    return [*["origin", "wave"][: rank - 1], "component"]


def _of_sequences(fit: Fit, draws: Parameters, sequences: Sequences) -> NDArray[np.float64]:
    """[C, T, B]"""
    batch, vectors = fit.model.encode(sequences), fit.model.space.flatten(draws)
    assert isinstance(batch, SequenceBatch)
    scores = []
    for some in vectors.flatten(end_dim=1).split(1 + _SCORES // (len(batch) * fit.n_components)):
        of_steps = batch.log_likelihoods(
            batch.feature_map.coefficients(fit.model.space.unflatten(some))
        )
        scores.append(np.add.reduceat(of_steps.numpy(), sequences.firsts, axis=1))
    return np.concatenate(scores).reshape(*vectors.shape[:2], -1)


def _log_likelihoods(fit: Fit, draws: Parameters, rows: Table) -> NDArray[np.float64]:
    """[C, T, N]. A row with a frequency is repeated, for each copy can be left out alone."""
    patterns, place = distinct(rows)
    batch, space = fit.model.encode(patterns), fit.model.space
    vectors = space.flatten(draws)  # [C, T, P]
    width = max(len(batch), batch.feature_map.n_features) * fit.n_components
    scores = [
        batch.responsibilities(space.unflatten(some)).log_evidence[:, 0] + batch.log_base
        for some in vectors.flatten(end_dim=1).split(max(1, _SCORES // width))
    ]
    of_patterns = torch.cat(scores).view(*vectors.shape[:2], -1).numpy()
    return of_patterns[..., place.repeat(rows.frequency.astype(int))]
