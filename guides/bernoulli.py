"""q(probability[k, d]) = Beta(alpha[k, d], beta[k, d])"""

import pyro.distributions as dist
import torch
from torch import Tensor
from torch.distributions import Distribution
from torch.distributions.constraints import Constraint, positive

from mixzoo.guides.base import ConjugateGuide
from mixzoo.models.families.bernoulli import Bernoulli
from mixzoo.models.part import Natural, Statistics
from mixzoo.models.spaces import Parameters


class BernoulliGuide(ConjugateGuide[Bernoulli]):
    form_type = Bernoulli
    prior_types = {"probability": torch.distributions.Beta}

    @property
    def supports(self) -> dict[str, Constraint]:
        return {"alpha": positive, "beta": positive}

    def posterior(self, alpha: Tensor, beta: Tensor) -> dict[str, Distribution]:
        return {"probability": dist.Beta(alpha, beta)}

    def expected_natural(self, alpha: Tensor, beta: Tensor) -> Natural:
        of_beta = beta.digamma()
        return Natural(alpha.digamma() - of_beta, (alpha + beta).digamma() - of_beta)

    def update(self, statistics: Statistics, previous: Parameters | None) -> Parameters:
        prior, n_yes = self.priors["probability"], statistics.sums
        n_no = (statistics.n_observed - n_yes).clamp(min=0)
        return {"alpha": prior.concentration1 + n_yes, "beta": prior.concentration0 + n_no}
