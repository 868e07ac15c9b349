"""Counts with more zeros than a Poisson gives: some rows had no chance of an event.

rate[k, d]        ~ Gamma(shape, rate)
extra_zeros[k, d] ~ Beta(alpha, beta)
x[n, d]           = 0 with the chance extra_zeros[z[n], d], and else Poisson(rate[z[n], d])

With p0 = extra_zeros + (1 - extra_zeros) * exp(-rate), the chance of a zero of either kind:
log p(x) = [x > 0] * (log(1 - extra_zeros) - rate - log p0) + x * log rate + log p0 - log x!
"""

from typing import Any

import numpy as np
import pyro.distributions as dist
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.distributions import Distribution, constraints

from mixzoo.data.blocks import Block, listed, zero_filled
from mixzoo.models.families.base import ExponentialFamily, Summary
from mixzoo.models.families.counts import log_factorials, overdispersed, unplaced_zeros
from mixzoo.models.families.forms import FittedBlock
from mixzoo.models.families.rates import prior_extra_zeros
from mixzoo.models.kernel import Matrix, interleaved
from mixzoo.models.part import FLOOR, Natural, Statistics, floored_log, off_bounds
from mixzoo.models.spaces import Parameters

_NEWTON_STEPS = 5  # which reach the last digit from any mean


class ZeroInflatedPoisson(ExponentialFamily):
    kind = "count"
    domains = {"rate": constraints.positive, "extra_zeros": constraints.unit_interval}
    uncalibrated = {"rate": 1e-3, "alpha": 1.0, "beta": 1.0}
    takes_sparse = exposure_scales_mean = True

    def prior(
        self, shape: Any = 1.0, rate: Any = None, alpha: Any = None, beta: Any = None
    ) -> dict[str, Distribution]:
        return {"rate": dist.Gamma(shape, rate), "extra_zeros": dist.Beta(alpha, beta)}

    def distribution(
        self, rate: Tensor, extra_zeros: Tensor, exposure: Tensor | float = 1.0
    ) -> Distribution:
        mean = (rate * exposure).clamp(min=FLOOR)
        return dist.ZeroInflatedPoisson(mean, gate=off_bounds(extra_zeros))

    @classmethod
    def calibrate(cls, summary: Summary) -> dict[str, Any]:
        return {"rate": summary.exposure / np.fmax(summary.high, 1.0)} | prior_extra_zeros(summary)

    def caveats(self, fitted: FittedBlock) -> dict[int, str]:
        too_wide = overdispersed(fitted, fitted.values > 0, "zero_inflated_negative_binomial")
        return unplaced_zeros(fitted) | too_wide

    # The same on the kernel, with T(x) = ([x > 0], x)

    def features(self, values: Block) -> Matrix:
        counts = listed(zero_filled(values))
        return interleaved(values, counts > 0, counts)

    def log_base(self, values: Block) -> NDArray[np.float64]:
        return -log_factorials(values)

    def natural(self, rate: Tensor, extra_zeros: Tensor) -> Natural:
        extra_zeros = off_bounds(extra_zeros)
        log_poisson_zero = (-extra_zeros).log1p() - rate
        log_zero = torch.logaddexp(extra_zeros.log(), log_poisson_zero)
        eta = torch.stack([log_poisson_zero - log_zero, floored_log(rate)], dim=-1)
        return Natural(eta.flatten(-2), -log_zero)

    def maximize(self, statistics: Statistics, previous: Parameters | None) -> Parameters:
        """The positive counts alone give the rate. The zeros that it leaves over are extra."""
        n_positive, total = statistics.sums[..., 0::2], statistics.sums[..., 1::2]
        mean = total / statistics.n_observed
        rate = _rate_without_zeros(total / n_positive.clamp(min=1e-300)).maximum(mean)
        return {"rate": rate, "extra_zeros": off_bounds(1 - mean / rate)}


def _rate_without_zeros(mean: Tensor) -> Tensor:
    """The rate at which a Poisson's positive counts have this mean, rate / (1 - exp(-rate))."""
    mean = mean.clamp(min=1 + FLOOR)
    rate = mean.minimum(2 * (mean - 1))  # both are above it, from where Newton's method can't fail
    for _ in range(_NEWTON_STEPS):
        rate = rate - (rate + mean * (-rate).expm1()) / (1 - mean * (-rate).exp())
    return rate
