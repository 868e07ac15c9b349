"""An outcome by the method of Bolck, Croon and Hagenaars (2004).

Each row counts towards every component, with a weight from the inverse of the table of errors.
"""

import numpy as np
import torch
from torch import Tensor

from mixzoo.analysis import thresholds
from mixzoo.analysis.explaining.third_step import Estimate, Variable
from mixzoo.data.errors import InputError
from mixzoo.data.table import Column


class Means(Estimate):
    """An outcome's mean, or the share of each of its levels, by BCH.

    For levels, ML gives the same wherever those shares are between 0 and 1. Elsewhere it steps in.
    """

    def __init__(self, variable: Variable, column: Column) -> None:
        super().__init__(variable)
        variable.refuse_if_constant(column)
        self.column, errors = column, self.errors
        self.n_levels, self.inverse = len(column.levels), torch.linalg.inv(errors)  # [w, k]
        sums = errors.new_zeros(len(errors), max(1, self.n_levels))  # by assignment
        for own, values, counts in self.variable.chunks():
            sums.index_add_(0, own, self._features(values) * counts[:, None])
        corrected, self.sizes = self.inverse.T @ sums, self.inverse.T @ variable.n_assigned
        if (self.sizes <= 0).any():
            raise InputError(
                f"too few rows of component {int(self.sizes.argmin())} have {column.name!r} to "
                "correct for wrong assignments"
            )
        self._means = self.value = corrected / self.sizes[:, None]
        if self.n_levels and (corrected < 0).any():
            joint = self._within_bounds(sums)
            self.value = joint / joint.sum(1, keepdim=True)
        gaps = self.sizes[:, None] * (self._means - self._means[:, None])  # [k, j, G]
        by_errors = torch.einsum("wk,kjg->kgjw", -self.inverse / self.sizes, gaps)
        self.by_errors = by_errors.reshape(self.value.numel(), -1)

    def _features(self, values: np.ndarray) -> Tensor:
        """[n, G]"""
        own = values == np.arange(self.n_levels) if self.n_levels else values
        return torch.from_numpy(own.astype(np.float64))

    def _within_bounds(self, counts: Tensor) -> Tensor:
        """The rows of each component and level [K, L], by EM from those of each assignment."""
        joint: Tensor = counts + 1
        for _ in range(thresholds.THIRD_STEPS):
            expected = (self.errors.T @ joint).clamp(min=1e-300)
            joint, before = joint * (self.errors @ (counts / expected)), joint
            if (joint - before).abs().max() < 1e-9 * counts.sum():
                break
        return joint

    def _influence(self, assigned: Tensor, values: np.ndarray) -> Tensor:
        weights = (self.inverse / self.sizes)[assigned].T  # [K, n]
        residuals = self._features(values).T - self._means[..., None]  # [K, G, n]
        influence: Tensor = weights[:, None] * residuals
        return influence.flatten(end_dim=1)
