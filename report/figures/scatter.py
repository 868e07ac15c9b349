"""The figure of two measurements together."""

from collections.abc import Sequence
from itertools import islice
from typing import Any

from matplotlib.axes import Axes
from matplotlib.ticker import LogFormatter

from mixzoo.analysis.describing.marginals import most_telling
from mixzoo.analysis.describing.scatter import is_measurement, scatter
from mixzoo.data.errors import InputError
from mixzoo.inference.result import Fit
from mixzoo.report.figures.style import (
    MOST_IN_LEGEND,
    Fitted,
    add_legend,
    as_typed,
    canvas,
    cluster_colours,
    cluster_name,
    finish,
    fit_of,
)


def telling_pair(fit: Fit) -> list[str]:
    """The two measurements that separate the clusters best, or as many as there are."""
    names = (column.name for column in most_telling(fit) if is_measurement(fit, column.name))
    return sorted(islice(names, 2), key=fit.place)


def plot_scatter(
    model: Fitted | Fit,
    ax: Axes | None = None,
    *,
    columns: Sequence[str] | None = None,
    X: Any = None,
) -> Axes:
    """Rows in the colours of their clusters, and a line around 95% of each cluster.

    By default the columns are the two measurements that separate the clusters best.
    """
    fit = fit_of(model, X)
    names = telling_pair(fit) if columns is None else list(map(str, columns))
    if len(set(names)) != 2 or len(names) != 2:
        raise InputError("a scatter plot is of two gaussian or lognormal columns")
    ax, colours = canvas(ax, 4.6), cluster_colours(fit.n_components)
    view = scatter(fit, (names[0], names[1]))
    size = 16 if len(view.points) < 500 else 6
    ax.scatter(
        view.points[:, 0], view.points[:, 1], c=colours[view.clusters], s=size, alpha=0.55, lw=0
    )
    for k, contour in enumerate(view.contours):
        if fit.sizes[k] >= 1:  # an empty component is as wide as its prior
            label = cluster_name(fit, k) if k < MOST_IN_LEGEND else None
            ax.plot(*contour.T, color=colours[k], lw=1.6, label=label)
    for axis, name in zip((ax.xaxis, ax.yaxis), names, strict=True):
        axis.set_label_text(as_typed(fit.schema.title_of(name)))
        if fit.column(name).kind == "positive":
            (ax.set_xscale if axis is ax.xaxis else ax.set_yscale)("log")
            axis.set_major_formatter("{x:,.10g}")
            axis.set_minor_formatter(LogFormatter(minor_thresholds=(1, 0.4)))
    add_legend(ax, beside=True)
    return finish(ax)
