"""What all figures share: colours, fonts, and users' text shown as typed."""

import textwrap
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Protocol

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties, fontManager
from matplotlib.text import Text
from numpy.typing import NDArray

from mixzoo.inference.result import Fit
from mixzoo.report.reading import cut

# Okabe and Ito's colour-blind-safe set, then some of Paul Tol's.
_PALETTE = "0072B2 E69F00 009E73 CC79A7 56B4E9 D55E00 332288 999933 882255 777777 44AA99 DDCC77"
INK, FAINT = "#222222", "#d9d9d9"
WIDTH, MOST_IN_LEGEND = 7.2, 12


class Fitted(Protocol):
    def result_on(self, X: Any = None, with_intervals: bool = False) -> Fit: ...


class OwnFigure(Figure):
    """A figure of the report, which each plot may size as it likes."""


def fit_of(model: Fitted | Fit, X: Any = None, with_intervals: bool = False) -> Fit:
    return model if isinstance(model, Fit) else model.result_on(X, with_intervals)


def cluster_colours(n_components: int) -> NDArray[np.float64]:
    """[K, 3]"""
    codes = [f"#{code}" for code in _PALETTE.split()]
    extra = matplotlib.colormaps["viridis"](np.linspace(0, 0.9, max(n_components - len(codes), 0)))
    return np.vstack([to_rgba_array(codes), extra])[:n_components, :3]


def cluster_name(fit: Fit, k: int) -> str:
    return f"{in_legend(fit.cluster_names[k])} ({fit.weights[k]:.0%})"


def in_legend(name: str) -> str:
    """A legend would skip a label that begins with an underscore."""
    return " " * name.startswith("_") + as_typed(cut(name, 34))


def name_columns(ax: Axes, fit: Fit, size: int, span: float) -> None:
    """Above a chart in which cluster k has the column from k to k + ``span``."""
    names, weights = fit.cluster_names[:size], [f"{own:.0%}" for own in fit.weights]
    width, is_narrow = int(12 * (ax.figure.bbox.width / ax.figure.dpi - 2.4) / size), size > 6
    if is_narrow and fit.names:
        titles = [
            f"{as_typed(cut(name, 28))} ({own})" for name, own in zip(names, weights, strict=False)
        ]
    else:
        names = list(map(str, range(size))) if is_narrow else names
        titles = [
            f"{as_typed(name, width, 3)}\n{own}" for name, own in zip(names, weights, strict=False)
        ]
    rotation = 90 if is_narrow and fit.names else 0
    ax.set_xticks(np.arange(size) + span / 2, titles, fontsize=9 - is_narrow, rotation=rotation)
    ax.tick_params(length=0, labeltop=True, labelbottom=False)


def left_out(n_drawn: int, n_columns: int, size: int, n_clusters: int) -> str:
    """What a figure has no room for. Empty if it shows everything."""
    columns = f"Of {n_columns:,} columns, these {n_drawn} separate the clusters best."
    clusters = f"Of {n_clusters} clusters, the first {size} are drawn."
    return " ".join([columns] * (n_drawn < n_columns) + [clusters] * (size < n_clusters))


def japanese_font() -> Path:
    # Found but not imported, for importing that package changes matplotlib's settings.
    spec = find_spec("matplotlib_fontja")
    assert spec is not None and spec.origin is not None
    return next(Path(spec.origin).parent.rglob("*.ttf"))


@cache
def _fallback_family() -> str:
    fontManager.addfont(japanese_font())
    return FontProperties(fname=japanese_font()).get_name()


def as_typed(text: str, width: int = 60, lines: int = 1) -> str:
    """Users' text, wrapped or cut to fit, with no dollar sign left to start mathematics."""
    wrapped = textwrap.wrap(text, width)
    cut = "…" if len(wrapped) > lines else ""
    return ("\n".join(wrapped[:lines]) + cut).replace("$", r"\$")


def canvas(ax: Axes | None, height: float, width: float = WIDTH) -> Axes:
    if ax is None:
        from matplotlib import pyplot

        return pyplot.subplots(figsize=(width, height), layout="constrained")[1]
    if isinstance(ax.figure, OwnFigure):
        ax.figure.set_size_inches(width, height)
    return ax


def add_legend(ax: Axes, beside: bool = False) -> None:
    """Inside the axes if it is short, so that a narrow page has room for the plot."""
    if len(ax.get_legend_handles_labels()[1]) <= 7 and not beside:
        ax.legend(fontsize=9, edgecolor="none", framealpha=0.7)
    else:
        ax.legend(fontsize=8, frameon=False, loc="upper left", bbox_to_anchor=(1, 1))


def finish(ax: Axes, frame: bool = True) -> Axes:
    ax.spines[["top", "right"] if frame else list(ax.spines)].set_visible(False)
    for text in ax.findobj(Text):
        if not text.get_text().isascii():
            text.set_fontfamily([*matplotlib.rcParams["font.family"], _fallback_family()])
    return ax
