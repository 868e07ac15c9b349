"""Sheets from what is already a table: DataFrames, arrays, Parquet and .npy files."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

from mixzoo.data.errors import InputError
from mixzoo.data.files import File
from mixzoo.data.header import column_names
from mixzoo.data.options import DataOptions
from mixzoo.data.sheet import Sheet

SHEET_CELLS = 1 << 23  # what is streamed comes in sheets of about this many cells


def sheet_of(data: Any, options: DataOptions, source: str = "", first_row: int = 0) -> Sheet:
    """Wrap a DataFrame, Series, tensor, array or nested list, without copying it."""
    if isinstance(data, pd.Series):
        data = data.to_frame()
    if isinstance(data, pd.DataFrame):
        named = not data.columns.equals(pd.RangeIndex(data.shape[1]))
        names = column_names([str(name) for name in data.columns], data.shape[1], "the data")
        frame = data.copy(deep=False)
    else:
        array = _as_array(data, options)
        frame = pd.DataFrame(array, copy=False)
        named, names = False, [str(index) for index in range(array.shape[1])]
    if not all(frame.shape):
        raise InputError(f"{source or 'the data'} has no {'columns' if len(frame) else 'rows'}")
    frame.columns = pd.Index(names)
    if source or not isinstance(data, pd.DataFrame):
        frame.index = pd.RangeIndex(first_row, first_row + len(frame))
    return Sheet(frame, source, named, options.missing, options.decimal)


def _as_array(data: Any, options: DataOptions) -> np.ndarray[Any, Any]:
    if hasattr(data, "detach"):
        data = data.detach().to_dense().cpu().numpy()
    if np.ma.isMaskedArray(data):
        data = np.ma.filled(data.astype(float), np.nan)
    try:
        array = np.asarray(data)
    except ValueError:
        raise InputError("the rows of the data differ in length") from None
    if array.ndim == 0:
        raise InputError(f"the data must be a table or an array, not {type(data).__name__}")
    if array.dtype.kind == "U" and isinstance(data, list):
        array = np.array(data, dtype=object)  # numbers beside text stay numbers
    if array.dtype == np.float16:
        array = array.astype(np.float32)
    if options.threshold is not None:
        above = array >= options.threshold
        gaps = array != array
        array = np.where(gaps, np.nan, above) if gaps.any() else above.view(np.uint8)
    return array.reshape(len(array), int(np.prod(array.shape[1:])))


def sparse_sheets(matrix: Any, options: DataOptions) -> Iterator[Sheet]:
    rows = scipy.sparse.csr_array(matrix)
    step = _rows_per_sheet(rows.shape[1])
    for start in range(0, max(rows.shape[0], 1), step):
        yield sheet_of(rows[start : start + step].toarray(), options, first_row=start)


def open_npy(file: File) -> np.ndarray[Any, Any]:
    content = file.content()
    array: np.ndarray[Any, Any] = np.load(content, "r" if isinstance(content, Path) else None)
    return array


def npy_sheets(file: File, options: DataOptions) -> Iterator[Sheet]:
    array = open_npy(file)
    step = _rows_per_sheet(int(np.prod(array.shape[1:])))
    for start in range(0, max(len(array), 1), step):
        # Mapped anew each time, so that pages already read leave this process's memory.
        part = np.array((array if file.member else open_npy(file))[start : start + step])
        table = pd.DataFrame(part) if part.dtype.names else part
        yield sheet_of(table, options, file.name, start + 1)


def parquet_sheets(file: File, options: DataOptions) -> Iterator[Sheet]:
    import pyarrow.parquet

    with pyarrow.parquet.ParquetFile(file.content(), pre_buffer=False) as parquet:
        row = 1
        for batch in parquet.iter_batches(_rows_per_sheet(len(parquet.schema_arrow))):
            stored = [name for name in batch.schema.names if not name.startswith("__index_level_")]
            frame = batch.select(stored).to_pandas(ignore_metadata=True)
            yield sheet_of(frame, options, file.name, row)
            row += len(frame)


def _rows_per_sheet(width: int) -> int:
    return max(1, min(SHEET_CELLS // max(width, 1), 1 << 20))
