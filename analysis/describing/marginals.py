"""The numbers behind the figures: each cluster's means and its typical rows."""

from contextlib import suppress

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.distributions import Distribution

from mixzoo.analysis import thresholds
from mixzoo.data.blocks import dense, is_missing
from mixzoo.data.table import Column
from mixzoo.inference.execution.runtime import isolated
from mixzoo.inference.result import Fit
from mixzoo.models.batch import Batch
from mixzoo.models.feature_map import row_widths

Array = NDArray[np.float64]


def sample_rows(fit: Fit) -> Batch:
    """The training rows or, so that figures cost the same for any data, a fixed sample of them."""
    if "sample" not in fit.cache:
        width = sum(
            row_widths(fit.model.families, fit.training_data().head(thresholds.DRAWN_ROWS[0]))
        )
        size = np.clip(thresholds.DRAWN_CELLS // width, *thresholds.DRAWN_ROWS)
        fit.cache["sample"] = fit.model.encode(fit.training_data().sample(int(size)))
    batch: Batch = fit.cache["sample"]
    return batch


def moments(cells: Distribution) -> tuple[Tensor, Tensor]:
    """The mean and the variance or, where there are none, their like from the quartiles."""
    with suppress(NotImplementedError):
        if cells.mean.isfinite().all() and cells.variance.isfinite().all():
            return cells.mean, cells.variance
    with isolated():
        draws = cells.sample((1001,)).double().sort(0).values
    return draws[500], ((draws[750] - draws[250]) / 1.35) ** 2


def cluster_means(fit: Fit) -> pd.DataFrame:
    """Each column's mean in each cluster [K, D]; for an item, the mean of its level codes."""
    means = []
    for family in fit.model.families:
        own = family.by_column(family.own(fit.parameters))
        if family.n_levels:
            means.append(family.level_probabilities(own).numpy() @ np.arange(family.n_levels))
        else:
            means.append(moments(family.cells(own))[0].numpy())
    table = pd.DataFrame(np.hstack(means), columns=[c.name for c in fit.schema.stored_columns])
    return table[[column.name for column in fit.schema.columns]]


def most_telling(fit: Fit) -> list[Column]:
    """The columns, by the share of their variation that lies between clusters."""
    weights, shares = fit.model.shares(fit.parameters)[:, None], []
    for family in fit.model.families:
        own = family.by_column(family.own(fit.parameters))
        if family.n_levels:
            mean = family.level_probabilities(own)  # [K, D, L]
            variance = mean * (1 - mean)
        else:
            mean, variance = (moment[..., None] for moment in moments(family.cells(own)))
        centre = (weights[..., None] * mean).sum(0)
        between = (weights * ((mean - centre) ** 2).sum(-1)).sum(0)
        shares.append(between / (between + (weights * variance.sum(-1)).sum(0) + 1e-300))
    order = torch.cat(shares).argsort(descending=True, stable=True)
    return [fit.schema.stored_columns[place] for place in order.tolist()]


def has_values(fit: Fit, name: str) -> bool:
    """Whether the sample has anything to draw for a column, which may be nearly all missing."""
    block, d = fit.place(name)
    return not is_missing(dense(sample_rows(fit).table.blocks[block], [d])).all()


def example_rows(fit: Fit, count: int) -> tuple[Array, list[tuple[Array, Array]]]:
    """Random rows [n, D], and each cluster's most and least likely members."""
    rows = sample_rows(fit)
    scores = rows.log_joint(fit.parameters) + rows.log_base
    best, cluster = (part.numpy() for part in scores.max(0))
    stored = {column.name: place for place, column in enumerate(fit.schema.stored_columns)}
    order = [stored[column.name] for column in fit.schema.columns]

    def values(places: NDArray[np.intp]) -> Array:
        return rows.table[places].numbers()[:, order]

    members = []
    for k in range(fit.n_components):
        own = np.flatnonzero(cluster == k)
        ranked = np.array(list({best[n]: n for n in own[np.argsort(-best[own])]}.values()), int)
        members.append((values(ranked[:count]), values(ranked[::-1][:count])))
    return values(np.arange(min(len(rows), 4 * count))), members
