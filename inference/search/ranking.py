"""Which of two optima is better. It is the one with the higher objective, but for two flaws.

A component with a density can shrink onto one row, and gain likelihood without being a cluster.
And under any weak prior, a wide table makes each component so costly that the ELBO can be highest
with clear clusters run together and their components empty.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from mixzoo.inference import thresholds
from mixzoo.inference.algorithms.ascent import Ascent
from mixzoo.inference.algorithms.base import Algorithm
from mixzoo.inference.execution.dataset import Dataset
from mixzoo.models.mixture import MixtureModel
from mixzoo.models.part import EMPTY


class Standing(NamedTuple):
    objective: float
    log_likelihood: float
    n_lone: int  # components with a density that hold too few rows to measure it
    n_empty: int
    component_price: float  # in nats, what a component must gain to be more than overfitting
    clear_gain: float  # and what components must gain together to be beyond doubt

    @property
    def is_sound(self) -> bool:
        return not self.n_lone and not self.n_empty


def standings(
    ascent: Ascent, algorithm: Algorithm, model: MixtureModel, data: Dataset, dtype: torch.dtype
) -> list[Standing]:
    """Of each of the ascent's starts."""
    objectives, estimates = ascent.objectives, algorithm.estimate(ascent.states)
    if estimates is ascent.states:  # as in EM, whose steps have already told all
        log_likelihoods, sizes = objectives, model.shares(estimates) * data.patterns.n_rows
    else:
        both = [algorithm.coefficients(ascent.states), data.feature_map.coefficients(estimates)]
        values, statistics = data.e_step(torch.cat(both), dtype)
        log_likelihoods, sizes = values[len(objectives) :], statistics[: len(objectives), :, 0]
    clear_gain = thresholds.CLEAR_GAIN * data.patterns.n_rows * model.membership.leaves_empty
    price = lucky_gain(model, data.patterns.n_rows)
    counts = are_lone(model, sizes / data.row_weight).sum(1), (sizes < EMPTY).sum(1)
    rows = zip(*(own.tolist() for own in (objectives, log_likelihoods, *counts)), strict=True)
    return [Standing._make((*row, price, clear_gain)) for row in rows]


def bic_penalty(model: MixtureModel, n_rows: int) -> float:
    """The nats that BIC asks of one more component."""
    return model.n_parameters_of_component * math.log(n_rows) / 2


def lucky_gain(model: MixtureModel, n_rows: int) -> float:
    """The most that one more component gains by overfitting, or what BIC asks if that is less."""
    return min(model.n_parameters_of_component + thresholds.LUCKY_GAIN, bic_penalty(model, n_rows))


def are_lone(model: MixtureModel, sizes: Tensor) -> Tensor:
    """Which components have a density on rows that it fits exactly, from their sizes [..., K]."""
    return (sizes >= EMPTY) & (sizes < model.rows_fitted_exactly + EMPTY)


def is_better(challenger: Standing, holder: Standing, least_gain: float = 0.0) -> bool:
    if not math.isfinite(challenger.objective + holder.objective):
        return challenger.objective > holder.objective
    if challenger.n_lone != holder.n_lone:
        return challenger.n_lone < holder.n_lone
    if _is_clearly_fuller(holder, challenger):
        return False
    gains = challenger.objective > holder.objective + least_gain
    return gains or _is_clearly_fuller(challenger, holder)


def place_of_best(ends: list[Standing]) -> int:
    order = sorted(range(len(ends)), key=lambda place: -ends[place].objective)
    best = order[0]
    for place in order[1:]:
        best = place if is_better(ends[place], ends[best]) else best
    return best


def _is_clearly_fuller(one: Standing, other: Standing) -> bool:
    n_more, gain = other.n_empty - one.n_empty, one.log_likelihood - other.log_likelihood
    return n_more > 0 and gain > max(n_more * one.component_price, one.clear_gain)
