"""Find a table's header, under any titles and above any further header rows."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pandas as pd

from mixzoo.data import spelling
from mixzoo.data.cells import Cells
from mixzoo.data.detect.misfits import Fit, Misfits
from mixzoo.data.errors import InputError, Note
from mixzoo.data.options import DataOptions
from mixzoo.data.spelling import fold, level_order

HEAD_ROWS = 200
UNNAMED = "(unnamed "
_JUDGED_COLUMNS = 60  # enough to tell a header from data
_MOST_HEADERS = 6
Grid = Sequence[Sequence[str]]


@dataclass(frozen=True)
class Top:
    """Indices of rows in the head of a file."""

    header: int | None
    more_headers: list[int]
    start: int  # of the data


def find_top(head: Grid, source: str, options: DataOptions) -> Top:
    filled = [{j for j, cell in enumerate(row) if cell.strip()} for row in head]
    if not any(filled):
        raise InputError(f"{source} is empty")
    if (options.header_row or 0) > len(head):
        raise InputError(f"data.header_row is {options.header_row}, past the top of the table")
    if options.header_row == 0:
        return Top(None, [], (options.first_row or 1) - 1)
    given = options.header_row - 1 if options.header_row else _row_of_names(head, options)
    table = _Head(head, filled, _first_wide_row(filled) if given is None else given)
    header = table.header() if given is None else given
    by_position = options.columns is not None and all(map(str.isdecimal, options.columns))
    lone_row = by_position and sum(map(bool, filled)) == 1
    if given is None and (lone_row or table.is_data(header, source)):
        return Top(None, [], (options.first_row or header + 1) - 1)
    if options.first_row is not None:
        if options.first_row <= header + 1:
            raise InputError(f"data.first_row must be below the header, in row {header + 1}")
        start = options.first_row - 1
    else:
        start = max([header, *filter(table.is_no_answers, table.headers_below(header))]) + 1
    return Top(header, [i for i in range(header + 1, min(start, len(head))) if filled[i]], start)


def _row_of_names(head: Grid, options: DataOptions) -> int | None:
    """The first row that holds every name the user gave. Numbers must be just that row."""
    wanted = {fold(name) for name in (*(options.columns or ()), *options.reserved)}
    if all(name.isdecimal() for name in wanted):
        first = next(i for i, row in enumerate(head) if any(row))
        # Columns without a header are numbered from 0, which any row of data might repeat.
        return first if "0" not in wanted and sorted(wanted) == sorted(head[first]) else None
    return next((i for i, row in enumerate(head) if wanted <= set(map(fold, row))), None)


def _first_wide_row(filled: list[set[int]]) -> int:
    """The first row that fills nearly all the columns that the rows below it use."""
    rows = [i for i, own in enumerate(filled) if own]
    for place, row in enumerate(rows):
        below = rows[place + 1 : place + 21]
        used = Counter(j for i in below for j in filled[i])
        # Row names, as R and pandas write them, have no header.
        usual = {j for j, count in used.items() if count > len(below) / 3} - {0}
        if len(usual - filled[row]) <= (len(usual) + 1) // 5 and len(filled[row]) >= min(
            2, len(usual)
        ):
            return row
    return rows[0]


class _Head:
    """The top of a file, from the first row that may belong to its table."""

    def __init__(self, head: Grid, filled: list[set[int]], wide: int) -> None:
        self.head, self.filled, self.wide = head, filled, wide
        self.first = wide
        while self.first and len(filled[self.first - 1]) > 1:
            self.first -= 1
        names = list(head[wide])
        # A header that stands again further down must not pass for an answer that recurs.
        copies = [i for i, row in enumerate(head) if i > wide and list(row) == names]
        hidden = copies if len(set(names)) == len(names) and len(copies) < len(head) / 10 else []
        rows = [() if i < self.first or i in hidden else row for i, row in enumerate(head)]
        used = sorted(set().union(*filled[self.first :]))[:_JUDGED_COLUMNS] or [0]
        columns = ([row[j] if j < len(row) else "" for row in rows] for j in used)
        self.misfits = Misfits([Cells(pd.Series(own, dtype=object)) for own in columns])
        self.rows: list[int] = self.misfits.rows.tolist()

    def header(self) -> int:
        """The header or, if the table has none, its first row."""
        header = self.wide
        for later in self.headers_below(self.wide):
            if self._is_title(header, later):
                header = later
        # A header with merged cells has holes, which a second row fills.
        while header > self.first and len(self.filled[header - 1]) > 1:
            covered = self.filled[header - 1] <= self.filled[header]
            if covered and (header != self.wide or self._names_columns(header)):
                break
            header -= 1
        return header

    def headers_below(self, row: int) -> list[int]:
        """The rows between this one and the data."""
        below, headers = [i for i in self.rows if i > row][:_MOST_HEADERS], list[int]()
        # Qualtrics ends its header with a row of its own names for the columns.
        for place, i in enumerate(below[:2]):
            if any(cell.startswith('{"ImportId"') for cell in self.head[i]):
                return below[: place + 1]
        for i in below:
            if i == self.rows[-1]:
                break
            if self.misfits.is_header(i):
                headers.append(i)
            elif len(self.filled[i]) > 1 or self.misfits.cells(i)[0].fit == Fit.USUAL:
                break
        return headers

    def is_no_answers(self, row: int) -> bool:
        """Whether a row of misfits is more than one person's unusual answers."""
        cells, first = self.misfits.cells(row), self.misfits.columns[0]
        if any(cell.fit == Fit.FOREIGN or cell.text.startswith("{") for cell in cells):
            return True
        novel = {cell.text for cell in cells if cell.fit == Fit.NOVEL}
        questions = [text for text in novel if spelling.fits(r"[?:？]$|(\S+ ){5}|^Response$", text)]
        return bool(questions or len(novel) > 3 or (first.is_key and not first.filled[row]))

    def _is_title(self, row: int, later: int) -> bool:
        """Whether a row as wide as the table is a title over a later, better header."""
        if not self.filled[later] >= self.filled[row] - {0} or row not in self.rows:
            return False
        texts, later_texts = ([cell.strip() for cell in self.head[i]] for i in (row, later))
        apart = not all(self.filled[row:later])
        dated = any(spelling.fits(spelling.DATE, text) for text in texts)
        partly_numbers = 0 < sum(map(spelling.is_number, texts)) <= 1
        wordier = len(" ".join(texts).split()) > len(" ".join(later_texts).split())
        wider = len(self.filled[later]) > len(self.filled[row])
        narrow = len(self.filled[row]) <= 2
        return apart or dated or (narrow and (partly_numbers or wordier or wider))

    def _names_columns(self, row: int) -> bool:
        return row not in self.rows or not self._like_data(row)

    def _like_data(self, row: int) -> bool:
        cells = self.misfits.cells(row)
        fits = Counter(cell.fit for cell in cells)
        n_misfits = fits[Fit.NOVEL] + fits[Fit.FOREIGN]
        repeats = len({cell.text for cell in cells}) < len(cells)
        if fits[Fit.FOREIGN]:
            return repeats and fits[Fit.USUAL] > 2 * n_misfits
        return fits[Fit.USUAL] > n_misfits and fits[Fit.USUAL] >= len(cells) / 3

    def is_data(self, row: int, source: str) -> bool:
        """Whether the table's first row is data, so that it has no header."""
        if self._names_columns(row):
            return False
        # Columns may be named by rising numbers: of questions, years or positions.
        cells = [cell for cell in self.misfits.cells(row) if cell.fit == Fit.USUAL]
        texts = [cell.text for cell in cells]
        if len(cells) < 2 or not all(map(spelling.is_number, texts)):
            return True
        if not all(level_order(a)[1] < level_order(b)[1] for a, b in pairwise(texts)):
            return True
        n_unlike = sum(self._unlike_numbers(row, cell.column) for cell in cells)
        counting = all(a.isdecimal() and b == str(int(a) + 1) for a, b in pairwise(texts))
        if n_unlike >= len(cells) / 3 or (counting and (len(cells) > 3 or len(texts[0]) == 4)):
            return False
        if counting and texts[0] in ("0", "1"):
            raise InputError(
                f"{source}, row {row + 1} ({', '.join(texts)}) could be a header or data; "
                f"set data.header_row to {row + 1}, or to 0 if there is no header"
            )
        return True

    def _unlike_numbers(self, row: int, column: int) -> bool:
        """Whether a number is plainly not one of those below it."""
        cells = self.misfits.columns[column].cells
        numbers = cells.per_row(cells.numbers, np.nan)
        own, below = numbers[row], numbers[row + 1 :]
        below = below[np.isfinite(below)]
        if len(below) < 2 or own in below:
            return False
        on_a_scale = len(below) >= 10 and len(set(below)) < len(below) / 3
        fractional = own % 1 > 0 and not (below % 1).any()
        far = abs(own - np.median(below)) > 3 * np.ptp(below)
        return bool(on_a_scale or fractional or far)


def column_names(
    header: Sequence[str] | None, width: int, parts: Sequence[str] = ()
) -> tuple[list[str], list[Note]]:
    """Distinct names. ``parts`` is a second header, which names the columns of a merged cell."""
    if header is None:
        return [str(index) for index in range(width)], []
    cells = [" ".join(cell.split()) for cell in header] + [""] * (width - len(header))
    names, group = list(cells), ""
    for index, part in enumerate(" ".join(cell.split()) for cell in parts[:width]):
        group = cells[index] or group
        merged = not cells[index] or (
            cells[index + 1 : index + 2] == [""] and any(parts[index + 1 : index + 2])
        )
        if merged and part:
            names[index] = f"{group}: {part}" if group else part
    taken, times, notes = set(names), Counter[str](), []
    for index, name in enumerate(names):
        times[name] += 1
        if not name:
            names[index] = f"{UNNAMED}{index + 1})"
        elif times[name] > 1:
            while f"{name} ({times[name]})" in taken:
                times[name] += 1
            names[index] = f"{name} ({times[name]})"
            notes.append(Note("Numbered the columns that repeat a name", repr(names[index])))
    return names, notes
