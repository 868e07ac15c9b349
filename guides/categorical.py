"""q(p[k, d]) = Dirichlet(concentration[k, d])"""

import pyro.distributions as dist
import torch
from torch import Tensor
from torch.distributions.constraints import Constraint, positive

from mixzoo.guides.family import FamilyGuide
from mixzoo.models.categorical import Categorical
from mixzoo.models.family import Natural


class CategoricalGuide(FamilyGuide[Categorical]):
    @property
    def constraints(self) -> dict[str, Constraint]:
        return {"concentration": positive}

    def posterior(self, phi: Tensor) -> dict[str, dist.TorchDistribution]:
        return {"probability": dist.Dirichlet(phi)}

    def expected_natural(self, phi: Tensor) -> Natural:
        return expected_log(phi).flatten(-2), None

    def update(self, sums: Tensor, observed: Tensor, previous: Tensor | None) -> Tensor:
        return self.constants["concentration"][:, None] + torch.unflatten(
            sums, -1, (-1, self.width)
        )

    @property
    def width(self) -> int:
        return self.family.n_levels


def expected_log(concentration: Tensor) -> Tensor:
    """E[log p] under a Dirichlet."""
    return concentration.digamma() - concentration.sum(-1, keepdim=True).digamma()
