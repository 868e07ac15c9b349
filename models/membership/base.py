"""What a membership must tell the rest of the zoo."""

from abc import abstractmethod
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor
from torch.distributions import Distribution

from mixzoo.models.part import KernelForm, Natural, Part, Statistics
from mixzoo.models.spaces import Parameters

# Far less likely than the best component, but clear of the slow subnormal numbers.
_LEAST_LOG_RATIO = {torch.float32: -60.0, torch.float64: -500.0}


class Responsibilities(NamedTuple):
    values: Tensor  # [..., K, N], times each row's count if counts were given
    log_evidence: Tensor  # [..., 1, N]: log sum_k p(z = k, x), less h(x)


class Membership(Part, KernelForm):
    """The distribution of ``z``. It meets the families only in the array of log-probabilities.

    Its one feature is the constant 1, so the kernel adds its term to that array at no cost.
    """

    n_components: int

    @abstractmethod
    def distribution(self, *args: Any, **parameters: Any) -> Distribution:
        """The distribution of a row's component."""

    @abstractmethod
    def shares(self, *args: Any, **parameters: Any) -> Tensor:
        """Each component's expected share of the rows [..., K]."""

    @abstractmethod
    def with_shares(self, shares: Tensor) -> Parameters:
        """The parameters that give these shares [..., K]."""

    @abstractmethod
    def to(self, device: torch.device) -> Self: ...

    def responsibilities(self, log_joint: Tensor, counts: Tensor | None = None) -> Responsibilities:
        """The E-step, from ``log p(z = k, x)`` [..., K, N], which it overwrites."""
        top = log_joint.amax(-2, keepdim=True)
        odds = log_joint.sub_(top).clamp_(min=_LEAST_LOG_RATIO[log_joint.dtype]).exp_()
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
        sizes = statistics.sums.squeeze(-1)
        return self.with_shares(sizes / sizes.sum(-1, keepdim=True))

    def total(self, of_features: Tensor) -> Tensor:
        return of_features.sum((-1, -2))
