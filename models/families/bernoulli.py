"""Yes/no answers and binary pixels.

A mixture of this family is the following Pyro model, for answers ``x`` [N, D]::

    def model(x, K):
        N, D = x.shape
        weights = pyro.sample("weights", dist.Dirichlet(torch.ones(K)))
        p = pyro.sample("bernoulli.probability", dist.Beta(1.0, 1.0).expand([K, D]).to_event(2))
        with pyro.plate("rows", N):
            z = pyro.sample("z", dist.Categorical(weights), infer={"enumerate": "parallel"})
            pyro.sample("x", dist.Bernoulli(p[z]).to_event(1), obs=x)
"""

from typing import Any, ClassVar

import pyro.distributions as dist
from torch import Tensor
from torch.distributions import Distribution, constraints

from mixzoo.data.blocks import Block
from mixzoo.data.table import Kind
from mixzoo.models.families.base import ExponentialFamily, Summary
from mixzoo.models.families.rates import prior_answers
from mixzoo.models.kernel import Matrix
from mixzoo.models.part import Natural, Statistics, floored_log
from mixzoo.models.spaces import Parameters


class Bernoulli(ExponentialFamily):
    kind: ClassVar[Kind] = "binary"
    domains = {"probability": constraints.unit_interval}
    uncalibrated = {"alpha": 1.0, "beta": 1.0}
    takes_sparse = True

    def prior(self, alpha: Any = None, beta: Any = None) -> dict[str, Distribution]:
        return {"probability": dist.Beta(alpha, beta)}

    def distribution(self, probability: Tensor) -> Distribution:
        return dist.Bernoulli(probability)  # type: ignore[no-any-return]

    @classmethod
    def calibrate(cls, summary: Summary) -> dict[str, Any]:
        n_no, n_yes = prior_answers(summary, n_levels=2)
        return {"alpha": n_yes, "beta": n_no}

    # The same on the kernel: log p(x) = x * (log p - log(1 - p)) + log(1 - p)

    def features(self, values: Block) -> Matrix:
        ones: Matrix = values == 1
        return ones

    def natural(self, probability: Tensor) -> Natural:
        log_no = floored_log(1 - probability)  # [..., K, D]
        return Natural(floored_log(probability) - log_no, -log_no)

    def maximize(self, statistics: Statistics, previous: Parameters | None) -> Parameters:
        return {"probability": (statistics.sums / statistics.n_observed).clamp(max=1)}

    @property
    def suits_float32(self) -> bool:
        return True

    def level_names(self, name: str, levels: tuple[str, ...]) -> list[str | None]:
        return [levels[1]]
