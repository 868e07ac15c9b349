"""q(probability[k]) = Dirichlet(concentration[k])"""

import pyro.distributions as dist
import torch
from torch import Tensor
from torch.distributions import Distribution
from torch.distributions.constraints import Constraint, positive

from mixzoo.guides.base import ConjugateGuide
from mixzoo.guides.categorical import expected_log
from mixzoo.models.families.joint.multinomial import Multinomial
from mixzoo.models.part import Natural, Statistics
from mixzoo.models.spaces import Parameters


class MultinomialGuide(ConjugateGuide[Multinomial]):
    form_type = Multinomial
    prior_types = {"probability": torch.distributions.Dirichlet}

    @property
    def supports(self) -> dict[str, Constraint]:
        return {"concentration": positive}

    def posterior(self, concentration: Tensor) -> dict[str, Distribution]:
        return {"probability": dist.Dirichlet(concentration)}

    def expected_natural(self, concentration: Tensor) -> Natural:
        return Natural(expected_log(concentration))

    def update(self, statistics: Statistics, previous: Parameters | None) -> Parameters:
        return {"concentration": self.priors["probability"].concentration + statistics.sums}

    def draws_of_columns(self, own: Parameters, columns: list[int], count: int) -> Parameters:
        """The sum of a Dirichlet's other columns has the sum of their concentrations."""
        return self.draws(self.part.of_columns(own, columns), count)
