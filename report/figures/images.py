"""Figures of models whose columns are pixels."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import NDArray

from mixzoo.analysis.describing.marginals import cluster_means, example_rows
from mixzoo.data.errors import InputError
from mixzoo.inference.result import Fit
from mixzoo.report.figures.style import (
    WIDTH,
    Fitted,
    as_typed,
    canvas,
    cluster_colours,
    finish,
    fit_of,
)

Shape = tuple[int, int]
_ACROSS, _MOST_CLUSTERS = 12, 60
_GREY = np.full(3, 0.15)


def plot_sample_images(
    model: Fitted | Fit, ax: Axes | None = None, *, X: Any = None, shape: Shape | None = None
) -> Axes:
    """A grid of inputs picked at random."""
    fit = fit_of(model, X)
    rows = example_rows(fit, 9)[0]
    tiles = [(*divmod(n, _ACROSS), row, _GREY) for n, row in enumerate(rows)]
    return finish(_mosaic(ax, fit, shape, tiles, 0.2)[0], frame=False)


def plot_mean_images(
    model: Fitted | Fit, ax: Axes | None = None, *, shape: Shape | None = None
) -> Axes:
    """Each cluster's mean image."""
    fit = fit_of(model)
    means, colours = (
        cluster_means(fit).to_numpy()[: min(fit.n_clusters, _MOST_CLUSTERS)],
        cluster_colours(fit.n_components),
    )
    tiles = [(*divmod(k, 5), mean, colours[k]) for k, mean in enumerate(means)]
    ax, (down, across) = _mosaic(ax, fit, shape, tiles, 0.2, gap=0.2)
    for k, (row, column, _, _) in enumerate(tiles):
        place = (column + 0.5) * across, (row + 0.15) * down
        ax.text(
            *place,
            as_typed(f"{fit.cluster_names[k]} ({fit.weights[k]:.0%})", 19, 2),
            ha="center",
            va="bottom",
            fontsize=10,
        )
    return finish(ax, frame=False)


def plot_typical_images(
    model: Fitted | Fit, ax: Axes | None = None, *, X: Any = None, shape: Shape | None = None
) -> Axes:
    """Each cluster's most and least likely members."""
    fit, count = fit_of(model, X), 5
    members, colours = (
        example_rows(fit, count)[1][: min(fit.n_clusters, _MOST_CLUSTERS)],
        cluster_colours(fit.n_components),
    )
    tiles = [
        (k, side * (count + 1) + n, row, colours[k])
        for k, ends in enumerate(members)
        for side, rows in enumerate(ends)
        for n, row in enumerate(rows)
    ]
    ax, (down, across) = _mosaic(ax, fit, shape, tiles, 0.3)
    ax.set_yticks(
        (np.arange(len(members)) + 0.5) * down,
        [as_typed(name, 16, 2) for name in fit.cluster_names[: len(members)]],
    )
    ax.set_xticks(
        np.array([count / 2, 1.5 * count + 1]) * across, ["most typical", "least typical"]
    )
    ax.tick_params(length=0, labeltop=True, labelbottom=False)
    return finish(ax, frame=False)


def _mosaic(
    ax: Axes | None,
    fit: Fit,
    shape: Shape | None,
    tiles: Sequence[tuple[int, int, NDArray[np.float64], NDArray[np.float64]]],
    margin: float,
    gap: float = 0.08,
) -> tuple[Axes, Shape]:
    """Draw tiles (row, column, pixels, colour) as one image. Returns the size of a cell too."""
    side, n_pixels = math.isqrt(len(fit.schema.columns)), len(fit.schema.columns)
    height, width = shape or fit.schema.image_shape or (side, side)
    if height * width != n_pixels:
        raise InputError(f"{n_pixels} columns are no {height} x {width} image; pass its shape")
    top, left = math.ceil(gap * height), math.ceil(gap * width / 2)
    down, across = height + top, width + 2 * left
    n_rows, n_columns = 1 + max(t[0] for t in tiles), 1 + max(t[1] for t in tiles)
    pixels = np.nan_to_num([tile[2] for tile in tiles])
    low, high = min(pixels.min(), 0), max(pixels.max(), 1e-12)
    picture = np.ones((n_rows * down, n_columns * across, 3))
    for (row, column, _, colour), ink in zip(tiles, (pixels - low) / (high - low), strict=True):
        y, x = row * down + top, column * across + left
        shade = 0.05 + 0.95 * ink.reshape(height, width, 1)
        picture[y : y + height, x : x + width] = 1 - shade * (1 - colour)
    inches = min(WIDTH, 2.0 * n_columns)
    ax = canvas(ax, inches * picture.shape[0] / picture.shape[1] + margin, inches)
    ax.imshow(picture.clip(0, 1), interpolation="nearest")
    ax.set(xticks=[], yticks=[])
    return ax, (down, across)
