"""An outcome's means or shares by cluster, with their intervals and tests."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from mixzoo.analysis import thresholds
from mixzoo.analysis.explaining.bch import Means
from mixzoo.analysis.explaining.likeliest import NormalMeans
from mixzoo.analysis.uncertainty import wald
from mixzoo.analysis.uncertainty.wald import Array

COLUMNS = ["outcome", "level", "component", "estimate", "sd", "lower", "upper", "n_rows"]


def table(
    own: Means | NormalMeans, covariance: Array, df: int | None, effect_of_weights: float
) -> pd.DataFrame:
    """A yes/no outcome has rows for its second level only."""
    column, critical = own.column, wald.critical_value(df)
    first = int(len(column.levels) == 2)
    estimate = own.value.numpy().T[first:]  # [G, K]
    sd = np.sqrt(np.einsum("kgkg->gk", covariance).clip(min=0))[first:]
    lower, upper = estimate - critical * sd, estimate + critical * sd
    if column.levels:
        # A rare answer's own SD is too small. Wilson's interval for known clusters is a floor.
        added = critical**2 * effect_of_weights / own.variable.n_assigned.numpy()
        reach = np.sqrt(added * estimate * (1 - estimate) + added**2 / 4)
        low, high = ((estimate + added / 2 + sign * reach) / (1 + added) for sign in (-1, 1))
        lower, upper = np.minimum(lower, low).clip(0, 1), np.maximum(upper, high).clip(0, 1)
    size = estimate.shape[1]
    levels = np.repeat(column.levels[first:], size) if column.levels else None
    names = column.name, levels, np.tile(np.arange(size), len(estimate))
    values = *names, *map(np.ravel, (estimate, sd, lower, upper)), own.variable.n_rows
    return pd.DataFrame(dict(zip(COLUMNS, values, strict=True)))


def tests(own: Means | NormalMeans, covariance: Array, df: int | None) -> Iterator[tuple[Any, ...]]:
    free = slice(bool(own.column.levels), None)  # the first level's share follows from the others
    value, spread = own.value.numpy()[:, free], covariance[:, free, :, free]
    return wald.tests_of_equality(own.column.name, "outcome", value, spread, df)


def doubts(own: Means | NormalMeans) -> Iterator[str]:
    """By Cochran's rule for a table of counts."""
    sizes = own.variable.n_assigned.numpy()
    if own.column.levels and len(sizes) > 1:
        expected = np.outer(sizes, sizes @ own.value.numpy() / sizes.sum())
        if ((expected > 0) & (expected < thresholds.LEAST_ROWS_PER_PATTERN)).mean() > 0.2:
            yield (
                f"The outcome {own.column.name!r} has answers that are too rare for its Wald tests "
                "to be trusted; merge them with others."
            )
