"""Continuous values, independent within a cluster.

mean[k, d]     ~ Normal(mean, spread)
variance[k, d] ~ InverseGamma(shape, scale)
x[n, d]        ~ Normal(mean[z[n], d], sqrt(variance[z[n], d]))

With y = x - centre and m = mean - centre, which keeps the squares small:
log p(x) = y * m / variance - y**2 / (2 * variance) - (m**2 / variance + log(2 pi variance)) / 2

A component could gain likelihood without end by shrinking onto one value. So no variance falls
below ``resolution**2 / (2 pi)``, where a value's density times the gap to its neighbour is 1.
"""

import math
from typing import Any

import numpy as np
import pyro.distributions as dist
import torch
from torch import Tensor

from mixzoo.data.table import Block
from mixzoo.models.family import LOG_TWO_PI, Family, Matrix, Natural, Summary


class Gaussian(Family):
    name = "gaussian"
    kind = "real"
    parameters = ("mean", "variance")
    defaults = {
        "mean": 0.0,
        "spread": 100.0,
        "shape": 0.5,
        "scale": 0.01,
        "centre": 0.0,
        "reach": 1e4,
        "resolution": 1e-3,
    }
    signed = ("mean", "centre")

    @classmethod
    def calibrate(cls, summary: Summary) -> dict[str, Any]:
        centre, resolution = [], []
        for values, low, high in zip(summary.sample.T, summary.low, summary.high, strict=True):
            distinct = np.unique(np.append(values[~np.isnan(values)], [low, high]))
            centre.append(np.median(distinct))
            gaps = np.diff(distinct)
            # Sums such as 0.1 + 0.2, and copies in single precision, differ only by rounding.
            single = distinct.clip(-1e38, 1e38).astype(np.float32)
            copies = (single[1:] == distinct[:-1]) | (single[:-1] == distinct[1:])
            copies &= gaps < 1e-5 * (high - low)
            gaps = gaps[(gaps > 1e-14 * np.abs(distinct[1:])) & ~copies]
            resolution.append(np.quantile(gaps, 0.25, method="lower") if len(gaps) else 1.0)
        return {
            "mean": centre,
            "spread": 2 * np.fmax(summary.high - summary.low, resolution),
            "scale": np.square(resolution) / (4 * math.pi),
            "centre": centre,
            "reach": 2 * np.fmax(summary.high - summary.low, resolution),
            "resolution": resolution,
        }

    def prior(self) -> dict[str, dist.TorchDistribution]:
        return {
            "mean": dist.Normal(self.constants["mean"], self.constants["spread"]),
            "variance": dist.InverseGamma(self.constants["shape"], self.constants["scale"]),
        }

    @property
    def n_features(self) -> int:
        return 2 * self.n_columns

    def features(self, values: Block) -> Matrix:
        centred = values - self.constants["centre"].cpu().numpy()
        centred[np.isnan(centred)] = 0.0
        return np.hstack([centred, centred**2])

    def natural(self, theta: Tensor) -> Natural:
        mean, variance = theta.unbind(-1)
        offset = mean - self.constants["centre"]
        return self.from_moments(offset, offset**2, 1 / variance, variance.log())

    @staticmethod
    def from_moments(m: Tensor, m_squared: Tensor, precision: Tensor, log_var: Tensor) -> Natural:
        eta = torch.cat([m * precision, -precision / 2], dim=-1)
        return eta, (m_squared * precision + log_var + LOG_TWO_PI) / 2

    def least_variance(self, mean: Tensor) -> Tensor:
        resolved = self.constants["resolution"] ** 2 / (2 * math.pi)
        # Far from the centre, a smaller variance would be lost in the rounding of the squares.
        return resolved.maximum(1e-12 * (mean - self.constants["centre"]) ** 2)

    def maximize(self, sums: Tensor, observed: Tensor, previous: Tensor | None) -> Tensor:
        first, second = sums.chunk(2, dim=-1)
        offset = first / observed
        mean = offset + self.constants["centre"]
        return self.project(self.pack([mean, second / observed - offset**2]))

    def project(self, theta: Tensor) -> Tensor:
        mean, variance = theta.unbind(-1)
        return self.pack([mean, variance.maximum(self.least_variance(mean))])

    @staticmethod
    def distribution(theta: Tensor) -> dist.TorchDistribution:
        return dist.Normal(theta[..., 0], theta[..., 1].sqrt())

    @property
    def suits_float32(self) -> bool:
        return False

    def advice(self, values: Block, membership: Tensor, theta: Tensor) -> dict[int, str]:
        mean, variance = theta.unbind(-1)
        held = variance <= 1.01 * self.least_variance(mean)
        held = (held & (membership.sum(1, keepdim=True) > 0.5)).any(0)
        varied = np.fmax.reduce(values) > np.fmin.reduce(values)
        return dict.fromkeys(
            np.flatnonzero(held.numpy() & varied).tolist(),
            "has a cluster too narrow to measure, such as one on a single value, so its variance "
            "is held at the floor; check for stray codes, or try fewer components",
        )
