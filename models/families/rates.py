"""Default priors for a wide table, which follow its columns' own rates.

A flat prior adds a yes to every column of every cluster. That does no harm in a narrow table. In
a wide table of rare events they outnumber the real ones, so small clusters look busy and every
cluster is costly. There a prior is instead worth a few rows at the column's own rate: as many as
hold one of its rare events, but never many beside the table's height.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from mixzoo.models.families.base import Summary

_NARROW, _COLUMNS_PER_ROW, _MOST_OF_THE_ROWS = 40, 20, 0.02
# With less, SVI takes an event that a cluster has not yet seen for impossible, and rows get stuck.
LEAST_COUNT = 0.2


def follows_rates(summary: Summary) -> bool:
    return summary.width > _NARROW and not summary.has_own_prior


def most_prior_rows(summary: Summary) -> float:
    """What a prior may be worth."""
    return max(2, min(summary.width / _COLUMNS_PER_ROW, _MOST_OF_THE_ROWS * summary.n_rows))


def prior_shares(summary: Summary) -> NDArray[np.float64]:
    """The count that a prior adds to each column [D] of a multinomial."""
    if not follows_rates(summary):
        return np.ones(len(summary.mean))
    counts: NDArray[np.float64] = np.maximum(summary.mean / summary.mean.mean() / 2, LEAST_COUNT)
    return counts


def prior_extra_zeros(summary: Summary) -> dict[str, Any]:
    """The keys of a Beta, which is flat for a column that is seldom 0."""
    if not follows_rates(summary):
        return {"alpha": 1.0, "beta": 1.0}
    share = (summary.frequency @ (summary.sample > 0) + 0.5) / (summary.frequency.sum() + 1)
    n_rows = np.fmin(1 / share, most_prior_rows(summary))
    return {"alpha": np.fmax(n_rows * (1 - share), 1), "beta": np.fmax(n_rows * share, LEAST_COUNT)}


def prior_answers(summary: Summary, n_levels: int) -> NDArray[np.float64]:
    """The count that a prior adds to each answer [L, D]. It is 1 where all are equally common."""
    if not follows_rates(summary):
        return np.ones((n_levels, summary.sample.shape[1]))
    counts = summary.level_counts(n_levels) + 0.5
    shares, most = counts / counts.sum(0), most_prior_rows(summary)
    n_rows = np.minimum((n_levels - 1) / (1 - shares.max(0) + 1e-12), most * n_levels / 2)
    answers: NDArray[np.float64] = np.maximum(n_rows * shares, LEAST_COUNT)
    return answers
