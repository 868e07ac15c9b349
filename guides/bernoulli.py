"""q(p[k, d]) = Beta(alpha[k, d], beta[k, d])"""

import pyro.distributions as dist
from torch import Tensor
from torch.distributions.constraints import Constraint, positive

from mixzoo.guides.family import FamilyGuide
from mixzoo.models.bernoulli import Bernoulli
from mixzoo.models.family import Natural


class BernoulliGuide(FamilyGuide[Bernoulli]):
    @property
    def constraints(self) -> dict[str, Constraint]:
        return {"alpha": positive, "beta": positive}

    def posterior(self, phi: Tensor) -> dict[str, dist.TorchDistribution]:
        alpha, beta = phi.unbind(-1)
        return {"probability": dist.Beta(alpha, beta)}

    def expected_natural(self, phi: Tensor) -> Natural:
        alpha, beta = phi.unbind(-1)
        of_beta = beta.digamma()
        return alpha.digamma() - of_beta, (alpha + beta).digamma() - of_beta

    def update(self, sums: Tensor, observed: Tensor, previous: Tensor | None) -> Tensor:
        noes = (observed - sums).clamp(min=0)
        return self.family.pack([self.constants["alpha"] + sums, self.constants["beta"] + noes])
