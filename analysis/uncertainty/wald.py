"""Wald's intervals and tests. ``df`` is a survey design's degrees of freedom, or None."""

from collections.abc import Iterator
from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import chdtrc, fdtrc, ndtr, ndtri, stdtr, stdtrit

Array = NDArray[np.float64]
TEST_COLUMNS = ["variable", "role", "comparison", "statistic", "df", "p_value"]
_MOST_PAIRED = 12  # components


def critical_value(df: int | None) -> float:
    """Of a 95% interval."""
    return float(ndtri(0.975) if df is None else stdtrit(df, 0.975))


def two_sided_p(z: Array, df: int | None) -> Array:
    p: Array = 2 * (ndtr(-np.abs(z)) if df is None else stdtr(df, -np.abs(z)))
    return p


def wald_test(estimate: Array, covariance: Array, df: int | None) -> tuple[float, int, float]:
    """That all of ``estimate`` is 0: the statistic, its degrees of freedom, and p."""
    varies = covariance.diagonal() > 0
    sd = np.sqrt(covariance.diagonal()[varies])
    values, vectors = np.linalg.eigh(covariance[np.ix_(varies, varies)] / np.outer(sd, sd))
    free = values > 1e-10
    rank = int(free.sum())
    # A design with few units can't measure how so many estimates vary together.
    if not rank or (df is not None and varies.sum() > df):
        return np.nan, len(estimate), np.nan
    statistic = float(((estimate[varies] / sd @ vectors[:, free]) ** 2 / values[free]).sum())
    if df is None:
        return statistic, rank, float(chdtrc(rank, statistic))
    left = df - rank + 1  # the adjusted Wald test of Korn and Graubard (1990)
    return statistic, rank, float(fdtrc(rank, left, statistic * left / (df * rank)))


def tests_of_equality(
    variable: str, role: str, estimates: Array, covariance: Array, df: int | None
) -> Iterator[tuple[Any, ...]]:
    """That estimates [K, G] with a covariance [K, G, K, G] are the same in all K, and in pairs."""
    size, each = len(estimates), np.eye(len(estimates))
    contrasts = {"overall": each[1:] - each[0]} if size > 1 and estimates.size else {}
    if contrasts and size <= _MOST_PAIRED:
        contrasts |= {f"{i} vs {j}": each[[j]] - each[i] for i, j in combinations(range(size), 2)}
    for name, contrast in contrasts.items():
        differences = (contrast @ estimates).ravel()
        spread = np.einsum("ak,kgjh,bj->agbh", contrast, covariance, contrast, optimize=size > 5)
        yield (
            variable,
            role,
            name,
            *wald_test(differences, spread.reshape(len(differences), -1), df),
        )
