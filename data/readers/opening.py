"""Open whatever the user gave as data, with the reader that suits it."""

import os
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mixzoo.data import datasets
from mixzoo.data.errors import InputError, Note
from mixzoo.data.options import DataOptions
from mixzoo.data.readers import arrays, delimited, files, images, labelled, parquet, workbooks
from mixzoo.data.readers.sparse import Matrix, is_sparse_input
from mixzoo.data.sheet import Sheet, Stream
from mixzoo.data.team import Team

_READ_WHOLE: dict[str, Callable[[files.File, DataOptions], Sheet]] = {
    **dict.fromkeys(files.WORKBOOK, workbooks.read_workbook),
    **dict.fromkeys(files.LABELLED, labelled.read_labelled),
    **dict.fromkeys((*files.TEXT, *files.PLAIN_TEXT, ""), delimited.read_text),
}


class Opened:
    """``data`` is a table in memory or a path. Without it, ``options`` says where the data is.

    Of the files that are read whole, only this process's own ``parts`` are read at once.
    """

    def __init__(self, data: Any, options: DataOptions, team: Team) -> None:
        self._team, self._notes_of_parts = team, list[tuple[int, list[Note]]]()
        self.options, self.image_shape = options, options.image_shape
        self.notes: list[Note] = []
        self.paths: list[Path] = []
        self.parts: list[Stream] = []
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
        elif self.options.dataset == "panel":
            self._wrap(datasets.load_panel())
        elif self.options.dataset is not None:
            self._open(datasets.BUNDLED / f"{self.options.dataset}.csv")
        else:
            hint = f". {self.options.source}" if self.options.source else ""
            raise InputError(f"there is no data: pass --data or set data.path{hint}")
        by_part = sorted(chain(*team.gather(self._notes_of_parts)), key=lambda own: own[0])
        self.notes += [note for _, notes in by_part for note in notes]

    def _hold(self, read: Callable[[], Sheet]) -> None:
        once = cache(read)
        if len(self.parts) % self._team.count == self._team.rank:
            self._notes_of_parts.append((len(self.parts), once().notes))
        self.parts.append(lambda: iter([once()]))

    def _wrap(self, data: Any) -> None:
        if is_sparse_input(data):
            self.matrix = Matrix(data, self.options)
            self.parts.append(self.matrix.dense_sheets)
            return
        self._hold(partial(arrays.sheet_of, data, self.options))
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
        options, n_readers = self.options, self._team.count
        if file.suffix in files.PARQUET:
            parts = parquet.parquet_parts(file, options, n_readers)
            self.parts += [partial(_stream, part, file) for part in parts]
        elif file.suffix == ".npy":
            self._note_shape(arrays.open_npy(file).shape)
            parts = arrays.npy_parts(file, options, n_readers)
            self.parts += [partial(_stream, part, file) for part in parts]
        elif images.is_idx(file.name):
            labels = images.read_idx(options.labels_path) if options.labels_path else None
            threshold = images.DEFAULT_THRESHOLD if options.threshold is None else options.threshold
            self._add_images(images.read_idx(file.path), labels, file.name, threshold)
        elif file.suffix in _READ_WHOLE:
            self._hold(lambda: _with_partition(_READ_WHOLE[file.suffix](file, options), file))
        else:
            raise InputError(
                f"{file.name} can't be read; save it as CSV, .xlsx, .sav, .dta, Parquet or .npy"
            )

    def _add_images(
        self, pixels: np.ndarray[Any, Any], labels: Any, name: str, threshold: float | None
    ) -> None:
        options = self.options.model_copy(update={"threshold": threshold})
        self._hold(partial(images.image_sheet, pixels, labels, options, name))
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


def _stream(part: Stream, file: files.File) -> Iterator[Sheet]:
    with _reading(file):
        for sheet in part():
            yield _with_partition(sheet, file)
