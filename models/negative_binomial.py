"""Counts that vary more than a Poisson's: the variance is ``mean + mean**2 / size``.

mean[k, d] ~ LogNormal(log mean_median, mean_spread)
size[k, d] ~ LogNormal(log size_median, size_spread)
x[n, d]    ~ NegativeBinomial(mean[z[n], d], size[z[n], d])

With the size unknown there is no short sufficient statistic. A histogram is one, though: ``T(x)``
indicates which distinct count a cell holds, and ``eta`` is the log-probability of that count. So
the family runs on the shared kernel, and log-gamma is taken once per distinct count, not per cell.
"""

import copy
from collections.abc import Iterable
from typing import Any, Self, cast

import numpy as np
import pandas as pd
import pyro.distributions as dist
import torch
from torch import Tensor

from mixzoo.data.table import Block
from mixzoo.models.family import FLOOR, Family, Matrix, Natural, Summary, indicators

MIN_SIZE, MAX_SIZE = 1e-6, 1e9


class NegativeBinomial(Family):
    name = "negative_binomial"
    kind = "count"
    parameters = ("mean", "size")
    defaults = {"mean_median": 10.0, "mean_spread": 5.0, "size_median": 5.0, "size_spread": 3.0}
    one_hot = True

    @classmethod
    def calibrate(cls, summary: Summary) -> dict[str, Any]:
        return {"mean_median": np.sqrt(np.fmax(summary.low, 1) * np.fmax(summary.high, 1))}

    def prior(self) -> dict[str, dist.TorchDistribution]:
        given = self.constants
        return {
            name: dist.LogNormal(given[f"{name}_median"].log(), given[f"{name}_spread"])
            for name in self.parameters
        }

    def for_values(self, blocks: Iterable[Block]) -> Self:
        seen = [np.empty(0)] * self.n_columns
        for block in blocks:
            seen = [np.union1d(old, pd.unique(new)) for old, new in zip(seen, block.T, strict=True)]
        bound = copy.copy(self)
        bound._seen = [pd.Index(counts[~np.isnan(counts)]) for counts in seen]
        sizes = [len(counts) for counts in bound._seen]
        bound._first = np.cumsum([0, *sizes[:-1]], dtype=np.int32)
        bound.counts = self.tensor(np.concatenate(bound._seen))  # [F]
        bound.owner = self.tensor(np.repeat(np.arange(self.n_columns), sizes)).long()  # [F]
        bound.log_factorials = (bound.counts + 1).lgamma()
        return bound

    _seen: "list[pd.Index[Any]]"
    _first: Block
    counts: Tensor
    owner: Tensor
    log_factorials: Tensor

    @property
    def n_features(self) -> int:
        return len(self.counts)

    def features(self, values: Block) -> Matrix:
        places = [seen.get_indexer(new) for seen, new in zip(self._seen, values.T, strict=True)]
        index = np.stack(places, axis=1, dtype=np.int32)
        return indicators(index + self._first, index >= 0, self.n_features)

    def natural(self, theta: Tensor) -> Natural:
        mean, size = theta.unbind(-1)
        return self.log_pmf(self.log_rising(size), *self.linear_terms(mean, size)), None

    def log_rising(self, size: Tensor) -> Tensor:
        """``log Gamma(x + size) - log Gamma(size)``: [..., D] to [..., F]."""
        size = size.clamp(max=MAX_SIZE)
        return (self.counts + size[..., self.owner]).lgamma() - size.lgamma()[..., self.owner]

    @staticmethod
    def linear_terms(mean: Tensor, size: Tensor) -> tuple[Tensor, Tensor]:
        """The rest of the log-probability is ``x * slope + offset``; each [..., D]."""
        mean, size = mean.clamp(min=FLOOR), size.clamp(max=MAX_SIZE)
        return -(size / mean).log1p(), -size * (mean / size).log1p()

    def log_pmf(self, log_rising: Tensor, slope: Tensor, offset: Tensor) -> Tensor:
        linear = self.counts * slope[..., self.owner] + offset[..., self.owner]
        return log_rising - self.log_factorials + linear

    def by_column(self, of_counts: Tensor) -> Tensor:
        """Sum [..., F] within each column, to [..., D]."""
        totals = of_counts.new_zeros((*of_counts.shape[:-1], self.n_columns))
        return totals.index_add(-1, self.owner, of_counts)

    def maximize(self, sums: Tensor, observed: Tensor, previous: Tensor | None) -> Tensor:
        """The exact mean, and the best of a few sizes, so that the likelihood can't fall."""
        seen = self.by_column(sums) + 1e-300
        mean = (self.by_column(sums * self.counts) / seen).clamp(min=FLOOR)
        variance = self.by_column(sums * (self.counts - mean[..., self.owner]) ** 2) / seen
        # Past this size a Poisson is as good, and log-gamma loses digits.
        largest = (1e5 * (1 + mean)).clamp(max=MAX_SIZE)
        moments = (mean**2 / (variance - mean).clamp(min=1e-300)).clamp(min=MIN_SIZE)
        if previous is None:
            return self.pack([mean, moments.minimum(10 * (1 + mean))])

        size = previous[..., 1]
        shifted = self.counts + size[..., self.owner]
        first = self.by_column(sums * shifted.digamma()) / seen - size.digamma()
        second = self.by_column(sums * shifted.polygamma(1)) / seen - size.polygamma(1)
        slope = size * (first - (mean / size).log1p())  # both with respect to log(size)
        curvature = slope + size**2 * second + size * mean / (size + mean)
        newton = (slope / (curvature.abs() + 1e-300)).clamp(-2, 2)
        tried = torch.stack([size * newton.exp(), size * (newton / 4).exp(), moments])
        sizes = torch.cat([tried.clamp(min=MIN_SIZE).minimum(largest), size[None]])  # [4, ..., D]
        log_pmf = self.log_pmf(self.log_rising(sizes), *self.linear_terms(mean, sizes))
        best = self.by_column(sums * log_pmf).argmax(0, keepdim=True)
        return self.pack([mean, sizes.gather(0, best)[0]])

    def project(self, theta: Tensor) -> Tensor:
        return self.pack([theta[..., 0], theta[..., 1].clamp(MIN_SIZE, MAX_SIZE)])

    @staticmethod
    def distribution(theta: Tensor) -> dist.TorchDistribution:
        mean, size = theta.unbind(-1)
        log_odds = (mean.clamp(min=FLOOR) / size).log()
        return cast(dist.TorchDistribution, dist.NegativeBinomial(size, logits=log_odds))
