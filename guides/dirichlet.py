"""What the guides of chances that sum to 1 have in common."""

import pyro.distributions as dist
from torch import Tensor
from torch.distributions import Distribution
from torch.distributions.constraints import Constraint, positive

from mixzoo.guides.base import ConjugateGuide
from mixzoo.models.part import Part


class DirichletGuide[P: Part](ConjugateGuide[P]):
    """For a part whose one parameter has a Dirichlet prior."""

    @property
    def supports(self) -> dict[str, Constraint]:
        return {"concentration": positive}

    def posterior(self, concentration: Tensor) -> dict[str, Distribution]:
        (name,) = self.prior_types
        return {name: dist.Dirichlet(concentration)}


def expected_log(concentration: Tensor) -> Tensor:
    """E[log p] under a Dirichlet."""
    return concentration.digamma() - concentration.sum(-1, keepdim=True).digamma()
