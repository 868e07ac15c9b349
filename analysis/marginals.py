"""The numbers behind the figures: one column at a time, and the typical rows of each cluster."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.distributions import Distribution

from mixzoo.analysis import thresholds
from mixzoo.data.errors import InputError
from mixzoo.data.table import Column, Kind, is_missing
from mixzoo.inference.execution.runtime import isolated
from mixzoo.inference.result import Fit
from mixzoo.models.batch import Batch

Array = NDArray[np.float64]


def sample_rows(fit: Fit) -> Batch:
    """The training rows or, so that figures cost the same for any data, a fixed sample of them."""
    if "sample" not in fit.cache:
        size = np.clip(thresholds.DRAWN_CELLS // len(fit.schema.columns), *thresholds.DRAWN_ROWS)
        fit.cache["sample"] = fit.model.encode(fit.training_data().sample(int(size)))
    batch: Batch = fit.cache["sample"]
    return batch


def _moments(cells: Distribution) -> tuple[Tensor, Tensor]:
    """The mean and the variance or, where there are none, their like from the quartiles."""
    with suppress(NotImplementedError):
        if cells.mean.isfinite().all() and cells.variance.isfinite().all():
            return cells.mean, cells.variance
    with isolated():
        draws = cells.sample((1001,)).double().sort(0).values
    return draws[500], ((draws[750] - draws[250]) / 1.35) ** 2


def cluster_means(fit: Fit) -> pd.DataFrame:
    """Each column's mean in each cluster [K, D]; for an item, the mean of its level codes."""
    means = []
    for family in fit.model.families:
        own = family.own(fit.parameters)
        if family.n_levels:
            means.append(family.level_probabilities(own).numpy() @ np.arange(family.n_levels))
        else:
            means.append(_moments(family.distribution(**own))[0].numpy())
    table = pd.DataFrame(np.hstack(means), columns=[c.name for c in fit.schema.stored_columns])
    return table[[column.name for column in fit.schema.columns]]


def most_telling(fit: Fit) -> list[Column]:
    """The columns, by the share of their variation that lies between clusters."""
    weights, shares = fit.model.shares(fit.parameters)[:, None], []
    for family in fit.model.families:
        own = family.own(fit.parameters)
        if family.n_levels:
            mean = family.level_probabilities(own)  # [K, D, L]
            variance = mean * (1 - mean)
        else:
            mean, variance = (moment[..., None] for moment in _moments(family.distribution(**own)))
        centre = (weights[..., None] * mean).sum(0)
        between = (weights * ((mean - centre) ** 2).sum(-1)).sum(0)
        shares.append(between / (between + (weights * variance.sum(-1)).sum(0) + 1e-300))
    order = torch.cat(shares).argsort(descending=True, stable=True)
    return [fit.schema.stored_columns[place] for place in order.tolist()]


def has_values(fit: Fit, name: str) -> bool:
    """Whether the sample has anything to draw for a column, which may be nearly all missing."""
    block, d = fit.place(name)
    return not is_missing(sample_rows(fit).table.blocks[block][:, d]).all()


@dataclass(frozen=True)
class Histogram:
    edges: Array  # [B + 1]
    heights: Array  # [B], as a density
    responsibilities: Array  # [B, K], their mean in each bar
    grid: Array  # [G]
    curves: Array  # [K, G], each component's density times its weight
    beyond: float  # the share of rows past the last bar
    is_log: bool  # the bars are equally wide on a log scale, and densities are of the logarithm


def histogram(fit: Fit, name: str, step: int | None = None) -> Histogram:
    column, (block, d) = fit.column(name), fit.place(name)
    if column.levels:
        raise InputError(f"{name!r} holds answers, not amounts; use plot_profiles")
    rows, parameters = sample_rows(fit), fit.parameters_at(step)
    values = rows.table.blocks[block][:, d]
    frequency = np.where(np.isnan(values), 0, rows.table.frequency)
    values = np.nan_to_num(values)
    is_log, seen = column.kind == "positive", frequency > 0
    if is_log:
        edges = np.exp(_edges(np.log(values[seen]), frequency[seen], whole=False))
        edges[[0, -1]] *= [1 - 1e-12, 1 + 1e-12]  # so that rounding loses neither end
    else:
        edges = _edges(values[seen], frequency[seen], column.kind == "count")
    responsibilities = rows.responsibilities(parameters).values.numpy()
    bars = np.stack(
        [np.histogram(values, edges, weights=r * frequency)[0] for r in responsibilities], 1
    )
    totals = bars.sum(axis=1)

    weights, (family, own) = fit.model.shares(parameters), fit.of_column(name, step)
    cells = family.distribution(**{key: value[:, None] for key, value in own.items()})
    grid = _grid(cells, edges[0], edges[-1], column.kind)
    curves = (weights[:, None] * cells.log_prob(torch.from_numpy(grid)).exp()).numpy()
    curves = curves * grid if is_log else curves
    heights = totals / frequency.sum() / np.diff(np.log(edges) if is_log else edges)
    blend = bars / np.maximum(totals, 1e-300)[:, None]
    beyond = 1 - totals.sum() / frequency.sum()
    return Histogram(edges, heights, blend, grid, curves, beyond, is_log)


def _grid(cells: Distribution, low: float, high: float, kind: Kind) -> Array:
    """The values [G] at which the components' curves are drawn."""
    mean, variance = _moments(cells)
    # A narrow component must not fall between the points.
    near = (mean + variance.sqrt() * torch.linspace(-4, 4, 41, device="cpu")).numpy().ravel()
    spaced = (np.geomspace if kind == "positive" else np.linspace)(low, high, 400)
    grid = np.append(spaced, near).clip(low, high)
    if kind == "count":
        grid = grid.clip(low + 0.5, high - 0.5).round()
    grid = np.unique(grid)
    if cells.support is not None:
        grid = grid[cells.support.check(torch.from_numpy(grid)).view(-1, len(grid)).all(0).numpy()]
    return grid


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
    scores = rows.log_joint(fit.parameters) + rows.log_base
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
