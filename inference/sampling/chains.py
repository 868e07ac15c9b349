"""Run Gibbs chains until they have mixed, keeping a bounded number of evenly spaced draws."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from mixzoo.guides.mean_field import MeanField
from mixzoo.inference import thresholds
from mixzoo.inference.algorithms.gibbs import Gibbs
from mixzoo.inference.execution.dataset import Dataset
from mixzoo.inference.execution.monitor import Monitor
from mixzoo.inference.execution.runtime import Stream, isolated, random_stream, reseed
from mixzoo.inference.sampling.mixing import Mixing, mixing_of, slowest
from mixzoo.inference.sampling.relabelling import affinities, relabelled
from mixzoo.models.mixture import MixtureModel
from mixzoo.models.spaces import Parameters


@dataclass(frozen=True)
class Goal:
    """Sample until both bounds are met or, without them, for all of ``max_steps``."""

    max_steps: int
    r_hat: float | None = None
    ess: float = 0.0

    def is_met(self, mixing: Mixing) -> bool:
        if self.r_hat is None:
            return False
        return bool(((mixing.r_hat < self.r_hat) & (mixing.ess >= self.ess)).all())


class Chains(NamedTuple):
    """Everything from the start on. The first draws are still warming up."""

    state: Tensor  # [C, P], where the next step begins
    kept: Tensor  # [T, C, P]: the relabelled states at steps 0, stride, 2 * stride and so on
    stride: int
    log_likelihoods: Tensor  # [steps, C]

    @property
    def n_steps(self) -> int:
        return len(self.log_likelihoods)

    @property
    def draws(self) -> Tensor:
        """[C, T, P], without the warm-up."""
        return self.kept[math.ceil(thresholds.WARM_UP * len(self.kept)) :].transpose(0, 1)


class Sampled(NamedTuple):
    chains: Chains
    mixing: Mixing
    converged: bool


def n_chains_for(model: MixtureModel, data: Dataset) -> int:
    """Many where a sweep is mostly overhead, for they then come at little cost."""
    work = sweep_work(model, data)
    return next(count for most, count in thresholds.AUTO_CHAINS if work < most)


def sweep_work(model: MixtureModel, data: Dataset) -> int:
    """Of one chain, in cells times components."""
    work = data.n_cells + thresholds.CELLS_PER_PATTERN * data.patterns.n_patterns
    work += thresholds.CELLS_PER_DRAWN_FEATURE * data.feature_map.n_features
    work += thresholds.CELLS_PER_METROPOLIS * sum(data.feature_map.n_tabulated.values())
    return work * model.n_components


def sample(
    model: MixtureModel,
    data: Dataset,
    estimate: Parameters,
    n_chains: int,
    goal: Goal,
    seed: int,
    monitor: Monitor,
) -> Sampled:
    """The chains set out from ``estimate``, and the draws are numbered as it is."""
    slot, label = monitor.checkpoint.slot(), f"MCMC K={model.n_components}"
    with isolated(seed, model.device), monitor.bar(label) as bar:
        gibbs = Gibbs(MeanField(model, data.feature_map), data, estimate, n_chains)
        first = model.space.flatten(gibbs.first)
        chains = slot.load(model.device, Chains)
        chains = chains or Chains(first, first[None][:0], 1, first.new_empty(0, n_chains))
        while (mixing := _if_finished(chains, goal, data)) is None:
            # Checks grow ever rarer, so that they take a fixed share of the time.
            end = max(thresholds.FIRST_CHECK, math.ceil(thresholds.CHECK_GROWTH * chains.n_steps))
            stream = random_stream(seed, Stream.CHAINS, chains.n_steps)
            of_parameters, of_rows = stream.integers(2**62, size=2).tolist()
            reseed(of_parameters, model.device)
            gibbs.row_generator.manual_seed(of_rows + data.workers.rank)
            with torch.inference_mode():
                chains = _run_on(gibbs, model, chains, min(end, goal.max_steps), bar.update)
            slot.keep(chains)
    return Sampled(chains, mixing, goal.is_met(mixing))


def _if_finished(chains: Chains, goal: Goal, data: Dataset) -> Mixing | None:
    if chains.n_steps >= goal.max_steps:
        return mixing_of(chains.draws)
    if not chains.n_steps or goal.r_hat is None:
        return None
    # A look at the slowest few spares most of the full checks.
    mixing = mixing_of(chains.draws[..., slowest(chains.draws, thresholds.FIRST_CHECKED)])
    mixing = mixing_of(chains.draws) if goal.is_met(mixing) else mixing
    return mixing if data.workers.gather(goal.is_met(mixing))[0] else None


def _run_on(
    gibbs: Gibbs, model: MixtureModel, chains: Chains, end: int, tick: Callable[[], object]
) -> Chains:
    space, kept, stride = model.space, chains.kept, chains.stride
    while end > stride * (thresholds.MOST_DRAWS // len(chains.state)):
        kept, stride = kept[::2], 2 * stride
    state: Parameters = space.unflatten(chains.state)
    log_likelihoods, states, affinity = [], [], []
    for number in range(chains.n_steps, end):
        move = gibbs.step(state)
        log_likelihoods.append(move.log_likelihood)
        if number % stride == 0:
            states.append(space.flatten(state))
            affinity.append(affinities(move.coefficients, gibbs.first_statistics))
        state = move.following
        tick()
    if states:
        draws = relabelled(space.unflatten(torch.cat(states)), torch.cat(affinity))
        kept = torch.cat([kept, space.flatten(draws).view(len(states), *chains.state.shape)])
    history = torch.cat([chains.log_likelihoods, torch.stack(log_likelihoods)])
    return Chains(space.flatten(state), kept, stride, history)
