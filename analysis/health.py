"""Plain words for what is off in a fit. A healthy fit gets none."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from mixzoo.analysis import thresholds
from mixzoo.analysis.dynamics.separation import doubts_of_chain
from mixzoo.analysis.explaining import separation
from mixzoo.data.blocks import dense
from mixzoo.data.errors import first_few
from mixzoo.data.table import Table
from mixzoo.inference.assignment import Scorer
from mixzoo.inference.result import Fit
from mixzoo.inference.search.ranking import are_lone
from mixzoo.inference.settings import Method, Settings
from mixzoo.models.families.forms import FittedBlock
from mixzoo.models.markov.logit import LogitMarkov
from mixzoo.models.mixture import MixtureModel
from mixzoo.models.part import EMPTY


class FitWarning(UserWarning):
    """The fit finished, but something about it needs a look."""


class NotConverged(FitWarning):
    """The fit ran out of steps."""

    @classmethod
    def after(cls, n_steps: int) -> "NotConverged":
        return cls(f"It did not converge in {n_steps:,} steps; raise max_steps.")

    @classmethod
    def of(cls, fit: Fit) -> "NotConverged":
        if fit.mixing is None:
            return cls.after(fit.n_steps)
        return cls(
            f"The chains did not mix in {fit.n_steps:,} steps (R-hat {fit.r_hat:.3f}, ESS "
            f"{fit.ess:,.0f}); allow more steps. Chains mix slowly if clusters overlap much, or "
            "if K is more than the data holds."
        )


class LoneOptimum(FitWarning):
    """Only one start found the best optimum."""


_OUTWEIGHED = ", for no further cluster outweighs its prior; EM and BIC can tell if there is one"


def diagnosed(fit: Fit, settings: Settings) -> Fit:
    """The fit with its warnings."""
    warnings: list[Warning] = []
    if not fit.converged and (settings.n_steps is None or fit.method == "mcmc"):
        warnings.append(NotConverged.of(fit))
    if fit.n_best == 1 < fit.n_starts and settings.n_steps is None:
        more = "" if settings.n_init == "auto" else "raise n_init, or "
        warnings.append(
            LoneOptimum(
                f"The best optimum was found by only 1 of {fit.n_starts} starts, so a better one "
                f"may exist; {more}see if another seed gives the same clusters."
            )
        )
    n_cells = math.inf if fit.n_components == 1 else fit.n_rows * len(fit.schema.columns)
    is_cap = fit.model.membership.leaves_empty and fit.method != "em"  # K is only the most
    n_steps = min(fit.schema.clock.n_waves, 20) if fit.schema.clock else 1
    most = min((n_outcomes(fit) ** n_steps - 1) * fit.model.membership.n_features, n_cells)
    if not is_cap and fit.n_parameters > most:
        warnings.append(
            FitWarning(
                f"The model has {fit.n_parameters:,} parameters and the data can identify at most "
                f"{most:,.0f}, so other estimates fit equally well; use fewer components."
            )
        )
    texts = [*_look_at_rows(fit, is_cap), *_look_at_covariates(fit), *_look_at_weights(fit)]
    return replace(fit, warnings=(*warnings, *map(FitWarning, texts)))


def unused_prior(
    model: MixtureModel, prior: Mapping[str, Any] | None, methods: Sequence[Method]
) -> list[Warning]:
    """Warnings for the parts of the user's prior that no estimate will follow."""
    prior, found = prior or {}, list[Warning]()
    of_membership = {model.membership.name, *model.membership.priors}
    for name in sorted(prior.keys() - {part.name for part in model.families} - of_membership):
        found.append(FitWarning(f"No column has the {name} family, so its prior is not used."))
    of_families = any(set(prior.get(own.name, ())) - set(own.settable) for own in model.families)
    if "em" in methods and model.membership.leaves_empty:
        found.append(
            FitWarning("EM has no prior, so under stick-breaking it uses every component.")
        )
    elif set(methods) == {"em"} and (of_families or of_membership & prior.keys()):
        text = "EM finds the maximum likelihood, so the prior shapes only its intervals."
        found.append(FitWarning(text))
    return found


def in_doubt(fit: Fit) -> bool:
    """Whether the fit may be short of the best optimum."""
    return any(isinstance(warning, NotConverged | LoneOptimum) for warning in fit.warnings)


def n_outcomes(fit: Fit) -> float:
    """How many different rows there could be."""
    logs = [math.log(len(c.levels)) if c.levels else math.inf for c in fit.schema.columns]
    return round(math.exp(sum(logs))) if sum(logs) < 30 else math.inf


def _look_at_weights(fit: Fit) -> Iterator[str]:
    design = fit.training_data().design
    if design is not None and design.effect_of_weights > thresholds.MOST_EFFECT_OF_WEIGHTS:
        yield (
            f"The sampling weights are so unequal that the {fit.n_rows:,} rows are worth about "
            f"{fit.n_rows / design.effect_of_weights:,.0f}; check the largest, or trim them."
        )


def _look_at_covariates(fit: Fit) -> list[str]:
    if isinstance(fit.model.membership, LogitMarkov):
        return list(doubts_of_chain(fit, fit.model.membership))
    if fit.model.logit is None:
        return []
    scorer, coefficients = Scorer(fit), fit.parameters["coefficients"].numpy()

    def members(table: Table) -> NDArray[np.float64]:
        return np.vstack([scorer.probabilities(own) for own in scorer.batches([table])]).T

    patterns = fit.training_data()
    return separation.doubts(
        fit.model.logit.basis, coefficients, patterns, members, patterns.design
    )


def _look_at_rows(fit: Fit, is_cap: bool) -> Iterator[str]:
    size = thresholds.CHECKED_CELLS // max(len(fit.schema.columns), fit.n_components)
    batch = fit.model.encode(
        fit.training_data().sample(int(np.clip(size, *thresholds.CHECKED_ROWS)))
    )
    sizes = torch.tensor(fit.sizes, device="cpu")
    empty = sizes < EMPTY
    scores = batch.log_joint(fit.parameters)  # [K, N]
    among_used = scores.masked_fill(empty[:, None], -math.inf)
    responsibilities = fit.model.membership.responsibilities(among_used, batch.counts).values

    if is_cap and fit.method == "svi" and not empty.any():
        yield "Stick-breaking uses every component, and may want more; raise n_components."
    elif not is_cap and empty.any():
        names = first_few(map(str, empty.nonzero()[:, 0].tolist()), 12)
        cause = "; use fewer components" if fit.method == "em" else _OUTWEIGHED
        yield f"No row belongs to component {names}{cause}."
    # Its prior adds a row to each component of a fit by MCMC.
    if not is_cap and (lone := are_lone(fit.model, sizes - float(fit.method == "mcmc"))).any():
        yield f"Component {int(lone.int().argmax())} holds " + (
            "a single row; look for an outlier."
            if fit.model.rows_fitted_exactly == 1
            else "too few rows for a covariance of its own; use fewer components, or a tied one."
        )

    # Two components are one if their log-likelihood ratio hardly varies over their own rows.
    for k in range(1, 1 if is_cap else fit.n_components):
        weights = responsibilities[:k] + responsibilities[k]
        weights = weights / weights.sum(1, keepdim=True)
        ratio = (scores[:k] - scores[k]).clamp(-1e3, 1e3)
        spread = (weights * (ratio - (weights * ratio).sum(1, keepdim=True)) ** 2).sum(1).sqrt()
        twins = torch.nonzero((spread < thresholds.TWINS) & ~empty[:k] & ~empty[k])
        if len(twins):
            yield f"Components {int(twins[0])} and {k} are the same; use fewer components."
            break

    for place, family in enumerate(fit.model.families):
        values, exposure = dense(batch.table.blocks[place]), batch.table.exposures.get(place)
        own, is_alone = family.own(fit.parameters), len(fit.schema.columns) == 1
        fitted = FittedBlock(values, exposure, responsibilities, own, is_alone)
        advice = batch.feature_map.family_forms[place].advice(fitted) | family.caveats(fitted)
        for index, text in list(advice.items())[:1]:
            more = f" The same goes for {len(advice) - 1} more." if len(advice) > 1 else ""
            yield f"Column {family.columns[index]!r} {text}.{more}"
