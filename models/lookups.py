"""Sparse features as lists, so that a product with them is a sum of rows of a table.

Neighbouring answers are packed into one code. The features are then the product of two sparse
matrices, ``codes @ meanings``, and the long one has several times fewer entries to look up.
"""

import warnings
from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
import torch
from numpy.typing import NDArray
from torch import Tensor

_ROWS_PER_CODE = 24  # at least, or making the table would take longer than it saves
_MOST_CODES = 2500  # of one pack; the table must stay in cache
_FEWEST_PACKED_BITS = 2000  # rows


class Choices(NamedTuple):
    """The indicators [N, D * L] of the levels ``codes`` [N, D], with none for -1."""

    codes: NDArray[Any]
    n_levels: int

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.codes), self.codes.shape[1] * self.n_levels

    def as_lists(self) -> scipy.sparse.csr_array:
        first = np.arange(self.codes.shape[1], dtype=np.int32) * self.n_levels  # [D]
        return indicators(self.codes + first, self.codes >= 0, self.shape[1])


def indicators(index: NDArray[Any], present: NDArray[np.bool_], width: int) -> Any:
    """Row n has a one at ``index[n, d]`` wherever ``present[n, d]``."""
    n_rows, n_columns = index.shape
    if present.all():
        columns, starts = index.ravel(), np.arange(n_rows + 1, dtype=np.int32) * n_columns
    else:
        columns, starts = index[present], np.zeros(n_rows + 1, np.int32)
        np.cumsum(np.count_nonzero(present, axis=1), out=starts[1:])
    ones = np.ones(len(columns), dtype=bool)
    return scipy.sparse.csr_array((ones, columns, starts), shape=(n_rows, width))


class Lookups:
    """Boolean arrays, :class:`Choices` and sparse arrays side by side [N, F]."""

    def __init__(self, pieces: Sequence[Any], device: torch.device) -> None:
        codes, meanings = zip(*map(_factored, pieces), strict=True)
        self._factors = [codes[0] if len(codes) == 1 else scipy.sparse.hstack(codes, format="csr")]
        if any(own is not None for own in meanings):
            blocks = [
                scipy.sparse.eye_array(plain.shape[1], dtype=bool) if own is None else own
                for plain, own in zip(codes, meanings, strict=True)
            ]
            joined = blocks[0] if len(blocks) == 1 else scipy.sparse.block_diag(blocks, "csr")
            self._factors.append(joined)
        self._device = device
        self.nbytes = sum(int(own.nnz) * (13 if own.dtype == bool else 20) for own in self._factors)
        self._by_row = [_SparseMatrix(own, device) for own in reversed(self._factors)]

    @cached_property
    def _by_feature(self) -> "list[_SparseMatrix]":
        """Prediction never needs these."""
        return [_SparseMatrix(own.T.tocsr(), self._device) for own in self._factors]

    def times(self, table: Tensor) -> Tensor:
        """[F, M] to [N, M]"""
        for factor in self._by_row:
            table = factor.times(table)
        return table

    def transposed_times(self, table: Tensor) -> Tensor:
        """[N, M] to [F, M]"""
        for factor in self._by_feature:
            table = factor.times(table)
        return table


def _factored(piece: Any) -> tuple[Any, Any]:
    """Each row's codes, and each code's features or None if the codes are the features."""
    if isinstance(piece, Choices):
        base, most = piece.n_levels + 1, min(_MOST_CODES, len(piece.codes) // _ROWS_PER_CODE)
        size = min(int(np.log(max(most, 1)) / np.log(base)), piece.codes.shape[1])
        if size < 2:
            return piece.as_lists(), None
        return _in_packs(_packed(piece.codes, base, size), base, size, piece.shape[1])
    if not isinstance(piece, np.ndarray):
        return piece, None
    if len(piece) < _FEWEST_PACKED_BITS:
        return _nonzero(piece, 1), None
    return _in_packs(np.packbits(piece, axis=1, bitorder="little"), 2, 8, piece.shape[1])


def _packed(levels: NDArray[Any], base: int, size: int) -> NDArray[np.int16]:
    """Runs of ``size`` columns as numbers whose digits are 0 if missing, and else level + 1."""
    packs = levels[:, ::size].astype(np.int16) + 1
    for place in range(1, size):
        digits = levels[:, place::size].astype(np.int16) + 1
        packs[:, : digits.shape[1]] += digits * base**place
    return packs


def _in_packs(packs: NDArray[Any], base: int, size: int, width: int) -> tuple[Any, Any]:
    """From the packs [N, P]. Only the codes that occur are kept."""
    n_codes = base**size
    lists = _nonzero(packs, n_codes)
    occurs = np.zeros(lists.shape[1], bool)
    occurs[lists.indices] = True
    pack, code = np.divmod(np.flatnonzero(occurs)[:, None], n_codes)
    places = np.arange(size)
    digits = code // base**places % base  # [codes, size]
    features = (pack * size + places) * (base - 1) + digits - 1
    renumbered = (occurs.cumsum(dtype=np.int32) - 1).take(lists.indices)
    shape = len(packs), len(digits)
    codes = scipy.sparse.csr_array((lists.data, renumbered, lists.indptr), shape)
    return codes, indicators(features.astype(np.int32), digits > 0, width)


def _nonzero(values: NDArray[Any], n_codes: int) -> Any:
    """For each value but 0, a one among the ``n_codes`` places of its column."""
    n_rows, width = values.shape
    places = np.flatnonzero(values != 0)
    firsts = np.arange(n_rows + 1) * width
    starts = np.searchsorted(places, firsts).astype(np.int32)
    columns = places.astype(np.int32)
    columns -= np.repeat(firsts[:-1].astype(np.int32), np.diff(starts))
    if n_codes > 1:
        columns *= n_codes
        columns += values.ravel().take(places)
    ones = np.ones(len(columns), dtype=bool)
    return scipy.sparse.csr_array((ones, columns, starts), shape=(n_rows, width * n_codes))


class _SparseMatrix:
    def __init__(self, lists: Any, device: torch.device) -> None:
        self._starts, self._places = (
            torch.from_numpy(index.astype(np.int32, copy=False)).to(device)
            for index in (lists.indptr, lists.indices)
        )
        self._are_ones, size = lists.dtype == bool, int(lists.nnz)
        if self._are_ones:
            values = _ones(1 << size.bit_length(), device)[:size]
        else:
            values = torch.from_numpy(lists.data).to(device)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sparse (CSR tensor support|invariant checks)")
            self._matrix = torch.sparse_csr_tensor(
                self._starts,
                self._places,
                values,
                lists.shape,
                device=device,
                check_invariants=False,
            )

    def times(self, table: Tensor) -> Tensor:
        if table.dtype == torch.float64:
            return self._matrix @ table
        # Two to three times as fast as the sparse product, but only in single precision.
        return torch.nn.functional.embedding_bag(
            self._places,
            table,
            self._starts,
            mode="sum",
            per_sample_weights=self._single_values,
            include_last_offset=True,
        )

    @cached_property
    def _single_values(self) -> Tensor | None:
        return None if self._are_ones else self._matrix.values().float()


@lru_cache(maxsize=2)
def _ones(size: int, device: torch.device) -> Tensor:
    """The values of every list of ones, held once."""
    return torch.ones(size, dtype=torch.float64, device=device)
