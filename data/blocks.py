"""The values of a group of like columns, stored densely or as lists of the cells that aren't 0."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

Block = NDArray[Any]
"""[N, D]: integer level codes with -1 if missing, or float64 numbers with NaN if missing.

It may be a ``csr_array`` with sorted columns, which lists its missing cells too.
"""
Columns = slice | Sequence[int] | NDArray[np.intp]
ALL = slice(None)


def is_sparse(block: Any) -> bool:
    return isinstance(block, scipy.sparse.csr_array)


def dense(block: Any, columns: Columns = ALL) -> Block:
    chosen = block if columns is ALL else block[:, columns]
    found: Block = chosen.toarray() if is_sparse(chosen) else chosen
    return found


def rows_of(block: Any, rows: slice | NDArray[np.intp]) -> Any:
    """A run of rows shares its memory with the block, even if that is sparse."""
    if not isinstance(rows, slice):
        return block[rows] if is_sparse(block) else block.take(rows, axis=0)
    start, stop, step = rows.indices(block.shape[0])
    if not is_sparse(block) or step != 1 or stop <= start:
        return block[rows]
    ends, run = (
        block.indptr[start : stop + 1],
        scipy.sparse.csr_array((stop - start, block.shape[1])),
    )
    # SciPy's constructor would copy these.
    run.data, run.indices = block.data[ends[0] : ends[-1]], block.indices[ends[0] : ends[-1]]
    run.indptr = ends - ends[0]
    return run


def listed(block: Any) -> NDArray[Any]:
    """The cells that are stored: all of a dense block."""
    cells: NDArray[Any] = block.data if is_sparse(block) else block
    return cells


def listed_by_column(block: Any) -> list[NDArray[Any]]:
    if not is_sparse(block):
        return list(block.T)
    columns = block.tocsc()
    return np.split(columns.data, columns.indptr[1:-1])


def with_listed(block: Any, cells: NDArray[Any]) -> Block:
    """A block of the same form that stores these cells."""
    if not is_sparse(block):
        return cells
    found: Block = scipy.sparse.csr_array((cells, block.indices, block.indptr), block.shape)
    return found


def beside_listed(block: Any, of_rows: NDArray[Any]) -> NDArray[Any]:
    """For each stored cell, its row's value of [N, 1]. A dense block may be given [N, D]."""
    return of_rows[:, 0].repeat(np.diff(block.indptr)) if is_sparse(block) else of_rows


def is_missing(block: Block) -> NDArray[np.bool_]:
    """It is sparse for a sparse block."""
    cells = listed(block)
    missing = np.isnan(cells) if cells.dtype.kind in "fc" else cells < 0
    if not is_sparse(block):
        return missing
    marked: Any = with_listed(block, missing).copy()
    marked.eliminate_zeros()
    return marked  # type: ignore[no-any-return]


def has_gaps(block: Block) -> bool:
    least = listed(block).min(initial=0)
    return bool(np.isnan(least) if block.dtype.kind == "f" else least < 0)


def zero_filled(block: Block) -> Block:
    """Numbers with 0 in their gaps."""
    return with_listed(block, np.nan_to_num(listed(block))) if has_gaps(block) else block


def row_sums(block: Any, cells: NDArray[Any]) -> NDArray[np.float64]:
    """[N], of a number for each stored cell."""
    if is_sparse(block):
        return np.asarray(with_listed(block, cells) @ np.ones(block.shape[1]))
    return np.asarray(np.einsum("nd->n", cells))


def column_ranges(block: Any) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The least and the greatest value [D] of each column, or NaN if it has none."""
    if not is_sparse(block):
        return np.fmin.reduce(block), np.fmax.reduce(block)
    has_zero = np.bincount(block.indices, minlength=block.shape[1]) < block.shape[0]
    low, high = np.where([has_zero] * 2, 0.0, np.nan)
    np.fmin.at(low, block.indices, block.data)
    np.fmax.at(high, block.indices, block.data)
    return low, high


def stacked(blocks: Sequence[Block]) -> Block:
    if any(map(is_sparse, blocks)):
        found: Block = scipy.sparse.vstack(blocks, format="csr")
        return found
    return np.concatenate(blocks)


def stored_arrays(block: Any) -> tuple[NDArray[Any], ...]:
    return (block.data, block.indices, block.indptr) if is_sparse(block) else (block,)
