"""What the loops need of an algorithm."""

from typing import NamedTuple, Protocol

from torch import Tensor

from mixzoo.inference.execution.workers import Workers
from mixzoo.models.spaces import Parameters, Space


class Step(NamedTuple):
    objective: Tensor  # [S], at the state that was given
    following: Parameters  # where one plain step leads
    diagnostics: dict[str, Tensor]  # each [S, ...], for the history

    def agreed(self, workers: Workers) -> "Step":
        """The first worker's, so that all stop and jump alike."""
        if workers.count == 1:
            return self
        following = dict(workers.agreed({**self.following, "": self.objective}))
        return Step(following.pop(""), following, self.diagnostics)


class Algorithm(Protocol):
    """Its state is named parameters for S starts. A step never lowers its objective."""

    @property
    def space(self) -> Space: ...

    def init(self, parameters: Parameters) -> Parameters:
        """The state that begins at these parameters of the model."""

    def step(self, state: Parameters, starts: Tensor) -> Step:
        """``starts`` [S] number the starts that are left."""

    def estimate(self, state: Parameters) -> Parameters:
        """The model's parameters."""

    def coefficients(self, state: Parameters) -> Tensor:
        """What its E-step scores the rows with [S, K, F]."""

    def project(self, state: Parameters) -> Parameters:
        """A state within the space's bounds, made valid in every other way too."""


class Leap(Protocol):
    """A longer and costlier way on than a jump, whose place it takes in some cycles."""

    def is_due(self, cycle: int, n_starts: int) -> bool: ...

    def __call__(self, states: Tensor, tolerance: float) -> Tensor:
        """From states [S, P] to better ones."""
