"""The numbers behind the figures: one column at a time, and the typical rows of each cluster."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from mixzoo.data.errors import InputError
from mixzoo.data.table import Column, gaps
from mixzoo.inference.assignment import memberships
from mixzoo.inference.result import Fit
from mixzoo.models.rows import Rows

Array = NDArray[np.float64]
_SAMPLE_CELLS = 4_000_000


def sample_rows(fit: Fit) -> Rows:
    """The training rows or, so that figures cost the same for any data, a fixed sample of them."""
    if "sample" not in fit.memo:
        size = min(20_000, max(500, _SAMPLE_CELLS // fit.layout.n_columns))
        fit.memo["sample"] = Rows.encode(fit.layout, fit.training_data().sample(size))
    rows: Rows = fit.memo["sample"]
    return rows


def cluster_means(fit: Fit) -> pd.DataFrame:
    """Each column's mean in each cluster [K, D]; for an item, the mean of its level codes."""
    means = []
    for family, theta in zip(fit.layout.families, fit.layout.split(fit.theta)[1], strict=True):
        if family.n_levels:
            means.append(family.level_probabilities(theta).numpy() @ np.arange(family.n_levels))
        else:
            means.append(family.distribution(theta).mean.numpy())
    table = pd.DataFrame(np.hstack(means), columns=[c.name for c in fit.schema.stored_columns])
    return table[[column.name for column in fit.schema.columns]]


def most_telling(fit: Fit) -> list[Column]:
    """The columns, by the share of their variation that lies between clusters."""
    weights, shares = fit.theta[:, 0, None], []
    for family, theta in zip(fit.layout.families, fit.layout.split(fit.theta)[1], strict=True):
        if family.n_levels:
            mean = family.level_probabilities(theta)  # [K, D, L]
            variance = mean * (1 - mean)
        else:
            cells = family.distribution(theta)
            mean, variance = cells.mean[..., None], cells.variance[..., None]
        centre = (weights[..., None] * mean).sum(0)
        between = (weights * ((mean - centre) ** 2).sum(-1)).sum(0)
        shares.append(between / (between + (weights * variance.sum(-1)).sum(0) + 1e-300))
    order = torch.cat(shares).argsort(descending=True, stable=True)
    return [fit.schema.stored_columns[place] for place in order.tolist()]


def has_values(fit: Fit, name: str) -> bool:
    """Whether the sample has anything to draw for a column, which may be nearly all gaps."""
    block, d = fit.place(name)
    return not gaps(sample_rows(fit).table.blocks[block][:, d]).all()


@dataclass(frozen=True)
class Histogram:
    edges: Array  # [B + 1]
    heights: Array  # [B], as a density
    membership: Array  # [B, K], the mean responsibilities in each bar
    grid: Array  # [G]
    curves: Array  # [K, G], each component's density times its weight
    beyond: float  # the share of rows past the last bar


def histogram(fit: Fit, name: str, step: int | None = None) -> Histogram:
    column, (block, d) = fit.column(name), fit.place(name)
    if column.levels:
        raise InputError(f"{name!r} holds answers, not amounts; use plot_profiles")
    rows, theta = sample_rows(fit), fit.theta_at(step)
    values = rows.table.blocks[block][:, d]
    frequency = np.where(np.isnan(values), 0, rows.table.frequency)
    values = np.nan_to_num(values)
    edges = _edges(values[frequency > 0], frequency[frequency > 0], column.kind == "count")
    membership = memberships(rows, theta)[0].numpy()
    bars = np.stack([np.histogram(values, edges, weights=r * frequency)[0] for r in membership], 1)
    totals = bars.sum(axis=1)

    weights, thetas = fit.layout.split(theta)
    cells = fit.layout.families[block].distribution(thetas[block][:, d, None])
    # A narrow component must not fall between the points.
    near = (cells.mean + cells.stddev * torch.linspace(-4, 4, 41, device="cpu")).numpy().ravel()
    grid = np.append(np.linspace(edges[0], edges[-1], 400), near).clip(edges[0], edges[-1])
    if column.kind == "count":
        grid = grid.clip(edges[0] + 0.5, edges[-1] - 0.5).round()
    grid = np.unique(grid)
    curves = (weights[:, None] * cells.log_prob(torch.from_numpy(grid)).exp()).numpy()
    heights = totals / frequency.sum() / np.diff(edges)
    blend = bars / np.maximum(totals, 1e-300)[:, None]
    return Histogram(edges, heights, blend, grid, curves, 1 - totals.sum() / frequency.sum())


def _edges(values: Array, frequency: Array, whole: bool) -> Array:
    if not len(values):
        raise InputError("the column has no values to draw")
    order = values.argsort()
    shares = frequency[order].cumsum() / frequency.sum()
    low, high = values.min(), values.max()
    # A long thin tail would squeeze everything else into a few bars.
    most = values[order][np.searchsorted(shares, 0.995)]
    high = most if low < most < low + 0.6 * (high - low) else high
    n_bars = int(np.clip(2 * np.sqrt(frequency.sum()), 8, 50))
    if not whole:
        return np.histogram_bin_edges([low, high], n_bars)
    width = np.ceil((high - low + 1) / n_bars)
    edges: Array = low - 0.5 + width * np.arange(np.ceil((high - low + 1) / width) + 1)
    return edges


def example_rows(fit: Fit, count: int) -> tuple[Array, list[tuple[Array, Array]]]:
    """Random rows [n, D], and each cluster's most and least likely members."""
    rows = sample_rows(fit)
    scores = rows.features.scores(rows.layout.coefficients(fit.theta)) + rows.log_base
    best, cluster = (part.numpy() for part in scores.max(0))
    stored = {column.name: place for place, column in enumerate(fit.schema.stored_columns)}
    order = [stored[column.name] for column in fit.schema.columns]

    def values(places: NDArray[np.intp]) -> Array:
        return rows.table[places].numbers()[:, order]

    members = []
    for k in range(fit.n_components):
        own = np.flatnonzero(cluster == k)
        ranked = np.array(list({best[n]: n for n in own[np.argsort(-best[own])]}.values()), int)
        members.append((values(ranked[:count]), values(ranked[::-1][:count])))
    return values(np.arange(min(len(rows), 4 * count))), members
