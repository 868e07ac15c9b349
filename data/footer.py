"""Keep a table's data rows, and leave out empty rows, notes, totals and further tables.

A cell is *foreign* if it is of another type than its column, such as a word among numbers. It is
*novel* if it is an answer that no other row gives, which says little unless the whole row is.
"""

import re
from collections import Counter
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from mixzoo.data.cells import Cells
from mixzoo.data.errors import InputError
from mixzoo.data.sheet import Sheet
from mixzoo.data.spelling import fold

_TOTAL = (
    r"((grand|sub|column|overall) ?)?(totals?|sum|mean|average|avg|median|count|n|sd|all|summe"
    r"|gesamt|mittelwert|moyenne|somme|合計|総計|小計|計|平均)( responses)?\s*(:|\(.*\))?$"
)
_NOTE = r"[*#†©※]|(notes?|sources?|exported|end of)\b|出典|注"
_PROSE = re.compile(rf"^({_NOTE})|[:=]|(\S+ ){{5}}")
_NO_ANSWER = re.compile(r"refus|don.?t know|skip|prefer not|no answer|unknown|not applicable|^dk$")
_TOP_ROWS, _ENOUGH_ROWS = 20, 8


@dataclass(frozen=True)
class _Column:
    cells: Cells
    filled: NDArray[np.bool_]  # [N]
    foreign: NDArray[np.bool_]  # [U]
    novel: NDArray[np.bool_]  # [U]
    is_key: bool  # each row has its own value, as ids and dates do


def _column(cells: Cells, filled: NDArray[np.bool_], name: str, top: NDArray[np.intp]) -> _Column:
    numbers = np.isfinite(cells.numbers)
    nothing = np.zeros_like(numbers)
    early = cells.codes[top]
    early = early[early >= 0]
    early = early[~cells.gaps[early]]
    is_key = len(early) > max(2, 0.8 * len(top)) and len(set(early)) >= len(early) - 1
    if cells.numeric or not len(early):
        return _Column(cells, filled, nothing, nothing, is_key)
    counts, lower = cells.counts(), cells.texts.str.lower()
    rare = (counts > 0) & ((counts <= 3) | (lower == name.lower()).to_numpy(bool))
    if cells.dates[early].mean() > 0.7:
        return _Column(cells, filled, rare & ~cells.dates, nothing, is_key)
    if numbers[early].mean() > 0.7:
        answers = lower.str.contains(_NO_ANSWER.pattern).to_numpy(bool)
        return _Column(cells, filled, rare & ~numbers & ~answers, nothing, is_key)
    foreign = rare & (lower == name.lower()).to_numpy(bool) & (counts < counts.sum() / 3)
    if not numbers[early[:_ENOUGH_ROWS]].any() and len(early) >= _ENOUGH_ROWS:
        foreign |= rare & numbers
    if not is_key:
        enough = counts.sum() >= _ENOUGH_ROWS and (counts == 1).sum() < max(5, counts.sum() / 4)
        return _Column(cells, filled, foreign, (counts == 1) & enough, is_key)
    # Among codes such as R001, a cell of another shape is foreign. Among names, anything may stand.
    shapes = lower.str.replace("[0-9]+", "9", regex=True).str.replace("[a-z]+", "a", regex=True)
    usual, times = Counter(shapes[early]).most_common(1)[0]
    if "9" in usual and times > 0.8 * len(early):
        foreign |= rare & (shapes != usual).to_numpy(bool)
    foreign |= rare & lower.str.match(f"(?:{_TOTAL})|{_NOTE}").to_numpy(bool)
    return _Column(cells, filled, foreign, nothing, is_key)


class _Body:
    def __init__(self, sheet: Sheet, n_bare: int) -> None:
        self.bare = len(sheet) - n_bare
        sheet.read_ahead(sheet.names)
        cells = [sheet.cells(name) for name in sheet.names]
        filled = [_filled(own) for own in cells]
        self.n_filled = np.zeros(len(sheet), np.int32)
        self.n_foreign, self.n_novel = self.n_filled.copy(), self.n_filled.copy()
        for own in filled:
            self.n_filled += own
        self.rows = np.flatnonzero(self.n_filled)
        # The first run of rows, if it is long enough, shows best what the data is like.
        top = self.rows[:_TOP_ROWS]
        unbroken = top[top - np.arange(len(top)) == top[:1]]
        top = unbroken if len(unbroken) >= 3 else top
        self.columns = [
            _column(*own, top)
            for own in zip(cells, filled, sheet.names, strict=True)
            if own[1].any()
        ]
        self.width = sum(bool(column.filled[top].any()) for column in self.columns)
        self.answers = Counter[str]()
        for column in self.columns:
            for total, marks in ((self.n_foreign, column.foreign), (self.n_novel, column.novel)):
                if marks.any():
                    total += column.cells.per_row(marks, False)
            if not column.cells.numeric and not column.is_key and len(column.novel) <= 1000:
                for key, count in zip(column.cells.keys, column.cells.counts(), strict=True):
                    self.answers[key] += int(count)

    def after_gap(self, row: int) -> bool:
        return row > self.rows[0] and not self.n_filled[row - 1]

    def strange(self, row: int) -> list[tuple[_Column, str, bool]]:
        """Each filled cell's column and text, and whether it is foreign or novel in any column."""
        own = [(column, column.cells.codes[row]) for column in self.columns if column.filled[row]]
        here = Counter(column.cells.keys[code] for column, code in own if column.novel[code])
        return [
            (
                column,
                fold(str(column.cells.values[code])),
                column.foreign[code]
                or (
                    column.novel[code] and self.answers[key := column.cells.keys[code]] <= here[key]
                ),
            )
            for column, code in own
        ]

    def is_header(self, row: int) -> bool:
        """Whether the row is strange all along, but for columns where anything may stand."""
        cells = self.strange(row)
        if cells[0][0].is_key and not cells[0][2] and cells[0][0] is self.columns[0]:
            return False
        telling = [odd for column, _, odd in cells if odd or not column.is_key]
        if row == self.rows[0] and self.columns[0].is_key and not self.columns[0].filled[row]:
            return any(telling)
        return sum(telling) >= max(min(2, self.width), 0.6 * len(telling))

    def is_note(self, row: int) -> bool:
        cells = self.strange(row)
        column, text, odd = cells[0]
        if not odd or len(cells) > max(2, self.width / 2):
            return False
        alone = all(odd for _, _, odd in cells) and self.width > 1
        misplaced = column.foreign[column.cells.codes[row]] and " " in text
        return bool(
            _PROSE.search(text)
            or misplaced
            or (alone and (self.after_gap(row) or row >= self.bare))
        )

    def is_total(self, row: int) -> bool:
        (column, text, odd), *others = self.strange(row)
        if not odd or not re.match(_TOTAL, text):
            return False
        # "Average" may be a rating, beside answers like any other row's.
        usual = all(c.cells.counts()[c.cells.codes[row]] > 1 for c, _, _ in others)
        return bool(column.foreign[column.cells.codes[row]] or not (usual and others))

    def is_labelled(self, row: int) -> bool:
        """Whether a word stands where an id or a date should, as in a table of summaries."""
        column, text, odd = self.strange(row)[0]
        worded = self.after_gap(row) or not any(map(str.isdigit, text))
        return odd and column.is_key and worded and self.width > 1

    def adds_up(self, row: int) -> bool:
        """Whether a row without a label is the sum of the rows above it."""
        terms = 0
        unlabelled = any(
            c.filled[self.rows[self.rows < row]].all() for c in self.columns if not c.filled[row]
        )
        for column in self.columns:
            cells = column.cells
            if column.filled[row]:
                above = np.nan_to_num(cells.per_row(cells.numbers, 0)[:row])
                if not np.isclose(above.sum(), cells.numbers[cells.codes[row]], rtol=1e-6):
                    return False
                terms += int(np.count_nonzero(above))
        return terms >= (3 if unlabelled else _ENOUGH_ROWS)


def _filled(cells: Cells) -> NDArray[np.bool_]:
    if cells.numeric or not (blank := (cells.texts == "").to_numpy(dtype=bool)).any():
        return cells.codes >= 0
    return cells.per_row(~blank, False)


def data_rows(
    sheet: Sheet, find_end: bool, n_bare: int
) -> tuple[NDArray[np.intp], list[int], list[str]]:
    """The positions of the data rows and of any further headers, and notes on what is left out.

    The last ``n_bare`` rows were lines of text with no separator in them.
    """
    body, numbers = _Body(sheet, n_bare), sheet.frame.index
    rows, headers = body.rows, list[int]()
    suspect = (body.n_foreign + body.n_novel) > 0
    # Survey tools repeat the header as question texts or codes.
    while len(rows) > 4 and len(headers) < 3 and suspect[rows[0]] and body.is_header(rows[0]):
        headers.append(int(rows[0]))
        rows = rows[1:]
    notes = [f"left out row {numbers[row]}, a second header" for row in headers]
    if find_end and len(rows) > 1:
        kept = rows[rows < _end(body, sheet, rows[1:], suspect)]
        kept = kept[:-1] if len(kept) > 1 and body.adds_up(kept[-1]) else kept
        if len(rest := numbers[rows[len(kept) :]]):
            span = f"rows {rest[0]} to {rest[-1]}" if len(rest) > 1 else f"row {rest[0]}"
            notes.append(f"left out {span}: notes, totals or another table")
        rows = kept
    if len(rows) and (empty := int((body.n_filled[rows[0] : rows[-1]] == 0).sum())):
        notes.append(f"left out {empty} empty row{'s' * (empty > 1)}")
    return rows, headers, [f"{sheet.source}: {note}." for note in notes]


def _end(body: _Body, sheet: Sheet, rows: NDArray[np.intp], suspect: NDArray[np.bool_]) -> int:
    """The position of the first row that is no longer data."""
    for row in rows[suspect[rows]].tolist():
        header, total, note = body.is_header(row), body.is_total(row), body.is_note(row)
        if not (header or total or note or body.is_labelled(row)):
            continue
        # A second table's years can stand above its first word.
        lead = row - 1
        headless = lead > rows[0] and body.after_gap(lead) and not body.columns[0].filled[lead]
        start = lead if headless and body.n_filled[lead] else row
        below = rows[rows > row]
        # Whatever follows the header of another table belongs to that table.
        later = [r for r in [row, *below[:8].tolist()] if suspect[r] and body.is_header(r)]
        tables = [r for r in later if body.after_gap(r) or (r > row and suspect[r - 1])]
        plain = ~suspect[below[below < tables[0]] if tables else below]
        if not plain.any() or (plain.sum() <= 2 and plain.mean() < 0.5):
            return int(start)
        if (
            total
            or (note and body.n_foreign[row])
            or (header and body.n_foreign[row] > 1)
            or (note and _PROSE.search(body.strange(row)[0][1]))
        ):
            raise InputError(
                f"{sheet.source}, row {sheet.frame.index[row]} looks like a note, a total or a "
                "header, but data follows it; delete it, or set data.last_row to the data's last"
            )
    return len(sheet)
