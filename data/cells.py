"""One column of raw cells, reduced to its distinct values so that each is interpreted once."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mixzoo.data import spelling


def is_numeric(dtype: Any) -> bool:
    return bool(pd.api.types.is_numeric_dtype(dtype) and not pd.api.types.is_complex_dtype(dtype))


class Cells:
    """``codes`` [N] index the U distinct ``values``; the code -1 is an empty cell.

    Every property is an array [U]. :meth:`per_row` spreads one over the rows.
    """

    def __init__(
        self,
        column: "pd.Series[Any]",
        missing: Sequence[str] = (),
        decimal: str | None = None,
        usual_decimal: str | None = None,
    ) -> None:
        self.codes: NDArray[np.integer[Any]]
        self.values: pd.Index[Any]
        if isinstance(column.dtype, pd.CategoricalDtype):
            self.codes, self.values = column.cat.codes.to_numpy(), column.cat.categories
        else:
            codes, self.values = pd.factorize(column)
            self.codes = codes.astype(np.min_scalar_type(-len(self.values) - 1))
        self.numeric = is_numeric(self.values.dtype)
        self._missing = missing
        self._decimal = decimal
        self._usual_decimal = usual_decimal

    @cached_property
    def texts(self) -> "pd.Series[str]":
        if isinstance(self.values.dtype, pd.StringDtype):
            spaced = pd.Series(self.values).str.replace("[\\s\xa0\u202f\u3000]+", " ", regex=True)
            return spaced.str.strip()
        return pd.Series(self.spellings, dtype="string[pyarrow]")

    @cached_property
    def spellings(self) -> list[str]:
        """``texts`` as a list, which is quicker where the values are few."""
        if isinstance(self.values.dtype, pd.StringDtype):
            return self.texts.tolist()
        return [spelling.spell(value) for value in self.values.tolist()]

    @cached_property
    def keys(self) -> list[str]:
        return [spelling.level_key(text) for text in self.spellings]

    @cached_property
    def decimal_mark(self) -> tuple[str, str | None]:
        """The mark, and a cell that leaves it in doubt, if any."""
        if self._decimal or self.numeric:
            return self._decimal or ".", None
        return spelling.doubtful_number(self.texts[~self._stored_numbers], self._usual_decimal)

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
        numbers = spelling.parse_numbers(self.texts, self.decimal_mark[0])
        if self._stored_numbers.any():
            numbers[self._stored_numbers] = self.values[self._stored_numbers].astype(float)
        return numbers

    @cached_property
    def gaps(self) -> NDArray[np.bool_]:
        gaps = np.zeros(len(self.values), dtype=bool)
        for number in missing_numbers(self._missing):
            gaps |= self.numbers == number
        if not self.numeric:
            words = spelling.GAPS | {spelling.fold(code) for code in self._missing}
            folded = self.texts.str.lower().isin(words | {code.lower() for code in self._missing})
            gaps |= folded.to_numpy(dtype=bool)
        return gaps

    @cached_property
    def dates(self) -> NDArray[np.bool_]:
        if self.numeric:
            return np.zeros(len(self.values), dtype=bool)
        return self.texts.str.contains(spelling.DATE.pattern).to_numpy(dtype=bool)

    def counts(self, frequency: NDArray[np.float64] | None = None) -> NDArray[np.float64]:
        """How many rows hold each value; zero for gaps."""
        if frequency is None:
            return self._counts
        return np.where(
            self.gaps, 0.0, np.bincount(self.codes + 1, frequency, len(self.gaps) + 1)[1:]
        )

    @cached_property
    def _counts(self) -> NDArray[np.float64]:
        if len(self.values) > 16:
            return self.counts(np.ones(len(self.codes)))
        counts = [np.count_nonzero(self.codes == code) for code in range(len(self.values))]
        return np.where(self.gaps, 0.0, counts)

    def per_row(self, of_values: NDArray[Any], empty: float) -> NDArray[Any]:
        table = np.append(of_values, np.array(empty, dtype=of_values.dtype))
        if table.itemsize == self.codes.itemsize == 1:
            # Byte for byte, which is four times as fast as indexing. The code -1 is the byte 255.
            translation = table.tobytes().ljust(256, table[-1:].tobytes())
            return np.frombuffer(bytearray(self.codes.data).translate(translation), table.dtype)
        return table.take(self.codes)


def missing_numbers(missing: Sequence[str]) -> list[float]:
    return [float(code.replace(",", ".")) for code in missing if spelling.is_number(code)]
