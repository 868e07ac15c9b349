"""How each cell of a table compares with the rest of its column.

Headers, notes and totals are told from data by this one measure: their cells don't fit.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mixzoo.data import spelling
from mixzoo.data.cells import Cells

TOTAL = (
    r"^((grand|sub|column|overall) ?)?(totals?|sum|mean|average|avg|median|count|n|sd|all|summe"
    r"|gesamt|mittelwert|moyenne|somme|合計|総計|小計|計|平均)( responses)?\s*(:|\(.*\))?$"
)
NOTE = r"^([*#†©※]|(notes?|sources?|exported|end of)\b|出典|注)"
_CODE = r"^\S*[0-9]\S*$"  # such as R001
_SAMPLE_ROWS = 200
_ENOUGH_ROWS = 8  # to know what a column's answers are
_RARE = 3  # a value in more rows than this belongs to its column, whatever it is


class Fit(IntEnum):
    USUAL = 0  # of the column's type, or one of the answers that it repeats
    UNKNOWN = 1  # missing, or text where any text may stand
    NOVEL = 2  # an answer that no other row gives
    FOREIGN = 3  # of another type, such as a word among numbers


class Cell(NamedTuple):
    text: str
    fit: Fit
    column: int
    in_key: bool  # in a column where each row has its own value, as ids and dates do


@dataclass(frozen=True)
class _Column:
    cells: Cells
    filled: NDArray[np.bool_]  # [N]
    fit: NDArray[np.int8]  # [U]
    is_key: bool


class Misfits:
    """``names`` are the columns' names, if known: a cell that repeats one is foreign."""

    def __init__(self, columns: Sequence[Cells], names: Sequence[str] | None = None) -> None:
        filled = [_filled(cells) for cells in columns]
        self.n_filled = np.zeros(len(filled[0]), np.int32)
        for own in filled:
            self.n_filled += own
        self.rows = np.flatnonzero(self.n_filled)
        # The first run of rows, if it is long enough, shows best what the data is like.
        top = self.rows[:_SAMPLE_ROWS]
        unbroken = top[top - np.arange(len(top)) == top[:1]]
        top = (unbroken if len(unbroken) >= 4 else top)[int(names is None) :]
        self.columns = [
            _judge(cells, own, name, top)
            for cells, own, name in zip(columns, filled, names or [""] * len(filled), strict=True)
        ]
        self.width = sum(bool(column.filled[top].any()) for column in self.columns)
        self.suspect = np.zeros(len(self.n_filled), dtype=bool)  # the rows that have a misfit
        self._answers = Counter[str]()
        for column in self.columns:
            if (misfit := column.fit >= Fit.NOVEL).any():
                self.suspect |= column.cells.per_row(misfit, False)
            if not column.cells.numeric and not column.is_key and len(misfit) <= 1000:
                for key, count in zip(column.cells.keys, column.cells.counts(), strict=True):
                    self._answers[key] += int(count)

    def cells(self, row: int) -> list[Cell]:
        """The filled cells of a row."""
        cells = []
        for place, column in enumerate(self.columns):
            if column.filled[row]:
                code = column.cells.codes[row]
                text = spelling.spell(column.cells.values[code])
                cells.append(Cell(text, Fit(column.fit[code]), place, column.is_key))
        # An answer is not novel if other rows give it to another question.
        here = Counter(spelling.level_key(cell.text) for cell in cells)
        known = {key for key, count in here.items() if self._answers[key] > count}
        return [
            cell._replace(fit=Fit.USUAL)
            if cell.fit == Fit.NOVEL and spelling.level_key(cell.text) in known
            else cell
            for cell in cells
        ]

    def after_gap(self, row: int) -> bool:
        return bool(row > self.rows[0] and not self.n_filled[row - 1])

    def is_header(self, row: int) -> bool:
        """Whether most cells don't fit, in a row that has no id or date of its own."""
        cells = self.cells(row)
        if cells[0].in_key and cells[0].fit == Fit.USUAL and cells[0].column == 0:
            return False
        fits = [cell.fit for cell in cells if cell.fit != Fit.UNKNOWN]
        n_misfits = sum(fit >= Fit.NOVEL for fit in fits)
        if n_misfits and self.columns[0].is_key and not self.columns[0].filled[row]:
            fits.append(Fit.FOREIGN)  # the id is absent
            n_misfits += 1
        enough = n_misfits >= 2 or (fits == [Fit.FOREIGN] and self.width == 1)
        return enough and n_misfits > 0.5 * len(fits)


def _filled(cells: Cells) -> NDArray[np.bool_]:
    if not (blank := cells.matching("^$")).any():
        return cells.codes >= 0
    return cells.per_row(~blank, False)


def _judge(cells: Cells, filled: NDArray[np.bool_], name: str, top: NDArray[np.intp]) -> _Column:
    silent = cells.is_missing | cells.valid
    silent |= cells.matching(f"{spelling.MARK}|{spelling.FORMULA_ERROR}")
    sample = cells.codes[top]
    sample = sample[sample >= 0]
    sample = sample[~silent[sample]]
    is_key = len(sample) > max(2, 0.8 * len(top)) and len(set(sample)) >= 0.95 * len(sample) - 1
    if cells.numeric or not len(sample):
        alike = np.full(len(silent), Fit.USUAL if cells.numeric else Fit.UNKNOWN, np.int8)
        return _Column(cells, filled, alike, is_key)

    counts, numbers = cells.counts(), cells.matching(spelling.NUMBER)
    repeats_name = cells.among([name]) & ~numbers & (counts < counts.sum() / 3)
    if (typed := _of_usual_type(cells, numbers, sample, is_key)) is not None:
        silent |= ~typed & cells.matching(spelling.NO_ANSWER)
        fit = np.where(typed | (counts > _RARE), Fit.USUAL, Fit.FOREIGN)
    else:
        # A tick box repeats one text, which may as well be its name.
        repeated = (counts > 1) & (np.count_nonzero(counts) > 1)
        closed = counts.sum() >= _ENOUGH_ROWS and (counts == 1).sum() < max(5, counts.sum() / 4)
        fit = np.where(repeated, Fit.USUAL, Fit.UNKNOWN)
        fit[(counts == 1) & closed & (not is_key) & ~cells.matching(spelling.NO_ANSWER)] = Fit.NOVEL
        if len(sample) >= _ENOUGH_ROWS and not numbers[sample[:_ENOUGH_ROWS]].any():
            fit[numbers & (counts <= _RARE)] = Fit.FOREIGN
        if is_key:
            fit[cells.matching(f"{TOTAL}|{NOTE}")] = Fit.FOREIGN
    fit[repeats_name] = Fit.FOREIGN
    fit[silent] = Fit.UNKNOWN
    return _Column(cells, filled, fit.astype(np.int8), is_key)


def _of_usual_type(
    cells: Cells, numbers: NDArray[np.bool_], sample: NDArray[np.integer], is_key: bool
) -> NDArray[np.bool_] | None:
    """Which values are numbers, dates or codes, if the column is one of those; else None."""
    dates = cells.matching(spelling.DATE)
    for typed in (dates, numbers & ~dates):
        if typed[sample].mean() >= 0.5:
            return typed
    if is_key and (codes := cells.matching(_CODE) & ~numbers)[sample].mean() > 0.8:
        return codes
    return None
