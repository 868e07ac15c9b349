"""What the guide of one family must tell the rest of the zoo."""

from abc import ABC, abstractmethod
from typing import Generic, TypeVar

from pyro.distributions import TorchDistribution
from torch import Tensor
from torch.distributions import kl_divergence
from torch.distributions.constraints import Constraint

from mixzoo.models.family import Family, Natural

F = TypeVar("F", bound=Family, covariant=True)


class FamilyGuide(ABC, Generic[F]):
    """A mean-field posterior for a family's parameters. Its own, ``phi``, are [..., D, Q]."""

    def __init__(self, family: F) -> None:
        self.family = family
        self.prior = family.prior()
        self.constants = family.constants

    @property
    @abstractmethod
    def constraints(self) -> dict[str, Constraint]:
        """The names of the variational parameters, and where each may lie."""

    @abstractmethod
    def posterior(self, phi: Tensor) -> dict[str, TorchDistribution]:
        """The distribution of each of the model's parameters."""

    @abstractmethod
    def expected_natural(self, phi: Tensor) -> Natural:
        """The family's ``eta`` and ``A``, averaged over the posterior."""

    @abstractmethod
    def update(self, sums: Tensor, observed: Tensor, previous: Tensor | None) -> Tensor:
        """A whole natural-gradient step: in a conjugate family, prior plus statistics."""

    def estimate(self, phi: Tensor) -> Tensor:
        """The ``theta`` that stands for the posterior."""
        return self.family.pack(factor.mean for factor in self.posterior(phi).values())

    def divergence(self, phi: Tensor) -> Tensor:
        """KL(posterior || prior) [..., D]."""
        first, *rest = (kl_divergence(q, self.prior[n]) for n, q in self.posterior(phi).items())
        return sum(rest, first)

    @property
    def width(self) -> int:
        return len(self.constraints)
