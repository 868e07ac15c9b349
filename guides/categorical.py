"""q(probability[k, d]) = Dirichlet(concentration[k, d])"""

import torch
from torch import Tensor

from mixzoo.guides.dirichlet import DirichletGuide, expected_log
from mixzoo.models.families.categorical import Categorical
from mixzoo.models.part import Natural, Statistics
from mixzoo.models.spaces import Parameters


class CategoricalGuide(DirichletGuide[Categorical]):
    form_type = Categorical
    prior_types = {"probability": torch.distributions.Dirichlet}

    def expected_natural(self, concentration: Tensor) -> Natural:
        return Natural(expected_log(concentration).flatten(-2))

    def update(self, statistics: Statistics, previous: Parameters | None) -> Parameters:
        n_answers = torch.unflatten(statistics.sums, -1, (-1, self.part.n_levels))  # [..., D, L]
        return {"concentration": self.priors["probability"].concentration + n_answers}
