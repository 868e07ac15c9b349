"""What each cluster's counts consist of, and the columns that set it apart."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import rel_entr

from mixzoo.analysis.describing.marginals import cluster_means
from mixzoo.data.errors import InputError
from mixzoo.inference.result import Fit


def count_shares(fit: Fit) -> pd.DataFrame:
    """Each column's share of a cluster's expected total [K, D]."""
    names = [column.name for column in fit.schema.columns if column.kind == "count"]
    if len(names) < 2:
        raise InputError("shares are of two or more columns of counts")
    means = cluster_means(fit)[names]
    return means.div(means.sum(axis="columns"), axis="index")


def leading_columns(fit: Fit, shares: pd.DataFrame, n_each: int) -> NDArray[Any]:
    """For each cluster [K, n], the columns that add most to its divergence from the whole.

    So a column must be both common in the cluster, and more so than elsewhere.
    """
    values = shares.to_numpy()
    terms = rel_entr(values, fit.weights @ values) if len(values) > 1 else values
    order = np.argsort(-terms, axis=1, kind="stable")[:, :n_each]
    return shares.columns.to_numpy()[order]
