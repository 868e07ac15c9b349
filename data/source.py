"""The one way in: any input becomes sheets that can be read again and again."""

import os
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

from mixzoo.data import datasets
from mixzoo.data.covariates import are_complete
from mixzoo.data.design import Design, read_design, weighted_patterns, within
from mixzoo.data.detect.families import KINDS
from mixzoo.data.detect.inputs import covariates_of, notes_on_rows
from mixzoo.data.detect.plan import Entry, Plan, Related
from mixzoo.data.detect.planner import Planner
from mixzoo.data.detect.requests import Families, Requests
from mixzoo.data.encoding import Encoder, check_frequency, read_frequency, read_values
from mixzoo.data.errors import InputError, Note, listing, merged
from mixzoo.data.exposures import with_exposures
from mixzoo.data.options import DataOptions
from mixzoo.data.patterns import MEMORY, Patterns
from mixzoo.data.readers import arrays, delimited, files, images, labelled, parquet, workbooks
from mixzoo.data.schema import Schema
from mixzoo.data.sheet import Sheet, Weighted
from mixzoo.data.table import COVARIATES, DESIGN, OUTCOMES, Column, Kind, Table
from mixzoo.data.unseen import Unseen

Stream = Callable[[], Iterator[Sheet]]


class Source:
    """Iterating gives each sheet with its frequencies, or None where every row counts once.

    ``data`` is a table in memory or a path. Without it, ``options`` says where the data is.
    """

    def __init__(
        self, data: Any = None, options: DataOptions | None = None, weights: Any = None
    ) -> None:
        self.options = options or DataOptions()
        self.image_shape = self.options.image_shape
        self.notes: list[Note] = []
        self.paths: list[Path] = []
        self._parts: list[Sheet | Stream] = []
        self._tell_of_unseen: Callable[[list[Note]], None] | None = None
        if isinstance(data, str | os.PathLike):
            self._open(Path(data))
        elif data is not None:
            self._wrap(data)
        elif self.options.path is not None:
            self._open(self.options.path)
        elif self.options.dataset == "mnist":
            pixels, labels = datasets.load_mnist()
            self._add_images(pixels.reshape(-1, 28, 28), labels, "MNIST", threshold=None)
        elif self.options.dataset is not None:
            self._open(datasets.BUNDLED / f"{self.options.dataset}.csv")
        else:
            hint = f". {self.options.source}" if self.options.source else ""
            raise InputError(f"there is no data: pass --data or set data.path{hint}")
        self.notes += [n for part in self._parts if isinstance(part, Sheet) for n in part.notes]
        self._weights = None
        if weights is not None:
            weights = weights.cpu() if hasattr(weights, "cpu") else weights
            self._weights = check_frequency(weights, sum(map(len, self.sheets())))

    def sheets(self) -> Iterator[Sheet]:
        for part in self._parts:
            yield from [part] if isinstance(part, Sheet) else part()

    def __iter__(self) -> Iterator[Weighted]:
        row = 0
        for sheet in self.sheets():
            if self._weights is not None and self.options.frequency is not None:
                raise InputError(
                    "both sample_weight and data.frequency count the rows; give only one"
                )
            if self._weights is not None:
                yield sheet, self._weights[row : row + len(sheet)]
            elif self.options.frequency is not None:
                yield sheet, read_frequency(sheet, self.options.frequency)
            else:
                yield sheet, None
            row += len(sheet)

    @classmethod
    def for_scoring(
        cls,
        data: Any,
        options: DataOptions,
        schema: Schema,
        tell: Callable[[list[Note]], None],
        weights: Any = None,
    ) -> "Source":
        """New data for a fitted model. It may lack the id, the label and the frequency.

        After each pass over the rows, ``tell`` hears of the answers that the model never saw.
        """
        names = list(schema.origins) if schema.named else None
        source = cls(data, options.model_copy(update={"columns": names}), weights)
        first, options = source.first, source.options
        roles = {"id": options.id, "label": options.label, "frequency": options.frequency}
        absent = [role for role, name in roles.items() if name and not first.has(name)]
        source.options = options.model_copy(update=dict.fromkeys(absent))
        source._tell_of_unseen = tell
        return source

    @cached_property
    def first(self) -> Sheet:
        for sheet in self.sheets():
            return sheet
        raise InputError("the data has no rows")

    @property
    def several_files(self) -> bool:
        return len(self._parts) > 1

    def plan(
        self, family: Families = None, count_all: bool = False, kinds: Mapping[str, Kind] = KINDS
    ) -> Plan:
        """Find the items and their levels. ``count_all`` counts other columns' missing values too.

        ``kinds`` says what each family that may be named models.
        """
        options, first = self.options, self.first
        planner = Planner(self, first, options, Requests(first, options, family, kinds))
        entries = planner.entries(count_all)
        columns = tuple(own for name in planner.asked.candidates for own in entries[name].columns)
        if not columns:
            raise InputError(
                " ".join(["No column is left to model.", *merged(planner.notes, width=60)])
            )
        if clash := [own.name for own in columns if own.multi_select and own.name in entries]:
            raise InputError(f"{listing(clash)} is both a column and an option; rename the column")
        shape = self.image_shape
        if shape is not None and shape[0] * shape[1] != len(columns):
            if options.image_shape is not None:
                raise InputError(f"image_shape {shape} doesn't fit the {len(columns)} columns")
            shape = None
        n_inputs = len(first.names) - (0 if first.named else len(options.reserved))
        asked, read = planner.asked, _inputs_in(entries)
        covariates = covariates_of(asked.terms, read, asked.group)
        columns = asked.exposures.attached(columns, read, self, planner.notes)
        for name, exposure in ((own.name, own.exposure) for own in columns if own.exposure):
            entries[name] = replace(entries[name], why=f"{entries[name].why}; {exposure}")
        schema = Schema(
            columns, first.named, options.rounding, options.scale, shape, n_inputs, covariates
        )
        related = _related(asked, read)
        for sheet, frequency in self if related else ():  # so that a bad cell costs no fit
            read_values(related.columns, sheet, frequency)
        left_out = notes_on_rows(self, covariates) if covariates or options.has_design else []
        remarks = (*left_out, *planner.notes, *self.notes)
        return Plan(schema, tuple(entries.values()), planner.n_rows, remarks, related)

    def plan_related(self, schema: Schema) -> tuple[Related, list[Note]]:
        """Only what a finished fit is related to, and what was guessed of that."""
        only = {
            "columns": list(schema.origins) if schema.named else None,
            "covariates": (),
            **dict.fromkeys(("group", "exposure", "trials")),
        }
        asked = Requests(self.first, self.options.model_copy(update=only), None, KINDS)
        planner = Planner(self, self.first, self.options, asked)
        return _related(asked, _inputs_in(planner.inputs())), planner.notes

    def patterns(self, schema: Schema, memory: int = MEMORY) -> Patterns:
        """The rows that a fit uses, each as often as its frequency and its weight say."""
        rows = Patterns(self._complete_rows(schema), memory)
        return weighted_patterns(rows, memory) if self.options.has_design else rows

    def counted_tables(self, schema: Schema) -> Iterator[Table]:
        """The same in the order of the input."""
        if not self.options.has_design:
            return self._complete_rows(schema)
        return map(
            Design(Patterns(self._complete_rows(schema))).weighted, self._complete_rows(schema)
        )

    def _complete_rows(self, schema: Schema) -> Iterator[Table]:
        for table in self.tables(schema, with_design=self.options.has_design):
            covariates = table.inputs.get(COVARIATES)
            yield table if covariates is None else within(table, are_complete(covariates))

    def tables(
        self, schema: Schema, outcomes: Sequence[Column] = (), with_design: bool = False
    ) -> Iterator[Table]:
        for sheet, table in self.encoded(schema):
            inputs = dict(table.inputs)
            if outcomes:
                inputs[OUTCOMES] = read_values(outcomes, sheet, table.frequency)
            if with_design:
                inputs[DESIGN] = read_design(sheet)
            yield table.with_inputs(inputs)

    def encoded(self, schema: Schema) -> Iterator[tuple[Sheet, Table]]:
        """Every row's items, exposures and covariates."""
        schema = replace(schema, rounding=self.options.rounding, scale=self.options.scale)
        covariates = schema.covariates.columns if schema.covariates else ()
        tell = self._tell_of_unseen
        inputs = Schema((*covariates, *schema.exposure_columns))
        unseen, new_levels = (Unseen(own) if tell else None for own in (schema, inputs))
        for sheet, frequency in self:
            items = self._aligned(sheet, schema)
            table = Encoder(schema, items, frequency, unseen).table()
            if unseen is not None:
                unseen.add_table(table)
            if schema.exposures:
                table = with_exposures(table, schema, sheet, items, new_levels)
            if covariates:
                values = read_values(covariates, sheet, frequency, new_levels)
                table = table.with_inputs({COVARIATES: values})
            yield sheet, table
        if tell and unseen and new_levels:
            tell([*unseen.check(), *new_levels.notes()])

    def _aligned(self, sheet: Sheet, schema: Schema) -> Sheet:
        """Columns are matched by name; where one side has no names, by position."""
        names = list(schema.origins)
        if sheet.named and (schema.named or all(map(sheet.has, names))):
            return sheet
        frame = sheet.frame
        if reserved := [sheet.find(name) for name in self.options.reserved]:
            frame = frame.drop(columns=reserved)
        if not (schema.named or sheet.named) and frame.shape[1] == schema.n_inputs:
            return sheet
        if schema.exposure_columns:
            wanted = listing([*names, *(own.name for own in schema.exposure_columns)])
            shape = f"a table with {wanted}" if schema.named else f"{schema.n_inputs} columns"
            raise InputError(f"the model needs its counts and their exposures, so pass {shape}")
        if frame.shape[1] != len(names):
            raise InputError(f"the data has {frame.shape[1]} columns; the model has {len(names)}")
        return Sheet(frame.set_axis(names, axis=1), sheet.options, sheet.source, named=False)

    def _wrap(self, data: Any) -> None:
        if scipy.sparse.issparse(data):
            self._parts.append(partial(arrays.sparse_sheets, data, self.options))
            return
        self._parts.append(arrays.sheet_of(data, self.options))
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
            self._parts.append(partial(_stream, parquet.parquet_sheets, file, options))
        elif file.suffix == ".npy":
            self._note_shape(arrays.open_npy(file).shape)
            self._parts.append(partial(_stream, arrays.npy_sheets, file, options))
        elif file.suffix in files.WORKBOOK:
            self._parts.append(_with_partition(workbooks.read_workbook(file, options), file))
        elif file.suffix in files.LABELLED:
            self._parts.append(_with_partition(labelled.read_labelled(file, options), file))
        elif images.is_idx(file.name):
            labels = images.read_idx(options.labels_path) if options.labels_path else None
            threshold = images.DEFAULT_THRESHOLD if options.threshold is None else options.threshold
            self._add_images(images.read_idx(file.path), labels, file.name, threshold)
        elif file.suffix in (*files.TEXT, *files.PLAIN_TEXT, ""):
            self._parts.append(_with_partition(delimited.read_text(file, options), file))
        else:
            raise InputError(
                f"{file.name} can't be read; save it as CSV, .xlsx, .sav, .dta, Parquet or .npy"
            )

    def _add_images(
        self, pixels: np.ndarray[Any, Any], labels: Any, name: str, threshold: float | None
    ) -> None:
        options = self.options.model_copy(update={"threshold": threshold})
        self._parts.append(images.image_sheet(pixels, labels, options, name))
        self._note_shape(pixels.shape)
        if labels is not None and self.options.label is None:
            self.options = self.options.model_copy(update={"label": images.LABEL})


def _inputs_in(entries: Mapping[str, Entry]) -> dict[str, Column]:
    return {name: entry.read_as for name, entry in entries.items() if entry.read_as}


def _related(asked: Requests, columns: Mapping[str, Column]) -> Related:
    outcomes = tuple(columns[name] for name in asked.outcomes)
    return Related(covariates_of(asked.three_step_terms, columns), outcomes)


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
