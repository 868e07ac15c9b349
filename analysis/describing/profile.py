"""The points of the profile plot: a mean or a probability for each column, in each cluster.

A yes/no item has the probability of its second answer, and a rating scale has its mean answer.
Any other multiple-choice item has a point for each of its answers.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from mixzoo.analysis.describing.marginals import moments
from mixzoo.data.detect.scales import scale_scores
from mixzoo.data.schema import Schema
from mixzoo.data.table import Column
from mixzoo.inference.result import Fit
from mixzoo.inference.sampling.mcmc import central_interval
from mixzoo.models.families.base import Family
from mixzoo.models.spaces import Parameters

PROFILE = "profile"  # the name of these points [K, P] among a fit's intervals


class Point(NamedTuple):
    column: Column
    place: int  # among the Q numbers that `candidates` gives its column
    low: float  # the least and the greatest value that it can have
    high: float

    @property
    def level(self) -> str | None:
        return self.column.levels[self.place - 1] if self.place else None


def points_of(columns: Sequence[Column]) -> list[Point]:
    points = []
    for column in columns:
        if not column.levels:
            points.append(Point(column, 0, -math.inf if column.kind == "real" else 0, math.inf))
        elif scores := scale_scores(column):
            points.append(Point(column, 0, min(scores), max(scores)))
        else:
            first = 2 if len(column.levels) == 2 else 1
            points += [Point(column, n, 0, 1) for n in range(first, len(column.levels) + 1)]
    return points


def candidates(family: Family, group: Sequence[Column], own: Parameters, power: int = 1) -> Tensor:
    """[K, D, Q]: each column's mean, or NaN if it has none, and then each answer's probability.

    A scale's mean is of its scores to this ``power``, without answers such as "Don't know".
    """
    own = family.by_column(own)
    if not family.n_levels:
        cells = family.cells(own)
        with suppress(NotImplementedError):
            return cells.mean[..., None]
        return family.tensor(math.nan).expand(*cells.batch_shape, 1)
    chances, scores = (
        family.level_probabilities(own),
        np.full((len(group), family.n_levels), np.nan),
    )
    for of_column, column in zip(scores, group, strict=True):
        given = scale_scores(column)
        of_column[: len(given)] = given
    on_scale = chances * family.tensor(~np.isnan(scores))
    total = (on_scale * family.tensor(np.nan_to_num(scores) ** power)).sum(-1, keepdim=True)
    return torch.cat([total / on_scale.sum(-1, keepdim=True).clamp(min=1e-12), chances], -1)


def at_points(schema: Schema, blocks: Sequence[Tensor]) -> Tensor:
    """[K, P], from numbers [K, D, Q] for each block."""
    pieces = []
    for group, block in zip(schema.groups, blocks, strict=True):
        places = [(d, own.place) for d, column in enumerate(group) for own in points_of([column])]
        columns, numbers = map(list, zip(*places, strict=True))
        pieces.append(block[:, columns, numbers])
    return torch.cat(pieces, -1)


def profile_at(fit: Fit, parameters: Parameters) -> Tensor:
    """[..., K, P], for one set of parameters or for many draws."""
    lead, blocks = fit.model.shares(parameters).shape, []
    for family, group in zip(fit.model.families, fit.schema.groups, strict=True):
        in_a_row = {
            name: own.expand(*lead, *own.shape[len(lead) :]).flatten(end_dim=len(lead) - 1)
            for name, own in family.own(parameters).items()
        }
        blocks.append(candidates(family, group, in_a_row))
    return at_points(fit.schema, blocks).view(*lead, -1)


def interval_of_profile(fit: Fit, draws: Parameters) -> Tensor:
    """[3, K, P]"""
    # The mean of a draw that is as wide as its prior can overflow.
    drawn = profile_at(fit, draws).clamp(-1e150, 1e150)
    return central_interval(drawn, profile_at(fit, fit.parameters))


def profile_table(fit: Fit) -> pd.DataFrame:
    """A row for each cluster and point, with the point's ``mean`` and ``sd`` among all rows."""
    means, variances = [], []
    for family, group in zip(fit.model.families, fit.schema.groups, strict=True):
        own = family.own(fit.parameters)
        if family.n_levels:
            mean = candidates(family, group, own)
            variance = candidates(family, group, own, power=2) - mean**2
        else:
            mean, variance = (x[..., None] for x in moments(family.cells(family.by_column(own))))
        means.append(mean)
        variances.append(variance)
    estimate, within = (at_points(fit.schema, own).numpy() for own in (means, variances))
    intervals = (
        interval_of_profile(fit, fit.draws) if fit.draws else (fit.intervals or {}).get(PROFILE)
    )
    ends = np.full((2, *estimate.shape), np.nan) if intervals is None else intervals[1:].numpy()
    size, points = fit.n_clusters, points_of(fit.schema.stored_columns)
    weights = fit.weights * (np.array(fit.sizes or 1) >= 1)  # an empty one is as wide as its prior
    overall = weights @ estimate / weights.sum()
    of_points = {
        "column": [point.column.name for point in points],
        "level": np.array([point.level for point in points], object),
        "low": [point.low for point in points],
        "high": [point.high for point in points],
        "mean": overall,
        "sd": np.sqrt((weights @ (within + (estimate - overall) ** 2)).clip(min=1e-300)),
    }
    return pd.DataFrame(
        {"component": np.arange(size).repeat(len(points))}
        | {key: np.tile(own, size) for key, own in of_points.items()}
        | {"estimate": estimate[:size].ravel()}
        | {"lower": ends[0, :size].ravel(), "upper": ends[1, :size].ravel()}
    )
