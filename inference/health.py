"""Plain words for what is off in a fit. A healthy fit gets none."""

import math

import torch

from mixzoo.inference.assignment import memberships
from mixzoo.inference.result import Fit
from mixzoo.inference.settings import Settings
from mixzoo.models.rows import Rows

NOT_CONVERGED = "It did not converge"
_FOUND_ONCE = "The best optimum was found by only 1"
_SAMPLE_CELLS = 200_000


class FitWarning(UserWarning):
    """The fit finished, but something about it needs a look."""


def diagnose(fit: Fit, settings: Settings) -> list[str]:
    outcome, problems = fit.outcome, []
    if not outcome.converged and settings.n_steps is None:
        problems.append(f"{NOT_CONVERGED} in {fit.n_steps:,} steps; raise max_steps.")
    if outcome.n_best == 1 < outcome.n_starts and settings.n_steps is None:
        problems.append(
            f"{_FOUND_ONCE} of {outcome.n_starts} starts, so a better one "
            "may exist; raise n_init, or use fewer components."
        )
    most = min(n_outcomes(fit) - 1, math.inf if fit.n_components == 1 else _n_cells(fit))
    if fit.n_parameters > most:
        problems.append(
            f"The model has {fit.n_parameters:,} parameters and the data can identify at most "
            f"{most:,.0f}, so other estimates fit equally well; use fewer components."
        )
    return problems + _look_at_rows(fit)


def in_doubt(fit: Fit) -> bool:
    """Whether the fit may be short of the best optimum."""
    return any(text.startswith((NOT_CONVERGED, _FOUND_ONCE)) for text in fit.warnings)


def n_outcomes(fit: Fit) -> float:
    """How many different rows there could be."""
    logs = [math.log(len(c.levels)) if c.levels else math.inf for c in fit.schema.columns]
    return round(math.exp(sum(logs))) if sum(logs) < 30 else math.inf


def _n_cells(fit: Fit) -> int:
    return fit.n_rows * len(fit.schema.columns)


def _look_at_rows(fit: Fit) -> list[str]:
    size = max(200, _SAMPLE_CELLS // max(fit.layout.n_columns, fit.n_components))
    table = fit.training_data().sample(min(size, 5000))
    rows = Rows.encode(fit.layout, table)
    membership = memberships(rows, fit.theta)[0] * rows.frequency  # [K, N]
    problems = []

    # A posterior mean keeps the prior's share of the weight, whatever the rows say.
    prior = fit.model.weight_concentration
    sizes = (
        fit.theta[:, 0] * fit.n_rows if fit.outcome.phi is None else fit.outcome.phi[:, 0] - prior
    )
    empty = sizes < 0.5
    if empty.any():
        names = ", ".join(map(str, empty.nonzero()[:, 0].tolist()))
        problems.append(f"No row belongs to component {names}; use fewer components.")

    # Two components are one if their log-likelihood ratio hardly varies over their own rows.
    scores = rows.features.scores(rows.layout.coefficients(fit.theta))
    for k in range(1, fit.n_components):
        weights = membership[:k] + membership[k]
        weights = weights / weights.sum(1, keepdim=True)
        ratio = (scores[:k] - scores[k]).clamp(-1e3, 1e3)
        spread = (weights * (ratio - (weights * ratio).sum(1, keepdim=True)) ** 2).sum(1).sqrt()
        twins = torch.nonzero((spread < 0.05) & ~empty[:k] & ~empty[k])
        if len(twins):
            twin = int(twins[0])
            problems.append(f"Components {twin} and {k} are the same; use fewer components.")
            break

    parts = zip(fit.layout.families, table.blocks, fit.layout.split(fit.theta)[1], strict=True)
    for group, (family, block, theta) in zip(fit.schema.groups, parts, strict=True):
        advice = family.advice(block, membership, theta)
        for index, text in list(advice.items())[:1]:
            more = f" The same goes for {len(advice) - 1} more." if len(advice) > 1 else ""
            problems.append(f"Column {group[index].name!r} {text}.{more}")
    return problems
