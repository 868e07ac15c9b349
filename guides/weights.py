"""q(weights) = Dirichlet(concentration)"""

import pyro.distributions as dist
import torch
from torch import Tensor
from torch.distributions import Distribution
from torch.distributions.constraints import Constraint, positive

from mixzoo.guides.base import ConjugateGuide
from mixzoo.guides.categorical import expected_log
from mixzoo.models.membership.weights import Weights
from mixzoo.models.part import Natural, Statistics
from mixzoo.models.spaces import Parameters


class WeightsGuide(ConjugateGuide[Weights]):
    form_type = Weights
    prior_types = {"weights": torch.distributions.Dirichlet}

    @property
    def supports(self) -> dict[str, Constraint]:
        return {"concentration": positive}

    def posterior(self, concentration: Tensor) -> dict[str, Distribution]:
        return {"weights": dist.Dirichlet(concentration)}

    def expected_natural(self, concentration: Tensor) -> Natural:
        return Natural(expected_log(concentration).unsqueeze(-1))

    def update(self, statistics: Statistics, previous: Parameters | None) -> Parameters:
        return {"concentration": self.priors["weights"].concentration + statistics.sums.squeeze(-1)}
