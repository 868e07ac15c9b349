"""The numbers behind the scatter plot of two measurements, and each component's contour in it."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import ndtr

from mixzoo.analysis.describing.marginals import Array, sample_rows
from mixzoo.data.blocks import dense
from mixzoo.data.errors import InputError
from mixzoo.inference.result import Fit

HELD = 0.95  # of a component, within its contour
_MOST_POINTS, _CORNERS = 3000, 120


@dataclass(frozen=True)
class Scatter:
    points: Array  # [n, 2], of rows that have both values
    clusters: NDArray[np.intp]  # [n]
    contours: Array  # [K, G, 2]


def is_measurement(fit: Fit, name: str) -> bool:
    """Whether the column is normal in each component, if only on a log scale."""
    return fit.model.families[fit.place(name)[0]].covariance is not None


def scatter(fit: Fit, names: tuple[str, str]) -> Scatter:
    for name in names:
        if not is_measurement(fit, name):
            raise InputError(f"{name!r} is a {fit.column(name).family} column, and no measurement")
    rows = fit.model.encode(sample_rows(fit).table[:_MOST_POINTS])
    (block, d), (other, e) = places = [fit.place(name) for name in names]
    points = np.hstack([dense(rows.table.blocks[own], [index]) for own, index in places])
    clusters, seen = rows.log_joint(fit.parameters).argmax(0).numpy(), ~np.isnan(points).any(axis=1)

    family, correlation = fit.model.families[block], np.zeros(fit.n_components)
    if block == other:
        correlation += family.correlation(family.own(fit.parameters), d, e).numpy()
    # An ellipse of standard normals, which each column's quantiles take to its own scale.
    angles, radius = np.linspace(0, 2 * math.pi, _CORNERS), math.sqrt(-2 * math.log(1 - HELD))
    shifts = np.zeros_like(correlation), np.arccos(correlation.clip(-1, 1))
    sides = []
    for name, shift in zip(names, shifts, strict=True):
        family, own = fit.of_column(name)
        quantiles = torch.from_numpy(ndtr(radius * np.cos(angles[:, None] + shift)))  # [G, K]
        sides.append(family.cells(own).icdf(quantiles).T.numpy())
    return Scatter(points[seen], clusters[seen], np.stack(sides, axis=-1))
