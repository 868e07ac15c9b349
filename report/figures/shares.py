"""The figure of baskets or word counts: what each cluster's counts consist of."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from mixzoo.analysis.describing.shares import count_shares, leading_columns
from mixzoo.data.errors import InputError, suggestion
from mixzoo.inference.result import Fit
from mixzoo.report.figures.style import (
    FAINT,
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

MOST_LINES, MOST_CLUSTERS, _MOST_OF_EACH = 60, 30, 8
_SPAN = 0.9  # of a cluster's column


def plot_shares(
    model: Fitted | Fit, ax: Axes | None = None, *, columns: Sequence[str] | None = None
) -> Axes:
    """Each column's share of a cluster's counts, with a column of bars for each cluster.

    By default it shows every column or, past 60, those that most set each cluster apart.
    """
    fit = fit_of(model)
    shares, size = count_shares(fit), min(fit.n_clusters, MOST_CLUSTERS)
    names = list(shares.columns) if columns is None else list(map(str, columns))
    for name in sorted(set(names) - set(shares.columns)):
        raise InputError(f"the model has no counts {name!r}; {suggestion(name, shares.columns)}")
    if columns is None and len(names) > MOST_LINES:
        leading = leading_columns(fit, shares, min(MOST_LINES // size, _MOST_OF_EACH))
        names = list(dict.fromkeys(leading[:size].ravel()))
    elif columns is None:  # each under the cluster that it leads in
        order = np.lexsort([-shares.to_numpy().max(axis=0), shares.to_numpy().argmax(axis=0)])
        names = [names[place] for place in order]
    values = shares[names].to_numpy()[:size]  # [K, lines]
    lengths, is_narrow = _SPAN * values / values.max(), size > 6

    ax = canvas(ax, 1.1 + 0.19 * len(names), max(WIDTH, 2.4 + 0.3 * size))
    lines = np.arange(len(names))
    for k, colour in enumerate(cluster_colours(fit.n_components)[:size]):
        ax.hlines(lines, k, k + lengths[k], color=colour, lw=9)
        for y in () if is_narrow else lines:
            inside = lengths[k, y] > 0.6 * _SPAN
            ax.annotate(
                f"{values[k, y]:.{1 + (values.max() < 0.1)}%}",
                (k + lengths[k, y], y),
                (-2 if inside else 2, 0),
                textcoords="offset points",
                color="white" if inside and k not in (1, 4) else "black",
                ha="right" if inside else "left",
                va="center_baseline",
                fontsize=8,
                in_layout=False,
            )
    ax.vlines(range(size), -0.5, len(names) - 0.5, color=FAINT, lw=0.6, zorder=0)
    name_columns(ax, fit, size, _SPAN)
    ax.set_yticks(lines, [as_typed(fit.schema.title_of(name), 36) for name in names], fontsize=9)
    ax.set(xlim=(-0.02, size), ylim=(len(names) - 0.5, -0.5))
    scale = f"; the longest bar is {values.max():.1%}" * is_narrow
    rest = left_out(len(names), shares.shape[1] if columns is None else 0, size, fit.n_clusters)
    ax.set_xlabel(f"share of the cluster's counts{scale}\n{rest}".strip(), fontsize=9)
    return finish(ax, frame=False)
