"""q(rate[k, d]) = Gamma(shape[k, d], rate[k, d])"""

import pyro.distributions as dist
import torch
from torch import Tensor
from torch.distributions import Distribution
from torch.distributions.constraints import Constraint, positive

from mixzoo.guides.base import ConjugateGuide
from mixzoo.models.families.poisson import Poisson
from mixzoo.models.part import Natural, Statistics
from mixzoo.models.spaces import Parameters


class PoissonGuide(ConjugateGuide[Poisson]):
    form_type = Poisson
    prior_types = {"rate": torch.distributions.Gamma}

    @property
    def supports(self) -> dict[str, Constraint]:
        return {"shape": positive, "rate": positive}

    def posterior(self, shape: Tensor, rate: Tensor) -> dict[str, Distribution]:
        return {"rate": dist.Gamma(shape, rate)}

    def expected_natural(self, shape: Tensor, rate: Tensor) -> Natural:
        return Natural(shape.digamma() - rate.log(), shape / rate)

    def update(self, statistics: Statistics, previous: Parameters | None) -> Parameters:
        prior = self.priors["rate"]
        return {
            "shape": prior.concentration + statistics.sums,
            "rate": prior.rate + statistics.n_observed,
        }
