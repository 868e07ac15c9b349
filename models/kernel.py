"""The one product, ``coefficients @ T(x).T``, and its transpose.

Every likelihood, E-step, gradient and prediction in the zoo goes through :class:`Features`.
"""

import warnings
from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import Any, TypeAlias

import numpy as np
import scipy.sparse
import torch
from numpy.typing import NDArray
from torch import Tensor

Matrix: TypeAlias = NDArray[Any] | scipy.sparse.csr_array
"""Features [N, F]: numbers, or indicators as a boolean or a sparse array."""

_SMALL = 1 << 15  # below this many cells, one dense product beats any cleverness
_SPARSE = {"cpu": 0.55, "cuda": 0.03}  # the share of ones below which lists of them are quicker


class Features:
    """``[1, T(x)]`` for N rows: numbers are stored densely, and indicators as lists of ones."""

    def __init__(self, pieces: Sequence[Matrix], device: torch.device) -> None:
        self.n_rows = pieces[0].shape[0]
        pieces = [np.ones((self.n_rows, 1)), *pieces]
        widths = [piece.shape[1] for piece in pieces]
        self.width = sum(widths)
        listed = [self._worth_listing(piece, device) for piece in pieces]
        dense = [piece for piece, sparse in zip(pieces, listed, strict=True) if not sparse]
        self._dense = _Dense(dense, device)
        self._sparse = None
        if any(listed):
            sparse = [piece for piece, sparse in zip(pieces, listed, strict=True) if sparse]
            self._sparse = _Indicators(sparse, device)
            is_listed = np.repeat(listed, widths)
            order = np.argsort(is_listed, kind="stable")  # dense features first
            self._order, self._undo = (
                torch.from_numpy(index).to(device) for index in (order, np.argsort(order))
            )
            self._n_dense = int((~is_listed).sum())

    def _worth_listing(self, piece: Matrix, device: torch.device) -> bool:
        if piece.dtype != bool or self.n_rows * self.width < _SMALL or not piece.shape[1]:
            return False
        ones = np.count_nonzero(piece) if isinstance(piece, np.ndarray) else piece.nnz
        return bool(ones < _SPARSE[device.type] * np.prod(piece.shape))

    def scores(self, coefficients: Tensor) -> Tensor:
        """[M, F] to [M, N], in the precision of the argument."""
        if self._sparse is None:
            return coefficients @ self._dense.rows(coefficients.dtype)
        ordered = coefficients.index_select(1, self._order)
        dense, listed = ordered[:, : self._n_dense], ordered[:, self._n_dense :]
        by_row = _product(self._sparse.by_row, listed.T.contiguous())  # [N, M]
        if self._n_dense == 1:
            return torch.add(by_row.T, dense, out=by_row.new_empty(by_row.shape[::-1]))
        return (dense @ self._dense.rows(dense.dtype)).add_(by_row.T)

    def sums(self, weights: Tensor) -> Tensor:
        """[M, N] to [M, F], in the precision of the argument."""
        if self._sparse is None:
            return weights @ self._dense.rows(weights.dtype).T
        if self._n_dense == 1:
            dense = weights.sum(1, keepdim=True)
        else:
            dense = weights @ self._dense.rows(weights.dtype).T
        listed = _product(self._sparse.by_feature, weights.T.contiguous()).T
        return torch.cat([dense, listed], dim=1).index_select(1, self._undo)

    def differentiable_scores(self, coefficients: Tensor) -> Tensor:
        scores: Tensor = _Scores.apply(coefficients, self)  # type: ignore[no-untyped-call]
        return scores

    @property
    def nbytes(self) -> int:
        """What this holds once both products have run in both precisions."""
        listed = 0 if self._sparse is None else 13 * self._sparse.n_ones
        return listed + 12 * self._dense.size


def indicators(index: NDArray[Any], present: NDArray[np.bool_], width: int) -> Matrix:
    """Row n has a one at ``index[n, d]`` wherever ``present[n, d]``."""
    n_rows, n_columns = index.shape
    if present.all():
        columns, starts = index.ravel(), np.arange(n_rows + 1, dtype=np.int32) * n_columns
    else:
        columns, starts = index[present], np.zeros(n_rows + 1, np.int32)
        np.cumsum(np.count_nonzero(present, axis=1), out=starts[1:])
    ones = np.ones(len(columns), dtype=bool)
    return scipy.sparse.csr_array((ones, columns, starts), shape=(n_rows, width))


class _Scores(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, coefficients: Tensor, features: Features) -> Tensor:
        ctx.features = features
        return features.scores(coefficients)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return ctx.features.sums(gradient), None


class _Dense:
    def __init__(self, pieces: Sequence[Matrix], device: torch.device) -> None:
        arrays = [p if isinstance(p, np.ndarray) else p.toarray() for p in pieces]
        # Indicators cross to the device as bytes.
        parts = [torch.from_numpy(array).to(device).T for array in arrays]
        shape = (sum(map(len, parts)), parts[0].shape[1])
        rows = torch.empty(shape, dtype=torch.float64, device=device)
        for target, part in zip(rows.split([len(p) for p in parts]), parts, strict=True):
            target.copy_(part)
        self._rows = {torch.float64: rows}
        self.size = rows.numel()

    def rows(self, dtype: torch.dtype) -> Tensor:
        """[F, N]"""
        if dtype not in self._rows:
            self._rows[dtype] = self._rows[torch.float64].to(dtype)
        return self._rows[dtype]


class _Indicators:
    def __init__(self, pieces: Sequence[Matrix], device: torch.device) -> None:
        lists = [_list_ones(p) if isinstance(p, np.ndarray) else p for p in pieces]
        self._lists = lists[0] if len(lists) == 1 else scipy.sparse.hstack(lists, format="csr")
        self._device = device
        self.n_ones = int(self._lists.nnz)
        self.by_row = self._tensor(self._lists)  # [N, F]

    @cached_property
    def by_feature(self) -> Tensor:
        """[F, N]. Prediction never needs it."""
        return self._tensor(self._lists.T.tocsr())

    def _tensor(self, lists: Any) -> Tensor:
        starts, places = (
            torch.from_numpy(index.astype(np.int32, copy=False)).to(self._device)
            for index in (lists.indptr, lists.indices)
        )
        ones = _ones(1 << self.n_ones.bit_length(), self._device)[: self.n_ones]
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sparse (CSR tensor support|invariant checks)")
            return torch.sparse_csr_tensor(
                starts, places, ones, lists.shape, device=self._device, check_invariants=False
            )


@lru_cache(maxsize=2)
def _ones(size: int, device: torch.device) -> Tensor:
    """The values of every list of ones, held once."""
    return torch.ones(size, dtype=torch.float64, device=device)


def _list_ones(indicators: np.ndarray[Any, Any]) -> scipy.sparse.csr_array:
    """What ``csr_array(indicators)`` gives, five times sooner."""
    n_rows, width = indicators.shape
    places = np.flatnonzero(indicators)
    firsts = np.arange(n_rows + 1) * width
    starts = np.searchsorted(places, firsts).astype(np.int32)
    columns = places.astype(np.int32)
    columns -= np.repeat(firsts[:-1].astype(np.int32), np.diff(starts))
    ones = np.ones(len(columns), dtype=bool)
    return scipy.sparse.csr_array((ones, columns, starts), shape=indicators.shape)


def _product(lists: Tensor, table: Tensor) -> Tensor:
    """For each list of ones, the sum of those rows of the table."""
    if table.dtype == torch.float64:
        return lists @ table
    # Two to three times as fast as the sparse product, but only in single precision.
    return torch.nn.functional.embedding_bag(
        lists.col_indices(), table, lists.crow_indices(), mode="sum", include_last_offset=True
    )
