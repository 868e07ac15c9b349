"""The figure of a survey: how each cluster answers."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection

from mixzoo.analysis.marginals import most_telling
from mixzoo.data.errors import InputError
from mixzoo.data.table import Column
from mixzoo.inference.result import Fit
from mixzoo.report.style import (
    FAINT,
    INK,
    WIDTH,
    Fitted,
    as_typed,
    canvas,
    cluster_colours,
    cluster_name,
    finish,
    fit_of,
)

MOST_ITEMS, _MOST_LEVELS, _MOST_CLUSTERS, _MOST_NUMBERS = 60, 12, 16, 320
_SPAN = 0.88  # of a cluster's column
_RARE = 0.25  # if no chance is as high, the highest gets a full bar
Box = tuple[float, float, float, float, int]  # left, top, width, height, cluster


def plot_profiles(
    model: Fitted | Fit, ax: Axes | None = None, *, columns: Sequence[str] | None = None
) -> Axes:
    """The chance of each answer, with a column for each cluster.

    By default it shows every item or, past 60, those that separate the clusters best.
    """
    fit = fit_of(model)
    telling = set([column for column in most_telling(fit) if column.levels][:MOST_ITEMS])
    items = [column for column in fit.schema.columns if column in telling]
    items = items if columns is None else [fit.column(str(name)) for name in columns]
    if not items or not all(item.levels for item in items):
        raise InputError("profiles are of yes/no and multiple-choice items; use plot_histogram")
    size, levels = min(fit.n_clusters, _MOST_CLUSTERS), items[0].levels
    one_scale = len(items) > 6 and 2 < len(levels) <= 11 and all(i.levels == levels for i in items)
    ax, boxes = (_on_one_scale if one_scale else _answer_by_answer)(ax, fit, items, size)

    corners = [[(x, y), (x + w, y), (x + w, y + h), (x, y + h)] for x, y, w, h, _ in boxes]
    colours = np.vstack([cluster_colours(size), [0.95] * 3])[[box[4] for box in boxes]]
    ax.add_collection(PolyCollection(corners, facecolors=colours, linewidths=0), autolim=False)
    for k in range(size):
        ax.annotate(
            cluster_name(fit, k, "\n"),
            (k + _SPAN / 2, 1),
            (0, 4),
            xycoords=("data", "axes fraction"),
            textcoords="offset points",
            ha="center",
            fontsize=9,
        )
    ax.set_xlim(-0.02, size)
    ax.tick_params(length=0)
    return finish(ax, frame=False)


def _title(item: Column) -> str:
    return f"{item.name}. {item.question}" if item.question else item.name


def _width(size: int) -> float:
    return max(WIDTH, 2.4 + 0.85 * size)


def _answer_by_answer(
    ax: Axes | None, fit: Fit, items: list[Column], size: int
) -> tuple[Axes, list[Box]]:
    """A line for each answer, under its item's name."""
    lines: list[tuple[str, np.ndarray | None]] = []
    for item in items:
        chances = fit.level_probabilities(item.name)[:size]
        if item.kind == "binary":
            lines.append(
                (f"{as_typed(_title(item), 32)}: {as_typed(item.levels[1], 14)}", chances[:, 1])
            )
            continue
        lines.append((as_typed(_title(item), 40), None))
        kept = np.sort(np.argsort(-chances.max(axis=0), kind="stable")[:_MOST_LEVELS])
        lines += [(as_typed(item.levels[level], 36), chances[:, level]) for level in kept]
        if rest := len(item.levels) - len(kept):
            lines.append((f"{rest} other answers", 1 - chances[:, kept].sum(axis=1)))
    ax = canvas(ax, 0.7 + 0.19 * len(lines), _width(size))
    ax.set(ylim=(len(lines) - 0.5, -0.5), xticks=[])
    ax.set_yticks(range(len(lines)), [text for text, _ in lines], fontsize=9)
    boxes: list[Box] = []
    largest = max(values.max() for _, values in lines if values is not None)
    whole = largest if 0 < largest < _RARE else 1.0
    if whole < 1:
        ax.set_xlabel(f"a bar of full length is {whole:.1%}", fontsize=9)
    for y, (label, (_, values)) in enumerate(zip(ax.get_yticklabels(), lines, strict=True)):
        if values is None and label.get_text().isascii():
            label.set_fontweight("bold")
        for k, chance in enumerate([] if values is None else values):
            length = _SPAN * chance / whole
            boxes += [(k, y - 0.4, _SPAN, 0.8, -1), (k, y - 0.4, length, 0.8, k)]
            if len(lines) * size <= _MOST_NUMBERS:
                inside = chance > 0.7 * whole
                ax.text(
                    k + length + (-0.015 if inside else 0.015),
                    y,
                    f"{chance:.{int(whole < 1)}%}",
                    color="white" if inside and k not in (1, 4, 11) else INK,
                    ha="right" if inside else "left",
                    va="center_baseline",
                    fontsize=8,
                    in_layout=False,
                )
    headings = [y for y, (_, values) in enumerate(lines) if values is None]
    ax.hlines(headings, 0, size - 1 + _SPAN, color=FAINT, lw=0.6)
    return ax, boxes


def _on_one_scale(
    ax: Axes | None, fit: Fit, items: list[Column], size: int
) -> tuple[Axes, list[Box]]:
    """A line for each item, with a small bar chart for each cluster."""
    levels = items[0].levels
    chances = np.stack([fit.level_probabilities(item.name)[:size] for item in items])
    heights, step = 0.85 * chances / chances.max(), _SPAN / len(levels)
    boxes: list[Box] = [(k, y - 0.42, _SPAN, 0.85, -1) for y, k in np.ndindex(chances.shape[:2])]
    boxes += [
        (k + level * step, y + 0.43 - height, 0.88 * step, height, k)
        for (y, k, level), height in np.ndenumerate(heights)
    ]
    wordy = max(map(len, levels)) > 2
    ax = canvas(ax, 1.1 + wordy + 0.32 * len(items), _width(size))
    ax.set_ylim(len(items) - 0.5, -0.5)
    ax.set_yticks(range(len(items)), [as_typed(_title(item), 36, 2) for item in items], fontsize=9)
    places = [k + (level + 0.44) * step for k in range(size) for level in range(len(levels))]
    ax.set_xticks(
        places, [as_typed(n, 24) for n in levels] * size, fontsize=7.5, rotation=90 * wordy
    )
    ax.set_xlabel(f"answers; a bar of full height is {chances.max():.0%}", fontsize=9)
    return ax, boxes
