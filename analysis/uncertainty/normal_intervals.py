"""A normal approximation to the posterior that allows for the overlap of clusters.

A mean-field guide acts as if each row's cluster were known, and is too sure. Here the posterior is
approximated at its mode by a normal on the logit or log scale, with the observed information.

On that scale the prior keeps the mode off the boundary, so an estimate of 0 still gets an interval.
The mode is reached from the fit itself, so components never swap labels.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from scipy.special import betaincinv, gammaincinv, ndtr, ndtri
from torch import Tensor
from torch.distributions import Distribution, Gamma, constraints

from mixzoo.analysis import thresholds
from mixzoo.analysis.describing import profile
from mixzoo.analysis.describing.profile import PROFILE
from mixzoo.analysis.uncertainty.chain_information import ChainInformation
from mixzoo.analysis.uncertainty.information import Information, Spread
from mixzoo.analysis.uncertainty.wald import critical_value
from mixzoo.data.errors import InputError
from mixzoo.data.patterns import Patterns
from mixzoo.guides.mean_field import MeanField
from mixzoo.inference.algorithms.ascent import Stopping, ascend
from mixzoo.inference.algorithms.base import Step
from mixzoo.inference.algorithms.cavi import CAVI
from mixzoo.inference.assignment import Scorer
from mixzoo.inference.execution.runtime import isolated
from mixzoo.inference.execution.sequence_dataset import dataset_for
from mixzoo.inference.result import Fit
from mixzoo.models.markov.chain import INITIAL, TRANSITIONS
from mixzoo.models.matrices import diagonal
from mixzoo.models.membership.base import SHARES
from mixzoo.models.part import normalized
from mixzoo.models.spaces import Parameters, limits, stacked, unstacked

_ROWS = 1e-3, 1e15  # that a beta may stand for
_LEAST_COUNT = 0.05  # with less, a central interval would shrink onto the bound


def n_places(fit: Fit) -> int:
    """The parameters, with those that are shared counted for each component."""
    of_cells = sum(family.n_parameters(1) for family in fit.model.families)
    return fit.model.membership.n_parameters + fit.n_components * of_cells


def refuse_if_too_large(fit: Fit) -> None:
    if (size := n_places(fit)) > thresholds.MOST_PARAMETERS:
        raise InputError(
            f"intervals are limited to {thresholds.MOST_PARAMETERS:,} parameters, "
            f"and the model has {size:,}"
        )


def information_of(
    fit: Fit, patterns: Patterns, powers: Sequence[float] = thresholds.EM_PRIOR_POWERS
) -> Information:
    """At the posterior's mode. For EM, the prior has the first power that the data agrees with."""
    scorer = Scorer(fit)
    model = scorer.model
    data = dataset_for(model, patterns)
    with isolated(device=model.device):
        mean_field = MeanField(model, data.feature_map)
        for power in powers if fit.method == "em" else (1.0,):
            mode = _PosteriorMode(mean_field, data, power=power).find(scorer.parameters)
            at_mode, statistics = data.e_step(data.feature_map.coefficients(stacked(mode)))
            # For EM the prior only keeps the mode off the boundary, at under a nat a parameter.
            if fit.log_likelihood - float(at_mode) < fit.n_parameters + 1:
                break
        if model.membership.keeps_shares:
            mode = {**mode, SHARES: normalized(statistics[0, :, 0])}
        return (ChainInformation if fit.schema.clock else Information)(model, data, mode, power)


def membership_covariance(fit: Fit) -> Tensor:
    """Of the membership's coefficients, flattened: from the draws, or else from the information."""
    if fit.draws is not None:
        draws = fit.model.membership.prior_unconstrained.join(fit.draws).flatten(end_dim=1)
        return draws.T.cov().reshape(draws.shape[1], -1)
    refuse_if_too_large(fit)
    information = information_of(fit, fit.training_data(), thresholds.COEFFICIENT_PRIOR_POWERS)
    return information.spread().of_membership.cpu()


def normal_intervals(fit: Fit, information: Information) -> tuple[Parameters, bool]:
    """Each parameter's SD and ends [3, ...], and whether the prior agrees with the estimate."""
    chances = [SHARES, *fit.parameters.keys() & {INITIAL, TRANSITIONS}]
    ends = dict.fromkeys(sorted(chances, reverse=True), limits(constraints.simplex))
    priors: dict[str, Distribution] = {}
    for family in fit.model.families:
        priors |= {family.prefix + name: own for name, own in family.priors.items()}
        ends |= {family.prefix + n: limits(own) for n, own in family.prior_supports.items()}
    estimate, intervals = fit.parameters, {}
    spread = information.spread()
    sds, of_model = spread.sds, information.spread_of_model().sds
    tail = float(ndtr(-critical_value(fit.design_df)))
    for name, (low, high) in ends.items():
        mode, sd, least = (own[name].cpu() for own in (information.mode, sds, of_model))
        on_a_bound = torch.minimum(mode - low, high - mode) < thresholds.NEAR_BOUND * least
        sd = sd.maximum(least * on_a_bound)
        bounds = float(low), float(high)
        intervals[name] = _interval(estimate[name], mode, sd, bounds, priors.get(name), tail)
        if name in fit.model.space.covariances:  # whose variances are positive
            variances = diagonal(estimate[name]), diagonal(mode), diagonal(sd)
            diagonal(intervals[name]).copy_(_interval(*variances, (0, math.inf), None, tail))
    intervals[PROFILE] = _of_profile(fit, information, spread, tail)
    # EM can go where the prior can't, and the posterior then says nothing about its estimates.
    if any(((estimate[n] < low) | (estimate[n] > high)).any() for n, (low, high) in ends.items()):
        return {name: torch.full_like(own, math.nan) for name, own in intervals.items()}, False
    return intervals, information.power >= thresholds.EM_PRIOR_POWERS[0]


def _of_profile(fit: Fit, information: Information, spread: Spread, tail: float) -> Tensor:
    """[3, K, P], by the delta method."""
    blocks = zip(information.model.families, fit.schema.groups, strict=True)
    with isolated(device=information.model.device):
        found = [
            information.derived(partial(profile.candidates, family, group), index, spread)
            for index, (family, group) in enumerate(blocks)
        ]
    mode, sd = (profile.at_points(fit.schema, own).cpu() for own in zip(*found, strict=True))
    estimate, by_bounds = profile.profile_at(fit, fit.parameters), dict[Any, list[int]]()
    for place, point in enumerate(profile.points_of(fit.schema.stored_columns)):
        by_bounds.setdefault((point.low, point.high), []).append(place)
    intervals = estimate.new_empty(3, *estimate.shape)
    for bounds, at in by_bounds.items():
        intervals[..., at] = _interval(estimate[:, at], mode[:, at], sd[:, at], bounds, None, tail)
    return intervals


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
        by_size = thresholds.MODE_TOLERANCE_PER_PATTERN * self.data.n_patterns
        stopping = Stopping(
            max(thresholds.MODE_TOLERANCE, by_size), thresholds.MODE_STEPS, record=False
        )
        return unstacked(self.estimate(ascend(self, start, stopping).states))


def _interval(
    estimate: Tensor,
    mode: Tensor,
    sd: Tensor,
    bounds: tuple[float, float],
    prior: Distribution | None,
    tail: float,
) -> Tensor:
    """[3, ...]: the SD, and the central 95% of a density with this mode and curvature.

    Near a bound a normal has the wrong skew. A beta is exact for one cluster's probability, and
    so is a gamma for a rate under a gamma prior.
    """
    low, high = bounds
    tails = np.reshape([tail, 1 - tail], (2, *[1] * mode.dim()))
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
