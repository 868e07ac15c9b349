"""Counts that vary more than a Poisson's: the variance is ``mean + mean**2 / size``.

mean[k, d] ~ LogNormal(log mean_median, mean_spread)
size[k, d] ~ LogNormal(log size_median, size_spread)
x[n, d]    ~ NegativeBinomial(mean[z[n], d], size[z[n], d])

With the size unknown there is no short sufficient statistic, so the family is tabulated. Its own
table is only quicker and more exact than the default one.
"""

from collections.abc import Iterable
from typing import Any

import pyro.distributions as dist
import torch
from torch import Tensor
from torch.distributions import Distribution, constraints

from mixzoo.data.table import Block
from mixzoo.models.families.base import Family, Summary
from mixzoo.models.families.forms import FamilyForm, Tabulated
from mixzoo.models.part import FLOOR, Natural, Statistics
from mixzoo.models.spaces import Parameters

MIN_SIZE, MAX_SIZE = 1e-6, 1e9


class NegativeBinomial(Family):
    kind = "count"
    domains = {"mean": constraints.positive, "size": constraints.positive}
    uncalibrated = {"mean_median": 10.0}

    def prior(
        self,
        mean_median: Any = None,
        mean_spread: Any = 5.0,
        size_median: Any = 5.0,
        size_spread: Any = 3.0,
    ) -> dict[str, Distribution]:
        return {
            "mean": dist.LogNormal(mean_median.log(), mean_spread),
            "size": dist.LogNormal(size_median.log(), size_spread),
        }

    def distribution(self, mean: Tensor, size: Tensor) -> Distribution:
        log_odds = (mean.clamp(min=FLOOR) / size).log()
        return dist.NegativeBinomial(size, logits=log_odds)  # type: ignore[no-any-return]

    @classmethod
    def calibrate(cls, summary: Summary) -> dict[str, Any]:
        return {"mean_median": summary.mean}

    def closed_form(self, blocks: Iterable[Block]) -> FamilyForm:
        return NegativeBinomialTable(self, blocks)

    def project(self, mean: Tensor, size: Tensor) -> Parameters:
        return {"mean": mean, "size": size.clamp(MIN_SIZE, MAX_SIZE)}


class NegativeBinomialTable(Tabulated):
    def __init__(self, family: Family, blocks: Iterable[Block]) -> None:
        super().__init__(family, blocks)
        with torch.inference_mode(False):
            self._log_factorials = (self.values + 1).lgamma()

    @property
    def suits_float32(self) -> bool:
        return True

    def natural(self, mean: Tensor, size: Tensor) -> Natural:
        return Natural(self.log_pmf_at(mean, size))

    def log_pmf_at(self, mean: Tensor, size: Tensor) -> Tensor:
        return self.log_pmf(self.log_rising(size), *self.linear_terms(mean, size))

    def log_rising(self, size: Tensor) -> Tensor:
        """``log Gamma(x + size) - log Gamma(size)``: [..., D] to [..., F]."""
        size = size.clamp(max=MAX_SIZE)
        return (self.values + size[..., self.column]).lgamma() - size.lgamma()[..., self.column]

    @staticmethod
    def linear_terms(mean: Tensor, size: Tensor) -> tuple[Tensor, Tensor]:
        """The rest of the log-probability is ``x * slope + offset``; each [..., D]."""
        mean, size = mean.clamp(min=FLOOR), size.clamp(max=MAX_SIZE)
        return -(size / mean).log1p(), -size * (mean / size).log1p()

    def log_pmf(self, log_rising: Tensor, slope: Tensor, offset: Tensor) -> Tensor:
        linear = self.values * slope[..., self.column] + offset[..., self.column]
        return log_rising - self._log_factorials + linear

    def maximize(self, statistics: Statistics, previous: Parameters | None) -> Parameters:
        """The exact mean, and the best of a few sizes, so that the likelihood can't fall."""
        sums, counts = statistics.sums, self.values
        seen = self.total(sums) + 1e-300
        mean = (self.total(sums * counts) / seen).clamp(min=FLOOR)
        variance = self.total(sums * (counts - mean[..., self.column]) ** 2) / seen
        # Past this size a Poisson is as good, and log-gamma loses digits.
        largest = (1e5 * (1 + mean)).clamp(max=MAX_SIZE)
        moments = (mean**2 / (variance - mean).clamp(min=1e-300)).clamp(min=MIN_SIZE)
        if previous is None:
            return {"mean": mean, "size": moments.minimum(10 * (1 + mean))}

        size = previous["size"]
        shifted = counts + size[..., self.column]
        first = self.total(sums * shifted.digamma()) / seen - size.digamma()
        second = self.total(sums * shifted.polygamma(1)) / seen - size.polygamma(1)
        slope = size * (first - (mean / size).log1p())  # both with respect to log(size)
        curvature = slope + size**2 * second + size * mean / (size + mean)
        newton = (slope / (curvature.abs() + 1e-300)).clamp(-2, 2)
        tried = torch.stack([size * newton.exp(), size * (newton / 4).exp(), moments])
        sizes = torch.cat([tried.clamp(min=MIN_SIZE).minimum(largest), size[None]])  # [4, ..., D]
        best = self.total(sums * self.log_pmf_at(mean, sizes)).argmax(0, keepdim=True)
        return {"mean": mean, "size": sizes.gather(0, best)[0]}
