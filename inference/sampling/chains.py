"""Run chains until they have mixed, keeping a bounded number of evenly spaced draws."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from mixzoo.guides.mean_field import MeanField
from mixzoo.inference import thresholds
from mixzoo.inference.algorithms.gibbs import Gibbs
from mixzoo.inference.algorithms.hamiltonian import Hamiltonian
from mixzoo.inference.execution.dataset import Dataset
from mixzoo.inference.execution.monitor import Monitor
from mixzoo.inference.execution.runtime import (
    Stream,
    at_most_threads,
    isolated,
    random_stream,
    reseed,
)
from mixzoo.inference.sampling.mixing import Mixing, mixing_of, slowest
from mixzoo.inference.sampling.relabelling import Relabeller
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
    step_size: float | None = None  # of the Hamiltonian moves, once those have begun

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


def n_chains_for(model: MixtureModel, data: Dataset) -> int:
    """Many where a sweep is mostly overhead, for they then come at little cost."""
    work = sweep_work(model, data)
    return next(count for most, count in thresholds.AUTO_CHAINS if work < most)


def sweep_work(model: MixtureModel, data: Dataset) -> int:
    """Of one chain, in cells times components."""
    work = data.n_drawn * (data.feature_map.row_width + thresholds.CELLS_PER_PATTERN)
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
    n_threads = 1 + n_chains * sweep_work(model, data) // thresholds.WORK_PER_THREAD
    with isolated(seed, model.device), at_most_threads(n_threads), monitor.bar(label) as bar:
        sampler = _Sampler(model, data, estimate, n_chains, seed, bar.update)
        chains = slot.load(model.device, Chains) or sampler.begin()
        while (mixing := _if_finished(chains, goal, data)) is None:
            # Checks grow ever rarer, so that they take a fixed share of the time.
            end = max(thresholds.FIRST_CHECK, math.ceil(thresholds.CHECK_GROWTH * chains.n_steps))
            with torch.no_grad():
                chains = sampler.run_on(chains, min(end, goal.max_steps))
            slot.keep(chains)
    return Sampled(chains, mixing)


def _if_finished(chains: Chains, goal: Goal, data: Dataset) -> Mixing | None:
    if chains.n_steps >= goal.max_steps:
        return mixing_of(chains.draws)
    if not chains.n_steps or goal.r_hat is None:
        return None
    # A look at the slowest few spares most of the full checks.
    mixing = _of_slowest(chains)
    mixing = mixing_of(chains.draws) if goal.is_met(mixing) else mixing
    return mixing if data.workers.first(goal.is_met(mixing)) else None


def _of_slowest(chains: Chains) -> Mixing:
    return mixing_of(chains.draws[..., slowest(chains.draws, thresholds.FIRST_CHECKED)])


class _Sampler:
    """A step is a few Gibbs sweeps and, once those prove slow, a Hamiltonian move."""

    def __init__(
        self,
        model: MixtureModel,
        data: Dataset,
        estimate: Parameters,
        n_chains: int,
        seed: int,
        tick: Callable[[], object],
    ) -> None:
        self.model, self.data, self.seed, self.tick = model, data, seed, tick
        self.gibbs = Gibbs(MeanField(model, data.feature_map), data, estimate, n_chains)
        self.relabelled = Relabeller(model, data, estimate)

    def begin(self) -> Chains:
        first = self.model.space.flatten(self.gibbs.first)
        return Chains(first, first[None][:0], 1, first.new_empty(0, len(first)))

    def run_on(self, chains: Chains, end: int) -> Chains:
        space, kept, stride = self.model.space, chains.kept, chains.stride
        while end > stride * (thresholds.MOST_DRAWS // len(chains.state)):
            kept, stride = kept[::2], 2 * stride
        self._reseed(chains.n_steps)
        state: Parameters = space.unflatten(chains.state)
        hamiltonian, step_size = None, chains.step_size or self._first_step_size(chains)
        if step_size is not None:
            draws = space.unflatten(chains.draws.flatten(end_dim=1))
            hamiltonian = Hamiltonian(self.model, self.data, draws)
            if not self.model.membership.leaves_empty:  # its shape is in the draws' numbering
                state = self.relabelled(state)

        log_likelihoods, states = [], []
        for number in range(chains.n_steps, end):
            states += [space.flatten(state)] if number % stride == 0 else []
            log_likelihood, state = self.gibbs.step(state)
            log_likelihoods.append(log_likelihood)
            if hamiltonian is not None and step_size is not None:
                state, acceptance = hamiltonian.step(state, step_size)
                # The tuning dies away, so that in the end the moves keep the posterior exactly.
                rate = thresholds.TUNING_STEPS / number
                step_size *= math.exp(rate * (float(acceptance) - thresholds.ACCEPTANCE))
            state = self.data.workers.agreed(state)
            self.tick()
        if states:
            new = space.flatten(self.relabelled(space.unflatten(torch.cat(states))))
            kept = torch.cat([kept, new.view(len(states), *chains.state.shape)])
        history = torch.cat([chains.log_likelihoods, torch.stack(log_likelihoods)])
        return Chains(space.flatten(state), kept, stride, history, step_size)

    def _first_step_size(self, chains: Chains) -> float | None:
        """None while Gibbs alone does well, or where Hamiltonian moves would not pay."""
        n_parameters = self.model.n_parameters
        most = self.data.patterns.n_rows / thresholds.ROWS_PER_HAMILTONIAN_PARAMETER
        most = min(most, thresholds.MOST_HAMILTONIAN_PARAMETERS)
        if chains.n_steps < thresholds.GIBBS_ALONE or not 0 < n_parameters <= most:
            return None
        is_slow = float(_of_slowest(chains).ess.min()) < thresholds.SLOW_ESS * len(chains.state)
        return n_parameters**-0.25 if self.data.workers.first(is_slow) else None

    def _reseed(self, n_steps: int) -> None:
        """From the step, so that a resumed run draws the same."""
        stream = random_stream(self.seed, Stream.CHAINS, n_steps)
        of_parameters, of_rows = stream.integers(2**62, size=2).tolist()
        reseed(of_parameters, self.model.device)
        self.gibbs.row_generator.manual_seed(of_rows + self.data.workers.rank)
