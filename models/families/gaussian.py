"""Continuous values, independent within a cluster: the covariances ``diag`` and ``tied_diag``.

mean[k, d]     ~ Normal(mean, spread)
variance[k, d] ~ InverseGamma(shape, scale)
x[n, d]        ~ Normal(mean[z[n], d], sqrt(variance[z[n], d]))

Under ``tied_diag``, all components have the same variances.

With y = x - centre and m = mean - centre, which keeps the squares small:
log p(x) = y * m / variance - y**2 / (2 * variance) - (m**2 / variance + log(2 pi variance)) / 2

A component could gain likelihood without end by shrinking onto one value. So no variance falls
below ``resolution**2 / (2 pi)``, where a value's density times the gap to its neighbour is 1.
"""

import math
from typing import Any, ClassVar

import numpy as np
import pyro.distributions as dist
import torch
from torch import Tensor
from torch.distributions import Distribution, constraints

from mixzoo.data.blocks import Block, is_sparse, listed_by_column
from mixzoo.data.table import Covariance, Kind
from mixzoo.models.families.base import ExponentialFamily, Summary
from mixzoo.models.families.forms import FittedBlock, too_narrow
from mixzoo.models.kernel import Matrix, Shifted, interleaved
from mixzoo.models.part import Natural, Statistics
from mixzoo.models.spaces import Parameters

LOG_TWO_PI = math.log(2 * math.pi)
_MOST_OF_VARIANCE, _SIZEABLE = 0.8, 15  # from one value, in a cluster of so many rows


class Gaussian(ExponentialFamily):
    kind: ClassVar[Kind] = "real"
    domains = {"mean": constraints.real, "variance": constraints.positive}
    uncalibrated = {"mean": 0.0, "spread": 100.0, "scale": 0.01}
    # The data's median, twice its range, and the step between its values.
    uncalibrated |= {"centre": 0.0, "reach": 1e4, "resolution": 1e-3}
    settable = ("resolution",)
    covariance: ClassVar[Covariance] = "diag"
    takes_sparse = True

    def prior(
        self, mean: Any = None, spread: Any = None, shape: Any = 0.1, scale: Any = None
    ) -> dict[str, Distribution]:
        return self.named(dist.Normal(mean, spread), dist.InverseGamma(shape, scale))

    def named[T](self, mean: T, variance: T) -> dict[str, T]:
        return dict(zip(self.domains, (mean, variance), strict=True))

    def distribution(self, mean: Tensor, variance: Tensor) -> Distribution:
        return dist.Normal(mean, variance.sqrt())

    @classmethod
    def calibrate(cls, summary: Summary) -> dict[str, Any]:
        centre, resolution = [], []
        columns = listed_by_column(summary.sample)
        for values, low, high in zip(columns, summary.low, summary.high, strict=True):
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

    # The same on the kernel, with T(x) = (x - centre, (x - centre)^2)

    def on_normal_scale(self, values: Block) -> Block:
        return values

    def centred(self, values: Block) -> Block:
        """With 0 in the gaps."""
        centred: Block = self.on_normal_scale(values) - self.constants["centre"].cpu().numpy()
        centred[np.isnan(centred)] = 0.0
        return centred

    def features(self, values: Any) -> Matrix:
        if not is_sparse(values):
            y = self.centred(values)
            return interleaved(values, y, y**2)
        zero = -self.constants["centre"].cpu().numpy()  # y where x is 0
        base = zero[values.indices]
        y = np.nan_to_num(values.data + base)
        lists = interleaved(values, y - base, y**2 - base**2)
        return Shifted(lists, np.stack([zero, zero**2], axis=1).ravel())

    def natural(self, mean: Tensor, variance: Tensor) -> Natural:
        offset = mean - self.constants["centre"]
        return self.from_moments(offset, offset**2, 1 / variance, variance.log())

    @staticmethod
    def from_moments(m: Tensor, m_squared: Tensor, precision: Tensor, log_var: Tensor) -> Natural:
        eta = torch.stack([m * precision, -precision.expand_as(m) / 2], dim=-1).flatten(-2)
        return Natural(eta, (m_squared * precision + log_var + LOG_TWO_PI) / 2)

    def least_variance(self, mean: Tensor) -> Tensor:
        resolved = self.constants["resolution"] ** 2 / (2 * math.pi)
        # Far from the centre, a smaller variance would be lost in the rounding of the squares.
        return resolved.maximum(1e-12 * (mean - self.constants["centre"]) ** 2)

    def floor(self, mean: Tensor) -> Tensor:
        """The least variances [..., K, D] or, if those are shared, [..., 1, D]."""
        least = self.least_variance(mean)
        return least.amax(-2, keepdim=True) if self.shared else least

    def pooled(self, of_components: Tensor, axis: int = -2) -> Tensor:
        """Added up over the components, if they share their spread."""
        return of_components.sum(axis, keepdim=True) if self.shared else of_components

    def maximize(self, statistics: Statistics, previous: Parameters | None) -> Parameters:
        first, second = statistics.sums[..., 0::2], statistics.sums[..., 1::2]
        offset = first / statistics.n_observed
        variance = self.pooled(second - first * offset) / self.pooled(statistics.n_observed)
        return self.project(offset + self.constants["centre"], variance)

    def project(self, mean: Tensor, variance: Tensor) -> Parameters:
        return self.named(mean, variance.maximum(self.floor(mean)))

    def advice(self, fitted: FittedBlock) -> dict[int, str]:
        values, responsibilities, own = fitted.values, fitted.responsibilities, fitted.parameters
        mean, variance = (own[name] for name in self.domains)
        held = variance <= 1.01 * self.floor(mean)
        outliers = _outliers(values, self.on_normal_scale(values), responsibilities, mean)
        return too_narrow(held, fitted) | outliers


class TiedDiagonalGaussian(Gaussian):
    name, covariance, shared = "gaussian", "tied_diag", ("variance",)
    takes_any_prior = False


def _outliers(
    values: Block, normal: Block, responsibilities: Tensor, means: Tensor
) -> dict[int, str]:
    """Advice for the columns in which one value makes most of a sizeable cluster's variance."""
    advice, cells = {}, torch.from_numpy(normal)
    for weights, mean in zip(responsibilities, means, strict=True):
        squares = (weights[:, None] * (cells - mean) ** 2).nan_to_num()  # [N, D]
        largest, row = squares.max(0)
        is_lone = (largest > _MOST_OF_VARIANCE * squares.sum(0)) & (weights[row] <= 1)
        for d in (is_lone & (weights.sum() >= _SIZEABLE)).nonzero()[:, 0].tolist():
            advice[d] = (
                f"has an outlier, {values[row[d], d]:g}, which makes most of a cluster's variance; "
                "correct it, or add it to data.missing"
            )
    return advice
