"""Figures of change over time: the states along the sequences, the transitions, and the flows."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.dates import ConciseDateFormatter
from matplotlib.ticker import MaxNLocator

from mixzoo.analysis.dynamics.series import decoded_sample
from mixzoo.analysis.dynamics.tables import Dynamics, with_dynamics
from mixzoo.data.errors import InputError
from mixzoo.inference.result import Fit
from mixzoo.report.figures.style import (
    FAINT,
    INK,
    Fitted,
    add_legend,
    as_typed,
    canvas,
    cluster_colours,
    cluster_name,
    finish,
    fit_of,
)

MOST_WAVES, _MOST_NUMBERED, _MOST_DOTS = 12, 10, 20_000
_BAR, _GAP = 0.09, 0.015  # half a wave's bar in waves; and between its states, in shares


def _of_sequences(model: Fitted | Fit, X: Any = None) -> Fit:
    if (fit := fit_of(model, X)).schema.clock is None:
        raise InputError("there is nothing to draw: this figure needs a model of sequences")
    return fit


def plot_series(
    model: Fitted | Fit, ax: Axes | None = None, *, X: Any = None, column: str | None = None
) -> Axes:
    """One series of a column, coloured by its likeliest path. Of many, only their paths."""
    fit = _of_sequences(model, X)
    own, colours = decoded_sample(fit, column), cluster_colours(fit.n_components)
    clock = fit.schema.clock
    assert clock is not None
    ax = canvas(ax, 3.4)
    if len(own.states) > 1:
        shown = np.ma.masked_less(own.states, 0)
        limits = {"vmin": -0.5, "vmax": len(colours) - 0.5}
        ax.imshow(shown, ListedColormap(colours), aspect="auto", interpolation="nearest", **limits)  # type: ignore[arg-type]
        _name_waves(ax, clock.waves(own.states.shape[1]))
        ax.set(
            yticks=[],
            ylabel="sequences",
            xlabel=as_typed(clock.name) if clock.first_wave is not None else "step",
        )
        for k, colour in enumerate(colours):
            ax.plot([], [], "s", color=colour, label=cluster_name(fit, k))
        if shown.mask.any():
            ax.plot([], [], "s", color="white", mec=FAINT, label="after the last row")
    else:
        some = slice(None, None, 1 + len(own.values) // _MOST_DOTS)
        steps, values, states = (
            np.arange(len(own.values))[some],
            own.values[some],
            own.states[0][some],
        )
        times = (
            steps
            if clock.unit == "label" or clock.around
            else clock.spelt(own.start + clock.step * steps)
        )
        ax.plot(times, values, color=FAINT, lw=0.8, zorder=1)
        for k, colour in enumerate(colours):
            size = 4 if len(steps) < 400 else 1.5
            ax.plot(
                times[states == k],
                values[states == k],
                "o",
                ms=size,
                color=colour,
                label=cluster_name(fit, k),
            )
        if levels := own.column.levels:
            ax.set_yticks(range(len(levels)), [as_typed(level, 20) for level in levels])
        ax.set(
            xlabel=as_typed(clock.name),
            ylabel=as_typed(fit.schema.title_of(own.column.name), 36, 2),
        )
        if times.dtype.kind == "M":
            ax.xaxis.set_major_formatter(ConciseDateFormatter(ax.xaxis.get_major_locator()))
    add_legend(ax, beside=True)
    return finish(ax)


def _name_waves(ax: Axes, waves: list[str]) -> None:
    places = MaxNLocator(8, integer=True).tick_values(0, len(waves) - 1)
    kept = [int(place) for place in places if 0 <= place < len(waves) and place % 1 == 0]
    ax.set_xticks(kept, [as_typed(waves[place], 12, 2) for place in kept], fontsize=9)


def plot_transitions(model: Fitted | Fit, ax: Axes | None = None) -> Axes:
    """The chance of each move. If those differ by wave or by covariates, it is their mean."""
    fit = _of_sequences(model)
    moves, size = Dynamics.of(with_dynamics(fit)).transitions, fit.n_components
    matrix = (
        moves.groupby(["origin", "component"])["estimate"].mean().to_numpy().reshape(size, size)
    )
    side = min(6.5, 2.2 + 0.5 * size)
    ax = canvas(ax, side, side + 1.2)
    ax.imshow(matrix, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    for (j, k), chance in np.ndenumerate(matrix) if size <= _MOST_NUMBERED else ():
        colour = "white" if chance > 0.6 else INK
        ax.text(k, j, f"{chance:.0%}", ha="center", va="center", color=colour, fontsize=10)
    names = [as_typed(name, 14, 2) for name in fit.cluster_names]
    ax.set_xticks(range(size), names, fontsize=9, rotation=90 * (size > 4))
    ax.set_yticks(range(size), names, fontsize=9)
    ax.set(xlabel="to", ylabel="from")
    ax.tick_params(length=0)
    return finish(ax, frame=False)


def plot_flows(model: Fitted | Fit, ax: Axes | None = None) -> Axes:
    """Each state's share of the first waves of a panel, and how much of it goes where."""
    fit = _of_sequences(model)
    dynamics, size = Dynamics.of(with_dynamics(fit)), fit.n_components
    if dynamics.flows is None or dynamics.wave_shares is None:
        raise InputError("there is nothing to draw: this figure needs several sequences")
    shares = dynamics.wave_shares["share"].to_numpy().reshape(-1, size)[:MOST_WAVES]
    flows = dynamics.flows["share"].to_numpy().reshape(-1, size, size)[: MOST_WAVES - 1]
    bottoms = shares.cumsum(axis=1) - shares + _GAP * np.arange(size)
    ax, colours = canvas(ax, 3.8), cluster_colours(size)
    for k, colour in enumerate(colours):
        ax.bar(
            range(len(shares)),
            shares[:, k],
            2 * _BAR,
            bottom=bottoms[:, k],
            color=colour,
            label=cluster_name(fit, k),
        )
    along = np.linspace(0, 1, 20)
    ease = along**2 * (3 - 2 * along)
    leaving = bottoms[:-1, :, None] + flows.cumsum(axis=2) - flows
    arriving = bottoms[1:, None] + flows.cumsum(axis=1) - flows
    for wave, j, k in np.argwhere(flows > 0.002).tolist():
        low = leaving[wave, j, k] * (1 - ease) + arriving[wave, j, k] * ease
        across = wave + _BAR + (1 - 2 * _BAR) * along
        ax.fill_between(
            across,
            low,
            low + flows[wave, j, k],
            color=colours[j],
            alpha=0.2 if j == k else 0.55,
            lw=0,
        )
    waves = dynamics.wave_shares[::size][:MOST_WAVES]
    pairs = zip(waves["wave"], waves["n_observed"], strict=True)
    _name_waves(ax, [f"{wave}{' (no rows)' * (not count)}" for wave, count in pairs])
    ax.set(yticks=[], ylim=(1 + _GAP * size, -_GAP), xlabel="wave", ylabel="share of the sequences")
    add_legend(ax, beside=True)
    return finish(ax, frame=False)
