"""The columns of a model, and how raw sheets become arrays that follow them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mixzoo.data import spelling
from mixzoo.data.errors import InputError, listing
from mixzoo.data.sheet import Sheet
from mixzoo.data.table import Block, Column, Table, code_type

Rounding = Literal["floor", "nearest"]
MAX_NUMBER = 1e100  # squares must stay finite
MAX_COUNT = 1e10  # past this, float64 log-factorials are off by more than 1e-4
_UNSEEN = -2


@dataclass(frozen=True)
class Schema:
    columns: tuple[Column, ...]
    named: bool = True
    rounding: Rounding | None = None
    scale: float = 1.0
    image_shape: tuple[int, int] | None = None
    n_inputs: int = 0  # columns in the training data, those left out included

    @cached_property
    def groups(self) -> list[list[Column]]:
        """Columns with the same family and number of levels share a block."""
        groups: dict[tuple[str, int], list[Column]] = {}
        for column in self.columns:
            groups.setdefault((column.family, len(column.levels)), []).append(column)
        return list(groups.values())

    @cached_property
    def stored_columns(self) -> list[Column]:
        """The columns in the order of the blocks side by side."""
        return [column for group in self.groups for column in group]

    def encode(self, sheet: Sheet, frequency: NDArray[np.float64] | None = None) -> Table:
        frequency = np.ones(len(sheet)) if frequency is None else frequency
        blocks = [
            self._codes(sheet, group, frequency) if group[0].levels else self._numbers(sheet, group)
            for group in self.groups
        ]
        return Table(tuple(blocks), frequency)

    def decode(self, values: NDArray[np.float64]) -> pd.DataFrame:
        """Level codes and numbers [N, D], in stored order, as the user would write them."""
        columns = {}
        for column, own in zip(self.stored_columns, values.T, strict=True):
            if column.levels:
                levels: pd.Series[Any] = pd.Series(column.levels)
                if column.levels == ("False", "True"):
                    levels = levels == "True"
                elif all(map(spelling.is_number, column.levels)):
                    levels = pd.to_numeric(levels.str.replace(",", "."))
                columns[column.name] = levels.to_numpy()[own.astype(int)]
            else:
                whole = column.kind == "count" and self.scale == 1
                columns[column.name] = own.astype(np.int64) if whole else own / self.scale
        return pd.DataFrame({column.name: columns[column.name] for column in self.columns})

    def _codes(self, sheet: Sheet, group: list[Column], frequency: NDArray[np.float64]) -> Block:
        if all(column.levels in (("0", "1"), ("False", "True")) for column in group):
            ready = sheet.zeros_and_ones([column.name for column in group])
            if ready is not None:
                return ready
        sheet.read_ahead([column.name for column in group])
        by_column = [_level_codes(sheet, column, frequency) for column in group]
        codes = np.empty((len(sheet), len(group)), by_column[0].dtype)
        for start in range(0, len(sheet), 1 << 14):  # a run of rows at a time stays in cache
            rows = slice(start, start + (1 << 14))
            np.stack([own[rows] for own in by_column], axis=1, out=codes[rows])
        return codes

    def _numbers(self, sheet: Sheet, group: list[Column]) -> Block:
        names = [column.name for column in group]
        numbers = sheet.numbers(names)
        if self.scale != 1:
            numbers *= self.scale
        counts = group[0].kind == "count"
        low, high = (reduce.reduce(numbers, None, initial=0) for reduce in (np.fmin, np.fmax))
        if max(high, -low) > (limit := MAX_COUNT if counts else MAX_NUMBER):
            problem = f"is past the limit of {limit:g}; correct it or add it to data.missing"
            sheet.refuse(np.abs(numbers) > limit, names, problem)
        if not counts:
            return numbers
        if low < 0:
            problem = "is a negative count; add it to data.missing or use the gaussian family"
            sheet.refuse(numbers < 0, names, problem)
        if self.scale == 1 and sheet.holds_integers(names):
            return numbers
        whole: Block = np.floor(numbers + 0.5 if self.rounding == "nearest" else numbers)
        if self.rounding is None:
            problem = "is not a whole count; set data.rounding to floor or nearest, or use gaussian"
            sheet.refuse(whole < numbers, names, problem)
        return whole


def _level_codes(sheet: Sheet, column: Column, frequency: NDArray[np.float64]) -> Block:
    cells = sheet.cells(column.name)
    known = {spelling.level_key(level): code for code, level in enumerate(column.levels)}
    keys = list(known)
    if column.kind == "binary" and keys[0] in spelling.NO and keys[1] in spelling.YES:
        known = dict.fromkeys(spelling.NO, 0) | dict.fromkeys(spelling.YES, 1)
    of_values = np.array([known.get(key, _UNSEEN) for key in cells.keys], code_type(len(keys)))
    of_values[cells.gaps] = -1
    codes = cells.per_row(of_values, -1)
    if _UNSEEN in of_values:
        way_out = "correct it or add it to data.missing"
        if column.kind == "binary":
            way_out = "correct it, add it to data.missing, or fit the categorical family"
        problem = f"is not one of this column's levels ({listing(column.levels)}); {way_out}"
        # A row that occurred zero times adds no level, and is no error.
        sheet.refuse(((codes == _UNSEEN) & (frequency > 0))[:, None], [column.name], problem)
        codes[codes == _UNSEEN] = -1
    return codes


def read_frequency(sheet: Sheet, name: str) -> NDArray[np.float64]:
    """The column that says how often each row occurred. Missing codes don't apply to it."""
    plain = Sheet(
        sheet.frame[[sheet.find(name)]],
        sheet.source,
        decimal=sheet.decimal,
        usual_decimal=sheet.usual_decimal,
    )
    frequency = plain.numbers([name])
    problem = "is not a frequency; give a whole number of rows, 0 or more (not a survey weight)"
    plain.refuse(~_whole(frequency), [name], problem)
    return frequency[:, 0]


def check_frequency(weights: object, n_rows: int) -> NDArray[np.float64]:
    frequency = np.asarray(weights, dtype=np.float64)
    if frequency.shape != (n_rows,):
        raise InputError(f"sample_weight has shape {frequency.shape}, but there are {n_rows} rows")
    if not (valid := _whole(frequency)).all():
        row = int(valid.argmin())
        raise InputError(
            f"sample_weight[{row}] is {frequency[row]}; weights are frequencies, so each must be "
            "a whole number, 0 or more"
        )
    return frequency


def _whole(numbers: NDArray[np.float64]) -> NDArray[np.bool_]:
    whole: NDArray[np.bool_] = (numbers >= 0) & (numbers < 2**53) & (np.floor(numbers) == numbers)
    return whole
