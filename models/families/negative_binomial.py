"""Counts that vary more than a Poisson's: the variance is ``mean + mean**2 / size``.

mean[k, d] ~ LogNormal(log mean_median, mean_spread)
size[k, d] ~ LogNormal(log size_median, size_spread)
x[n, d]    ~ NegativeBinomial(mean[z[n], d] * exposure[n, d], size[z[n], d])

With the size unknown there is no short sufficient statistic, so the family is tabulated. Its own
table is only quicker and more exact than the default one.
"""

from collections.abc import Iterable
from typing import Any

import pyro.distributions as dist
import torch
from torch import Tensor
from torch.distributions import Distribution, constraints

from mixzoo.data.blocks import Block
from mixzoo.models.families.base import Family, Summary
from mixzoo.models.families.forms import FamilyForm, Tabulated
from mixzoo.models.part import FLOOR, Natural, Statistics
from mixzoo.models.spaces import Parameters

MIN_SIZE, MAX_SIZE = 1e-6, 1e9


class NegativeBinomial(Family):
    kind = "count"
    domains = {"mean": constraints.positive, "size": constraints.positive}
    uncalibrated = {"mean_median": 10.0}
    has_exposed_form = exposure_scales_mean = True

    def prior(
        self,
        mean_median: Any = None,
        mean_spread: Any = 5.0,
        size_median: Any = 5.0,
        size_spread: Any = 3.0,
    ) -> dict[str, Distribution]:
        return log_normal_priors(mean_median, mean_spread, size_median, size_spread)

    def distribution(
        self, mean: Tensor, size: Tensor, exposure: Tensor | float = 1.0
    ) -> Distribution:
        size, log_odds = size_and_log_odds(mean * exposure, size)
        return dist.NegativeBinomial(size, logits=log_odds)  # type: ignore[no-any-return]

    @classmethod
    def calibrate(cls, summary: Summary) -> dict[str, Any]:
        return {"mean_median": summary.mean / summary.exposure}

    def closed_form(self, blocks: Iterable[Block]) -> FamilyForm:
        return NegativeBinomialTable(self, blocks)

    def project(self, mean: Tensor, size: Tensor) -> Parameters:
        return {"mean": mean, "size": size.clamp(MIN_SIZE, MAX_SIZE)}


def log_normal_priors(
    mean_median: Tensor, mean_spread: Tensor, size_median: Tensor, size_spread: Tensor
) -> dict[str, Distribution]:
    return {
        "mean": dist.LogNormal(mean_median.log(), mean_spread),
        "size": dist.LogNormal(size_median.log(), size_spread),
    }


def size_and_log_odds(mean: Tensor, size: Tensor) -> tuple[Tensor, Tensor]:
    """As Pyro takes them. Past the largest size, log-gamma's rounding would pass for likelihood."""
    size = size.clamp(max=MAX_SIZE)
    return size, (mean.clamp(min=FLOOR) / size).log()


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

    def linear_terms(self, mean: Tensor, size: Tensor) -> tuple[Tensor, Tensor]:
        """The rest of the log-probability is ``x * slope + offset``.

        Each is [..., D], or [..., F] if the values have exposures.
        """
        if self.family.has_exposure:
            mean, size = mean[..., self.column] * self.exposure, size[..., self.column]
        mean, size = mean.clamp(min=FLOOR), size.clamp(max=MAX_SIZE)
        return -(size / mean).log1p(), -size * (mean / size).log1p()

    def log_pmf(self, log_rising: Tensor, slope: Tensor, offset: Tensor) -> Tensor:
        if not self.family.has_exposure:
            slope, offset = slope[..., self.column], offset[..., self.column]
        return log_rising - self._log_factorials + self.values * slope + offset

    def maximize(self, statistics: Statistics, previous: Parameters | None) -> Parameters:
        """The mean, and the best of a few sizes, so that the likelihood can't fall."""
        shares = statistics.sums / (self.total(statistics.sums) + 1e-300)[..., self.column]
        mean = self._mean(shares, previous)
        expected = mean[..., self.column] * self._exposure_or_one  # [..., F]
        overall = self.total(shares * expected)
        excess = self.total(shares * (self.values - expected) ** 2) - overall
        moments = self.total(shares * expected**2) / excess.clamp(min=1e-300)
        if previous is None:
            return {"mean": mean, "size": moments.clamp(min=MIN_SIZE).minimum(10 * (1 + overall))}

        size = previous["size"]
        step = self._newton_step(shares, expected, size)
        tried = torch.stack([size * step.exp(), size * (step / 4).exp(), moments])
        # Past this size a Poisson is as good, and log-gamma loses digits.
        largest = (1e5 * (1 + overall)).clamp(max=MAX_SIZE)
        sizes = torch.cat([tried.clamp(min=MIN_SIZE).minimum(largest), size[None]])  # [4, ..., D]
        means = torch.stack([mean] * 3 + [previous["mean"] if self.family.has_exposure else mean])
        best = self.total(shares * self.log_pmf_at(means, sizes)).max(0, keepdim=True).indices
        return {"mean": means.gather(0, best)[0], "size": sizes.gather(0, best)[0]}

    @property
    def _exposure_or_one(self) -> Tensor | float:
        return self.exposure if self.family.has_exposure else 1.0

    def _mean(self, shares: Tensor, previous: Parameters | None) -> Tensor:
        """It is exact without exposures. With them it is a step of Fisher scoring."""
        if not self.family.has_exposure:
            return self.total(shares * self.values).clamp(min=FLOOR)
        if previous is not None:
            mean, size = (previous[name][..., self.column] for name in ("mean", "size"))
            shares = shares / (1 + mean * self.exposure / size)
        mean = self.total(shares * self.values) / (self.total(shares * self.exposure) + 1e-300)
        return mean.maximum(FLOOR / self.family.constants["exposure"])

    def _newton_step(self, shares: Tensor, expected: Tensor, size: Tensor) -> Tensor:
        """In the log of the size [..., D]."""
        own = size[..., self.column]
        shifted, both = self.values + own, expected + own
        surplus = (expected - self.values) / both
        first = shifted.digamma() - (expected / own).log1p() + surplus
        second = shifted.polygamma(1) + (expected / own - surplus) / both
        slope = size * (self.total(shares * first) - size.digamma())
        curvature = slope + size**2 * (self.total(shares * second) - size.polygamma(1))
        return (slope / (curvature.abs() + 1e-300)).clamp(-2, 2)
