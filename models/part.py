"""What the membership and the families have in common: named parameters, and a form for the kernel.

Shapes use these letters throughout: S starts, K components, N rows, D columns, L levels,
F features, P parameters in all, and W unconstrained numbers for one component of one column.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor
from torch.distributions import Distribution
from torch.distributions.constraints import Constraint

from mixzoo.models.spaces import Parameters, Unconstrained


class Natural(NamedTuple):
    """The terms of ``log p(x) = T(x) . eta - sum_d A_d + h(x)`` that hold the parameters."""

    eta: Tensor  # [..., K, F]
    log_normalizer: Tensor | None = None  # A [..., K, D]; None if eta are log-probabilities


class Statistics(NamedTuple):
    """Expected sufficient statistics: sums over the rows, weighted by their responsibilities."""

    sums: Tensor  # of T(x) [..., K, F]
    n_observed: Tensor  # of the cells that are not missing, each times its exposure [..., K, D]
    normalizer: Tensor | None = None  # of a membership that has covariates [..., K, width]


class Part(ABC):
    """A set of parameters with their priors. Each prior broadcasts to the part's batch shape."""

    name: ClassVar[str]
    device: torch.device
    priors: dict[str, Distribution]
    supports: dict[str, Constraint]  # where the likelihood lets each parameter lie
    prior_supports: dict[str, Constraint]  # where the prior does, which may be less
    prefix = ""  # of its Pyro sites
    shared: ClassVar[tuple[str, ...]] = ()  # the parameters that all components have in common
    paired: ClassVar[Mapping[str, int]] = {}  # those with a second axis of components, and which

    @abstractmethod
    def batch_shape(self, n_components: int) -> tuple[int, ...]:
        """The shape of the part's independent copies of its parameters."""

    def shape_of(self, name: str, n_components: int) -> tuple[int, ...]:
        """The same for one parameter."""
        return self.batch_shape(1 if name in self.shared else n_components)

    def summed(self, of_copies: Tensor) -> Tensor:
        """[..., *batch shape] to [...]"""
        rank = len(self.batch_shape(1))
        return of_copies.flatten(-rank).sum(-1) if rank else of_copies

    def numbering(self, n_components: int) -> Tensor:
        """The place of each unconstrained number [*batch shape, W], or of its first copy."""
        shape = *self.batch_shape(n_components), self.unconstrained.width
        places = torch.arange(math.prod(shape), device=self.device).view(shape)
        return self.unconstrained.join(self.tied(self.unconstrained.split(places), 0))

    def tied(self, repeated: Parameters, axis: int) -> dict[str, Tensor]:
        """With one copy of each shared parameter. ``axis`` is that of the components."""
        return {n: x.narrow(axis, 0, 1) if n in self.shared else x for n, x in repeated.items()}

    def project(self, *args: Any, **parameters: Any) -> Parameters:
        """Restore what bounds alone don't, such as a sum of 1, after an accelerated step."""
        return parameters

    @cached_property
    @torch.inference_mode(False)
    def unconstrained(self) -> Unconstrained:
        """The parameters as unconstrained numbers, over all that the likelihood allows."""
        return self._unconstrained(self.supports)

    @cached_property
    @torch.inference_mode(False)
    def prior_unconstrained(self) -> Unconstrained:
        """The same over what the prior allows."""
        return self._unconstrained(self.prior_supports)

    def _unconstrained(self, supports: dict[str, Constraint]) -> Unconstrained:
        axes = dict.fromkeys(self.shared, -len(self.batch_shape(1)))
        return Unconstrained(self.priors, supports, self.device, axes)

    def own(self, parameters: Parameters) -> dict[str, Tensor]:
        """This part's share of a model's parameters, under their short names."""
        return {name: parameters[self.prefix + name] for name in self.priors}

    def qualified(self, own: Parameters) -> dict[str, Tensor]:
        """The inverse of :meth:`own`."""
        return {self.prefix + name: own[name] for name in self.priors}

    def tensor(self, values: Any) -> Tensor:
        return torch.tensor(values, dtype=torch.float64, device=self.device)


class KernelForm(ABC):
    """A part's log-probability as a product with features, which is what the kernel computes."""

    @property
    @abstractmethod
    def n_features(self) -> int: ...

    @abstractmethod
    def natural(self, *args: Any, **parameters: Any) -> Natural:
        """The natural parameters, from the part's own by name."""

    @abstractmethod
    def maximize(self, statistics: Statistics, previous: Parameters | None) -> Parameters:
        """The M-step. One that only improves on ``previous`` must do without it at the start."""

    @abstractmethod
    def total(self, of_features: Tensor) -> Tensor:
        """Sum [..., K, F] to the part's batch shape."""

    def expected_log_likelihood(self, natural: Natural, statistics: Statistics) -> Tensor:
        """Less ``h(x)``, for each copy of the parameters: [..., *batch shape]."""
        fit = self.total(natural.eta * statistics.sums)
        if natural.log_normalizer is None:
            return fit
        return fit - natural.log_normalizer * statistics.n_observed


EMPTY = 0.5  # a component with fewer expected rows has none
FLOOR = 1e-10
"""No probability or rate scores as less than this, so every valid row has a finite score."""


def floored_log(values: Tensor) -> Tensor:
    return values.clamp(min=FLOOR).log()


def normalized(amounts: Tensor) -> Tensor:
    """Shares along the last axis. Zeros alone become even shares."""
    amounts = amounts + 1e-300
    return amounts / amounts.sum(-1, keepdim=True)


def off_bounds(probability: Tensor) -> Tensor:
    return probability.clamp(FLOOR, 1 - FLOOR)
