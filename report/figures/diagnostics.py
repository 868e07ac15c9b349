"""Figures that judge a fit: the choice of K, the predictive check, and one fit against another."""

from typing import Protocol, get_args

import numpy as np
from matplotlib.axes import Axes

from mixzoo.analysis.agreement import Comparison
from mixzoo.analysis.checks import Checks
from mixzoo.analysis.selection import Sweep
from mixzoo.inference.settings import Criterion
from mixzoo.report.figures.style import (
    FAINT,
    INK,
    add_legend,
    as_typed,
    canvas,
    cluster_colours,
    finish,
)
from mixzoo.report.tables import TITLES, estimate

_MOST_STATISTICS, _MOST_POINTS = 12, 8000


class Selected(Protocol):
    @property
    def sweep(self) -> Sweep: ...


class Checked(Protocol):
    @property
    def checks_(self) -> Checks: ...


def plot_selection(selection: Selected | Sweep, ax: Axes | None = None) -> Axes:
    """Each criterion against K, all on the scale of BIC, where lower is better."""
    sweep = selection if isinstance(selection, Sweep) else selection.sweep
    ax, table = canvas(ax, 3.4), sweep.table.dropna(axis="columns", how="all")
    for key, marker in zip(get_args(Criterion), "os^vD*<xP", strict=True):
        if key in table:
            flipped, chosen = key in ("elbo", "held_out"), key == sweep.criterion
            ax.plot(
                table[key] * (-2 if flipped else 1),
                marker=marker,
                ms=5,
                color=INK if chosen else "#999999",
                lw=2 if chosen else 0.8,
                label="−2 × " * flipped + TITLES[key].removesuffix(" log-likelihood"),
                zorder=2 + chosen,
            )
    ax.axvline(sweep.selected, color=FAINT, lw=8, zorder=0)
    ax.set(
        xlabel="number of clusters, K",
        ylabel="lower is better",
        xticks=table.index[:: 1 + len(table) // 20],
    )
    ax.ticklabel_format(axis="y", useOffset=False, style="plain")
    add_legend(ax)
    return finish(ax)


def plot_predictive(model: Checked | Checks, ax: Axes | None = None) -> Axes:
    """The most surprising statistics of the data, against their range in drawn data."""
    table = (model if isinstance(model, Checks) else model.checks_).predictive[:_MOST_STATISTICS]
    ax, y = canvas(ax, 1.0 + 0.3 * len(table)), np.arange(len(table))
    # Each line is scaled so that its 95% range runs from -1 to 1.
    middle, half = (table.lower + table.upper) / 2, (table.upper - table.lower) / 2
    place = ((table.observed - middle) / half.clip(lower=1e-300)).to_numpy(float).clip(-4, 4)
    ax.axvspan(-1, 1, color="#ececec", lw=0)
    for marker, own in (("o", abs(place) < 4), (">", place == 4), ("<", place == -4)):
        ax.scatter(place[own], y[own], color=INK, marker=marker, s=24, zorder=3)
    ax.set_yticks(y, [as_typed(text, 40, 2) for text in table.statistic], fontsize=8.5)
    numbers = [
        f"{estimate(value)}  ({estimate(low)} to {estimate(high)})"
        for value, low, high in zip(table.observed, table.lower, table.upper, strict=True)
    ]
    right = ax.secondary_yaxis("right")
    right.set_ticks(y, numbers, fontsize=8)
    right.tick_params(length=0)
    right.spines["right"].set_visible(False)
    ax.set(xlim=(-4.3, 4.3), ylim=(max(len(table), 1) - 0.4, -0.6))
    ax.set_xticks([-3, 0, 3], ["lower", "95% of\ndrawn data", "higher"], fontsize=9)
    return finish(ax)


def plot_comparison(comparison: Comparison, ax: Axes | None = None) -> Axes:
    """Every parameter of one fit against the same parameter of the other."""
    ax, table = canvas(ax, 3.8, 4.2), comparison.parameters
    table = table[:: 1 + len(table) // _MOST_POINTS]
    x, y = (table[name] for name in comparison.names)
    colours = cluster_colours(len(comparison.matching))[table["component"]]
    ax.scatter(x, y, c=colours, s=22 if len(table) < 200 else 6, lw=0, zorder=2)
    ends = [min(x.min(), y.min(), 0), max(x.max(), y.max())]
    ax.plot(ends, ends, color=FAINT, zorder=1)
    if max(-ends[0], ends[1]) > 20:  # rates and variances beside probabilities
        ax.set(xscale="symlog", yscale="symlog")
    ax.set(
        xlabel=f"{comparison.names[0].upper()} estimate",
        ylabel=f"{comparison.names[1].upper()} estimate",
    )
    return finish(ax)
