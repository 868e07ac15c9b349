"""Standard deviations and 95% intervals: from a normal approximation, or else from the sampler.

The approximation takes a moment, and is right when the clusters are sharp. When the rows leave the
weights in doubt, the posterior is skewed and has long ridges, which only draws can follow.
"""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from mixzoo.analysis import thresholds
from mixzoo.analysis.describing.profile import PROFILE, interval_of_profile
from mixzoo.analysis.health import FitWarning
from mixzoo.analysis.uncertainty.normal_intervals import (
    information_of,
    n_places,
    normal_intervals,
    refuse_if_too_large,
)
from mixzoo.inference.assignment import Scorer
from mixzoo.inference.execution.dataset import Dataset
from mixzoo.inference.execution.monitor import Monitor
from mixzoo.inference.result import Fit
from mixzoo.inference.sampling.chains import Goal, n_chains_for, sample, sweep_work
from mixzoo.inference.sampling.mcmc import intervals_from
from mixzoo.inference.sampling.relabelling import Relabeller
from mixzoo.models.markov.chain import INITIAL, TRANSITIONS
from mixzoo.models.membership.base import SHARES
from mixzoo.models.spaces import Parameters, stacked


def is_routine(fit: Fit) -> bool:
    """Whether the normal approximation takes no more than a few seconds. Sampling has a limit."""
    patterns = fit.training_data()
    work = patterns.n_patterns * max(n_places(fit), 100) ** 2
    if patterns.sequences is not None:  # two passes for each parameter
        work = (
            thresholds.WORK_PER_STEP * patterns.sequences.n_steps * fit.n_components * n_places(fit)
        )
    return fit.intervals is not None or (
        n_places(fit) <= thresholds.ROUTINE_PARAMETERS and work <= thresholds.ROUTINE_INTERVAL_WORK
    )


def all_with_intervals(fits: Sequence[Fit], monitor: Monitor) -> list[Fit]:
    """For fits of one model by several methods. They have one posterior, so they share draws."""
    done = {fit: fit for fit in fits if fit.intervals is not None}
    for fit in fits:
        sampled = next((own for own in done.values() if own.interval_ess is not None), None)
        done[fit] = with_intervals(fit, monitor, sampled)
    return [done[fit] for fit in fits]


def with_intervals(fit: Fit, monitor: Monitor | None = None, sampled: Fit | None = None) -> Fit:
    """``sampled`` is a fit of the same model whose intervals came from the sampler."""
    if fit.intervals is not None:
        return fit
    refuse_if_too_large(fit)
    information = information_of(fit, fit.training_data())
    intervals, follows_prior = normal_intervals(fit, information)
    scorer, data, shares_sd = Scorer(fit), information.data, intervals[SHARES][0]
    if fit.design_df is not None:  # whose own effect is no sign of overlap
        shares_sd = information.spread_of_model().sds[SHARES].cpu()
    model = scorer.model
    del information
    # The sampler always follows the prior, and EM's estimates may lie far from it.
    if not follows_prior or _can_be_trusted(fit, shares_sd):
        return replace(fit, intervals=_with_errors_of_chain(fit, intervals))
    if fit.design_df is not None:
        return replace(fit, intervals=intervals, warnings=(*fit.warnings, FitWarning(_DESIGNED)))
    if sampled is not None and (shared := _from_draws_of(sampled, fit, scorer, data)):
        return replace(fit, intervals=shared, interval_ess=sampled.interval_ess)

    n_chains = n_chains_for(model, data)
    affordable = int(thresholds.INTERVAL_WORK // (n_chains * sweep_work(model, data)))
    if affordable < thresholds.FEWEST_INTERVAL_STEPS:
        return replace(fit, intervals=intervals, warnings=(*fit.warnings, FitWarning(_UNSAMPLED)))
    n_steps = min(affordable, thresholds.MOST_INTERVAL_STEPS)
    goal = Goal(n_steps, thresholds.INTERVAL_R_HAT, thresholds.INTERVAL_ESS)
    chains, mixing = sample(model, data, scorer.parameters, n_chains, goal, 0, monitor or Monitor())
    draws, ess = model.space.unflatten(chains.draws.cpu()), float(mixing.ess.min())
    doubts = [FitWarning(_UNMIXED.format(ess))] if ess < thresholds.FEWEST_EFFECTIVE_DRAWS else []
    intervals = _from_draws(fit, draws)
    if fit.method == "svi" and _share_outside(fit, intervals) > thresholds.MOST_OUTSIDE:
        doubts.append(FitWarning(_ELSEWHERE))
    fit.cache["draws"] = draws
    return replace(fit, intervals=intervals, interval_ess=ess, warnings=(*fit.warnings, *doubts))


_UNSAMPLED = (
    "Some cluster is small or overlaps another, and the data is too large to sample unasked, so "
    "the intervals may be too narrow; the method mcmc gives exact ones."
)
_DESIGNED = (
    "Some cluster is small or overlaps another, and no sampler can follow a sampling design, so "
    "the intervals may be too narrow."
)
_ELSEWHERE = (
    "The exact posterior prefers other clusters than SVI's, so the intervals are stretched to hold "
    "its estimates; compare with the method mcmc."
)
_UNMIXED = (
    "Some intervals rest on only {:.0f} effective draws and may be too narrow; the method mcmc "
    "samples for longer."
)


def _with_errors_of_chain(fit: Fit, intervals: Parameters) -> Parameters:
    """Under EM, the SD of a rare move is at least that of the likelihood alone, as others print."""
    if fit.method != "em" or TRANSITIONS not in intervals or fit.design_df is not None:
        return intervals
    powers = thresholds.COEFFICIENT_PRIOR_POWERS
    sds = information_of(fit, fit.training_data(), powers).spread().sds
    for name in (INITIAL, TRANSITIONS):
        sd, lower, upper = intervals[name]
        sd.clamp_(min=sds[name].cpu().nan_to_num().minimum((upper - lower) / 2))
    return intervals


def _from_draws(fit: Fit, draws: Parameters) -> Parameters:
    intervals = intervals_from(fit.model, draws, fit.parameters)
    return {**intervals, PROFILE: interval_of_profile(fit, draws)}


def _from_draws_of(sampled: Fit, fit: Fit, scorer: Scorer, data: Dataset) -> Parameters | None:
    """None if the two fits are at different optima, which the chains may not have bridged."""
    if (draws := sampled.draws or sampled.cache.get("draws")) is None:
        return None
    pooled = {name: own.flatten(end_dim=1) for name, own in draws.items()}
    draws = stacked(Relabeller(scorer.model, data, scorer.parameters)(pooled))
    intervals = _from_draws(fit, draws)
    return intervals if _share_outside(fit, intervals) <= thresholds.MOST_OUTSIDE else None


def _share_outside(fit: Fit, intervals: Parameters) -> float:
    """The share of the estimates that an interval was stretched to hold."""
    space = fit.model.overall.space
    estimates, (_, lower, upper) = space.flatten(fit.parameters), space.flatten(intervals)
    varies = ~torch.isclose(lower, upper, rtol=1e-9, atol=0)
    on_an_end = varies & ((estimates == lower) | (estimates == upper))
    return float(on_an_end.double().mean())


def _can_be_trusted(fit: Fit, sd: Tensor) -> bool:
    """Whether each cluster has enough rows, and not knowing which they are blurs it but little."""
    shares = fit.model.shares(fit.parameters)
    if fit.n_components == 1:
        return fit.n_rows >= thresholds.FEWEST_NORMAL_ROWS
    spread = shares * (1 - shares)
    # The variance of each weight's logit, beyond what counting known members would leave.
    # A chain's shares are of these very rows, so counting leaves none.
    blur = (sd**2 - (fit.schema.clock is None) * spread / fit.n_rows) / spread**2
    sharp = (blur < thresholds.MOST_BLUR**2) & (
        shares * fit.n_rows >= thresholds.FEWEST_NORMAL_ROWS
    )
    return bool(torch.all(sharp))
