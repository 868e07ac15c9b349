"""A run of raw rows under named columns, which knows where each cell came from."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mixzoo.data.cells import Cells, Conventions, as_numbers, is_numeric
from mixzoo.data.errors import InputError, Note, suggestion
from mixzoo.data.options import DataOptions
from mixzoo.data.spelling import fold, spell


@dataclass(frozen=True)
class Declared:
    """What a file or a DataFrame itself says of a column."""

    question: str = ""
    labels: Mapping[str, str] = field(default_factory=dict)  # of the stored codes
    order: tuple[str, ...] = ()  # of an ordered category
    missing: tuple[str, ...] = ()
    is_category: bool = False
    is_index: bool = False
    is_of_person: bool = False  # in a panel, and so not of a wave


NOTHING_DECLARED = Declared()


class ListedItems(NamedTuple):
    """Columns of numbers, of which only the cells that aren't 0 are stored."""

    names: list[str]
    values: Any  # a sparse array [N, D]
    title: str | None = None  # the column of a log that they come from


@dataclass(eq=False)
class Sheet:
    """The index of ``frame`` holds the row numbers that the user would look for."""

    frame: pd.DataFrame
    options: DataOptions
    source: str = ""
    named: bool = True  # False for an array, whose columns are known by position
    declarations: Mapping[str, Declared] = field(default_factory=dict)
    usual_decimal: str | None = None
    notes: list[Note] = field(default_factory=list)
    items: ListedItems | None = None  # which stand beside the frame
    _cells: dict[str, Cells] = field(default_factory=dict, init=False)
    _binary: dict[tuple[str, ...], NDArray[np.int8] | None] = field(
        default_factory=dict, init=False
    )

    def __post_init__(self) -> None:
        self.names: list[str] = list(self.frame.columns)
        self._exact = set(self.names)
        self._folded = {fold(name): name for name in self.names}

    def __len__(self) -> int:
        return len(self.frame)

    def has(self, name: str) -> bool:
        return name in self._exact or fold(name) in self._folded

    def find(self, name: str) -> str:
        """This sheet's spelling of a column's name."""
        if name in self._exact:
            return name
        if not self.has(name):
            where = self.source or "the data"
            raise InputError(f"{where} has no column {name!r}; {suggestion(name, self.names)}")
        return self._folded[fold(name)]

    def by_column[T](self, given: Mapping[str, T]) -> dict[str, T]:
        """A key's entries for this sheet's columns, under its own spelling of their names."""
        return {self.find(name): value for name, value in given.items() if self.has(name)}

    def declared(self, name: str) -> Declared:
        return self.declarations.get(self.find(name), NOTHING_DECLARED)

    def conventions(self, name: str) -> Conventions:
        name, options = self.find(name), self.options
        missing, valid, levels = (own.get(name, rest) for own, rest in self._codes)
        return Conventions(
            (*missing, *self.declared(name).missing),
            (*valid, *(level for level in levels if level not in missing)),
            options.decimal,
            self.usual_decimal,
        )

    @cached_property
    def _codes(self) -> list[tuple[dict[str, tuple[str, ...]], tuple[str, ...]]]:
        """For each of these keys, the values for some columns and those for the rest."""
        keys = (self.options.missing, self.options.valid, self.options.levels)
        return [(self.by_column(key), ()) if isinstance(key, dict) else ({}, key) for key in keys]

    def cells(self, name: str) -> Cells:
        name = self.find(name)
        if name not in self._cells:
            self._cells[name] = Cells(self.frame[name], self.conventions(name))
        return self._cells[name]

    def without_codes(self, name: str) -> "Sheet":
        """One column, in which the missing codes of the answers are values like any other."""
        if not (self.options.missing or self.declarations):
            return self
        options = self.options.model_copy(update={"missing": ()})
        frame = self.frame[[self.find(name)]]
        return Sheet(frame, options, self.source, usual_decimal=self.usual_decimal)

    def read_ahead(self, names: Sequence[str]) -> None:
        """Reduce long columns to their distinct values on all cores."""
        if len(self) >= 100_000:
            with ThreadPoolExecutor(os.cpu_count()) as pool:
                list(pool.map(self.cells, names))

    def row_address(self, position: int) -> str:
        return f"{self.source}, " * bool(self.source) + f"row {self.frame.index[position]}"

    def error(self, position: int, name: str, problem: str) -> InputError:
        """An error that gives the address and the value of a cell."""
        value = spell(self.frame[self.find(name)].iloc[position])
        return InputError(
            f"{self.row_address(position)}, column {name!r}: {value[:60]!r} {problem}"
        )

    def error_of_listed(self, position: int, problem: str) -> InputError:
        """The same for one of the listed cells of its ``items``."""
        assert self.items is not None
        names, values, title = self.items
        row = int(np.searchsorted(values.indptr, position, side="right")) - 1
        name, value = names[values.indices[position]], spell(values.data[position])
        if title is None:
            return InputError(f"{self.row_address(row)}, column {name!r}: {value!r} {problem}")
        whose = f"{self.names[0]} {spell(self.frame.iloc[row, 0])!r}"
        return InputError(f"the lines of {whose} for {name!r} add up to {value}, which {problem}")

    def refuse(self, bad: NDArray[np.bool_], names: Sequence[str], problem: str) -> None:
        """Raise for the first marked cell of ``bad`` [N, D]."""
        if bad.any():
            position, column = np.argwhere(bad)[0].tolist()
            raise self.error(position, names[column], problem)

    def refuse_values(self, bad: NDArray[np.bool_], name: str, problem: str) -> None:
        """Raise for the first cell of a column that holds one of the marked values [U]."""
        if bad.any():
            self.refuse(self.cells(name).per_row(bad, False)[:, None], [name], problem)

    def matrix(self, names: Sequence[str]) -> NDArray[Any] | None:
        """The columns as one array [N, D], if all are stored as numbers."""
        frame = self.frame if list(names) == self.names else self.frame[[*map(self.find, names)]]
        if not is_numeric(frame.dtypes.iloc[0]):  # spares the hashing of many categories
            return None
        dtypes = set(frame.dtypes)
        if not all(map(is_numeric, dtypes)):
            return None
        if len(dtypes) == 1 and isinstance(dtypes.pop(), np.dtype):
            return frame.to_numpy()
        return frame.to_numpy(dtype=np.float64, na_value=np.nan)

    def missing_numbers(self, name: str, more: Sequence[str] = ()) -> list[float]:
        """The numbers that were declared missing in a column, and ``more``, unless valid."""
        if not (more or self.options.missing or self.declarations):
            return []
        own = self.conventions(name)
        return list(set(as_numbers([*own.missing, *more])) - set(as_numbers(own.valid)))

    def holds_integers(self, names: Sequence[str]) -> bool:
        dtypes = dict(self.frame.dtypes.items())
        return all(dtypes[self.find(name)].kind in "iub" for name in names)

    def zeros_and_ones(self, names: Sequence[str]) -> NDArray[np.int8] | None:
        """The columns as one array [N, D] if they hold only 0 and 1: images skip the rest."""
        key = tuple(names)
        if key not in self._binary:
            self._binary[key] = None
            matrix = self.matrix(names)
            if matrix is not None and np.isin(matrix[:8], (0, 1)).all():
                ones = matrix == 1
                only = np.count_nonzero(ones) + np.count_nonzero(matrix == 0) == matrix.size
                if only and not any({0, 1} & set(self.missing_numbers(name)) for name in names):
                    self._binary[key] = np.ascontiguousarray(ones).view(np.int8)
        return self._binary[key]


type Stream = Callable[[], Iterator[Sheet]]
type Frequency = NDArray[np.float64] | None
"""Of a sheet's rows [N], or None where every row counts once."""


class Sheets(Protocol):
    """All of a data set, which can be gone through again and again."""

    def each[T](self, work: Callable[[Sheet, Frequency], T]) -> Iterator[T]:
        """The work on each sheet, in order. Another process may do it, so it changes nothing."""
