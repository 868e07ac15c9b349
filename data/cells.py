"""One column of raw cells, reduced to its distinct values so that each is interpreted once."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from mixzoo.data import spelling
from mixzoo.data.detect.decimals import decimal_mark

LIST_SEPARATOR = ";"
_MISSING = f"^({'|'.join(map(re.escape, sorted(spelling.MISSING)))})$"


def is_numeric(dtype: Any) -> bool:
    return bool(pd.api.types.is_numeric_dtype(dtype) and not pd.api.types.is_complex_dtype(dtype))


@dataclass(frozen=True)
class Conventions:
    """What the user and the file say of how a column is written."""

    missing: Sequence[str] = ()
    valid: Sequence[str] = ()  # never missing, whatever they look like
    decimal: str | None = None
    usual_decimal: str | None = None  # the mark that goes with the file's separator


class Cells:
    """``codes`` [N] index the U distinct ``values``; the code -1 is an empty cell.

    Every property is an array [U]. :meth:`per_row` spreads one over the rows.
    """

    def __init__(self, column: "pd.Series[Any]", conventions: Conventions | None = None) -> None:
        self.codes: NDArray[np.integer[Any]]
        self.values: pd.Index[Any]
        if isinstance(column.dtype, pd.CategoricalDtype):
            self.codes, self.values = column.cat.codes.to_numpy(), column.cat.categories
        else:
            try:
                codes, self.values = pd.factorize(column)
            except (TypeError, NotImplementedError):  # lists can't be hashed
                codes, self.values = pd.factorize(column.astype(object).map(_as_text, "ignore"))
            self.codes = codes.astype(np.min_scalar_type(-len(self.values) - 1))
        self.numeric = is_numeric(self.values.dtype)
        self.conventions = conventions or Conventions()

    @cached_property
    def texts(self) -> pa.Array:
        if not isinstance(self.values.dtype, pd.StringDtype):
            return pa.array(self.spellings, pa.string())
        spaced = pc.replace_substring_regex(pa.array(self.values), "[\\s\xa0\u202f\u3000]+", " ")
        return pc.utf8_trim_whitespace(spaced)

    @cached_property
    def spellings(self) -> list[str]:
        """``texts`` as a list, which is quicker where the values are few."""
        if isinstance(self.values.dtype, pd.StringDtype):
            return list(self.texts.to_pylist())
        return [spelling.spell(value) for value in self.values.tolist()]

    @cached_property
    def keys(self) -> list[str]:
        return [spelling.level_key(text) for text in self.spellings]

    def values_at(self, places: NDArray[Any]) -> NDArray[np.object_]:
        """Some of the values, as Python's objects."""
        if self.numeric and isinstance(self.values.dtype, np.dtype):  # pandas is slow to index
            return np.asarray(self.values.to_numpy()[places], dtype=object)
        return np.asarray(self.values[places], dtype=object)

    def matching(self, pattern: str) -> NDArray[np.bool_]:
        """Which values are texts that fit the pattern."""
        if self.numeric:
            return np.zeros(len(self.values), dtype=bool)
        return spelling.matching(self.texts, pattern)

    def among(self, codes: Sequence[str]) -> NDArray[np.bool_]:
        """Which values are one of the codes, as a number or in any letter case."""
        found = np.zeros(len(self.values), dtype=bool)
        if numbers := as_numbers(codes):
            found |= np.isin(self.numbers, numbers)
        if codes and not self.numeric:
            words = [form(code) for code in codes for form in (spelling.fold, str.lower)]
            found |= np.array(pc.is_in(pc.utf8_lower(self.texts), pa.array(words)), dtype=bool)
        return found

    @cached_property
    def decimal_mark(self) -> tuple[str, int | None]:
        """The mark, and the place of a value that leaves it in doubt, if any."""
        if self.conventions.decimal or self.numeric:
            return self.conventions.decimal or ".", None
        typed = pc.if_else(self._stored_numbers, "", self.texts)
        return decimal_mark(typed, self.conventions.usual_decimal)

    @cached_property
    def _stored_numbers(self) -> NDArray[np.bool_]:
        """Which values are true numbers, as in a workbook's column that also holds text."""
        if self.values.dtype != object:
            return np.zeros(len(self.values), dtype=bool)
        return np.array([isinstance(value, int | float) for value in self.values], dtype=bool)

    @cached_property
    def numbers(self) -> NDArray[np.float64]:
        """NaN where the value is no number."""
        if self.numeric:
            return self.values.to_numpy(dtype=np.float64)
        numbers = np.full(len(self.values), np.nan)
        if self.matching(f"[0-9０-９]|{spelling.UNIT}").any():
            numbers = spelling.parse_numbers(self.texts, self.decimal_mark[0])
        if self._stored_numbers.any():
            numbers[self._stored_numbers] = self.values[self._stored_numbers].astype(float)
        return numbers

    @cached_property
    def is_missing(self) -> NDArray[np.bool_]:
        """The usual spellings of a missing value, and the codes that were declared missing."""
        usual = self.matching(_MISSING)
        return (usual & ~self.valid) | self.declared_missing

    @cached_property
    def declared_missing(self) -> NDArray[np.bool_]:
        return self.among(self.conventions.missing) & ~self.valid

    @cached_property
    def valid(self) -> NDArray[np.bool_]:
        return self.among(self.conventions.valid)

    def counts(self, frequency: NDArray[np.float64] | None = None) -> NDArray[np.float64]:
        """How many rows hold each value; zero for a missing one."""
        return np.where(self.is_missing, 0.0, self.occurrences(frequency))

    def occurrences(self, frequency: NDArray[np.float64] | None = None) -> NDArray[np.float64]:
        """How many rows hold each value."""
        if frequency is None:
            return self._occurrences
        return np.bincount(self.codes + 1, frequency, len(self.values) + 1)[1:].astype(np.float64)

    @cached_property
    def _occurrences(self) -> NDArray[np.float64]:
        if len(self.values) > 16:
            return self.occurrences(np.ones(len(self.codes)))
        counts = [np.count_nonzero(self.codes == code) for code in range(len(self.values))]
        return np.array(counts, dtype=np.float64)

    def per_row(self, of_values: NDArray[Any], empty: float) -> NDArray[Any]:
        table = np.append(of_values, np.array(empty, dtype=of_values.dtype))
        if table.itemsize == self.codes.itemsize == 1:
            # Byte for byte, which is four times as fast as indexing. The code -1 is the byte 255.
            translation = table.tobytes().ljust(256, table[-1:].tobytes())
            return np.frombuffer(bytearray(self.codes.data).translate(translation), table.dtype)
        return np.asarray(table.take(self.codes))


def as_numbers(codes: Sequence[str]) -> list[float]:
    return [float(code.replace(",", ".")) for code in codes if spelling.is_number(code)]


def _as_text(cell: Any) -> Any:
    """A list is written as a multi-select cell is."""
    if isinstance(cell, dict):
        return str(cell)
    return (
        LIST_SEPARATOR.join(map(spelling.spell, cell)) if pd.api.types.is_list_like(cell) else cell
    )
