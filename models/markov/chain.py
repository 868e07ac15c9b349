"""A step's state depends on the state before it.

initial        ~ Dirichlet(concentration)
transitions[j] ~ Dirichlet(concentration[j])
z[0]           ~ Categorical(initial)
z[t]           ~ Categorical(transitions[z[t - 1]])
"""

import copy
from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import pyro.distributions as dist
import torch
from torch import Tensor
from torch.distributions import Distribution, constraints
from torch.nn.functional import pad

from mixzoo.data.errors import InputError
from mixzoo.data.sequences.steps import Indices, Sequences
from mixzoo.models.membership.base import SHARES, Membership
from mixzoo.models.part import Natural, Statistics, floored_log, normalized
from mixzoo.models.spaces import Parameters

INITIAL, TRANSITIONS = "initial", "transitions"
_STAY, _STAYS = 0.6, (0.3, 0.9)  # the chance that a start forces a step to stay; and its range


class Chain(Membership):
    """On the kernel it is a table [..., 1 + K, K, G] of the log-chances of each move.

    A move is from a start or a state, to a state, and of one of G kinds. Its statistics are the
    counts of those moves. A fit also keeps each state's share of all rows, as ``weights``.
    """

    name, keeps_shares = TRANSITIONS, True
    n_kinds, takes_tensors = 1, True

    def on(self, sequences: Sequences) -> Self:
        """The same with the table that these sequences need."""
        return self

    @abstractmethod
    def kinds(self, sequences: Sequences) -> Indices | None:
        """Of the move into each step [T]. None if there is only one kind."""

    @abstractmethod
    def log_table(self, *args: Any, **parameters: Any) -> Tensor: ...

    @abstractmethod
    def with_chances(self, initial: Tensor, transitions: Tensor) -> Parameters:
        """The parameters that give these chances, [..., K] and [..., K, K], at every step."""

    @abstractmethod
    def favouring(self, own: Parameters, factors: Tensor) -> Parameters:
        """With the odds of entering each state multiplied by ``factors`` [K]."""

    @abstractmethod
    def fitted_to(self, counts: Tensor, previous: Parameters | None) -> Parameters:
        """The M-step, from the counts of the moves."""

    def shares(self, *args: Any, **parameters: Any) -> Tensor:
        shares: Tensor = parameters[SHARES]
        return shares

    def distribution(self, *args: Any, **parameters: Any) -> Distribution:
        """Of a row's state, if its sequence is not known."""
        return dist.Categorical(logits=floored_log(self.shares(**parameters)))

    def with_shares(self, shares: Tensor) -> Parameters:
        return self._started(shares, _STAY, shares.unsqueeze(-2))

    def at_random(self, shares: Tensor, rng: np.random.Generator) -> Parameters:
        """Most starts tend to stay. Every third has random moves, which can find a cycle."""
        n_starts, size = shares.shape
        stay = rng.uniform(*_STAYS, size=(n_starts, 1, 1))
        others = np.repeat(shares[:, None].cpu().numpy(), size, axis=1)
        stay[1::3], others[1::3] = 0.0, rng.dirichlet([1.0] * size, others[1::3].shape[:2])
        return self._started(shares, self.tensor(stay), self.tensor(others))

    def _started(self, shares: Tensor, stay: Tensor | float, others: Tensor) -> Parameters:
        eye = torch.eye(shares.shape[-1], dtype=shares.dtype, device=shares.device)
        return {SHARES: shares, **self.with_chances(shares, stay * eye + (1 - stay) * others)}

    def reshared(self, parameters: Parameters, shares: Tensor) -> Parameters:
        if not self.priors.keys() <= parameters.keys():
            return self.with_shares(shares)
        factors = shares / parameters[SHARES].clamp(min=1e-300)
        return {SHARES: shares, **self.favouring(self.own(parameters), factors)}

    def natural(self, *args: Any, **parameters: Any) -> Natural:
        parameters.pop(SHARES, None)
        return as_natural(self.log_table(**parameters))

    def maximize(self, statistics: Statistics, previous: Parameters | None) -> Parameters:
        return shares_in(statistics) | {**self.fitted_to(counts_in(statistics), previous)}


def as_natural(table: Tensor) -> Natural:
    """By the state that is entered, after a 0 for the constant feature."""
    return Natural(pad(as_columns(table), (1, 0)))


def as_columns(table: Tensor) -> Tensor:
    """[..., 1 + K, K, G] to [..., K, (1 + K) G]"""
    return table.transpose(-2, -3).flatten(-2)


def as_table(columns: Tensor) -> Tensor:
    return torch.unflatten(columns, -1, (1 + columns.shape[-2], -1)).transpose(-2, -3)


def counts_in(statistics: Statistics) -> Tensor:
    return as_table(statistics.sums[..., 1:])


def shares_in(statistics: Statistics) -> dict[str, Tensor]:
    return {SHARES: normalized(statistics.sums[..., 0])}


class Markov(Chain):
    """The transitions are [K, K] or, if each of W waves has its own, [K, W, K].

    ``prior`` holds the concentrations: for ``initial`` a number or K of them, and for
    ``transitions`` a number or K by K.
    """

    kind = "markov"
    paired = {TRANSITIONS: -1}

    def __init__(
        self,
        n_components: int,
        prior: Mapping[str, Any] | None = None,
        device: torch.device | str = "cpu",
        n_waves: int | None = None,
    ) -> None:
        self.n_components, self.device, self.n_waves = n_components, torch.device(device), n_waves
        self.given, self.n_kinds = copy.deepcopy(dict(prior or {})), n_waves or 1
        of_moves = self.concentration(TRANSITIONS, (n_components, n_components))
        of_moves = of_moves if n_waves is None else of_moves[:, None].expand(-1, n_waves, -1)
        rank = of_moves.dim() - 1
        self.priors = {
            INITIAL: dist.Dirichlet(self.concentration(INITIAL, (n_components,))),
            TRANSITIONS: dist.Dirichlet(of_moves).to_event(rank),
        }
        self.supports = self.prior_supports = {
            INITIAL: constraints.simplex,
            TRANSITIONS: constraints.independent(constraints.simplex, rank),
        }

    def concentration(self, name: str, shape: tuple[int, ...]) -> Tensor:
        try:
            numbers = np.broadcast_to(np.asarray(self.given.get(name, 1.0), np.float64), shape)
        except (TypeError, ValueError):
            numbers = np.zeros(1)
        if not (np.isfinite(numbers) & (numbers > 0)).all():
            raise InputError(
                f"the prior of {name!r} must be one positive number or an array of the shape "
                f"{list(shape)}, and must suit every K that is fitted"
            )
        return self.tensor(numbers)

    def like(self, n_components: int, device: torch.device) -> Self:
        return type(self)(n_components, self.given, device, self.n_waves)

    @property
    def n_parameters(self) -> int:
        return (self.n_components - 1) * (1 + self.n_components * self.n_kinds)

    @property
    def n_parameters_of_component(self) -> int:
        return 1 + 2 * self.n_components * self.n_kinds

    def kinds(self, sequences: Sequences) -> Indices | None:
        """Past the last wave, its transitions go on."""
        return None if self.n_waves is None else (sequences.wave - 1).clip(0, self.n_waves - 1)

    def log_table(self, initial: Tensor, transitions: Tensor) -> Tensor:
        return floored_log(self.table_of(initial, transitions))

    def table_of(self, initial: Tensor, transitions: Tensor) -> Tensor:
        """From any numbers that have the parameters' shapes."""
        moves = transitions[..., None] if self.n_waves is None else transitions.mT
        return torch.cat([initial[..., None, :, None].expand_as(moves[..., :1, :, :]), moves], -3)

    def by_parameter(self, counts: Tensor) -> dict[str, Tensor]:
        """The counts of the moves in the parameters' shapes."""
        moves = counts[..., 1:, :, :]
        by_state = moves[..., 0] if self.n_waves is None else moves.mT
        return {INITIAL: counts[..., 0, :, :].sum(-1), TRANSITIONS: by_state}

    def with_chances(self, initial: Tensor, transitions: Tensor) -> Parameters:
        if self.n_waves is not None:
            transitions = transitions.unsqueeze(-2).repeat_interleave(self.n_waves, -2)
        return {INITIAL: initial, TRANSITIONS: transitions}

    def favouring(self, own: Parameters, factors: Tensor) -> Parameters:
        return self.project(**{name: own[name] * factors for name in self.priors})

    def fitted_to(self, counts: Tensor, previous: Parameters | None) -> Parameters:
        return self.project(**self.by_parameter(counts))

    def project(self, *args: Any, **parameters: Any) -> Parameters:
        return {name: normalized(own) for name, own in parameters.items()}
