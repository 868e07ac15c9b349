"""The logit's normalizer ``sum_n log sum_k exp(coefficients[k] . covariates[n])``.

It is the one term of a mixture that is no product with the features. So each E-step adds up its
expansion to second order, which is all that a Newton step needs. Like the other statistics, the
terms of that expansion are sums over rows.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from mixzoo.data.covariates import are_complete
from mixzoo.data.patterns import distinct, row_hashes
from mixzoo.data.table import Table
from mixzoo.models.membership.basis import Basis

_NUMBERS = 1 << 18  # at a time
_GLANCE = 2048  # rows, which show whether covariates repeat


class Expansion(NamedTuple):
    """Near where it was taken, the normalizer's gradient is ``curvature @ b - pull``."""

    value: Tensor  # [...], at that very point
    pull: Tensor  # [..., K, C]
    curvature: Tensor  # [..., K * C, K * C]
    squares: Tensor  # [..., K, C]: the squared covariates, weighted by each component's chance

    @staticmethod
    def width(n_components: int, n_covariates: int) -> int:
        """Of :meth:`packed`."""
        return 1 + 2 * n_covariates + n_components * n_covariates**2

    def packed(self) -> Tensor:
        """[..., K, width], to follow each component's other statistics."""
        shape = self.pull.shape[:-1]
        value = (self.value / shape[-1])[..., None, None].expand(*shape, 1)
        return torch.cat([value, self.pull, self.squares, self.curvature.reshape(*shape, -1)], -1)

    @classmethod
    def unpacked(cls, packed: Tensor, width: int) -> "Expansion":
        size = packed.shape[-2] * width
        value, pull, squares, curvature = packed.split_with_sizes(
            [1, width, width, size * width], -1
        )
        return cls(
            value.sum((-1, -2)), pull, curvature.reshape(*pull.shape[:-2], size, size), squares
        )

    def value_with_derivatives(self, coefficients: Tensor) -> Tensor:
        """``coefficients`` [..., K, C] must be those at which it was taken."""
        if not coefficients.requires_grad:
            return self.value
        flat = coefficients.flatten(-2)
        slope = (self.curvature @ flat[..., None])[..., 0] / 2 - self.pull.flatten(-2)
        change = (slope * flat).sum(-1)
        return self.value + (change - change.detach())


@dataclass(frozen=True, eq=False)
class CovariateRows:
    """N rows' standard covariates, held once for each of their U distinct values."""

    distinct: Tensor  # [C, U]
    place: Tensor | None  # [N]; None if every row has its own
    incomplete: Tensor | None  # [N]; those that lack a covariate stand at the centre
    _kept: dict[torch.dtype, Tensor] = field(default_factory=dict)

    @classmethod
    def of(cls, basis: Basis, values: NDArray[np.float64], device: torch.device) -> "CovariateRows":
        table, place, incomplete = Table((values,), np.ones(len(values))), None, None
        if len(np.unique(glance := row_hashes(table[:_GLANCE]))) < 0.9 * len(glance):
            table, places = distinct(table)
            place = torch.from_numpy(places).to(device)
        rows = basis.standardised(table.blocks[0])
        if not (complete := are_complete(table.blocks[0])).all():
            rows[1:, ~complete] = 0.0
            incomplete = torch.from_numpy(~are_complete(values)).to(device)
        with torch.inference_mode(False):  # they take part in gradients
            return cls(torch.from_numpy(rows).to(device), place, incomplete)

    @property
    def values(self) -> Tensor:
        """[C, N]"""
        return self.distinct if self.place is None else self.distinct[:, self.place]

    def by_distinct(self, counts: Tensor) -> Tensor:
        """[..., N] to their sums [..., U]"""
        if self.place is None:
            return counts
        totals = counts.new_zeros(*counts.shape[:-1], self.distinct.shape[1])
        return totals.index_add_(-1, self.place, counts)

    def expansion(self, coefficients: Tensor, variances: Tensor, counts: Tensor) -> Expansion:
        """At coefficients [S, K, C], for rows that have ``counts`` [N] or [S, 1, N].

        With ``variances``, it is of a bound on the normalizer's mean under independent normals:
        ``E log sum exp <= log sum E exp``.
        """
        n_starts, size, width = coefficients.shape
        both, counts = torch.cat([coefficients, variances], -1), self.by_distinct(counts)
        step = max(64, _NUMBERS // coefficients.numel())
        value = products = counts.new_zeros(())
        for first in range(0, counts.shape[-1], step):
            rows, own = (
                self._with_squares(both.dtype)[:, first : first + step],
                counts[..., first : first + step],
            )
            logits = both @ rows  # [S, K, n]
            top = logits.amax(1, keepdim=True)
            odds = logits.sub_(top).clamp_(min=-30.0).exp_()
            total = odds.sum(1, keepdim=True)
            value = value + (total.log().add_(top) * own).sum((1, 2))
            # Each component's chance times the covariates, and times the root of the row's count.
            terms = odds.mul_(own.sqrt().to(odds.dtype).div(total))[:, :, None] * rows[:width]
            terms = terms.view(n_starts, size * width, -1)
            products = products + (terms @ terms.mT).double()

        blocks = products.view(n_starts, size, width, size, width)
        moments = blocks.sum(3)  # [S, K, C, C], for the other component's chances add up to 1
        # Each row of a softmax's Hessian adds up to 0, which gives its diagonal exactly.
        diagonal = blocks.neg_().diagonal(dim1=1, dim2=3).zero_()
        diagonal.sub_(blocks.sum(3).movedim(1, -1))
        bend = products @ coefficients.double().reshape(n_starts, -1, 1)
        pull = bend.view(n_starts, size, width) - moments[..., 0]
        return Expansion(value, pull, products, moments.diagonal(dim1=-2, dim2=-1))

    def _with_squares(self, dtype: torch.dtype) -> Tensor:
        """[2 C, U]: the covariates, and half their squares."""
        if dtype not in self._kept:
            self._kept[dtype] = torch.cat([self.distinct, self.distinct**2 / 2]).to(dtype)
        return self._kept[dtype]

    @property
    def nbytes(self) -> int:
        return 4 * self.distinct.nbytes
