"""The numbers behind the histogram of one column, and behind each component's curve over it."""

from dataclasses import dataclass

import numpy as np
import torch
from torch.distributions import Distribution

from mixzoo.analysis.describing.marginals import Array, moments, sample_rows
from mixzoo.data.blocks import dense
from mixzoo.data.errors import InputError
from mixzoo.data.table import Kind
from mixzoo.inference.execution.runtime import isolated
from mixzoo.inference.result import Fit
from mixzoo.models.families.base import Family
from mixzoo.models.spaces import Parameters

_COMMON, _MOST = 0.2, 0.8  # of the commonest value's count; and of the values, that lie on a grid
_DRAWN_RATES = 20_000  # for each component's curve


@dataclass(frozen=True)
class Histogram:
    edges: Array  # [B + 1]
    heights: Array  # [B], as a density
    responsibilities: Array  # [B, K], their mean in each bar
    grid: Array  # [G]
    curves: Array  # [K, G], each component's density times its weight
    beyond: float  # the share of rows past the last bar
    is_log: bool  # the bars are on a log scale, and densities are of the logarithm


def histogram(fit: Fit, name: str, step: int | None = None) -> Histogram:
    """Of the values or, where their exposures differ, of each count over its exposure."""
    column, (block, d) = fit.column(name), fit.place(name)
    if column.levels:
        raise InputError(f"{name!r} holds answers, not amounts; use plot_profiles")
    rows, parameters = sample_rows(fit), fit.parameters_at(step)
    family, own = fit.of_column(name, step)
    values = dense(rows.table.blocks[block], [d])[:, 0]
    exposures = family.exposures(rows.table.blocks[block], rows.table.exposures.get(block), [d])
    seen = ~np.isnan(values) & (exposures is None or exposures[:, 0] > 0)
    values, frequency = values[seen], rows.table.frequency[seen]
    if not len(values):
        raise InputError("the column has no values to draw")
    own = {key: value[:, None] for key, value in own.items()}

    is_log = column.kind == "positive"
    if exposures is not None and (column.exposure is None or column.exposure.column):
        exposure = exposures[seen, 0]
        values = values / exposure
        edges = _edges(values, frequency, None)
        grid = (edges[:-1] + edges[1:]) / 2
        densities = _densities_of_rates(family, own, exposure, frequency, edges)
    else:
        step_of_grid = 1.0 if column.kind == "count" else _step_of_grid(values)
        edges = (_log_edges if is_log else _edges)(values, frequency, step_of_grid)
        cells = family.cells(own, family.tensor(column.exposure.typical if column.exposure else 1))
        grid = _grid(cells, edges[0], edges[-1], column.kind)
        densities = cells.log_prob(torch.from_numpy(grid)).exp().numpy() * (grid if is_log else 1)

    responsibilities = rows.responsibilities(parameters).values.numpy()[:, seen] * frequency
    bars = np.stack([np.histogram(values, edges, weights=r)[0] for r in responsibilities], 1)
    totals, curves = bars.sum(axis=1), fit.model.shares(parameters).numpy()[:, None] * densities
    heights = totals / frequency.sum() / np.diff(np.log(edges) if is_log else edges)
    blend = bars / np.maximum(totals, 1e-300)[:, None]
    beyond = 1 - totals.sum() / frequency.sum()
    return Histogram(edges, heights, blend, grid, curves, beyond, is_log)


def _densities_of_rates(
    family: Family, own: Parameters, exposure: Array, frequency: Array, edges: Array
) -> Array:
    """[K, B], from counts that each component draws at the data's exposures."""
    shares = frequency / frequency.sum()
    exposure = np.random.default_rng(0).choice(exposure, _DRAWN_RATES, p=shares)
    with isolated():
        rates = family.cells(own, family.tensor(exposure)).sample().numpy() / exposure
    counts: Array = np.stack([np.histogram(drawn, edges)[0] for drawn in rates])
    return counts / _DRAWN_RATES / np.diff(edges)


def _grid(cells: Distribution, low: float, high: float, kind: Kind) -> Array:
    """The values [G] at which the components' curves are drawn."""
    mean, variance = moments(cells)
    # A narrow component must not fall between the points.
    near = (mean + variance.sqrt() * torch.linspace(-4, 4, 41, device="cpu")).numpy().ravel()
    spaced = np.geomspace(low, high, 400) if kind == "positive" else np.linspace(low, high, 400)
    grid = np.append(spaced, near).clip(low, high)
    if kind == "count":
        grid = grid.clip(low + 0.5, high - 0.5).round()
    grid = np.unique(grid)
    if cells.support is not None:
        grid = grid[cells.support.check(torch.from_numpy(grid)).view(-1, len(grid)).all(0).numpy()]
    return grid


def _step_of_grid(values: Array) -> float | None:
    """What most of the values were rounded to, such as 0.2 for the mean of five answers."""
    distinct, counts = np.unique(values, return_counts=True)
    common = distinct[counts >= _COMMON * counts.max()]  # a mean over a gap lies off the grid
    gaps = np.diff(common)
    if not len(gaps := gaps[gaps > 1e-9 * np.ptp(values)]):
        return None
    step = float(np.quantile(gaps, 0.5, method="lower"))
    places = (values - common[0]) / step
    return step if np.mean(abs(places - places.round()) < 0.05) > _MOST else None


def _log_edges(values: Array, frequency: Array, step: float | None) -> Array:
    """About evenly spaced on a log scale. With a ``step``, they lie between grid points."""
    edges: Array = np.exp(_edges(np.log(values), frequency, None))
    edges[[0, -1]] *= [1 - 1e-12, 1 + 1e-12]  # so that rounding loses neither end
    if step is None:
        return edges
    middle = np.quantile(values, 0.5, method="lower")
    edges = middle + step * (np.unique(np.floor((edges - middle) / step)) + 0.5)
    edges[0] = max(edges[0] - step * (edges[0] > values.min()), values.min() / 2)
    return edges


def _edges(values: Array, frequency: Array, step: float | None) -> Array:
    """With a ``step``, each bar holds equally many points of the values' grid."""
    order = values.argsort()
    shares = frequency[order].cumsum() / frequency.sum()
    low, high = values.min(), values.max()
    # A long thin tail would squeeze everything else into a few bars.
    most = values[order][np.searchsorted(shares, 0.995)]
    high = most if low < most < low + 0.6 * (high - low) else high
    n_bars = int(np.clip(2 * np.sqrt(frequency.sum()), 8, 50))
    if step is None:
        return np.histogram_bin_edges([low, high], n_bars)
    middle = values[order][len(order) // 2]
    low = middle - step * np.round((middle - low) / step)
    n_points = np.round((high - low) / step) + 1
    width = np.ceil(n_points / n_bars)
    edges: Array = low + step * (width * np.arange(np.ceil(n_points / width) + 1) - 0.5)
    return edges
