"""Counts whose variance within a cluster equals their mean.

A mixture of this family is the following Pyro model, for counts ``x`` [N, D]::

    def model(x, K):
        N, D = x.shape
        weights = pyro.sample("weights", dist.Dirichlet(torch.ones(K)))
        prior = dist.Gamma(1.0, 1 / x.amax(0)).expand([K, D]).to_event(2)
        rate = pyro.sample("poisson.rate", prior)
        with pyro.plate("rows", N):
            z = pyro.sample("z", dist.Categorical(weights), infer={"enumerate": "parallel"})
            pyro.sample("x", dist.Poisson(rate[z]).to_event(1), obs=x)
"""

from functools import cached_property
from typing import Any

import numpy as np
import pyro.distributions as dist
from numpy.typing import NDArray
from torch import Tensor
from torch.distributions import Distribution, constraints

from mixzoo.data.blocks import Block, beside_listed, listed, row_sums, zero_filled
from mixzoo.models.families.base import ExponentialFamily, Summary
from mixzoo.models.families.counts import log_factorials, overdispersed
from mixzoo.models.families.forms import FittedBlock
from mixzoo.models.families.rates import LEAST_COUNT, follows_rates, most_prior_rows
from mixzoo.models.kernel import Matrix
from mixzoo.models.part import FLOOR, Natural, Statistics
from mixzoo.models.spaces import Parameters

_MOST_IN_FLOAT32 = 2000  # the sum of the columns' largest counts


class Poisson(ExponentialFamily):
    kind = "count"
    domains = {"rate": constraints.positive}
    uncalibrated = {"shape": 1.0, "rate": 1e-6, "largest": 1e6}
    has_exposed_form = takes_sparse = True

    def prior(self, shape: Any = None, rate: Any = None) -> dict[str, Distribution]:
        return {"rate": dist.Gamma(shape, rate)}

    def distribution(self, rate: Tensor, exposure: Tensor | float = 1.0) -> Distribution:
        return dist.Poisson(rate.clamp(min=self._least_rate) * exposure)

    @cached_property
    def _least_rate(self) -> float:
        """The floor holds for a typical row, whatever the unit of its exposure."""
        return FLOOR / float(self.constants["exposure"].max()) if self.has_exposure else FLOOR

    @classmethod
    def calibrate(cls, summary: Summary) -> dict[str, Any]:
        # A prior mean at the largest count moves a rate by less than one count over its n rows.
        largest = np.fmax(summary.high, 1.0)
        if not follows_rates(summary):
            return {"shape": 1.0, "rate": summary.exposure / largest, "largest": largest}
        # For rare events, it comes down to the column's own mean.
        mean, most = summary.mean, most_prior_rows(summary)
        typical = np.fmax(mean, largest * np.fmin(mean, 1) ** 2)
        n_rows = np.fmin(1 / typical, most)
        shape = np.fmax(n_rows * typical, LEAST_COUNT)
        return {"shape": shape, "rate": n_rows * summary.exposure, "largest": largest}

    # The same on the kernel:
    # log p(x) = x * log rate - exposure * rate + x * log exposure - log x!

    def features(self, values: Block) -> Matrix:
        return zero_filled(values)

    def log_base(self, values: Block) -> NDArray[np.float64]:
        return -log_factorials(values)

    def log_base_under(self, values: Block, exposure: Block) -> NDArray[np.float64]:
        of_exposure = listed(zero_filled(values)) * beside_listed(values, np.log(exposure))
        return row_sums(values, of_exposure) + self.log_base(values)

    def natural(self, rate: Tensor) -> Natural:
        return Natural(rate.clamp(min=self._least_rate).log(), rate)  # each [..., K, D]

    def maximize(self, statistics: Statistics, previous: Parameters | None) -> Parameters:
        return {"rate": statistics.sums / statistics.n_observed}

    @property
    def suits_float32(self) -> bool:
        return float(self.constants["largest"].sum()) < _MOST_IN_FLOAT32

    def advice(self, fitted: FittedBlock) -> dict[int, str]:
        return overdispersed(fitted, ~np.isnan(fitted.values), "negative_binomial")
