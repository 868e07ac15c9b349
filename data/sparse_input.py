"""How a log or a sparse matrix is read: what an absent cell means, and whether it stays sparse."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mixzoo.data.blocks import with_listed
from mixzoo.data.detect import sparse
from mixzoo.data.detect.logs import comes_in_bulk, holds_quantities, meaning_of_absence
from mixzoo.data.detect.requests import Families
from mixzoo.data.encoding import Encoder
from mixzoo.data.errors import InputError, Note, counted, listing, suggestion
from mixzoo.data.options import Absent, DataOptions
from mixzoo.data.readers.logs import RETURNS, Log
from mixzoo.data.readers.sparse import Matrix
from mixzoo.data.schema import Schema
from mixzoo.data.sheet import ListedItems, Sheet
from mixzoo.data.spelling import fold
from mixzoo.data.table import Kind, Table

_CELLS = "cells"


@dataclass(frozen=True)
class Reading:
    sheets: Callable[[], Iterator[Sheet]]
    items: ListedItems | None = None  # all of them, if they stay sparse
    family: str | None = None  # that the user named for those
    absent: Absent | None = None  # in a log
    names: list[str] | None = None  # of a log's items
    notes: list[Note] = field(default_factory=list)
    counts_lines: bool = False


def for_fitting(
    given: Log | Matrix, options: DataOptions, family: Families, kinds: Mapping[str, Kind]
) -> Reading:
    if isinstance(given, Log) and isinstance(family, Mapping) and len(family) == 1:
        family = family.get(given.value or given.item, family)
    family = None if family == "auto" else family
    named = family.values() if isinstance(family, Mapping) else [family]
    named_kinds = {kinds[own] for own in named if own and own in kinds}
    one_family = None if isinstance(family, Mapping) else family
    is_alike = not isinstance(family, Mapping) and not options.singles_out_items
    if isinstance(given, Matrix):
        is_alike = is_alike and sparse.is_worth_listing(given.items.values, options)
        if is_alike and sparse.can_hold(kinds.get(one_family or ""), given.items):
            return Reading(given.listed_sheets, given.items, one_family)
        return Reading(given.dense_sheets, family=one_family)

    assert options.long is not None
    if options.columns:
        given.keep_items(_found(options.columns, given))
    absent = options.long.absent or meaning_of_absence(given, named_kinds)
    what = f"Read as {absent} the items for which an id has no line"
    is_plain = options.long.absent or (absent == "zero" and holds_quantities(given))
    guess = Note(what, f"those of {given.item!r}", "data.long.absent chooses.")
    guesses = [guess] * (not is_plain)
    if absent == "missing":
        notes = [*given.notes, *guesses]
        return Reading(given.answers().dense_sheets, None, one_family, absent, given.names, notes)
    is_open = family is None and options.exposure is None and options.trials is None
    if of_lines := is_open and comes_in_bulk(given):
        what = "Counted the lines and not their values, which come in bulk or in fractions"
        guesses.append(Note(what, repr(given.value), "To model the values, name a family."))
    are_counts = named_kinds <= {"count", "binary"} if named_kinds else holds_quantities(given)
    totals = given.totals(are_counts or of_lines, of_lines)
    stays = is_alike and sparse.can_hold(kinds.get(one_family or ""), totals.items)
    sheets = totals.listed_sheets if stays else totals.dense_sheets
    items, names = (totals.items, None) if stays else (None, given.names)
    return Reading(sheets, items, one_family, absent, names, [*given.notes, *guesses], of_lines)


def _found(names: list[str], log: Log) -> list[str]:
    known = {fold(name): name for name in log.names}
    for name in names:
        if fold(name) not in known:
            raise InputError(f"{log.item!r} has no item {name!r}; {suggestion(name, log.names)}")
    return list(dict.fromkeys(known[fold(name)] for name in names))


def for_scoring(given: Log | Matrix, options: DataOptions, schema: Schema) -> Reading:
    """Its notes tell of the items that are new."""
    if isinstance(given, Matrix):
        plain = options.model_copy(update={"columns": None})
        stays = sparse.is_worth_listing(given.items.values, plain)
        stays = stays and sparse.suits(schema, given.items)
        return Reading(given.listed_sheets if stays else given.dense_sheets)

    assert options.long is not None
    n_lines = np.count_nonzero(given.row >= 0)
    new, n_new = given.keep_items(list(schema.origins))
    if n_new == n_lines > 2:
        raise InputError(
            f"the data doesn't match the model, which never saw any of its items: {listing(new, 3)}"
        )
    where = f"{counted(n_new, 'line')} of {counted(len(new), 'item')} ({listing(new, 3)})"
    notes = [own for own in given.notes if own.what == "Left out"]
    notes += [Note("Left out the items that the model never saw", where)] if new else []
    kinds = {column.kind for column in schema.columns}
    usual: Absent = "zero" if kinds <= {"binary", "count"} else "missing"
    if (options.long.absent or schema.absent or usual) == "missing":
        return Reading(given.answers().dense_sheets, notes=notes)
    totals = given.totals(usual == "zero", schema.counts_lines)
    notes += [own for own in given.notes if own.what == RETURNS]
    stays = sparse.suits(schema, totals.items)
    return Reading(totals.listed_sheets if stays else totals.dense_sheets, notes=notes)


@dataclass(eq=False)
class _ListedCells(Sheet):
    """The listed cells of a sheet as one column, whose errors give their own addresses."""

    whole: Sheet | None = None

    def error(self, position: int, name: str, problem: str) -> InputError:
        assert self.whole is not None
        return self.whole.error_of_listed(position, problem)


def listed_table(schema: Schema, sheet: Sheet, frequency: NDArray[np.float64] | None) -> Table:
    assert sheet.items is not None
    values, column = sheet.items.values, schema.columns[0]
    cells = values.data
    if column.kind == "binary":
        cells = np.where(np.isnan(cells), -1, 1).astype(np.int8)
    elif len(cells):
        frame = pd.DataFrame({_CELLS: cells}, copy=False)
        one = replace(schema, columns=(replace(column, name=_CELLS),))
        listed = _ListedCells(frame, DataOptions(), whole=sheet)
        cells = Encoder(one, listed).table().blocks[0][:, 0]
    block = with_listed(values, cells)
    if not cells.all():  # some were rounded to 0
        block = block.copy()
        block.eliminate_zeros()  # type: ignore[attr-defined]
    return Table((block,), np.ones(len(sheet)) if frequency is None else frequency)
