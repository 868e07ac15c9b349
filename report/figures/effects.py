"""Figures of who is in the clusters, and of what follows from being in one."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter, PercentFormatter

from mixzoo.data.errors import InputError, suggestion
from mixzoo.report.effect_tables import odds_ratios
from mixzoo.report.figures.style import (
    FAINT,
    add_legend,
    as_typed,
    canvas,
    cluster_colours,
    finish,
    in_legend,
)

MOST_LINES = 40
_FARTHEST = 1000  # odds ratios past this are drawn at the edge


def _table_of(source: Any, name: str) -> pd.DataFrame:
    """From a fitted model, from what ``relate`` gave, or the table itself."""
    if not isinstance(source, pd.DataFrame):
        source = getattr(source, f"{name}_", getattr(source, name, None))
    if not isinstance(source, pd.DataFrame) or source.empty:
        needs = "outcomes" if name == "outcomes" else "covariates and two components"
        raise InputError(f"there is nothing to draw: this figure needs {needs}")
    return source


def _name(table: pd.DataFrame, k: int) -> str:
    own = table[table["component"] == k]
    return in_legend(own["name"].iloc[0]) if "name" in table else f"cluster {k}"


def _chosen(table: pd.DataFrame, key: str, name: str | None) -> tuple[str, pd.DataFrame]:
    names = list(table[key].unique())
    if name is not None and name not in names:
        raise InputError(f"there is no {key} {name!r}; {suggestion(name, names)}")
    name = names[0] if name is None else name
    return name, table[table[key] == name]


def plot_odds_ratios(source: Any, ax: Axes | None = None) -> Axes:
    """Each term's odds ratios against cluster 0, with their 95% intervals.

    An amount's is for a round step near its SD. Past 40 terms, the clearest are drawn.
    """
    table = odds_ratios(_table_of(source, "coefficients"), _FARTHEST).dropna(subset="estimate")
    is_of_moves = "origin" in table
    if is_of_moves:
        origins = ["at the start" if pd.isna(k) else f"from {k:g}" for k in table["origin"]]
        table = table.assign(line=table["line"] + ", " + origins)
    clearest = table.groupby("term")["p_value"].min().fillna(1).nsmallest(MOST_LINES).index
    ax = _dots(ax, table[table["term"].isin(clearest)])
    ax.axvline(1, color="#888888", lw=0.8, zorder=0)
    reference = table["against"].iloc[0] if "against" in table and len(table) else "cluster 0"
    against = as_typed(reference, 24) + " or staying" * is_of_moves
    ax.set(xscale="log", xlabel=f"odds ratio against {against}, with its 95% interval")
    low, high = ax.get_xlim()
    marks = (1,) if high > 300 * low else (1, 2, 5) if high > 6 * low else (1, 1.5, 2, 3, 5, 7)
    ax.xaxis.set_major_locator(LogLocator(subs=marks))
    ax.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    ax.xaxis.set_minor_formatter(NullFormatter())
    return finish(ax)


def plot_membership(source: Any, ax: Axes | None = None, *, covariate: str | None = None) -> Axes:
    """Each cluster's chance along one covariate, by default the first, with 95% intervals."""
    name, table = _chosen(_table_of(source, "membership"), "covariate", covariate)
    if table["level"].notna().all():
        return _shares(ax, table.assign(line=table["level"]), name, "chance of the cluster")
    if table["value"].nunique() <= 2:
        lines = [f"{value:g}" for value in table["value"]]
        return _shares(ax, table.assign(line=lines), name, "chance of the cluster")
    ax, colours = canvas(ax, 3.2), cluster_colours(table["component"].max() + 1)
    for k, colour in enumerate(colours):
        own = table[table["component"] == k]
        ax.fill_between(own["value"], own["lower"], own["upper"], color=colour, alpha=0.15, lw=0)
        ax.plot(own["value"], own["estimate"], color=colour, lw=2, label=_name(table, k))
    ax.set(xlabel=as_typed(name), ylabel="chance of the cluster", ylim=(0, None))
    ax.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    add_legend(ax, beside=True)
    return finish(ax)


def plot_outcomes(source: Any, ax: Axes | None = None, *, outcome: str | None = None) -> Axes:
    """One outcome's mean or shares in each cluster, by default the first, with 95% intervals."""
    name, table = _chosen(_table_of(source, "outcomes"), "outcome", outcome)
    if table["level"].notna().all():
        return _shares(
            ax, table.assign(line=table["level"]), name, "share of the cluster's members"
        )
    ax = _dots(ax, table.assign(line=name))
    ax.set_xlabel("mean in the cluster, with its 95% interval")
    return finish(ax)


def _shares(ax: Axes | None, table: pd.DataFrame, name: str, what: str) -> Axes:
    lines = table["line"].unique()
    ax = _dots(ax, table[table["line"].isin(lines[:MOST_LINES])])
    some = f" (the first {MOST_LINES} of {len(lines)} levels)" * (len(lines) > MOST_LINES)
    ax.set_title(as_typed(name) + some, loc="left", fontsize=10)
    ax.set(xlabel=f"{what}, with its 95% interval", xlim=(0, min(1.02, ax.get_xlim()[1])))
    ax.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    return finish(ax)


def _dots(ax: Axes | None, table: pd.DataFrame) -> Axes:
    """For each ``line``, a dot and an interval for each component."""
    place, lines = pd.factorize(table["line"])
    components = sorted(table["component"].unique())
    colours = cluster_colours(max(components, default=0) + 1)
    ax = canvas(ax, min(16, 1.15 + len(lines) * (0.17 + 0.11 * len(components))))
    for rank, k in enumerate(components):
        own = (table["component"] == k).to_numpy()
        y = place[own] + 0.8 * ((rank + 0.5) / len(components) - 0.5)
        ax.hlines(y, table["lower"][own], table["upper"][own], color=colours[k], lw=1.5)
        ax.plot(table["estimate"][own], y, "o", ms=5, color=colours[k], label=_name(table, k))
    for y in np.arange(len(lines) - 1) + 0.5:
        ax.axhline(y, color=FAINT, lw=0.6, zorder=0)
    ax.set_yticks(range(len(lines)), [as_typed(str(text), 32, 3) for text in lines], fontsize=9)
    ax.set_ylim(max(len(lines), 1) - 0.5, -0.5)
    ax.tick_params(axis="y", length=0)
    if components:
        add_legend(ax, beside=True)
    return ax
