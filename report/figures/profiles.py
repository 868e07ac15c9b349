"""The profile plot that papers print: a line for each cluster across the columns."""

import math
from collections.abc import Sequence
from itertools import accumulate

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis

from mixzoo.analysis.describing.marginals import most_telling
from mixzoo.analysis.describing.profile import points_of, profile_table
from mixzoo.data.detect.scales import scale_scores
from mixzoo.data.errors import InputError
from mixzoo.data.options import as_list
from mixzoo.data.table import Column
from mixzoo.data.titles import followed_by
from mixzoo.inference.result import Fit
from mixzoo.report.figures.style import (
    FAINT,
    MOST_IN_LEGEND,
    Fitted,
    as_typed,
    canvas,
    cluster_colours,
    cluster_name,
    finish,
    fit_of,
    left_out,
)
from mixzoo.report.reading import cut

_MOST_POINTS, _SHORT_TITLE, _MOST_ACROSS = 60, 18, 30
_MARKERS = "os^Dv<>PXp*h"  # for print in black and white


def plot_profiles(
    model: Fitted | Fit, ax: Axes | None = None, *, columns: Sequence[str] | None = None
) -> Axes:
    """Each cluster's probability or mean in each column, with its 95% interval.

    By default it shows every column or, past 60 points, those that separate the clusters best.
    """
    fit = fit_of(model, with_intervals=True)
    if columns is None:
        return draw_profiles(fit, fit.schema.columns, ax)
    asked = list(dict.fromkeys(fit.column(str(name)) for name in as_list(columns)))
    if not asked:
        raise InputError("columns is empty, so there is nothing to draw")
    return draw_profiles(fit, asked, ax, most_points=math.inf)


def draw_profiles(
    fit: Fit, asked: Sequence[Column], ax: Axes | None, most_points: float = _MOST_POINTS
) -> Axes:
    shown = _telling_columns(fit, asked, most_points)
    size = min(fit.n_clusters, MOST_IN_LEGEND)
    table = profile_table(fit).set_index("column").loc[[column.name for column in shown]]
    points = table[table["component"] == 0]
    labels = [_label(fit, str(name), level) for name, level in points["level"].items()]
    longest = max(map(len, labels))
    across = longest <= _SHORT_TITLE and len(labels) <= _MOST_ACROSS
    n_across = max(1, min(4, 100 // (9 + max(len(cluster_name(fit, k)) for k in range(size)))))
    height = 4.0 if across else 1.4 + 0.34 * len(labels)
    ax = canvas(ax, height + 0.2 * math.ceil(size / n_across))
    of_columns, of_values = (ax.xaxis, ax.yaxis) if across else (ax.yaxis, ax.xaxis)
    zero, unit, what = _scale(shown, points, of_values)

    places = np.arange(len(labels))
    for k, colour in enumerate(cluster_colours(fit.n_components)[:size]):
        own = table[table["component"] == k]
        value, lower, upper = (
            (own[n].to_numpy() - zero) / unit for n in ("estimate", "lower", "upper")
        )
        at = places + min(0.07, 0.4 / size) * (k - (size - 1) / 2)  # or intervals would overlap
        (ax.vlines if across else ax.hlines)(at, lower, upper, color=colour, lw=1.2)
        xy = (at, value) if across else (value, at)
        ax.plot(*xy, marker=_MARKERS[k], ms=5, lw=1.5, color=colour, label=cluster_name(fit, k))

    values = (table["estimate"].to_numpy().reshape(len(labels), -1).T - zero) / unit
    reach, (low, high) = np.ptp(values) or math.inf, of_values.get_view_interval()
    # An interval that is far wider than all the differences would flatten the lines.
    view = max(low, values.min() - 2 * reach), min(high, values.max() + 2 * reach)
    ax.set(**{"ylim" if across else "xlim": view if size > 1 else (low, high)})
    is_crowded = across and longest * len(labels) > 85
    of_columns.set_ticks(places, [as_typed(text, 38, 2) for text in labels], fontsize=9)
    if is_crowded:
        ax.tick_params("x", labelrotation=40, labelrotation_mode="xtick")
    ends = -0.5, len(labels) - 0.5
    ax.set(**{"xlim": ends} if across else {"ylim": ends[::-1]})
    intervals = "\nwith 95% intervals" * bool(table["lower"].notna().any())
    of_values.set_label_text(what + intervals)
    of_values.label.set_fontsize(9)
    of_values.grid(color=FAINT, lw=0.5)
    ax.set_axisbelow(True)
    ax.legend(
        title=left_out(len(shown), len(asked), size, fit.n_clusters) or None,
        loc="lower right",
        bbox_to_anchor=(1, 1),
        ncols=n_across,
        frameon=False,
        fontsize=9,
        title_fontsize=9,
    )
    return finish(ax)


def _telling_columns(fit: Fit, among: Sequence[Column], most_points: float) -> list[Column]:
    """As many as there is room for, in their own order."""
    names = {column.name for column in among}
    ranked = [column for column in most_telling(fit) if column.name in names]
    ends = accumulate(len(points_of([column])) for column in ranked)
    kept = {own.name for own, end in zip(ranked, ends, strict=True) if end <= most_points}
    return [column for column in among if column.name in (kept or {ranked[0].name})]


def _label(fit: Fit, name: str, level: str | None) -> str:
    title, column = fit.schema.title_of(name), fit.column(name)
    goes_without_saying = column.tick is not None or (column.kind == "binary" and level == "1")
    return (
        title if pd.isna(level) or goes_without_saying else followed_by(cut(title, 48), str(level))
    )


def _scale(
    columns: list[Column], points: pd.DataFrame, axis: Axis
) -> tuple[np.ndarray | float, np.ndarray | float, str]:
    """What to subtract and divide by, so that all the points share one axis, and its title."""
    low, high, mean, sd = (points[key].to_numpy() for key in ("low", "high", "mean", "sd"))
    if len({column.levels for column in columns}) == 1 and (scores := scale_scores(columns[0])):
        answers = columns[0].levels[: len(scores)]
        axis.set_ticks(scores, [as_typed(text, 10, 3) for text in answers], fontsize=8)
        return 0.0, 1.0, "mean answer"
    if all(column.levels for column in columns):
        axis.set_ticks(np.linspace(0, 1, 6))
        if points["level"].notna().all():
            return 0.0, 1.0, "probability"
        also = "probability, or " * bool(points["level"].notna().any())
        return low, high - low, f"{also}mean answer from 0 (first) to 1 (last)"
    is_alike = sd.max() < 3 * sd.min() and np.ptp(mean) < 4 * sd.max()
    if is_alike and not any(column.levels or column.exposure for column in columns):
        return 0.0, 1.0, "mean"
    return mean, sd, "SDs from the overall mean"
