"""A run of raw rows under named columns, which knows where each cell came from."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mixzoo.data.cells import Cells, is_numeric, missing_numbers
from mixzoo.data.errors import InputError, suggestion
from mixzoo.data.spelling import fold, spell


@dataclass(eq=False)
class Sheet:
    """The index of ``frame`` holds the row numbers that the user would look for."""

    frame: pd.DataFrame
    source: str = ""
    named: bool = True  # False for an array, whose columns are known by position
    missing: tuple[str, ...] = ()
    decimal: str | None = None
    usual_decimal: str | None = None
    notes: list[str] = field(default_factory=list)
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

    def cells(self, name: str) -> Cells:
        name = self.find(name)
        if name not in self._cells:
            self._cells[name] = Cells(
                self.frame[name], self.missing, self.decimal, self.usual_decimal
            )
        return self._cells[name]

    def read_ahead(self, names: Sequence[str]) -> None:
        """Reduce long columns to their distinct values on all cores."""
        if len(self) >= 100_000:
            with ThreadPoolExecutor(os.cpu_count()) as pool:
                list(pool.map(self.cells, names))

    def error(self, position: int, name: str, problem: str) -> InputError:
        """An error that gives the address and the value of a cell."""
        value = spell(self.frame[self.find(name)].iloc[position])
        where = f"{self.source}, " if self.source else ""
        row = self.frame.index[position]
        return InputError(f"{where}row {row}, column {name!r}: {value[:60]!r} {problem}")

    def refuse(self, bad: NDArray[np.bool_], names: Sequence[str], problem: str) -> None:
        """Raise for the first marked cell of ``bad`` [N, D]."""
        if bad.any():
            position, column = np.argwhere(bad)[0]
            raise self.error(int(position), names[column], problem)

    def _matrix(self, names: Sequence[str]) -> NDArray[Any] | None:
        """The columns as one array [N, D], if all are stored as numbers."""
        frame = self.frame if list(names) == self.names else self.frame[[*map(self.find, names)]]
        dtypes = set(frame.dtypes)
        if not all(is_numeric(dtype) for dtype in dtypes):
            return None
        if len(dtypes) == 1 and isinstance(dtypes.pop(), np.dtype):
            return frame.to_numpy()
        return frame.to_numpy(dtype=np.float64, na_value=np.nan)

    def holds_integers(self, names: Sequence[str]) -> bool:
        dtypes = dict(self.frame.dtypes.items())
        return all(dtypes[self.find(name)].kind in "iub" for name in names)

    def numbers(self, names: Sequence[str]) -> NDArray[np.float64]:
        """The columns as numbers [N, D], with NaN for gaps."""
        matrix = self._matrix(names)
        if matrix is None:
            return np.stack([self._parse(name) for name in names], axis=1)
        numbers = np.array(matrix, dtype=np.float64, order="C")
        if codes := missing_numbers(self.missing):
            numbers[np.isin(numbers, codes)] = np.nan
        return numbers

    def _parse(self, name: str) -> NDArray[np.float64]:
        cells = self.cells(name)
        if (example := cells.decimal_mark[1]) is not None:
            position = int(cells.per_row((cells.texts == example).to_numpy(bool), False).argmax())
            raise self.error(
                position, name, "could be thousands or a decimal; set data.decimal to '.' or ','"
            )
        words = cells.per_row(np.isnan(cells.numbers) & ~cells.gaps, False)
        self.refuse(words[:, None], [name], "is not a number; correct it or add it to data.missing")
        return cells.per_row(np.where(cells.gaps, np.nan, cells.numbers), np.nan)

    def zeros_and_ones(self, names: Sequence[str]) -> NDArray[np.int8] | None:
        """The columns as one array [N, D] if they hold only 0 and 1: images skip the rest."""
        key = tuple(names)
        if key not in self._binary:
            self._binary[key] = None
            matrix = None if {0, 1} & set(missing_numbers(self.missing)) else self._matrix(names)
            if matrix is not None and np.isin(matrix[:8], (0, 1)).all():
                ones = matrix == 1
                if np.count_nonzero(ones) + np.count_nonzero(matrix == 0) == matrix.size:
                    self._binary[key] = np.ascontiguousarray(ones).view(np.int8)
        return self._binary[key]
