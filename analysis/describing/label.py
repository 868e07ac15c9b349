"""The clusters in terms of a label that took no part in the fit."""

import numpy as np
import pandas as pd
from scipy.special import chdtrc, fdtrc

from mixzoo.analysis import thresholds
from mixzoo.analysis.agreement import Confusion
from mixzoo.analysis.describing import contrasts
from mixzoo.analysis.describing.marginals import Array
from mixzoo.data.detect.scales import scale_order
from mixzoo.data.spelling import as_number, is_number, level_key


def label_contrasts(confusion: Confusion, name: str) -> pd.DataFrame:
    """A row for each cluster, of the rows assigned to it. None if chance could explain them."""
    table = confusion.counts.loc[:, lambda own: own.sum() > 0]
    counts, levels = table.to_numpy(float).T, list(table.index)  # [K, G]
    sizes = counts.sum(1)
    shares, others, rows = counts / sizes[:, None], contrasts.others_of(sizes), []
    if min(counts.shape) > 1:
        if confusion.is_amount:
            mean, sd = label_summary(confusion).loc[table.columns].to_numpy().T
            variance = sd**2
            found = contrasts.of_measurements(mean[:, None], variance[:, None], others)
            p_value, measure = _p_of_means(mean, variance, sizes), "mean"
        else:
            # Bare numbers are usually the codes of known groups, whose order means nothing.
            is_worded = not all(map(is_number, levels))
            is_scale = confusion.by_weekday or (
                is_worded and scale_order([*map(level_key, levels)])
            )
            found = contrasts.of_answers(shares[:, None], others, [len(levels) * bool(is_scale)])
            p_value, measure = _p_of_table(counts), "share of rows"
        if p_value < thresholds.LABEL_P:
            rows = [contrasts.row_of(found, k, 0, name, levels, measure) for k in range(len(sizes))]
    described = pd.DataFrame(rows, columns=contrasts.COLUMNS + contrasts.RANGE)
    return described.assign(component=table.columns[: len(rows)])


def label_summary(confusion: Confusion) -> pd.DataFrame:
    """The mean and the SD of an amount, among the rows that are assigned to each cluster."""
    counts = confusion.counts
    shares, values = counts / counts.sum(), np.array([*map(as_number, counts.index)])[:, None]
    mean = (shares * values).sum(skipna=False)
    variance = (shares * (values - mean.to_numpy()) ** 2).sum(skipna=False)
    return pd.DataFrame({"mean": mean, "SD": variance**0.5})


def _p_of_table(counts: Array) -> float:
    """By Pearson's X²."""
    counts = counts[:, counts.sum(0) > 0]
    expected = np.outer(counts.sum(1), counts.sum(0)) / counts.sum()
    df = (counts.shape[0] - 1) * (counts.shape[1] - 1)
    return float(chdtrc(df, ((counts - expected) ** 2 / expected).sum()))


def _p_of_means(mean: Array, variance: Array, sizes: Array) -> float:
    """By one-way analysis of variance."""
    df = len(sizes) - 1, max(sizes.sum() - len(sizes), 1)
    between = sizes @ (mean - np.average(mean, weights=sizes)) ** 2
    return float(fdtrc(*df, between / df[0] / max(sizes @ variance / df[1], 1e-300)))
