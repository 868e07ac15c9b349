"""Keep a table's data rows, and leave out empty rows, notes, totals and further tables."""

import re

import numpy as np
from numpy.typing import NDArray

from mixzoo.data.cells import Cells
from mixzoo.data.errors import InputError
from mixzoo.data.sheet import Sheet
from mixzoo.data.spelling import fold

_TOTAL = re.compile(
    r"((grand|sub|column|overall) ?)?(totals?|sum|mean|average|avg|median|summe|gesamt|合計|平均)"
    r"($|[^a-z])"
)
_NOTE = re.compile(r"^([*#†©(]|notes?\b|source\b|end of\b)|[:=]|\S+ \S+ \S+ \S")


class _Body:
    """How far each row departs from the columns that it stands in."""

    def __init__(self, sheet: Sheet) -> None:
        self.sheet = sheet
        self.columns = [sheet.cells(name) for name in sheet.names]
        self.filled = np.stack([_filled(cells) for cells in self.columns])  # [D, N]
        self.n_filled = self.filled.sum(axis=0, dtype=np.int32)
        self.rows = np.flatnonzero(self.n_filled)
        marks = [_odd_values(cells, self.rows[:20]) for cells in self.columns]
        self.typed = [typed for typed, _ in marks]
        self.odd = np.zeros_like(self.filled)
        for index, (cells, (_, odd)) in enumerate(zip(self.columns, marks, strict=True)):
            if odd.any():
                self.odd[index] = cells.per_row(odd, False)
        self.n_odd = self.odd.sum(axis=0, dtype=np.int32)
        self.width = int((self.filled[:, self.rows[:20]].any(axis=1)).sum())

    def texts(self, row: int, only_odd: bool = False) -> dict[int, str]:
        marked = np.flatnonzero((self.odd if only_odd else self.filled)[:, row])
        return {j: fold(self.columns[j].texts[self.columns[j].codes[row]]) for j in marked}

    def after_gap(self, row: int) -> bool:
        return row > self.rows[0] and not self.n_filled[row - 1]

    def is_header(self, row: int) -> bool:
        texts = self.texts(row)
        if all(text == fold(self.sheet.names[j]) for j, text in texts.items()):
            return len(texts) >= min(2, self.width)
        odd = self.texts(row, only_odd=True)
        varied = len(set(odd.values())) == len(odd) >= 2
        if self.after_gap(row):
            return varied and len(odd) >= len(texts) - 1 and len(odd) > len(texts) / 2
        typed = any(self.typed[j] for j in odd)
        return varied and len(odd) >= len(texts) - 1 and (typed or len(odd) > 3) and len(odd) > 2

    def is_note(self, row: int) -> bool:
        odd = self.texts(row, only_odd=True)
        if len(odd) < self.n_filled[row] - 1 or self.n_filled[row] > max(2, self.width / 2):
            return False
        prose = [_NOTE.search(text) for text in odd.values()]
        if len(odd) < self.n_filled[row]:  # such as "Exported:, 2024-01-05", not a late comment
            return min(self.texts(row)) in odd and any(prose) and self.after_gap(row)
        misplaced = any(self.typed[j] and (" " in t or self.width > 1) for j, t in odd.items())
        return any(prose) or misplaced or (self.after_gap(row) and self.width > 1)

    def is_total(self, row: int) -> bool:
        texts = self.texts(row)
        words = [j for j, text in texts.items() if _TOTAL.match(text) and self.odd[j, row]]
        if words and words[0] == min(texts):
            numbers = [self.columns[j].numbers[self.columns[j].codes[row]] for j in texts]
            return self.typed[words[0]] or bool(np.isfinite(numbers).any())
        return row == self.rows[-1] and self._adds_up(row)

    def _adds_up(self, row: int) -> bool:
        """Whether an unlabelled last row is the sum of the rows above it."""
        sums = 0
        for j in np.flatnonzero(self.filled[:, row] & ~self.odd[:, row]):
            cells = self.columns[j]
            last = cells.numbers[cells.codes[row]]
            above = np.nan_to_num(cells.per_row(cells.numbers, 0)[:row])
            if not np.isclose(above.sum(), last, rtol=1e-6):
                return False
            sums += np.count_nonzero(above) >= 4
        return sums > 0

    def continues_data(self, row: int, start: int) -> bool:
        """Whether a row below ``start`` has the shape of the data above it."""
        always = self.filled[:, self.rows[self.rows < start]].all(axis=1)
        typed_odd = self.odd[self.typed, row].any()
        wide = self.n_filled[row] > self.width / 2
        return bool(wide and self.filled[always, row].all() and not typed_odd)


def _filled(cells: Cells) -> NDArray[np.bool_]:
    if cells.numeric or (blank := (cells.texts == "").to_numpy(dtype=bool)).sum() == 0:
        return cells.codes >= 0
    return cells.per_row(~blank, False)


def _odd_values(cells: Cells, top: NDArray[np.intp]) -> tuple[bool, NDArray[np.bool_]]:
    """Whether the column holds numbers or dates, and which of its values [U] don't belong."""
    words = np.isnan(cells.numbers) & ~cells.gaps
    if words.any():
        words &= ~cells.dates
    if not words.any():
        return True, words
    counts = cells.counts()
    early = cells.codes[top]
    early = early[(early >= 0) & ~cells.gaps[early]]
    if len(early) and words[early].mean() < 0.3:
        return True, words & (counts <= 2)
    rare = words & (counts == 1)
    if rare.sum() > max(5, counts.sum() / 4):  # names or comments, where anything may stand
        lower = cells.texts.str.lower()
        marked = lower.str.contains(r"^(?:[*#†©]|notes?\b|source\b|(?:grand )?totals?\b|sum\b)")
        spaces = cells.texts.str.count(" ").to_numpy(int)
        rare &= marked.to_numpy(bool) | (spaces > 2 + spaces[early].max(initial=0))
    return False, rare


def data_rows(sheet: Sheet, find_end: bool = True) -> tuple[NDArray[np.intp], list[str]]:
    """The positions of the data rows, and notes on the rest."""
    body = _Body(sheet)
    rows, numbers, notes = body.rows, sheet.frame.index, []
    # Survey tools repeat the header as question texts or codes.
    while len(rows) > 4 and body.n_odd[rows[0]] > 1 and body.is_header(rows[0]):
        notes.append(f"{sheet.source}: left out row {numbers[rows[0]]}, a second header.")
        rows = rows[1:]
    suspects = rows[1:][(body.n_odd[rows[1:]] > 0) | (rows[1:] == rows[-1:])] if find_end else ()
    for row in suspects:
        header = body.is_header(row)
        if not (header or body.is_total(row) or body.is_note(row)):
            continue
        # A second table's title and years can stand above its first word.
        block = rows[(rows < row) & (rows >= row - 2)]
        lead = [r for r in block if body.after_gap(r) and not body.continues_data(r, r)]
        start = lead[-1] if lead else row
        below = rows[rows > row]
        rest = next((r for r in below if not (body.is_note(r) or body.is_total(r))), None)
        if header:
            rest = None if body.after_gap(start) else rest
        elif rest is not None and body.is_header(rest):
            rest = None
        if rest is not None and body.continues_data(rest, start):
            raise InputError(
                f"{sheet.source}, row {numbers[row]} looks like a note, a total or a header, but "
                "data follows it; delete the row, or set data.last_row to where the data ends"
            )
        span = f"rows {numbers[start]} to {numbers[rows[-1]]}"
        span = f"row {numbers[start]}" if start == rows[-1] else span
        notes.append(f"{sheet.source}: left out {span}: notes, totals or another table.")
        rows = rows[rows < start]
        break
    if len(rows) and (empty := int((body.n_filled[rows[0] : rows[-1]] == 0).sum())):
        notes.append(f"{sheet.source}: left out {empty} empty row{'s' * (empty > 1)}.")
    return rows, notes
