"""The logit's normalizer ``sum_n log sum_k exp(coefficients[k] . covariates[n])``.

It is the one term of a mixture that is no product with the features. So each E-step adds up its
expansion to second order, which is all that a Newton step needs. Like the other statistics, the
terms of that expansion are sums over rows.
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from mixzoo.data.covariates import are_complete
from mixzoo.data.patterns import distinct, row_hashes
from mixzoo.data.table import Table
from mixzoo.models.membership.basis import Basis

_PAIR_SCORES = 1 << 19  # at a time
_GLANCE = 2048  # rows, which show whether covariates repeat


class Expansion(NamedTuple):
    """Near where it was taken, the normalizer is ``constant - pull.b + b.curvature.b / 2``."""

    constant: Tensor  # [...]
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
        constant = (self.constant[..., None] / shape[-1]).expand(shape)[..., None]
        return torch.cat(
            [constant, self.pull, self.squares, self.curvature.reshape(*shape, -1)], -1
        )

    @classmethod
    def unpacked(cls, packed: Tensor, width: int) -> "Expansion":
        constant, pull, squares, curvature = packed.tensor_split([1, 1 + width, 1 + 2 * width], -1)
        size = packed.shape[-2] * width
        curvature = curvature.reshape(*packed.shape[:-2], size, size)
        return cls(constant.sum((-1, -2)), pull, curvature, squares)

    def at(self, coefficients: Tensor) -> Tensor:
        """[...], for coefficients [..., K, C]."""
        flat = coefficients.flatten(-2)
        slope = (self.curvature @ flat[..., None])[..., 0] / 2 - self.pull.flatten(-2)
        return self.constant + (slope * flat).sum(-1)


@dataclass(frozen=True, eq=False)
class CovariateRows:
    """N rows' standard covariates, held once for each of their U distinct values."""

    distinct: Tensor  # [C, U]
    place: Tensor | None  # [N]; None if every row has its own
    incomplete: Tensor | None  # [N]; those that lack a covariate stand at the centre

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
        return self.by_row(self.distinct)

    def by_row(self, of_distinct: Tensor) -> Tensor:
        """[..., U] to [..., N]"""
        return of_distinct if self.place is None else of_distinct[..., self.place]

    def by_distinct(self, counts: Tensor) -> Tensor:
        """[..., N] to their sums [..., U]"""
        if self.place is None:
            return counts
        totals = counts.new_zeros(*counts.shape[:-1], self.distinct.shape[1])
        return totals.index_add_(-1, self.place, counts)

    @property
    def nbytes(self) -> int:
        width, n_distinct = self.distinct.shape
        return n_distinct * (8 * width + 12 * (width * (width + 1) // 2))

    @cached_property
    def _products(self) -> dict[torch.dtype, Tensor]:
        return {}

    def products(self, dtype: torch.dtype) -> Tensor:
        """[Q, U]: the squares, the covariates but for the constant, and the other products."""
        if dtype not in self._products:
            first, second, _ = _pairs(len(self.distinct), self.distinct.device)
            rows = self.distinct.to(dtype)
            self._products[dtype] = torch.cat([rows**2, rows[first].mul_(rows[second])])
        return self._products[dtype]

    def expansion(self, coefficients: Tensor, variances: Tensor, counts: Tensor) -> Expansion:
        """At coefficients [S, K, C], for rows that have ``counts`` [N] or [S, 1, N].

        With ``variances``, it is of a bound on the normalizer's mean under independent normals:
        ``E log sum exp <= log sum E exp``.
        """
        (size, width), dtype = coefficients.shape[-2:], coefficients.dtype
        products, counts = self.products(dtype), self.by_distinct(counts)
        linear = products[: 2 * width - 1]  # the square of the constant is the constant
        on_squares = torch.cat([variances / 2, coefficients[..., 1:]], -1)
        on_squares[..., 0] += coefficients[..., 0]
        logits = on_squares @ linear  # [S, K, U]
        top = logits.amax(-2, keepdim=True)
        chances = logits.sub_(top).clamp_(min=-30.0).exp_()
        total = chances.sum(-2, keepdim=True)
        value = (total.log().add_(top) * counts).sum((-1, -2))
        weighted = chances.div_(total) * counts.to(dtype)
        squares, others = (weighted @ linear.T).double().tensor_split([width], -1)
        slope = torch.cat([squares[..., :1], others], -1)

        # Each row of a softmax's Hessian adds up to 0, so the pairs of components give all of it.
        first, second, _ = _pairs(size, chances.device)
        between = slope.new_zeros(len(chances), size, size, len(products))
        step = max(1, _PAIR_SCORES // chances[:, 0].numel())
        for one, other in zip(first.split(step), second.split(step), strict=True):
            both = weighted.index_select(1, one).mul_(chances.index_select(1, other))
            between[:, one, other] = -(both @ products.T).double()
        between = between + between.transpose(1, 2)
        between.diagonal(dim1=1, dim2=2).sub_(between.sum(2).mT)
        curvature = between[..., _pairs(width, chances.device)[2]].transpose(2, 3)
        curvature = curvature.reshape(-1, size * width, size * width)

        at = coefficients.double()
        bend = (curvature @ at.reshape(len(at), -1, 1)).view_as(at)
        constant = value + ((bend / 2 - slope) * at).sum((-1, -2))
        return Expansion(constant, bend - slope, curvature, squares)


@lru_cache
@torch.inference_mode(False)
def _pairs(size: int, device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    """The pairs i < j, and for each (i, j) its place [size, size] after the pairs (i, i)."""
    first, second = torch.triu_indices(size, size, 1, device=device)
    places = torch.arange(size, device=device).diag()
    places[first, second] = places[second, first] = size + torch.arange(len(first), device=device)
    return first, second, places
