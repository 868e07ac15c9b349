"""Open whatever the user gave as data, with the reader that suits it."""

import os
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mixzoo.data import datasets
from mixzoo.data.errors import InputError, Note
from mixzoo.data.options import DataOptions
from mixzoo.data.readers import arrays, delimited, files, images, labelled, parquet, workbooks
from mixzoo.data.readers.sparse import Matrix, is_sparse_input
from mixzoo.data.sheet import Sheet

Stream = Callable[[], Iterator[Sheet]]


class Opened:
    """``data`` is a table in memory or a path. Without it, ``options`` says where the data is."""

    def __init__(self, data: Any, options: DataOptions) -> None:
        self.options, self.image_shape = options, options.image_shape
        self.notes: list[Note] = []
        self.paths: list[Path] = []
        self.parts: list[Sheet | Stream] = []
        self.matrix: Matrix | None = None  # if the data is sparse
        if isinstance(data, str | os.PathLike):
            self._open(Path(data))
        elif data is not None:
            self._wrap(data)
        elif self.options.path is not None:
            self._open(self.options.path)
        elif self.options.dataset == "mnist":
            pixels, labels = datasets.load_mnist()
            self._add_images(pixels.reshape(-1, 28, 28), labels, "MNIST", threshold=None)
        elif self.options.dataset == "iris":
            self._wrap(datasets.load_iris())
        elif self.options.dataset == "baskets":
            self._wrap(datasets.load_baskets())
        elif self.options.dataset is not None:
            self._open(datasets.BUNDLED / f"{self.options.dataset}.csv")
        else:
            hint = f". {self.options.source}" if self.options.source else ""
            raise InputError(f"there is no data: pass --data or set data.path{hint}")
        self.notes += [n for part in self.parts if isinstance(part, Sheet) for n in part.notes]

    def sheets(self) -> Iterator[Sheet]:
        for part in self.parts:
            yield from [part] if isinstance(part, Sheet) else part()

    def _wrap(self, data: Any) -> None:
        if is_sparse_input(data):
            self.matrix = Matrix(data, self.options)
            self.parts.append(self.matrix.dense_sheets)
            return
        self.parts.append(arrays.sheet_of(data, self.options))
        self._note_shape(getattr(data, "shape", ()))

    def _note_shape(self, shape: tuple[int, ...]) -> None:
        if len(shape) == 3 and self.image_shape is None:
            self.image_shape = (shape[1], shape[2])

    def _open(self, path: Path) -> None:
        try:
            found, self.notes = files.find_files(path.expanduser())
        except FileNotFoundError as error:
            hint = f". {self.options.source}" if self.options.source else ""
            raise InputError(f"{error}{hint}") from None
        self.paths = [file.path.resolve() for file in found]
        for file in found:
            with _reading(file):
                self._add_file(file)

    def _add_file(self, file: files.File) -> None:
        options = self.options
        if file.suffix in files.PARQUET:
            self.parts.append(partial(_stream, parquet.parquet_sheets, file, options))
        elif file.suffix == ".npy":
            self._note_shape(arrays.open_npy(file).shape)
            self.parts.append(partial(_stream, arrays.npy_sheets, file, options))
        elif file.suffix in files.WORKBOOK:
            self.parts.append(_with_partition(workbooks.read_workbook(file, options), file))
        elif file.suffix in files.LABELLED:
            self.parts.append(_with_partition(labelled.read_labelled(file, options), file))
        elif images.is_idx(file.name):
            labels = images.read_idx(options.labels_path) if options.labels_path else None
            threshold = images.DEFAULT_THRESHOLD if options.threshold is None else options.threshold
            self._add_images(images.read_idx(file.path), labels, file.name, threshold)
        elif file.suffix in (*files.TEXT, *files.PLAIN_TEXT, ""):
            self.parts.append(_with_partition(delimited.read_text(file, options), file))
        else:
            raise InputError(
                f"{file.name} can't be read; save it as CSV, .xlsx, .sav, .dta, Parquet or .npy"
            )

    def _add_images(
        self, pixels: np.ndarray[Any, Any], labels: Any, name: str, threshold: float | None
    ) -> None:
        options = self.options.model_copy(update={"threshold": threshold})
        self.parts.append(images.image_sheet(pixels, labels, options, name))
        self._note_shape(pixels.shape)
        if labels is not None and self.options.label is None:
            self.options = self.options.model_copy(update={"label": images.LABEL})


def _with_partition(sheet: Sheet, file: files.File) -> Sheet:
    """The sheet with the columns that the names of its folders hold."""
    columns = {
        name: pd.Categorical.from_codes(
            np.full(len(sheet), -(value is None), np.int8), pd.Index([value or ""])
        )
        for name, value in file.partition.items()
        if sheet.named and not sheet.has(name)
    }
    return replace(sheet, frame=sheet.frame.assign(**columns)) if columns else sheet


@contextmanager
def _reading(file: files.File) -> Iterator[None]:
    """Name the file in whatever a library raises for damaged content."""
    try:
        yield
    except InputError:
        raise
    except (
        ValueError,
        OSError,
        EOFError,
        KeyError,
        SyntaxError,
        RuntimeError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        raise InputError(f"{file.name} can't be read: {' '.join(str(error).split())}") from error


def _stream(
    read: Callable[[files.File, DataOptions], Iterator[Sheet]],
    file: files.File,
    options: DataOptions,
) -> Iterator[Sheet]:
    with _reading(file):
        for sheet in read(file, options):
            yield _with_partition(sheet, file)
