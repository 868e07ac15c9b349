"""The figure of a survey: the probability of each answer, with a column for each cluster."""

from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.colors import to_rgb

from mixzoo.analysis.describing.marginals import Array, most_telling
from mixzoo.data.detect.scales import scale_scores
from mixzoo.data.errors import InputError
from mixzoo.data.options import as_list
from mixzoo.data.table import Column
from mixzoo.data.titles import followed_by
from mixzoo.inference.result import Fit
from mixzoo.report.figures.style import (
    INK,
    WIDTH,
    Fitted,
    as_typed,
    canvas,
    cluster_colours,
    finish,
    fit_of,
    left_out,
    name_columns,
)
from mixzoo.report.reading import cut

_MOST_ITEMS, _MOST_LEVELS, _MOST_CLUSTERS, _MOST_NUMBERS = 60, 12, 16, 320
_KEY_LETTERS = 77  # across a scale's key; a longer word gets smaller type
_SPAN = 0.92  # of a cluster's column
_RARE = 0.25  # if no chance is as high, the highest gets a full bar
_INCHES_PER_LINE, _TRACK = 0.19, "#f2f2f2"


def plot_answers(
    model: Fitted | Fit, ax: Axes | None = None, *, columns: Sequence[str] | None = None
) -> Axes:
    """The probability of each answer in each cluster. A scale's bars diverge from its middle.

    By default it shows every item or, past 60, those that separate the clusters best.
    """
    fit = fit_of(model)
    every = [column for column in most_telling(fit) if column.levels]
    items = [column for column in fit.schema.columns if column in every[:_MOST_ITEMS]]
    items = items if columns is None else [fit.column(str(name)) for name in as_list(columns)]
    if not items or not all(item.levels for item in items):
        raise InputError("plot_answers is for yes/no and multiple-choice items; use plot_profiles")
    size = min(fit.n_clusters, _MOST_CLUSTERS)
    chart = _Chart({item: fit.level_probabilities(item.name)[:size] for item in items})
    before = None
    for item in items:
        stem, scale = fit.schema.titles[item.name].stem, _scale_length(item)
        if stem and (before is None or stem != fit.schema.titles[before.name].stem):
            chart.add_heading(stem)
        if scale and (before is None or item.levels != before.levels):
            chart.add_key(item)
        (chart.add_diverging if scale else chart.add_bars)(item, fit.schema.title_of(item.name))
        before = item

    ax = canvas(ax, 0.9 + _INCHES_PER_LINE * chart.y, max(WIDTH, 2.4 + 0.85 * size))
    chart.draw(ax)
    name_columns(ax, fit, size, _SPAN)
    notes = [left_out(len(items), len(every if columns is None else items), size, fit.n_clusters)]
    notes += [f"A bar of full length is {chart.whole:.1%}."] * bool(chart.whole < 1)
    ax.set_xlabel(" ".join(notes).strip(), fontsize=9)
    return finish(ax, frame=False)


def _scale_length(item: Column) -> int:
    return len(scale_scores(item)) * (len(item.levels) <= _MOST_LEVELS)


def _colours(item: Column) -> list[Any]:
    """From brown to teal, which mean no cluster."""
    length = _scale_length(item)
    ramp = [*matplotlib.colormaps["BrBG"](np.linspace(0.1, 0.9, length))[:, :3]]
    ramp[length // 2] = "#dcdcdc" if length % 2 else ramp[length // 2]
    return ramp


def _ink_on(colour: Any) -> str:
    return INK if np.dot(to_rgb(colour), [0.3, 0.59, 0.11]) > 0.56 else "white"


class _Chart:
    """Lines from the top down. ``chances`` are [K, L], and cluster k has the column from x = k."""

    def __init__(self, chances: dict[Column, Array]) -> None:
        self.chances, self.size, self.y = chances, len(next(iter(chances.values()))), 0.0
        largest = max(own[:, int(item.kind == "binary") :].max() for item, own in chances.items())
        self.whole = largest if 0 < largest < _RARE and not any(map(_scale_length, chances)) else 1
        self._boxes: list[tuple[float, float, float, float, Any]] = []
        self._labels: list[tuple[float, str]] = []
        self._numbers: list[tuple[float, float, str, str, str]] = []
        self._words: list[tuple[float, float, str, dict[str, Any]]] = []

    def add_heading(self, text: str) -> None:
        style = {"ha": "right", "fontsize": 9, "fontweight": "bold" if text.isascii() else None}
        self._words.append((self.size - 1 + _SPAN, self.y + 0.9, as_typed(text, 80), style))
        self.y += 1.5

    def add_key(self, item: Column) -> None:
        levels = item.levels[: _scale_length(item)]
        width, room = (self.size - 1 + _SPAN) / len(levels), _KEY_LETTERS // len(levels)
        n_letters = max(room, min(2 * room, max(map(len, " ".join(levels).split()))))
        texts = [as_typed(text, n_letters, 3) for text in levels]
        height = 0.3 + 0.65 * max(1 + text.count("\n") for text in texts)
        for place, (text, colour) in enumerate(zip(texts, _colours(item), strict=True)):
            self._boxes.append((place * width, self.y + 0.4, width, height, colour))
            style = {"ha": "center", "fontsize": 7.5 * room / n_letters, "color": _ink_on(colour)}
            self._words.append(((place + 0.5) * width, self.y + 0.4 + height / 2, text, style))
        self._labels.append((self.y + 0.4 + height / 2, "(colour key)"))
        self.y += height + 0.7

    def add_diverging(self, item: Column, title: str) -> None:
        chances, length = self.chances[item], _scale_length(item)
        y, has_numbers = self._line(as_typed(title, 36, 2), least=1.25), self.size <= 5
        whole = _SPAN * (0.33 if has_numbers else 0.5)  # the numbers need room on either side
        below, above = (
            chances[:, : length // 2].sum(1),
            chances[:, (length + 1) // 2 : length].sum(1),
        )
        to_middle = below + length % 2 * chances[:, length // 2] / 2
        for k, own in enumerate(chances):
            middle = k + _SPAN / 2
            edges = middle + whole * (np.append(0, own[:length].cumsum()) - to_middle[k])
            parts = zip(edges[:-1], np.diff(edges), _colours(item), strict=True)
            self._boxes += [(left, y - 0.45, width, 0.9, colour) for left, width, colour in parts]
            self._boxes.append((middle - 0.002, y - 0.63, 0.004, 1.26, INK))
            if has_numbers:
                self._numbers.append((edges[0] - 0.01, y, f"{below[k]:.0%}", INK, "right"))
                self._numbers.append((edges[-1] + 0.01, y, f"{above[k]:.0%}", INK, "left"))
        for level in range(length, len(item.levels)):  # "Don't know" is on neither side
            self._add_bar(as_typed(f"({item.levels[level]})", 36), chances[:, level])

    def add_bars(self, item: Column, title: str) -> None:
        chances = self.chances[item]
        self.y += 0.3
        if item.kind == "binary":
            text = title if item.tick else followed_by(cut(title, 52), cut(item.levels[1], 16))
            return self._add_bar(as_typed(text, 36, 2), chances[:, 1])
        self.add_heading(title)
        kept = np.sort(np.argsort(-chances.max(axis=0), kind="stable")[:_MOST_LEVELS])
        for level in kept:
            self._add_bar(as_typed(item.levels[level], 36), chances[:, level])
        if rest := len(item.levels) - len(kept):
            self._add_bar(f"{rest} other answers", 1 - chances[:, kept].sum(axis=1))
        return None

    def _add_bar(self, label: str, chances: Array) -> None:
        y = self._line(label)
        for k, (chance, colour) in enumerate(zip(chances, cluster_colours(self.size), strict=True)):
            length, inside = _SPAN * min(chance / self.whole, 1), chance > 0.7 * self.whole
            self._boxes += [(k, y - 0.4, _SPAN, 0.8, _TRACK), (k, y - 0.4, length, 0.8, colour)]
            style = (_ink_on(colour), "right") if inside else (INK, "left")
            text = f"{chance:.{int(self.whole < 1)}%}"
            self._numbers.append((k + length + (-0.015 if inside else 0.015), y, text, *style))

    def _line(self, label: str, least: float = 1.0) -> float:
        height = max(least, 1.8 * ("\n" in label))
        self._labels.append((self.y + height / 2, label))
        self.y += height
        return self.y - height / 2

    def draw(self, ax: Axes) -> None:
        corners = [
            [(x, y), (x + w, y), (x + w, y + h), (x, y + h)] for x, y, w, h, _ in self._boxes
        ]
        colours = [box[4] for box in self._boxes]
        ax.add_collection(PolyCollection(corners, facecolors=colours, linewidths=0), autolim=False)
        for x, y, text, ink, align in self._numbers * (len(self._numbers) <= _MOST_NUMBERS):
            ax.text(x, y, text, color=ink, ha=align, va="center_baseline", size=8, in_layout=False)
        for x, y, text, style in self._words:
            ax.text(x, y, text, va="center", in_layout=False, **style)
        ax.set_yticks(*zip(*self._labels, strict=True), fontsize=9)
        ax.set(xlim=(-0.02, self.size - 1 + _SPAN + 0.02), ylim=(self.y, 0))
