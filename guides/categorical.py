"""q(probability[k, d]) = Dirichlet(concentration[k, d])"""

import pyro.distributions as dist
import torch
from torch import Tensor
from torch.distributions import Distribution
from torch.distributions.constraints import Constraint, positive

from mixzoo.guides.base import ConjugateGuide
from mixzoo.models.families.categorical import Categorical
from mixzoo.models.part import Natural, Statistics
from mixzoo.models.spaces import Parameters


class CategoricalGuide(ConjugateGuide[Categorical]):
    form_type = Categorical
    prior_types = {"probability": torch.distributions.Dirichlet}

    @property
    def supports(self) -> dict[str, Constraint]:
        return {"concentration": positive}

    def posterior(self, concentration: Tensor) -> dict[str, Distribution]:
        return {"probability": dist.Dirichlet(concentration)}

    def expected_natural(self, concentration: Tensor) -> Natural:
        return Natural(expected_log(concentration).flatten(-2))

    def update(self, statistics: Statistics, previous: Parameters | None) -> Parameters:
        n_answers = torch.unflatten(statistics.sums, -1, (-1, self.part.n_levels))  # [..., D, L]
        return {"concentration": self.priors["probability"].concentration + n_answers}


def expected_log(concentration: Tensor) -> Tensor:
    """E[log p] under a Dirichlet."""
    return concentration.digamma() - concentration.sum(-1, keepdim=True).digamma()
