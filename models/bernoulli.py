"""Yes/no answers and binary pixels.

p[k, d] ~ Beta(alpha, beta)
x[n, d] ~ Bernoulli(p[z[n], d])

log p(x) = x * (log p - log(1 - p)) + log(1 - p)
"""

from typing import Any, cast

import pyro.distributions as dist
from torch import Tensor

from mixzoo.data.table import Block
from mixzoo.models.family import Family, Matrix, Natural, floored_log


class Bernoulli(Family):
    name = "bernoulli"
    kind = "binary"
    parameters = ("probability",)
    defaults = {"alpha": 1.0, "beta": 1.0}

    def __init__(self, n_columns: int, n_levels: int = 2, **given: Any) -> None:
        super().__init__(n_columns, n_levels, **given)

    def prior(self) -> dict[str, dist.TorchDistribution]:
        return {"probability": dist.Beta(self.constants["alpha"], self.constants["beta"])}

    def features(self, values: Block) -> Matrix:
        ones: Matrix = values == 1
        return ones

    def natural(self, theta: Tensor) -> Natural:
        probability = theta[..., 0]  # [..., D]
        log_no = floored_log(1 - probability)
        return floored_log(probability) - log_no, -log_no

    def maximize(self, sums: Tensor, observed: Tensor, previous: Tensor | None) -> Tensor:
        return (sums / observed).clamp(max=1)[..., None]

    @staticmethod
    def distribution(theta: Tensor) -> dist.TorchDistribution:
        return cast(dist.TorchDistribution, dist.Bernoulli(theta[..., 0]))

    def slots(self, levels: tuple[str, ...]) -> list[tuple[str, str | None]]:
        return [("probability", levels[1])]
