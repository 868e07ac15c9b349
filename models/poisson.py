"""Counts whose variance within a cluster equals their mean.

lam[k, d] ~ Gamma(shape, rate)
x[n, d]   ~ Poisson(lam[z[n], d])

log p(x) = x * log lam - lam - log x!
"""

from typing import Any

import numpy as np
import pyro.distributions as dist
import torch
from numpy.typing import NDArray
from torch import Tensor

from mixzoo.data.table import Block
from mixzoo.models.family import FLOOR, Family, Matrix, Natural, Summary, floored_log


class Poisson(Family):
    name = "poisson"
    kind = "count"
    parameters = ("rate",)
    defaults = {"shape": 1.0, "rate": 1e-6, "largest": 1e6}

    @classmethod
    def calibrate(cls, summary: Summary) -> dict[str, Any]:
        # A prior mean at the largest count moves a rate by less than one count over its n rows.
        largest = np.fmax(summary.high, 1.0)
        return {"rate": 1 / largest, "largest": largest}

    def prior(self) -> dict[str, dist.TorchDistribution]:
        return {"rate": dist.Gamma(self.constants["shape"], self.constants["rate"])}

    def features(self, values: Block) -> Matrix:
        counts: Matrix = np.fmax(values, 0.0) if np.isnan(values.min()) else values
        return counts

    def log_base(self, values: Block) -> NDArray[np.float64]:
        counts = np.fmax(values, 0.0)
        if (largest := int(counts.max())) < counts.size:
            table = torch.from_numpy(np.arange(1.0, largest + 2)).lgamma().numpy()
            log_factorials = table.take(counts.astype(np.intp))
        else:
            log_factorials = torch.from_numpy(counts + 1).lgamma().numpy()
        total: NDArray[np.float64] = -np.einsum("nd->n", log_factorials)
        return total

    def natural(self, theta: Tensor) -> Natural:
        rate = theta[..., 0]  # [..., D]
        return floored_log(rate), rate

    def maximize(self, sums: Tensor, observed: Tensor, previous: Tensor | None) -> Tensor:
        return (sums / observed)[..., None]

    @staticmethod
    def distribution(theta: Tensor) -> dist.TorchDistribution:
        return dist.Poisson(theta[..., 0].clamp(min=FLOOR))

    @property
    def suits_float32(self) -> bool:
        return float(self.constants["largest"].sum()) < 2000

    def advice(self, values: Block, membership: Tensor, theta: Tensor) -> dict[int, str]:
        counts = torch.from_numpy(values)
        seen = membership @ (~counts.isnan()).double()  # [K, D]
        sums, squares = (membership @ counts.nan_to_num() ** power for power in (1, 2))
        rate = theta[..., 0]
        spread = (squares - 2 * rate * sums + rate**2 * seen).sum(0)  # [D]
        expected = (rate * seen).sum(0).clamp(min=FLOOR)
        noise = ((rate + 2 * rate**2) * seen).sum(0).sqrt()
        plain = (spread > 1.5 * expected) & (spread > expected + 5 * noise)
        return {
            column: f"is overdispersed: within clusters its variance is "
            f"{spread[column] / expected[column]:,.1f} times its mean, where a Poisson's is 1; "
            "use the negative_binomial family"
            for column in plain.nonzero()[:, 0].tolist()
        }
