"""Sheets from what is already a table: DataFrames, arrays, tensors and .npy files."""

import math
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mixzoo.data.detect.header import column_names
from mixzoo.data.errors import InputError
from mixzoo.data.options import DataOptions
from mixzoo.data.readers.files import File
from mixzoo.data.sheet import Declared, Sheet, Stream
from mixzoo.data.spelling import spell

SHEET_CELLS = 1 << 23  # what is streamed comes in sheets of about this many cells


def sheet_of(data: Any, options: DataOptions, source: str = "", first_row: int = 0) -> Sheet:
    """Wrap a DataFrame, Series, tensor, array or nested list, without copying it."""
    if isinstance(data, pd.Series):
        data = data.to_frame()
    elif isinstance(data, np.ndarray) and data.dtype.names:
        data = pd.DataFrame(
            {name: list(own) if own.ndim > 1 else own for name, own in _fields(data)}
        )
    if isinstance(data, pd.DataFrame):
        named = not data.columns.equals(pd.RangeIndex(data.shape[1]))
        names, notes = column_names([str(name) for name in data.columns], data.shape[1])
        frame = data.copy(deep=False)
    else:
        frame = pd.DataFrame(_as_array(data, options), copy=False)
        named, (names, notes) = False, column_names(None, frame.shape[1])
    if not all(frame.shape):
        raise InputError(f"{source or 'the data'} has no {'columns' if len(frame) else 'rows'}")
    frame.columns = pd.Index(names)
    if source or not isinstance(data, pd.DataFrame):
        frame.index = pd.RangeIndex(first_row, first_row + len(frame))
    declarations = {}
    for name, dtype in zip(names, frame.dtypes, strict=True):
        if isinstance(dtype, pd.CategoricalDtype):
            order = tuple(map(spell, dtype.categories)) if dtype.ordered else ()
            declarations[name] = Declared(order=order, is_category=True)
        elif isinstance(dtype, np.dtype) and _usable(dtype) != dtype:
            frame[name] = frame[name].to_numpy().astype(_usable(dtype))
    return Sheet(frame, options, source, named, declarations, notes=notes)


def _fields(records: np.ndarray[Any, Any]) -> Iterator[tuple[str, np.ndarray[Any, Any]]]:
    for name in records.dtype.names or ():
        yield name, records[name].astype(_usable(records[name].dtype))


def _usable(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """pandas takes neither the other byte order nor floats of other than 4 or 8 bytes."""
    if dtype.kind == "f":
        return np.dtype(np.float32 if dtype.itemsize <= 4 else np.float64)
    if dtype.kind == "S":
        return np.dtype(f"U{dtype.itemsize}")
    return dtype if dtype.isnative else dtype.newbyteorder("=")


def _as_array(data: Any, options: DataOptions) -> np.ndarray[Any, Any]:
    if hasattr(data, "toarray"):  # a sparse vector
        data = data.toarray()
    if hasattr(data, "detach"):
        data = data.detach().to_dense().cpu()
        # NumPy has no bfloat16 and no 8-bit floats.
        data = (data.float() if data.is_floating_point() and data.itemsize < 4 else data).numpy()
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
    array = array.astype(_usable(array.dtype), copy=False)
    if options.threshold is not None:
        above = array >= options.threshold
        missing = array != array
        array = np.where(missing, np.nan, above) if missing.any() else above.view(np.uint8)
    return array.reshape(len(array), int(np.prod(array.shape[1:])))


def open_npy(file: File) -> np.ndarray[Any, Any]:
    content = file.content()
    array: np.ndarray[Any, Any] = np.load(content, "r" if isinstance(content, Path) else None)
    return array


def npy_parts(file: File, options: DataOptions, n_readers: int) -> list[Stream]:
    n_rows, *others = open_npy(file).shape
    step = rows_per_part(file, n_rows, math.prod(others), n_readers)
    firsts = range(0, max(n_rows, 1), step)
    return [partial(_npy_sheets, file, options, first, first + step) for first in firsts]


def _npy_sheets(file: File, options: DataOptions, first: int, end: int) -> Iterator[Sheet]:
    # Mapped anew for each part, so that pages already read leave this process's memory.
    array = open_npy(file)[first:end]
    step = rows_per_sheet(math.prod(array.shape[1:]))
    for start in range(0, max(len(array), 1), step):
        yield sheet_of(np.array(array[start : start + step]), options, file.name, first + start + 1)


def rows_per_sheet(width: int) -> int:
    return max(1, min(SHEET_CELLS // max(width, 1), 1 << 20))


def rows_per_part(file: File, n_rows: int, width: int, n_readers: int) -> int:
    """That one process reads at a time. A file in a zip can only be unpacked whole."""
    return max(1, n_rows if file.in_zip else min(rows_per_sheet(width), -(-n_rows // n_readers)))
