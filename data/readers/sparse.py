"""Sheets from a sparse matrix, whose cells stay listed or are written out a run at a time."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

from mixzoo.data.blocks import rows_of
from mixzoo.data.errors import InputError
from mixzoo.data.options import DataOptions
from mixzoo.data.readers.arrays import rows_per_sheet, sheet_of
from mixzoo.data.sheet import ListedItems, Sheet

_SHEET_CELLS = 1 << 21  # listed ones, with each row counted as a few more
_CELLS_OF_A_ROW = 8


def is_sparse_input(data: Any) -> bool:
    is_tensor = "sparse" in str(getattr(data, "layout", "")) and hasattr(data, "to_sparse_coo")
    return bool(scipy.sparse.issparse(data) or is_tensor) and data.ndim == 2


def as_csr(matrix: Any) -> Any:
    """In doubles, with each cell once and no 0. The caller's matrix is never changed."""
    if not scipy.sparse.issparse(matrix):
        cells = matrix.detach().cpu().to_sparse_coo().coalesce()
        listed = cells.values().double().numpy(), tuple(cells.indices().numpy())
        matrix = scipy.sparse.coo_array(listed, tuple(matrix.shape))
    if not all(matrix.shape):
        raise InputError(f"the data has no {'columns' if matrix.shape[0] else 'rows'}")
    rows = scipy.sparse.csr_array(matrix, dtype=np.float64)
    if not (rows.has_canonical_format and rows.data.all()):
        rows = rows.copy()
        rows.sum_duplicates()
        rows.eliminate_zeros()
    return rows


def runs_of_rows(matrix: Any) -> Iterator[slice]:
    cells = matrix.indptr + _CELLS_OF_A_ROW * np.arange(len(matrix.indptr))
    firsts = np.unique(np.searchsorted(cells, np.arange(0, cells[-1], _SHEET_CELLS)))
    return (slice(*ends) for ends in pairwise(np.union1d(firsts, matrix.shape[0]).tolist()))


class Matrix:
    def __init__(self, given: Any, options: DataOptions) -> None:
        self.options, self._is_boolean = options, "bool" in str(given.dtype)
        self.items = ListedItems(list(map(str, range(given.shape[1]))), as_csr(given))

    def listed_sheets(self) -> Iterator[Sheet]:
        for rows in runs_of_rows(self.items.values):
            frame = pd.DataFrame(index=pd.RangeIndex(rows.start, rows.stop))
            items = self.items._replace(values=rows_of(self.items.values, rows))
            yield Sheet(frame, self.options, named=False, items=items)

    def dense_sheets(self) -> Iterator[Sheet]:
        values, step = self.items.values, rows_per_sheet(len(self.items.names))
        for start in range(0, values.shape[0], step):
            cells = values[start : start + step].toarray()
            yield sheet_of(cells > 0 if self._is_boolean else cells, self.options, first_row=start)
