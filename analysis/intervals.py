"""Standard deviations and 95% intervals that allow for the overlap of clusters.

A mean-field guide acts as if each row's cluster were known, and is too sure. Here the posterior is
approximated at its mode by a normal on the logit or log scale, with the observed information.

On that scale the prior keeps the mode off the boundary, so an estimate of 0 still gets an interval.
The mode is reached from the fit itself, so components never swap labels.
"""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.distributions import constraints

from mixzoo.analysis import thresholds
from mixzoo.analysis.information import standard_deviations
from mixzoo.data.errors import InputError
from mixzoo.guides.mean_field import MeanField
from mixzoo.inference.algorithms.ascent import Stopping, ascend
from mixzoo.inference.algorithms.base import Step
from mixzoo.inference.algorithms.cavi import CAVI
from mixzoo.inference.assignment import Scorer
from mixzoo.inference.execution.dataset import Dataset
from mixzoo.inference.execution.runtime import isolated
from mixzoo.inference.result import SHARES, Fit
from mixzoo.models.spaces import Parameters, limits, stacked, unstacked

_Z = 1.959963984540054  # of a 95% interval


def is_routine(fit: Fit) -> bool:
    """Whether intervals take no more than a few seconds."""
    work = fit.training_data().n_patterns * max(fit.n_parameters, 100) ** 2
    return (
        fit.n_parameters <= thresholds.ROUTINE_PARAMETERS
        and work <= thresholds.ROUTINE_INTERVAL_WORK
    )


def with_intervals(fit: Fit) -> Fit:
    if fit.intervals is not None:
        return fit
    if fit.n_parameters > thresholds.MOST_PARAMETERS:
        raise InputError(
            f"intervals are limited to {thresholds.MOST_PARAMETERS:,} parameters, "
            f"and the model has {fit.n_parameters:,}"
        )
    scorer, patterns = Scorer(fit), fit.training_data()
    model = scorer.model
    with isolated(device=scorer.device):
        data = Dataset(model.feature_map(patterns), patterns)
        mode, power = _mode(fit, MeanField(model, data.feature_map), data, scorer.parameters)
        sds = standard_deviations(model, data, mode, power)
        ends = {SHARES: limits(constraints.simplex)}
        for family in model.families:
            ends |= {family.prefix + n: limits(own) for n, own in family.prior_supports.items()}
        estimate, mode = ({**own, SHARES: model.shares(own)} for own in (scorer.parameters, mode))
        intervals = {
            name: _interval(estimate[name], mode[name], sds[name], *map(float, ends[name]))
            for name in ends
        }
    # EM can go where the prior can't, and the posterior then says nothing about its estimates.
    if any(((estimate[n] < low) | (estimate[n] > high)).any() for n, (low, high) in ends.items()):
        intervals = {name: torch.full_like(own, math.nan) for name, own in intervals.items()}
    return replace(fit, intervals=intervals)


def _mode(
    fit: Fit, mean_field: MeanField, data: Dataset, estimate: Parameters
) -> tuple[Parameters, float]:
    """The posterior's mode, and the power of the prior under which it is that."""
    for power in thresholds.EM_PRIOR_POWERS if fit.method == "em" else (1.0,):
        mode = _PosteriorMode(mean_field, data, power=power).find(estimate)
        at_mode = data.e_step(data.feature_map.coefficients(stacked(mode))).log_likelihood
        # For EM the prior only keeps the mode off the boundary, at under a nat for each parameter.
        if fit.log_likelihood - float(at_mode) < fit.n_parameters + 1:
            break
    return mode, power


@dataclass
class _PosteriorMode(CAVI):
    """EM for the log-posterior on the unconstrained scale, with the prior raised to ``power``.

    Its M-step is the guide's: on that scale, a conjugate posterior's mode is its mean.
    """

    power: float = 1.0

    def step(self, state: Parameters, starts: Tensor | None = None) -> Step:
        parameters = self.estimate(state)
        value, statistics = self.data.e_step(self.data.feature_map.coefficients(parameters))
        for part in self.mean_field.model.parts:
            log_prior = part.prior_unconstrained.log_prior(
                part.prior_unconstrained.free(part.own(parameters))
            )
            value = value + self.power * log_prior.reshape(len(value), -1).sum(-1)
        return Step(value, self.mean_field.update(statistics / self.power, state), {})

    def find(self, estimate: Parameters) -> Parameters:
        statistics = self.data.e_step(
            self.data.feature_map.coefficients(stacked(estimate))
        ).statistics
        start = self.mean_field.start(statistics / self.power, stacked(estimate))
        by_size = thresholds.MODE_TOLERANCE_PER_PATTERN * self.data.patterns.n_patterns
        stopping = Stopping(
            max(thresholds.MODE_TOLERANCE, by_size), thresholds.MODE_STEPS, record=False
        )
        return unstacked(self.estimate(ascend(self, start, stopping).states))


def _interval(estimate: Tensor, mode: Tensor, sd: Tensor, low: float, high: float) -> Tensor:
    """[3, ...]: the SD, and an interval that is symmetric on the logit or log scale."""
    reach = _Z * torch.stack([-sd, sd])
    if math.isfinite(high - low):
        inside = ((mode - low) / (high - low)).clamp(1e-15, 1 - 1e-15)
        logits = inside.logit() + reach / ((high - low) * inside * (1 - inside))
        ends, sd = low + (high - low) * logits.sigmoid(), sd.clamp(max=(high - low) / 2)
    elif math.isfinite(bound := low if math.isfinite(low) else high):
        ends = bound + (mode - bound) * (reach / (mode - bound)).clamp(max=200).exp()
    else:
        ends = mode + reach
    # An estimate on the boundary, where the mode never is, belongs to its own interval.
    return torch.stack([sd, ends[0].minimum(estimate), ends[1].maximum(estimate)]).cpu()
