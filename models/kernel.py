"""The one product, ``coefficients @ T(x).T``, and its transpose.

Every likelihood, E-step, gradient and prediction in the zoo goes through :class:`Features`.
"""

import math
from collections.abc import Sequence
from itertools import accumulate, compress
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
import torch
from numpy.typing import NDArray
from torch import Tensor

from mixzoo.data import blocks
from mixzoo.data.blocks import is_sparse
from mixzoo.models.lookups import Choices, Lookups
from mixzoo.models.precision import all_digits


class Shifted(NamedTuple):
    """The features ``scale[n] * base[f] + lists[n, f]``, for rows that are mostly alike."""

    lists: Any  # a sparse array [N, F]
    base: NDArray[Any]  # [F]
    scale: NDArray[np.float64] | float = 1.0  # [N]


class Quadratic(NamedTuple):
    """The columns, and then each times itself and those before it. They are made on the device."""

    columns: NDArray[np.float64]  # [N, D]

    @property
    def shape(self) -> tuple[int, int]:
        n_rows, width = self.columns.shape
        return n_rows, width * (width + 3) // 2

    def write(self, target: Tensor) -> None:
        """Into [F, N]."""
        width = self.columns.shape[1]
        columns, *products = target.split([width, *range(1, width + 1)])
        columns.copy_(torch.from_numpy(self.columns).to(target.device).T)
        for column, own in zip(columns, products, strict=True):
            torch.mul(column, columns[: len(own)], out=own)


type Matrix = NDArray[Any] | scipy.sparse.csr_array | Choices | Shifted | Quadratic
"""Features [N, F]: numbers or, in a boolean array, indicators."""

_SMALL = 1 << 15  # below this many cells, one dense product beats any cleverness
_SPARSE = {"cpu": 0.55, "cuda": 0.03}  # the share of ones below which lists of them are quicker
_DENSE_BYTES = 12  # of a feature, once it has been used in both precisions


def row_bytes(row_width: int, device: torch.device, n_features: float = math.inf) -> int:
    """The most that the features of a row take. They are dense unless nearly all are 0."""
    return math.ceil(_DENSE_BYTES * min(n_features, 1 + row_width / _SPARSE[device.type]))


class Features:
    """``[1, T(x)]`` for N rows: dense arrays of numbers as they are, and the rest as lists."""

    def __init__(self, pieces: Sequence[Matrix], device: torch.device) -> None:
        arrays = [piece.lists if isinstance(piece, Shifted) else piece for piece in pieces]
        self.n_rows = arrays[0].shape[0]
        arrays.insert(0, np.ones((self.n_rows, 1)))
        widths = [array.shape[1] for array in arrays]
        self.width = sum(widths)
        self._shifts = [
            _Shift(piece, first, device)
            for piece, first in zip(pieces, accumulate(widths), strict=False)
            if isinstance(piece, Shifted)
        ]
        listed = [self._worth_listing(array, device) for array in arrays]
        self._dense = _Dense(list(compress(arrays, np.logical_not(listed))), device)
        self._sparse = None
        if any(listed):
            self._sparse = Lookups(list(compress(arrays, listed)), device)
            is_listed = np.repeat(listed, widths)
            order = np.argsort(is_listed, kind="stable")  # dense features first
            self._order, self._undo = (
                torch.from_numpy(index).to(device) for index in (order, np.argsort(order))
            )
            self._n_dense = int((~is_listed).sum())

    def _worth_listing(self, piece: Any, device: torch.device) -> bool:
        if self.n_rows * self.width < _SMALL or not piece.shape[1]:
            return False
        if isinstance(piece, Choices):
            ones = piece.codes.size
        elif isinstance(piece, np.ndarray) and piece.dtype == bool:
            ones = int(np.count_nonzero(piece))
        elif is_sparse(piece):
            ones = piece.nnz
        else:
            return False
        return bool(ones < _SPARSE[device.type] * np.prod(piece.shape))

    def scores(self, coefficients: Tensor) -> Tensor:
        """[M, F] to [M, N], in the precision of the argument."""
        with all_digits(coefficients):
            scores = self._scores(coefficients)
            for shift in self._shifts:
                base, scale = shift.base.to(scores.dtype), shift.scale.to(scores.dtype)
                scores.addr_(coefficients[:, shift.features] @ base, scale)
        return scores

    def sums(self, weights: Tensor) -> Tensor:
        """[M, N] to [M, F], in the precision of the argument."""
        with all_digits(weights):
            sums = self._sums(weights)
            for shift in self._shifts:
                base, scale = shift.base.to(sums.dtype), shift.scale.to(sums.dtype)
                sums[:, shift.features].addr_(weights @ scale, base)
        return sums

    def _scores(self, coefficients: Tensor) -> Tensor:
        if self._sparse is None:
            return coefficients @ self._dense.rows(coefficients.dtype)
        ordered = coefficients.index_select(1, self._order)
        dense, listed = ordered[:, : self._n_dense], ordered[:, self._n_dense :]
        by_row = self._sparse.times(_transposed(listed))  # [N, M]
        if self._n_dense == 1:
            return torch.add(by_row.T, dense, out=by_row.new_empty(by_row.shape[::-1]))
        return (dense @ self._dense.rows(dense.dtype)).add_(by_row.T)

    def _sums(self, weights: Tensor) -> Tensor:
        if self._sparse is None:
            return weights @ self._dense.rows(weights.dtype).T
        if self._n_dense == 1:
            dense = weights.sum(1, keepdim=True)
        else:
            dense = weights @ self._dense.rows(weights.dtype).T
        listed = self._sparse.transposed_times(_transposed(weights)).T
        return torch.cat([dense, listed], dim=1).index_select(1, self._undo)

    def differentiable_scores(self, coefficients: Tensor) -> Tensor:
        scores: Tensor = _Scores.apply(coefficients, self)
        return scores

    @property
    def nbytes(self) -> int:
        """What this holds once both products have run in both precisions."""
        listed = 0 if self._sparse is None else self._sparse.nbytes
        return listed + _DENSE_BYTES * self._dense.size


def _transposed(matrix: Tensor) -> Tensor:
    """A copy. With a third dimension, PyTorch takes a path that is twice as fast for thin ones."""
    return matrix[None].mT.contiguous()[0]


def interleaved(block: Any, *terms: NDArray[Any]) -> Matrix:
    """The features of a block, from several numbers for each of its stored cells."""
    cells, (n_rows, n_columns), width = np.stack(terms, axis=-1), block.shape, len(terms)
    if not is_sparse(block):
        return cells.reshape(n_rows, -1)
    places = width * block.indices[:, None] + np.arange(width, dtype=np.int32)
    lists = cells.ravel(), places.ravel(), width * block.indptr
    return scipy.sparse.csr_array(lists, (n_rows, width * n_columns))


class _Shift:
    def __init__(self, piece: Shifted, first: int, device: torch.device) -> None:
        self.features = slice(first, first + len(piece.base))
        scale = np.broadcast_to(piece.scale, piece.lists.shape[0])
        self.base, self.scale = (
            torch.tensor(own, dtype=torch.float64, device=device) for own in (piece.base, scale)
        )


class _Scores(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, coefficients: Tensor, features: Features) -> Tensor:
        ctx.features = features
        return features.scores(coefficients)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return ctx.features.sums(gradient), None


class _Dense:
    def __init__(self, pieces: Sequence[Any], device: torch.device) -> None:
        widths = [piece.shape[1] for piece in pieces]
        rows = torch.empty(sum(widths), pieces[0].shape[0], dtype=torch.float64, device=device)
        for target, piece in zip(rows.split(widths), pieces, strict=True):
            if isinstance(piece, Quadratic):
                piece.write(target)
            elif isinstance(piece, Choices):
                codes = torch.from_numpy(piece.codes).to(device).T  # [D, N]
                levels = torch.arange(piece.n_levels, dtype=codes.dtype, device=device)
                target.copy_((codes[:, None] == levels[:, None]).flatten(end_dim=1))
            else:  # indicators cross to the device as bytes
                target.copy_(torch.from_numpy(blocks.dense(piece)).to(device).T)
        self._rows = {torch.float64: rows}
        self.size = rows.numel()

    def rows(self, dtype: torch.dtype) -> Tensor:
        """[F, N]"""
        if dtype not in self._rows:
            self._rows[dtype] = self._rows[torch.float64].to(dtype)
        return self._rows[dtype]
