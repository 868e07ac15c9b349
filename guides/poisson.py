"""q(lam[k, d]) = Gamma(shape[k, d], rate[k, d])"""

import pyro.distributions as dist
from torch import Tensor
from torch.distributions.constraints import Constraint, positive

from mixzoo.guides.family import FamilyGuide
from mixzoo.models.family import Natural
from mixzoo.models.poisson import Poisson


class PoissonGuide(FamilyGuide[Poisson]):
    @property
    def constraints(self) -> dict[str, Constraint]:
        return {"shape": positive, "rate": positive}

    def posterior(self, phi: Tensor) -> dict[str, dist.TorchDistribution]:
        shape, rate = phi.unbind(-1)
        return {"rate": dist.Gamma(shape, rate)}

    def expected_natural(self, phi: Tensor) -> Natural:
        shape, rate = phi.unbind(-1)
        return shape.digamma() - rate.log(), shape / rate

    def update(self, sums: Tensor, observed: Tensor, previous: Tensor | None) -> Tensor:
        return self.family.pack([self.constants["shape"] + sums, self.constants["rate"] + observed])
