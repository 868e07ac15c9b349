"""Multiple-choice answers. Items with the same number of levels L share a block.

p[k, d] ~ Dirichlet(concentration)
x[n, d] ~ Categorical(p[z[n], d])

log p(x) = sum_l [x = l] * log p[l]
"""

from collections.abc import Iterable

import numpy as np
import pyro.distributions as dist
from torch import Tensor

from mixzoo.data.table import Block
from mixzoo.models.family import Family, Matrix, Natural, floored_log, indicators


class Categorical(Family):
    name = "categorical"
    kind = "choice"
    parameters = ("probability",)
    defaults = {"concentration": 1.0}
    one_hot = True

    def prior(self) -> dict[str, dist.TorchDistribution]:
        concentration = self.constants["concentration"][:, None].expand(-1, self.n_levels)
        return {"probability": dist.Dirichlet(concentration)}

    def features(self, values: Block) -> Matrix:
        first = np.arange(self.n_columns, dtype=np.int32) * self.n_levels  # [D]
        return indicators(values + first, values >= 0, self.n_features)

    def natural(self, theta: Tensor) -> Natural:
        return floored_log(theta).flatten(-2), None

    def maximize(self, sums: Tensor, observed: Tensor, previous: Tensor | None) -> Tensor:
        return self.project((sums + 1e-300).view(*sums.shape[:-1], -1, self.n_levels))

    def project(self, theta: Tensor) -> Tensor:
        return theta / theta.sum(-1, keepdim=True)

    @staticmethod
    def distribution(theta: Tensor) -> dist.TorchDistribution:
        return dist.Categorical(theta)

    @property
    def width(self) -> int:
        return self.n_levels

    @property
    def n_free(self) -> int:
        return self.n_columns * (self.n_levels - 1)

    @property
    def site(self) -> str:
        return f"{self.name}{self.n_levels}"

    def pack(self, named: Iterable[Tensor]) -> Tensor:
        return next(iter(named))

    def unpack(self, packed: Tensor) -> tuple[Tensor, ...]:
        return (packed,)

    def slots(self, levels: tuple[str, ...]) -> list[tuple[str, str | None]]:
        return [("probability", level) for level in levels]
