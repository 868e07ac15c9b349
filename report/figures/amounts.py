"""Figures of counts and continuous values."""

import base64
import io
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.ticker import LogFormatter
from PIL import Image

from mixzoo.analysis.describing.histogram import Histogram, histogram
from mixzoo.analysis.describing.marginals import most_telling
from mixzoo.data.errors import InputError
from mixzoo.inference.result import Fit
from mixzoo.report.figures.style import (
    INK,
    MOST_IN_LEGEND,
    Fitted,
    OwnFigure,
    add_legend,
    as_typed,
    canvas,
    cluster_colours,
    cluster_name,
    finish,
    fit_of,
    in_legend,
)


def plot_histogram(
    model: Fitted | Fit,
    ax: Axes | None = None,
    *,
    column: str | None = None,
    step: int | None = None,
    X: Any = None,
) -> Axes:
    """A column's histogram under each weighted component and their sum.

    Each bar's colour blends the components' by its mean responsibilities. By default the column
    is the one that separates the clusters best, and the parameters are the final ones.
    """
    fit = fit_of(model, X)
    name = _column(fit, column)
    ax, view = canvas(ax, 3.6), histogram(fit, name, step)
    widths = np.diff(view.edges)
    ax.bar(
        view.edges[:-1], view.heights, widths, align="edge", color=_blend(view), ec="white", lw=0.4
    )
    few = fit.column(name).kind == "count" and len(view.grid) <= 40
    for k, colour in enumerate(cluster_colours(fit.n_components)):
        named = cluster_name(fit, k) if step is None else in_legend(fit.cluster_names[k])
        label = named if k < min(fit.n_clusters, MOST_IN_LEGEND) else None
        ax.plot(view.grid, view.curves[k], color=colour, lw=2, marker="." * few, label=label)
    ax.plot(view.grid, view.curves.sum(axis=0), color=INK, lw=1.2, ls="--", label="sum")
    tail = f"  ({view.beyond:.1%} of rows lie further right)" if view.beyond > 1e-9 else ""
    scaled = f" × {fit.schema.scale:.4g}" if fit.schema.scale != 1 else ""
    exposure = fit.column(name).exposure
    per = f" / {as_typed(exposure.column.name)}" if exposure and exposure.column else ""
    per = " / the row's total" if fit.of_column(name)[0].shares_a_total else per
    ax.set(
        xlabel=as_typed(fit.schema.title_of(name)) + scaled + per + tail,
        ylabel="share of rows" if few and not per and (widths == 1).all() else "density",
        title="",
    )
    if view.is_log:
        ax.set(xscale="log", ylabel="density of the logarithm")
        ax.xaxis.set_major_formatter("{x:,.10g}")
        ax.xaxis.set_minor_formatter(LogFormatter(minor_thresholds=(1, 0.4)))
    ax.set_title("" if step is None else f"step {step}", loc="left")
    add_legend(ax)
    return finish(ax)


@dataclass(frozen=True)
class Animation:
    """A GIF, which a notebook shows inline."""

    gif: bytes

    def save(self, path: str | os.PathLike[str]) -> None:
        Path(path).write_bytes(self.gif)

    def _repr_html_(self) -> str:
        source = base64.b64encode(self.gif).decode()
        return f'<img alt="The fit, step by step" src="data:image/gif;base64,{source}">'

    def __repr__(self) -> str:
        return f"Animation({len(self.gif):,} bytes)"


def animate(
    model: Fitted | Fit, *, column: str | None = None, X: Any = None, n_frames: int = 24
) -> Animation:
    """:func:`plot_histogram` over the steps of the fit. Early steps get most of the frames."""
    fit = fit_of(model, X)
    name, steps = _column(fit, column), fit.recorded_steps
    if len(steps) > n_frames:
        spaced = np.geomspace(1, len(steps) - n_frames + 1, n_frames) - 1 + np.arange(n_frames)
        steps = [steps[place] for place in spaced.round().astype(int)]
    figure = OwnFigure(layout="constrained", dpi=100)
    screen = FigureCanvasAgg(figure)
    ax = plot_histogram(fit, figure.subplots(), column=name, step=steps[-1])
    # The axes are drawn once; each frame adds only what moves.
    title = ax.set_title(f"step {steps[-1]}", loc="left")
    moving = [*ax.patches, *ax.lines, title]
    for artist in moving:
        artist.set_animated(True)
    screen.draw()
    background = screen.copy_from_bbox(figure.bbox)
    frames = []
    for step in steps:
        view = histogram(fit, name, step)
        for bar, colour in zip(ax.patches, _blend(view), strict=True):
            bar.set_facecolor(colour)
        for line, curve in zip(ax.lines, [*view.curves, view.curves.sum(axis=0)], strict=True):
            line.set_data(view.grid, curve)
        title.set_text(f"step {step}")
        screen.restore_region(background)
        for artist in moving:
            ax.draw_artist(artist)
        frame = Image.fromarray(np.asarray(screen.buffer_rgba())).convert("RGB")
        frames.append(frame.quantize(128, Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE))
    file, durations = io.BytesIO(), [300] * (len(frames) - 1) + [2000]
    frames[0].save(
        file,
        "GIF",
        save_all=True,
        append_images=frames[1:],
        duration=durations,
        loop=0,
        optimize=False,
    )
    return Animation(file.getvalue())


def _blend(view: Histogram) -> list[tuple[float, float, float]]:
    """Paler than the curves, so that those show over the bars."""
    colours = 0.45 + 0.55 * view.responsibilities @ cluster_colours(view.responsibilities.shape[1])
    return [(red, green, blue) for red, green, blue in colours.clip(0, 1)]


def _column(fit: Fit, name: str | None) -> str:
    if name is not None:
        return str(name)
    for column in most_telling(fit):
        if not column.levels:
            return column.name
    raise InputError("the model has no counts or continuous columns; use plot_profiles")
