"""What sets each cluster apart from the rest, which are the other clusters taken together.

The measure is a difference between two probabilities: of an answer, or of a range of values. So
columns of all kinds can be ranked together, and something rare can't lead, however large its ratio.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from scipy.special import ndtr, ndtri

from mixzoo.analysis import thresholds
from mixzoo.analysis.describing.marginals import Array, moments
from mixzoo.data.detect.scales import scale_scores
from mixzoo.data.table import Column
from mixzoo.inference.result import Fit
from mixzoo.models.families.base import Family
from mixzoo.models.part import EMPTY
from mixzoo.models.spaces import Parameters

COLUMNS = ["component", "column", "answers", "measure", "direction", "value", "rest", "separation"]
RANGE = ["lowest", "highest"]  # of the other clusters


class Contrasts(NamedTuple):
    """Each [K, D]."""

    separation: Array
    value: Array
    rest: Array
    direction: NDArray[np.str_]
    first: NDArray[np.intp] | None = None  # and the last of a run of answers
    last: NDArray[np.intp] | None = None


def others_of(weights: Array) -> Array:
    """[K, K]: each cluster's share of the rows that are not in another one."""
    others = weights * (1 - np.eye(len(weights)))
    shares: Array = others / others.sum(1, keepdims=True).clip(min=1e-300)
    return shares


def leading_contrasts(fit: Fit, n_each: int) -> pd.DataFrame:
    """For each cluster, the columns that separate it best from the rest."""
    size = fit.n_clusters
    has_rows = (fit.weights * fit.n_rows if not fit.sizes else np.array(fit.sizes))[:size] >= EMPTY
    others, blocks = others_of(fit.weights[:size] * has_rows), []
    for family, group in zip(fit.model.families, fit.schema.groups, strict=True):
        own = {n: x[:size] for n, x in family.by_column(family.own(fit.parameters)).items()}
        if family.n_levels:
            chances = family.level_probabilities(own).numpy()
            blocks.append(of_answers(chances, others, [len(scale_scores(c)) for c in group]))
        else:
            blocks.append(_of_amounts(family, group, own, others))
    separation, rows = np.hstack([block.separation for block in blocks]), []
    for k in np.flatnonzero(has_rows & (has_rows.sum() > 1)).tolist():
        for place in np.argsort(-separation[k], kind="stable")[:n_each]:
            column = fit.schema.stored_columns[place]
            index, d = fit.place(column.name)
            if separation[k, place] >= thresholds.LEAST_SEPARATION:
                measure = _measure(fit.model.families[index], column)
                rows.append(row_of(blocks[index], k, d, column.name, column.levels, measure))
    return pd.DataFrame(rows, columns=COLUMNS + RANGE)


def row_of(
    found: Contrasts, k: int, d: int, name: str, levels: Sequence[str], measure: str
) -> tuple[object, ...]:
    answers: tuple[str, ...] = ()
    if found.first is not None and found.last is not None:
        answers = tuple(levels[found.first[k, d] : found.last[k, d] + 1])
    numbers = (float(own[k, d]) for own in (found.value, found.rest, found.separation))
    others = np.delete(found.value[:, d], k)
    return k, name, answers, measure, str(found.direction[k, d]), *numbers, min(others), max(others)


def of_answers(chances: Array, others: Array, scale_lengths: Sequence[int]) -> Contrasts:
    """From the chances [K, D, L]. On a scale, neighbouring answers are counted together.

    A yes/no item is always told by its second answer.
    """
    rest = np.tensordot(others, chances, 1)
    gaps, lengths = chances - rest, np.array(scale_lengths)
    best, first, last = np.full(gaps.shape[:2], -np.inf), *np.zeros((2, *gaps.shape[:2]), np.intp)
    run, start = np.zeros_like(best), np.zeros_like(first)
    for level in range(int(gaps.shape[2] == 2), gaps.shape[2]):
        # An answer that adds little would only lengthen the sentence.
        joins = (run > thresholds.WORTH_AN_ANSWER) & (level < lengths)
        run, start = run * joins + gaps[..., level], np.where(joins, start, level)
        leads = run > best + thresholds.WORTH_AN_ANSWER * joins
        best, first, last = (
            np.where(leads, *own) for own in ((run, best), (start, first), (level, last))
        )
    levels = np.arange(gaps.shape[2])
    value = (chances * ((levels >= first[..., None]) & (levels <= last[..., None]))).sum(-1)
    return Contrasts(abs(best), value, value - best, np.where(best > 0, "high", "low"), first, last)


def of_measurements(mean: Array, variance: Array, others: Array) -> Contrasts:
    """From the moments [K, D], as if each cluster were normal.

    The separation is the total variation distance, over bins that are equally likely in a cluster.
    """
    sd, n_bins = np.sqrt(variance.clip(min=1e-300)), thresholds.SEPARATION_BINS
    edges, separation = ndtri(np.linspace(0, 1, n_bins + 1)), np.empty_like(mean)
    on_either_side = np.empty_like(mean)
    for k, shares in enumerate(others):
        standard = ((mean[k] - mean)[..., None] + sd[k, :, None] * edges) / sd[..., None]
        in_bins = np.diff(np.tensordot(shares, ndtr(standard), 1))  # [D, bins]
        separation[k] = (1 / n_bins - in_bins).clip(min=0).sum(-1)
        apart = (mean - mean[k]) / sd[k] / thresholds.APART
        on_either_side[k] = np.minimum(shares @ (apart < -1), shares @ (apart > 1))
    rest = others @ mean
    spread_of_rest = others @ (variance + mean**2) - rest**2
    is_between = on_either_side > thresholds.ON_EITHER_SIDE
    is_shifted = (mean - rest) ** 2 > thresholds.SHIFTED**2 * np.minimum(variance, spread_of_rest)
    direction = np.select(
        [is_between, is_shifted & (mean > rest), is_shifted, variance > spread_of_rest],
        ["in between", "high", "low", "varied"],
        "uniform",
    )
    return Contrasts(separation, mean, rest, direction)


def _of_amounts(family: Family, group: list[Column], own: Parameters, others: Array) -> Contrasts:
    cells = family.cells(own)
    mean, variance = (moment.numpy() for moment in moments(cells))
    is_count = group[0].kind == "count"
    # No normal stands for a count that is mostly 0.
    is_common = mean.max(0) >= 1 if is_count else np.ones(len(group), bool)
    centre, spread = mean[:, is_common], variance[:, is_common]
    is_positive = np.array([column.kind == "positive" for column in group])[is_common]
    spread[:, is_positive] = np.log1p(spread[:, is_positive] / centre[:, is_positive] ** 2)
    centre[:, is_positive] = np.log(centre[:, is_positive]) - spread[:, is_positive] / 2
    as_normal, rest = of_measurements(centre, spread, others), others @ mean
    separation, direction = np.zeros_like(mean), np.where(mean > rest, "high", "low").astype("U10")
    separation[:, is_common], direction[:, is_common] = as_normal.separation, as_normal.direction
    if is_count:
        of_zero = cells.log_prob(torch.zeros((), dtype=torch.float64, device="cpu")).exp().numpy()
        separation = np.maximum(separation, abs(of_zero - others @ of_zero))
    typical = np.array([column.exposure.typical if column.exposure else 1.0 for column in group])
    unit = mean.sum(1, keepdims=True) if family.shares_a_total else typical
    return Contrasts(separation, mean / unit, rest / unit, direction)


def _measure(family: Family, column: Column) -> str:
    if column.levels:
        return "share of rows"
    if column.exposure:
        return "share of trials" if column.exposure.is_trials else "rate"
    return "share of counts" if family.shares_a_total else "mean"
