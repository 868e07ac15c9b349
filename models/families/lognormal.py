"""Positive amounts with a long right tail, such as prices, incomes and durations.

mean_of_log[k, d]     ~ Normal(mean, spread)
variance_of_log[k, d] ~ InverseGamma(shape, scale)
x[n, d]               ~ LogNormal(mean_of_log[z[n], d], sqrt(variance_of_log[z[n], d]))

It is the Gaussian of log x, with h(x) = -log x. So its likelihood is that of x itself, and can be
compared with a Gaussian's.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import pyro.distributions as dist
from numpy.typing import NDArray
from torch import Tensor
from torch.distributions import Distribution, constraints

from mixzoo.data.blocks import Block
from mixzoo.models.families.base import Summary
from mixzoo.models.families.gaussian import Gaussian
from mixzoo.models.part import Natural
from mixzoo.models.spaces import Parameters


class Lognormal(Gaussian):
    kind = "positive"
    domains = {"mean_of_log": constraints.real, "variance_of_log": constraints.positive}
    uncalibrated = {**Gaussian.uncalibrated, "spread": 10.0, "reach": 100.0, "unit": 1e-100}
    takes_sparse = False

    def distribution(self, mean_of_log: Tensor, variance_of_log: Tensor) -> Distribution:
        return dist.LogNormal(mean_of_log, variance_of_log.sqrt())

    @classmethod
    def calibrate(cls, summary: Summary) -> dict[str, Any]:
        sample, low, high = np.log(summary.sample), np.log(summary.low), np.log(summary.high)
        of_logs = super().calibrate(replace(summary, sample=sample, low=low, high=high))
        return of_logs | {"unit": rounding_unit(summary)}

    def on_normal_scale(self, values: Block) -> Block:
        return np.log(values)

    def log_base(self, values: Block) -> NDArray[np.float64]:
        return -np.nansum(np.log(values), axis=1, dtype=np.float64)

    def natural(self, mean_of_log: Tensor, variance_of_log: Tensor) -> Natural:
        return super().natural(mean_of_log, variance_of_log)

    def project(self, mean_of_log: Tensor, variance_of_log: Tensor) -> Parameters:
        return super().project(mean_of_log, variance_of_log)

    def least_variance(self, mean: Tensor) -> Tensor:
        rounding = variance_of_rounding(self.constants["unit"], mean)
        return super().least_variance(mean).maximum(rounding)


def rounding_unit(summary: Summary) -> NDArray[np.float64]:
    """What the values [D] were rounded to, as far as that shows."""
    steps = np.diff(np.sort(summary.sample, axis=0), axis=0, prepend=0.0)
    unit: NDArray[np.float64] = np.where(steps > 0, steps, summary.high).min(axis=0)
    return unit


def variance_of_rounding(unit: Tensor, mean_of_log: Tensor) -> Tensor:
    """In whole days, 1 and 2 are far apart on the log scale, and 101 and 102 are not."""
    step = (unit.log() - mean_of_log).exp().log1p().clamp(max=math.log(2))
    return step**2 / (2 * math.pi)


class TiedDiagonalLognormal(Lognormal):
    name, covariance, shared = "lognormal", "tied_diag", ("variance_of_log",)
    takes_any_prior = False
