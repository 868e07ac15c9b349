"""q(weights) = Dirichlet(concentration)"""

import torch
from torch import Tensor

from mixzoo.guides.dirichlet import DirichletGuide, expected_log
from mixzoo.models.membership.weights import Weights
from mixzoo.models.part import Natural, Statistics
from mixzoo.models.spaces import Parameters


class WeightsGuide(DirichletGuide[Weights]):
    form_type = Weights
    prior_types = {"weights": torch.distributions.Dirichlet}

    def expected_natural(self, concentration: Tensor) -> Natural:
        return Natural(expected_log(concentration).unsqueeze(-1))

    def update(self, statistics: Statistics, previous: Parameters | None) -> Parameters:
        return {"concentration": self.priors["weights"].concentration + statistics.sums.squeeze(-1)}
