"""q(probability[k]) = Dirichlet(concentration[k])"""

import torch
from torch import Tensor

from mixzoo.guides.dirichlet import DirichletGuide, expected_log
from mixzoo.models.families.joint.multinomial import Multinomial
from mixzoo.models.part import Natural, Statistics
from mixzoo.models.spaces import Parameters


class MultinomialGuide(DirichletGuide[Multinomial]):
    form_type = Multinomial
    prior_types = {"probability": torch.distributions.Dirichlet}

    def expected_natural(self, concentration: Tensor) -> Natural:
        return Natural(expected_log(concentration))

    def update(self, statistics: Statistics, previous: Parameters | None) -> Parameters:
        return {"concentration": self.priors["probability"].concentration + statistics.sums}

    def draws_of_columns(self, own: Parameters, columns: list[int], count: int) -> Parameters:
        """The sum of a Dirichlet's other columns has the sum of their concentrations."""
        return self.draws(self.part.of_columns(own, columns), count)
