"""Counts that vary more than a Poisson's, and have extra zeros too.

mean[k, d]        ~ LogNormal(log mean_median, mean_spread)
size[k, d]        ~ LogNormal(log size_median, size_spread)
extra_zeros[k, d] ~ Beta(alpha, beta)
x[n, d]           = 0 with the chance extra_zeros[z[n], d],
                    and else NegativeBinomial(mean[z[n], d], size[z[n], d])
"""

from collections.abc import Iterable
from typing import Any

import pyro.distributions as dist
import torch
from torch import Tensor
from torch.distributions import Distribution, constraints

from mixzoo.data.blocks import Block
from mixzoo.models.families.base import Family, Summary
from mixzoo.models.families.counts import unplaced_zeros
from mixzoo.models.families.forms import FamilyForm, FittedBlock
from mixzoo.models.families.negative_binomial import (
    MAX_SIZE,
    MIN_SIZE,
    NegativeBinomial,
    NegativeBinomialTable,
    log_normal_priors,
    size_and_log_odds,
)
from mixzoo.models.families.rates import prior_extra_zeros
from mixzoo.models.part import Natural, Statistics, off_bounds
from mixzoo.models.spaces import Parameters


class ZeroInflatedNegativeBinomial(Family):
    kind = "count"
    exposure_scales_mean = True
    domains = {**NegativeBinomial.domains, "extra_zeros": constraints.unit_interval}
    uncalibrated = {**NegativeBinomial.uncalibrated, "alpha": 1.0, "beta": 1.0}

    def prior(
        self,
        mean_median: Any = None,
        mean_spread: Any = 5.0,
        size_median: Any = 5.0,
        size_spread: Any = 3.0,
        alpha: Any = None,
        beta: Any = None,
    ) -> dict[str, Distribution]:
        of_counts = log_normal_priors(mean_median, mean_spread, size_median, size_spread)
        return of_counts | {"extra_zeros": dist.Beta(alpha, beta)}

    def distribution(
        self, mean: Tensor, size: Tensor, extra_zeros: Tensor, exposure: Tensor | float = 1.0
    ) -> Distribution:
        size, log_odds = size_and_log_odds(mean * exposure, size)
        return dist.ZeroInflatedNegativeBinomial(
            size, logits=log_odds, gate=off_bounds(extra_zeros)
        )

    @classmethod
    def calibrate(cls, summary: Summary) -> dict[str, Any]:
        return NegativeBinomial.calibrate(summary) | prior_extra_zeros(summary)

    def caveats(self, fitted: FittedBlock) -> dict[int, str]:
        return unplaced_zeros(fitted)

    def closed_form(self, blocks: Iterable[Block]) -> FamilyForm:
        return ZeroInflatedTable(self, blocks)

    def project(self, mean: Tensor, size: Tensor, extra_zeros: Tensor) -> Parameters:
        return {"mean": mean, "size": size.clamp(MIN_SIZE, MAX_SIZE), "extra_zeros": extra_zeros}


class ZeroInflatedTable(NegativeBinomialTable):
    def natural(self, mean: Tensor, size: Tensor, extra_zeros: Tensor) -> Natural:  # type: ignore[override]
        extra_zeros = off_bounds(extra_zeros)
        counted = self.log_pmf_at(mean, size) + (-extra_zeros).log1p()[..., self.column]
        of_either_kind = torch.logaddexp(counted, extra_zeros.log()[..., self.column])
        return Natural(counted.where(self.values > 0, of_either_kind))

    def maximize(self, statistics: Statistics, previous: Parameters | None) -> Parameters:
        """The negative binomial's step, on the positive counts and the zeros that are its own."""
        is_positive = self.values > 0
        n_positive = self.total(statistics.sums * is_positive)
        n_zeros = self.total(statistics.sums * ~is_positive)

        def own_zeros(own: Parameters) -> Tensor:
            log_zero = self.linear_terms(own["mean"], own["size"])[1]
            return n_zeros.minimum(n_positive / (-log_zero).expm1())

        kept = n_zeros / 2 if previous is None else own_zeros(previous)
        sums = statistics.sums.where(is_positive, kept[..., self.column])
        found = super().maximize(statistics._replace(sums=sums), previous)
        extra_zeros = (n_zeros - own_zeros(found)) / (n_zeros + n_positive + 1e-300)
        return {**found, "extra_zeros": off_bounds(extra_zeros)}
