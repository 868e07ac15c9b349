"""Multiple-choice answers. Items with the same number of levels L share a block.

A mixture of this family is the following Pyro model, for levels ``x`` [N, D] from 0 to L - 1::

    def model(x, K):
        (N, D), L = x.shape, int(x.max()) + 1
        weights = pyro.sample("weights", dist.Dirichlet(torch.ones(K)))
        prior = dist.Dirichlet(torch.ones(L)).expand([K, D]).to_event(2)
        p = pyro.sample(f"categorical{L}.probability", prior)
        with pyro.plate("rows", N):
            z = pyro.sample("z", dist.Categorical(weights), infer={"enumerate": "parallel"})
            pyro.sample("x", dist.Categorical(p[z]).to_event(1), obs=x)
"""

from typing import Any

import pyro.distributions as dist
import torch
from torch import Tensor
from torch.distributions import Distribution, constraints

from mixzoo.data.blocks import Block
from mixzoo.models.families.base import ExponentialFamily, Summary
from mixzoo.models.families.rates import prior_answers
from mixzoo.models.kernel import Matrix
from mixzoo.models.lookups import Choices
from mixzoo.models.part import Natural, Statistics, floored_log, normalized
from mixzoo.models.spaces import Parameters


class Categorical(ExponentialFamily):
    kind = "choice"
    domains = {"probability": constraints.simplex}
    uncalibrated = {"by_level": 1.0}

    def prior(self, concentration: Any = 1.0) -> dict[str, Distribution]:
        by_level = self.constants["by_level"].expand(self.n_levels, -1).T  # [D, L]
        return {"probability": dist.Dirichlet(concentration[..., None] * by_level)}

    def distribution(self, probability: Tensor) -> Distribution:
        return dist.Categorical(probability)

    def draws_of_columns(
        self, own: Parameters, exposure: Tensor | None, columns: list[int]
    ) -> Tensor:
        """By the inverse distribution function, which is several times as fast as ``sample``."""
        if not self.has_closed_forms:
            return super().draws_of_columns(own, exposure, columns)
        ends = own["probability"][..., :-1].cumsum(-1)
        return (ends < ends.new_empty(*ends.shape[:-1], 1).uniform_()).sum(-1)

    @classmethod
    def calibrate(cls, summary: Summary) -> dict[str, Any]:
        return {"by_level": prior_answers(summary, n_levels=int(summary.high.max()) + 1)}

    # The same on the kernel: log p(x) = sum_l [x = l] * log p[l]

    one_hot = True

    @property
    def n_features(self) -> int:
        return self.n_columns * self.n_levels

    def features(self, values: Block) -> Matrix:
        return Choices(values, self.n_levels)

    def natural(self, probability: Tensor) -> Natural:
        return Natural(floored_log(probability).flatten(-2))  # [..., K, D * L]

    def maximize(self, statistics: Statistics, previous: Parameters | None) -> Parameters:
        return self.project(torch.unflatten(statistics.sums, -1, (-1, self.n_levels)))

    def project(self, probability: Tensor) -> Parameters:
        return {"probability": normalized(probability)}

    @property
    def suits_float32(self) -> bool:
        return True
