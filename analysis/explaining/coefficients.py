"""A logit's coefficients in the user's units, against component 0, and the chances that follow."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit, logit, softmax

from mixzoo.analysis import thresholds
from mixzoo.analysis.uncertainty import wald
from mixzoo.analysis.uncertainty.wald import Array
from mixzoo.data.covariates import INTERCEPT
from mixzoo.data.patterns import Patterns, distinct
from mixzoo.data.table import COVARIATES, Table
from mixzoo.models.membership.basis import Basis

COLUMNS = ["component", "term", "estimate", "sd", "lower", "upper", "odds_ratio", "p_value"]


@dataclass(frozen=True, eq=False)
class Coefficients:
    """On the standard scale of ``basis``. ``df`` is a survey design's."""

    basis: Basis
    estimate: Array  # [K, C]
    covariance: Array | None  # [K, C, K, C]
    df: int | None = None
    draws: Array | None = None  # [M, K, C]

    @cached_property
    def table(self) -> pd.DataFrame:
        """A regressor that others imply has no estimate."""
        regressors, to_regressors = self.basis.covariates.regressors, self.basis.to_regressors
        estimate = (self.estimate[1:] - self.estimate[0]) @ to_regressors.T  # [K - 1, 1 + R]
        estimate[:, [1 + r for r in self.basis.collinear]] = np.nan
        sd = np.full_like(estimate, np.nan)
        if (own := self.covariance) is not None:
            k = np.arange(1, len(own))
            of_differences = own[k, :, k] - own[k, :, 0] - own[0, :, k] + own[0, :, 0]
            variance = ((to_regressors @ of_differences) * to_regressors).sum(-1)
            sd = np.sqrt(variance.clip(min=0)) + 0 * estimate
        reach = wald.critical_value(self.df) * sd
        lower, upper = estimate - reach, estimate + reach
        if self.draws is not None:
            drawn = (self.draws[:, 1:] - self.draws[:, :1]) @ to_regressors.T
            lower, upper = np.quantile(drawn, [0.025, 0.975], axis=0) + 0 * estimate
        n_others, n_terms = estimate.shape
        return pd.DataFrame(
            {
                "component": np.arange(1, 1 + n_others).repeat(n_terms),
                "term": [INTERCEPT, *(own.name for own in regressors)] * n_others,
                "estimate": estimate.ravel(),
                "sd": sd.ravel(),
                "lower": lower.ravel(),
                "upper": upper.ravel(),
                "odds_ratio": np.exp(estimate.ravel().clip(max=700)),
                "p_value": wald.two_sided_p((estimate / sd.clip(min=1e-300)).ravel(), self.df),
                "reference": [None, *(own.reference for own in regressors)] * n_others,
                "variable": [INTERCEPT, *(own.term for own in regressors)] * n_others,
                "step": [1.0, *self._steps()] * n_others,
            }
        )

    def _steps(self) -> Iterator[float]:
        """For an amount, a power of ten near its SD. One such as 0 or 1 is never split."""
        basis = self.basis
        for r, regressor in enumerate(basis.covariates.regressors):
            sd, span = max(basis.covariance[r, r], 0) ** 0.5, np.ptp(basis.extent[:, r])
            is_amount = sd > 0 and any(level is None for _, level in regressor.factors)
            step = 10.0 ** np.floor(np.log10(2 * sd)) if is_amount else 1.0
            yield max(step, 1.0) if span > 0.999 else step

    @cached_property
    def tests(self) -> pd.DataFrame:
        """That a term makes no difference to membership: overall, and between two components."""
        places: dict[str, list[int]] = {}
        for r, regressor in enumerate(self.basis.covariates.regressors):
            if r not in self.basis.collinear:
                places.setdefault(regressor.term, []).append(1 + r)
        tests: list[tuple[Any, ...]] = []
        for term, own in places.items():
            if self.covariance is not None:
                rows = self.basis.to_regressors[own]
                spread = np.einsum("gc,kcjd,hd->kgjh", rows, self.covariance, rows, optimize=True)
                role = "group" if term == self.basis.covariates.group else "covariate"
                tests += wald.tests_of_equality(term, role, self.estimate @ rows.T, spread, self.df)
        return pd.DataFrame(tests, columns=wald.TEST_COLUMNS)

    def membership(self, patterns: Patterns) -> pd.DataFrame:
        """Each component's chance along each covariate, averaged over the rows' other values."""
        sample = patterns.sample(thresholds.GRID_ROWS)
        few, parts = patterns.sample(thresholds.AVERAGED_ROWS), []
        for place, column in enumerate(self.basis.covariates.columns):
            if column.levels:
                grid = np.arange(len(column.levels), dtype=np.float64)
            else:
                grid = _grid(sample.inputs[COVARIATES][:, place], sample.frequency)
            others = few.inputs[COVARIATES].copy()
            others[:, place] = 0.0
            others_once = distinct(Table((others,), few.frequency))[0]
            values, sums = others_once.blocks[0], []
            for value in grid:
                values[:, place] = value
                sums.append(self._sums(values, others_once.frequency))
            part = self._chances(np.stack(sums))
            part.insert(0, "covariate", column.name)
            size = len(self.estimate)
            part.insert(1, "level", np.repeat(column.levels, size) if column.levels else None)
            part.insert(2, "value", grid.repeat(size))
            parts.append(part)
        return pd.DataFrame(pd.concat(parts).to_dict("list"))  # in the types that a saved one has

    def group_weights(self, patterns: Patterns) -> pd.DataFrame:
        """Each component's share of each group's own rows."""
        covariates = self.basis.covariates
        assert covariates.group is not None
        levels = covariates.columns[place := covariates.place(covariates.group)].levels
        size = len(self.estimate)
        sums = np.zeros((len(levels), size, 1 + self.estimate.size))
        for part in patterns.chunks(thresholds.GRID_ROWS):
            rows = distinct(Table((part.inputs[COVARIATES],), part.frequency))[0]
            for level in np.unique(codes := rows.blocks[0][:, place]):
                own = codes == level
                sums[int(level)] += self._sums(rows.blocks[0][own], rows.frequency[own])
        n_rows = sums[..., 0].sum(1)
        table = self._chances(sums[n_rows > 0])
        table.insert(0, "group", np.repeat(np.array(levels)[n_rows > 0], size))
        return table.assign(n_rows=n_rows[n_rows > 0].repeat(size))

    def mean_chances(self, values: Array, frequency: Array) -> pd.DataFrame:
        """Each component's chance, averaged over these covariates [n, V]."""
        return self._chances(self._sums(values, frequency)[None])

    def _sums(self, values: Array, frequency: Array) -> Array:
        """[K, 1 + K * C]: over these rows, each component's chance and its gradient."""
        rows = self.basis.standardised(values)
        chances = softmax(self.estimate @ rows, axis=0)  # [K, n]
        weighted = chances * frequency
        gradient = -(weighted[:, None] * chances) @ rows.T  # [K, K, C]
        gradient[np.diag_indices(len(chances))] += weighted @ rows.T
        return np.column_stack([weighted.sum(1), gradient.reshape(len(chances), -1)])

    def _chances(self, sums: Array) -> pd.DataFrame:
        """From several :meth:`_sums`. Intervals are by the delta method on the logit scale."""
        means = sums / sums[..., :1].sum(1, keepdims=True)
        estimate, gradient = means[..., 0], means[..., 1:]
        sd = np.full_like(estimate, np.nan)
        if self.covariance is not None:
            covariance = self.covariance.reshape(self.estimate.size, -1)
            sd = np.sqrt((gradient @ covariance * gradient).sum(-1).clip(min=0))
        inside = estimate.clip(1e-12, 1 - 1e-12)
        reach = wald.critical_value(self.df) * sd / (inside * (1 - inside))
        # At 0 or 1 the logit's interval would hold everything. A count of 0 stands in there.
        room = thresholds.BOUNDARY_SDS * sd + thresholds.BOUNDARY_ROWS / sums[..., :1].sum(1)
        return pd.DataFrame(
            {
                "component": np.tile(np.arange(estimate.shape[1]), len(estimate)),
                "estimate": estimate.ravel(),
                "sd": sd.ravel(),
                "lower": np.maximum(expit(logit(inside) - reach), estimate - room).ravel(),
                "upper": np.minimum(expit(logit(inside) + reach), estimate + room).ravel(),
            }
        )


def _grid(values: Array, frequency: Array) -> Array:
    """The values themselves if they are few, and else even steps over all but the tails."""
    if len(few := np.unique(values)) <= thresholds.GRID_POINTS // 2:
        return few
    ends = np.quantile(values, [0.01, 0.99], weights=frequency, method="inverted_cdf")
    low, high = ends if ends[0] < ends[1] else few[[0, -1]]
    return np.linspace(low, high, thresholds.GRID_POINTS)
