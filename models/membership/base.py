"""What a membership must tell the rest of the zoo."""

import math
from abc import abstractmethod
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Distribution

from mixzoo.models.part import KernelForm, Natural, Part, Statistics, normalized
from mixzoo.models.spaces import Parameters

SHARES = "weights"  # the name of the components' shares, among parameters and their intervals
# Far less likely than the best component, but clear of the slow subnormal numbers.
LEAST_LOG_RATIO = {torch.float32: -60.0, torch.float64: -500.0}


class Responsibilities(NamedTuple):
    values: Tensor  # [..., K, N], times each row's count if counts were given
    log_evidence: Tensor  # [..., 1, N]: log sum_k p(z = k, x), less h(x)


class Membership(Part, KernelForm):
    """The distribution of ``z``. It meets the families only in the array of log-probabilities.

    Its first feature is the constant 1, so the kernel adds its term to that array at no cost.
    """

    kind: ClassVar[str]  # its name in a config
    n_components: int
    given: Any  # the prior as the user gave it
    leaves_empty: ClassVar[bool] = False  # whether K is only the most components that are used
    keeps_shares: ClassVar[bool] = False  # beside its parameters, from which they don't follow

    @abstractmethod
    def like(self, n_components: int, device: torch.device) -> Self:
        """The same membership with another K, or on another device."""

    @abstractmethod
    def distribution(self, *args: Any, **parameters: Any) -> Distribution:
        """The distribution of a row's component."""

    @abstractmethod
    def shares(self, *args: Any, **parameters: Any) -> Tensor:
        """Each component's expected share of the rows [..., K]."""

    @abstractmethod
    def with_shares(self, shares: Tensor) -> Parameters:
        """The parameters that give these shares [..., K]."""

    def own(self, parameters: Parameters) -> dict[str, Tensor]:
        if not self.keeps_shares:
            return super().own(parameters)
        return {name: parameters[name] for name in (SHARES, *self.priors) if name in parameters}

    def qualified(self, own: Parameters) -> dict[str, Tensor]:
        return self.own(own) if self.keeps_shares else super().qualified(own)

    def reshared(self, parameters: Parameters, shares: Tensor) -> Parameters:
        """The same, but as like those among these ``parameters`` as can be."""
        return self.with_shares(shares)

    def at_random(self, shares: Tensor, rng: np.random.Generator) -> Parameters:
        """The same for starts [S, K], with anything else left to chance."""
        return self.with_shares(shares)

    @property
    def n_parameters(self) -> int:
        return self.n_components - 1

    @property
    def n_parameters_of_component(self) -> int:
        """How many one more component would add."""
        return self.n_features

    def penalty(self, *args: Any, **parameters: Any) -> Tensor | float:
        """What EM subtracts from the log-likelihood [...], so that it has a maximum."""
        return 0.0

    def responsibilities(self, log_joint: Tensor, counts: Tensor | None = None) -> Responsibilities:
        """The E-step, from ``log p(z = k, x)`` [..., K, N], which it overwrites."""
        top = log_joint.amax(-2, keepdim=True)
        log_odds = log_joint.sub_(top).clamp_(min=LEAST_LOG_RATIO[log_joint.dtype])
        odds = log_odds.mul_(math.log2(math.e)).exp2_()  # up to twice as fast as exp
        total = odds.sum(-2, keepdim=True)
        values = odds.div_(total) if counts is None else odds.mul_(counts.to(odds.dtype) / total)
        return Responsibilities(values, total.log().add_(top))

    def batch_shape(self, n_components: int) -> tuple[int, ...]:
        return ()

    @property
    def n_features(self) -> int:
        return 1

    def natural(self, *args: Any, **parameters: Any) -> Natural:
        return Natural(self.shares(**parameters).clamp(min=1e-300).log().unsqueeze(-1))

    def maximize(self, statistics: Statistics, previous: Parameters | None) -> Parameters:
        return self.with_shares(normalized(statistics.sums.squeeze(-1)))

    def total(self, of_features: Tensor) -> Tensor:
        return of_features.sum((-1, -2))
