"""A normal approximation to the posterior that allows for the overlap of clusters.

A mean-field guide acts as if each row's cluster were known, and is too sure. Here the posterior is
approximated at its mode by a normal on the logit or log scale, with the observed information.

On that scale the prior keeps the mode off the boundary, so an estimate of 0 still gets an interval.
The mode is reached from the fit itself, so components never swap labels.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
from scipy.special import betaincinv, gammaincinv, ndtri
from torch import Tensor
from torch.distributions import Distribution, Gamma, constraints

from mixzoo.analysis import thresholds
from mixzoo.analysis.information import standard_deviations
from mixzoo.guides.mean_field import MeanField
from mixzoo.inference.algorithms.ascent import Stopping, ascend
from mixzoo.inference.algorithms.base import Step
from mixzoo.inference.algorithms.cavi import CAVI
from mixzoo.inference.execution.dataset import Dataset
from mixzoo.inference.execution.runtime import isolated
from mixzoo.inference.result import SHARES, Fit
from mixzoo.models.mixture import MixtureModel
from mixzoo.models.spaces import Parameters, limits, stacked, unstacked

_ROWS = 1e-3, 1e15  # that a beta may stand for
_LEAST_COUNT = 0.05  # with less, a central interval would shrink onto the bound


def normal_intervals(
    fit: Fit, model: MixtureModel, data: Dataset, estimate: Parameters
) -> tuple[Parameters, bool]:
    """Each parameter's SD and ends [3, ...], and whether the prior agrees with the estimate."""
    with isolated(device=model.device):
        mode, power = _mode(fit, MeanField(model, data.feature_map), data, estimate)
        sds = standard_deviations(model, data, mode, power)
        ends = {SHARES: limits(constraints.simplex)}
        priors: dict[str, Distribution] = {}
        for family in model.families:
            priors |= {family.prefix + name: own for name, own in family.priors.items()}
            ends |= {family.prefix + n: limits(own) for n, own in family.prior_supports.items()}
        estimate, mode = ({**own, SHARES: model.shares(own)} for own in (estimate, mode))
        intervals = {
            name: _interval(
                estimate[name], mode[name], sds[name], *_floats(ends[name]), priors.get(name)
            )
            for name in ends
        }
    # EM can go where the prior can't, and the posterior then says nothing about its estimates.
    if any(((estimate[n] < low) | (estimate[n] > high)).any() for n, (low, high) in ends.items()):
        return {name: torch.full_like(own, math.nan) for name, own in intervals.items()}, False
    return intervals, power >= thresholds.EM_PRIOR_POWERS[0]


def _floats(ends: tuple[float | Tensor, float | Tensor]) -> tuple[float, float]:
    return float(ends[0]), float(ends[1])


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


def _interval(
    estimate: Tensor, mode: Tensor, sd: Tensor, low: float, high: float, prior: Distribution | None
) -> Tensor:
    """[3, ...]: the SD, and the central 95% of a density with this mode and curvature.

    Near a bound a normal has the wrong skew. A beta is exact for one cluster's probability, and
    so is a gamma for a rate under a gamma prior.
    """
    estimate, mode, sd = estimate.cpu(), mode.cpu(), sd.cpu()
    tails = np.reshape([0.025, 0.975], (2, *[1] * mode.dim()))
    if math.isfinite(width := high - low):
        inside = ((mode - low) / width).clamp(1e-15, 1 - 1e-15).numpy()
        n_rows = (inside * (1 - inside) / (sd / width).square().clamp(min=1e-300).numpy()).clip(
            *_ROWS
        )
        counts = (np.maximum(share * n_rows, _LEAST_COUNT) for share in (inside, 1 - inside))
        ends = low + width * torch.from_numpy(betaincinv(*counts, tails))
        sd = sd.clamp(max=width / 2)
    elif isinstance(prior, Gamma):
        shape = (mode / sd).square().numpy().clip(_LEAST_COUNT, 1e20)
        ends = mode * torch.from_numpy(gammaincinv(shape, tails) / shape)
    else:
        ends = sd * torch.from_numpy(ndtri(tails))
        bound = low if math.isfinite(low) else high
        on_log_scale = bound + (mode - bound) * (ends / (mode - bound)).clamp(max=200).exp()
        ends = on_log_scale if math.isfinite(bound) else mode + ends
    # An estimate on the boundary, where the mode never is, belongs to its own interval.
    return torch.stack([sd, ends[0].minimum(estimate), ends[1].maximum(estimate)])
