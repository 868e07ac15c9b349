"""Covariates on a standard scale: centred, uncorrelated, and with a variance of 1.

A fit works on these, so neither units nor reference levels can change it, and one prior suits all.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from mixzoo.data.covariates import Covariates
from mixzoo.data.patterns import Patterns
from mixzoo.data.table import COVARIATES

Array = NDArray[np.float64]
_COLLINEAR = 1e-9  # the share of a regressor's variance that the earlier ones must leave
_CELLS = 1 << 20  # at a time


@dataclass(frozen=True, eq=False)
class Basis:
    """R regressors give C standard covariates, the first of which is the constant 1."""

    covariates: Covariates
    centre: Array  # [R]
    covariance: Array  # [R, R]
    extent: Array  # [2, R], the least and the greatest values
    largest_squares: Array  # [C]: of the length of the other standard covariates, and of each

    @classmethod
    def of(cls, covariates: Covariates, patterns: Patterns) -> "Basis":
        size, n_rows = len(covariates.regressors), 0.0
        origin = covariates.matrix(patterns.head(1).inputs[COVARIATES])  # keeps the squares small
        sums, products, extent = np.zeros(size), np.zeros((size, size)), np.zeros((2, size))
        for table in patterns.chunks(_CELLS // max(1, size)):
            matrix = covariates.matrix(table.inputs[COVARIATES]) - origin
            weighted = matrix * table.frequency
            n_rows, sums = n_rows + table.frequency.sum(), sums + weighted.sum(1)
            products += weighted @ matrix.T
            extent = np.stack(
                [np.fmin(extent[0], matrix.min(1)), np.fmax(extent[1], matrix.max(1))]
            )
        mean = sums / n_rows
        covariance = products / n_rows - np.outer(mean, mean)
        basis = cls(covariates, origin[:, 0] + mean, covariance, extent + origin.T, np.empty(0))
        largest = np.zeros(basis.width)
        for table in patterns.chunks(_CELLS // max(1, size)):
            squares = basis.standardised(table.inputs[COVARIATES]) ** 2
            squares[0] = squares[1:].sum(0)
            largest = np.fmax(largest, squares.max(1))
        return replace(basis, largest_squares=largest)

    @cached_property
    def _factored(self) -> tuple[Array, dict[int, list[int]]]:
        """By Gram-Schmidt: each regressor gives what the earlier ones leave of it."""
        variances = self.covariance.diagonal()
        rotation, repeats = np.empty((0, len(variances))), dict[int, list[int]]()
        for r, variance in enumerate(variances):
            along = rotation @ self.covariance[r]
            slopes = along @ rotation  # of this regressor on the earlier ones [R]
            if variance <= (1e-13 * self.centre[r]) ** 2:
                repeats[r] = []
            elif (rest := variance - along @ along) > _COLLINEAR * variance:
                slopes[r] = -1.0
                rotation = np.vstack([rotation, -slopes / rest**0.5])
            else:
                repeats[r] = np.flatnonzero(slopes**2 * variances > 1e-6 * variance).tolist()
        return rotation, repeats

    @property
    def collinear(self) -> dict[int, list[int]]:
        """The regressors that are left out, each with those that it follows from."""
        return self._factored[1]

    @property
    def rotation(self) -> Array:
        """[C - 1, R]"""
        return self._factored[0]

    @property
    def width(self) -> int:
        return 1 + len(self.rotation)

    def standardised(self, values: Array) -> Array:
        """[C, N], from the rows' covariates [N, V]."""
        rows = np.ones((self.width, len(values)))
        centred = self.covariates.matrix(values) - self.centre[:, None]
        np.einsum("cr,rn->cn", self.rotation, centred, out=rows[1:], optimize=self.width > 8)
        return rows

    @cached_property
    def to_regressors(self) -> Array:
        """[1 + R, C]: from standard coefficients to the intercept and the regressors' own."""
        matrix = np.pad(self.rotation.T, ((1, 0), (1, 0)))
        matrix[0] = [1.0, *-self.rotation @ self.centre]
        return matrix
