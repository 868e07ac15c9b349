"""A log has a line for each id and item. Its sheets have a row for each id.

The ids come in the order of their first lines, and the items in the order of their names.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
from numpy.typing import NDArray

from mixzoo.data.blocks import rows_of
from mixzoo.data.cells import Cells
from mixzoo.data.encoding import numbers_of, refuse_failed_formulas
from mixzoo.data.errors import InputError, Note, counted, listing
from mixzoo.data.formulas import terms_of
from mixzoo.data.options import DataOptions
from mixzoo.data.readers.arrays import rows_per_sheet
from mixzoo.data.readers.joined import joined, numbered_ids
from mixzoo.data.readers.sparse import runs_of_rows
from mixzoo.data.sheet import Declared, ListedItems, Sheet
from mixzoo.data.spelling import fold, level_order

MAX_WRITTEN_OUT = 1 << 30  # cells, of a log whose absent items can't stay unlisted
RETURNS = "Counted as 0 where more was returned than bought"
Codes = NDArray[np.int32]


class Log:
    """``ids`` is a sheet of what is known of each id, and ``names`` are the items.

    Each line has its ``row`` and its ``column`` among those. One that is left out has the row -1.
    """

    def __init__(self, sheets: Iterable[Sheet], options: DataOptions) -> None:
        assert options.long is not None
        if options.id is None:
            raise InputError("data.long needs data.id, the column that says whose each line is")
        self.notes: list[Note] = []
        self.lines = lines = joined(sheets, options, lambda own: self._kept_columns(own, options))
        self.id, self.item = lines.find(options.id), lines.find(options.long.item)
        self.value = None if options.long.value is None else lines.find(options.long.value)
        if len({self.id, self.item, self.value}) < 3:
            raise InputError("data.id and the item and the value of data.long must all differ")
        self.row = self._rows()
        self.names, self.column = self._items()
        self.ids = self._sheet_of_ids(options)
        self.row[self.column < 0] = -1

    def _kept_columns(self, first: Sheet, options: DataOptions) -> list[str]:
        kept = _columns_in_use(first, options)
        if unused := [name for name in first.names if name not in kept]:
            self.notes.append(Note("Left out the log's other columns", listing(unused)))
        return kept

    def _cells(self, name: str) -> Cells:
        """Missing codes are for the values, and not for ids or items."""
        refuse_failed_formulas(self.lines, name)
        return self.lines.without_codes(name).cells(name)

    def _rows(self) -> Codes:
        rows = numbered_ids(self._cells(self.id))
        if rows.max() < 0:
            raise InputError(f"no line has a value in {self.id!r}")
        self._note_left_out(rows < 0, self.id)
        return rows

    def _items(self) -> tuple[list[str], Codes]:
        cells, labels = self._cells(self.item), self.lines.declared(self.item).labels
        counts = cells.occurrences(None if self.row.min() >= 0 else (self.row >= 0).astype(float))
        texts = [labels.get(text, text) for text in cells.spellings]
        spelt: dict[str, str] = {}
        for _, text in sorted((-n, own) for n, own in zip(counts, texts, strict=True) if n and own):
            if spelt.setdefault(fold(text), text) != text:
                self.notes.append(Note("Read as one item", f"{spelt[fold(text)]!r} and {text!r}"))
        if not spelt:
            raise InputError(f"no line with an id has a value in {self.item!r}")
        keys = sorted(spelt, key=lambda key: (level_order(key), key))
        places = pd.Index(keys).get_indexer(pd.Index(list(map(fold, texts))))
        column = cells.per_row(places.astype(np.int32), -1)
        self._note_left_out((column < 0) & (self.row >= 0), self.item)
        return [spelt[key] for key in keys], column

    def _note_left_out(self, lines: NDArray[np.bool_], name: str) -> None:
        if count := int(np.count_nonzero(lines)):
            self.notes.append(Note("Left out", f"{counted(count, 'line')} without {name!r}"))

    def _first_lines(self, among: NDArray[np.bool_] | None = None) -> NDArray[np.intp]:
        """Of each id, or past the end if it has none ``among`` these."""
        first = np.full(self.row.max() + 2, len(self.row), np.int32)
        rows = self.row if among is None else np.where(among, self.row, -1)
        np.minimum.at(first, rows, np.arange(len(rows), dtype=np.int32))
        return first[:-1].astype(np.intp)

    def _sheet_of_ids(self, options: DataOptions) -> Sheet:
        lines, first = self.lines, self._first_lines()
        columns = {self.id: lines.frame[self.id].array.take(first)}
        for name in [own for own in lines.names if own not in (self.id, self.item, self.value)]:
            cells = self._cells(name)
            keys = cells.numbers if cells.numeric else np.array(cells.keys, dtype=object)
            same = cells.per_row(np.where(cells.is_missing, -1, pd.factorize(keys)[0]), -1)
            given = self._first_lines(same >= 0)
            given = np.where(given < len(lines), given, first)
            differs = (same >= 0) & (self.row >= 0) & (same != same[given][self.row])
            problem = f"differs from an earlier line of its {self.id!r}; give each id one value"
            lines.refuse(differs[:, None], [name], problem)
            columns[name] = lines.frame[name].array.take(given)
        frame = pd.DataFrame(columns, index=lines.frame.index[first])
        declarations = {name: own for name, own in lines.declarations.items() if name in columns}
        return Sheet(frame, options, lines.source, True, declarations, lines.usual_decimal)

    def keep_items(self, names: Sequence[str]) -> tuple[list[str], int]:
        """Have just these items, in this order. Returns the others, and their number of lines."""
        places = pd.Index(list(map(fold, names))).get_indexer(pd.Index(list(map(fold, self.names))))
        others = [name for name, place in zip(self.names, places, strict=True) if place < 0]
        self.names, self.column = list(names), np.append(places, -1).astype(np.int32)[self.column]
        lost = (self.column < 0) & (self.row >= 0)
        self.row[lost] = -1
        return others, int(np.count_nonzero(lost))

    def totals(self, are_counts: bool, of_lines: bool = False) -> "Totals":
        """Each id's sum of each item's values, or else its number of lines."""
        numbers = np.ones(len(self.row))
        if self.value is not None:
            refuse_failed_formulas(self.lines, self.value)
            cells = self.lines.cells(self.value)
            words = np.isnan(cells.numbers) & ~cells.is_missing
            problem = "is not a number; correct it or add it to data.missing"
            self.lines.refuse_values(words, self.value, problem)
            numbers = numbers_of(self.lines, self.value)
            numbers = np.sign(numbers) if of_lines else numbers  # a return takes a purchase back
        used = slice(None) if self.row.min() >= 0 else self.row >= 0
        lines = numbers[used], (self.row[used], self.column[used])
        values = scipy.sparse.coo_array(lines, (len(self.ids), len(self.names))).tocsr()
        if are_counts and (returned := values.data < 0).any():
            values.data[returned] = 0
            where = f"{counted(returned.sum(), 'total')} of {self.value!r}"
            self.notes.append(Note(RETURNS, where))
        values.eliminate_zeros()
        return Totals(self.ids, ListedItems(self.names, values, self.value or self.item))

    def answers(self) -> "Answers":
        """Each id's one value of each item, as it was written."""
        if self.value is None:
            raise InputError("without a value in data.long, an absent item can only be zero")
        cells, shape = self.lines.cells(self.value), (len(self.ids), len(self.names))
        used = np.flatnonzero((self.row >= 0) & (cells.codes >= 0))
        cell = self.row[used].astype(np.int64) * shape[1] + self.column[used]
        is_again = pd.Index(cell).duplicated()
        differs = is_again & ~pd.DataFrame({0: cell, 1: cells.codes[used]}).duplicated().to_numpy()
        for position in used[differs][:1]:
            problem = f"is a second value for its {self.id!r} and {self.item!r}; keep one of them"
            raise self.lines.error(int(position), self.value, problem)
        used = used[~is_again]
        lines = cells.codes[used].astype(np.int32) + 1, (self.row[used], self.column[used])
        codes = ListedItems(self.names, scipy.sparse.coo_array(lines, shape).tocsr())
        return Answers(self.ids, codes, cells.values, self.lines.declared(self.value))


@dataclass(frozen=True)
class Totals:
    ids: Sheet
    items: ListedItems

    def listed_sheets(self) -> Iterator[Sheet]:
        for rows in runs_of_rows(self.items.values):
            items = self.items._replace(values=rows_of(self.items.values, rows))
            yield replace(self.ids, frame=self.ids.frame.iloc[rows], items=items)

    def dense_sheets(self) -> Iterator[Sheet]:
        for ids, values in _written_out(self.ids, self.items):
            items = pd.DataFrame(values, ids.index, self.items.names)
            yield replace(self.ids, frame=pd.concat([ids, items], axis=1))


@dataclass(frozen=True)
class Answers:
    ids: Sheet
    codes: ListedItems  # each cell's place among the values, from 1
    values: "pd.Index[Any]"
    declared: Declared

    def dense_sheets(self) -> Iterator[Sheet]:
        names, dtype = self.codes.names, pd.CategoricalDtype(self.values)
        declarations = {**self.ids.declarations, **dict.fromkeys(names, self.declared)}
        for ids, codes in _written_out(self.ids, self.codes):
            columns = (pd.Categorical.from_codes(own - 1, dtype=dtype) for own in codes.T)
            items = {
                name: own.remove_unused_categories()
                for name, own in zip(names, columns, strict=True)
            }
            frame = pd.concat([ids, pd.DataFrame(items, ids.index)], axis=1)
            yield replace(self.ids, frame=frame, declarations=declarations)


def _written_out(ids: Sheet, items: ListedItems) -> Iterator[tuple[pd.DataFrame, NDArray[Any]]]:
    if len(ids) * len(items.names) > MAX_WRITTEN_OUT:
        raise InputError(
            f"{len(ids):,} ids by {len(items.names):,} items are past the limit of "
            f"{MAX_WRITTEN_OUT:,} cells for a log that isn't sparse; list fewer in data.columns"
        )
    if clash := list(filter(ids.has, items.names)):
        raise InputError(f"{listing(clash)} is both an item and a column of the log; rename one")
    step = rows_per_sheet(len(items.names))
    for start in range(0, len(ids), step):
        yield ids.frame.iloc[start : start + step], items.values[start : start + step].toarray()


def _columns_in_use(sheet: Sheet, options: DataOptions) -> list[str]:
    assert options.long is not None and options.id is not None
    needed = map(sheet.find, filter(None, [options.id, options.long.item, options.long.value]))
    terms = terms_of([*options.covariates, *options.three_step_covariates], sheet)
    named = [*options.beside_items, *(name for term in terms for name in term)]
    return list(dict.fromkeys([*needed, *map(sheet.find, filter(sheet.has, named))]))
