"""Find where a table's data ends, and notes, totals or another table begin."""

from itertools import dropwhile

import numpy as np
from numpy.typing import NDArray

from mixzoo.data.detect.header import UNNAMED
from mixzoo.data.detect.misfits import NOTE, TOTAL, Fit, Misfits
from mixzoo.data.errors import InputError
from mixzoo.data.sheet import Sheet
from mixzoo.data.spelling import NUMBER, fits

_PROSE = rf"{NOTE}|[:=]|(\S+ ){{5}}"
_ENOUGH_TERMS = 8  # for a sum to be no coincidence


def data_rows(sheet: Sheet, table: Misfits, n_bare: int) -> NDArray[np.intp]:
    """The positions of the filled rows that are data.

    The last ``n_bare`` rows were lines of text with no separator in them.
    """
    rows = table.rows
    for row in (np.flatnonzero(table.suspect[rows[0] + 1 :]) + rows[0] + 1).tolist():
        announced = _announces_itself(table, row)
        if not (announced or _is_out_of_place(table, row, row >= len(sheet) - n_bare)):
            continue
        if not _data_follows(table, row):
            # The years over a second table can stand above its first word.
            lead = row - 1
            headless = table.after_gap(lead) and not table.columns[0].filled[lead]
            rows = rows[rows < (lead if headless else row)]
            break
        foreign = sum(cell.fit == Fit.FOREIGN for cell in table.cells(row))
        if announced or (table.is_header(row) and foreign > 1):
            raise InputError(
                f"{sheet.row_address(row)} looks like a note, a total or a header, but data "
                "follows it; delete it, or set data.last_row to the data's last"
            )
    return rows[:-1] if len(rows) > 1 and _adds_up(table, rows) else rows


def _announces_itself(table: Misfits, row: int) -> bool:
    """Whether the row opens with a misfit that reads as a note or a total."""
    first, *others = table.cells(row)
    if first.fit < Fit.NOVEL:
        return False
    if fits(TOTAL, first.text):
        # "Average" may be a rating, beside answers like any other row's.
        columns = (table.columns[cell.column].cells for cell in others)
        usual = others and all(own.counts()[own.codes[row]] > 1 for own in columns)
        return first.fit == Fit.FOREIGN or not usual
    misplaced = first.fit == Fit.FOREIGN and first.in_key and " " in first.text
    return len(others) < max(2, table.width // 2) and (misplaced or fits(_PROSE, first.text))


def _is_out_of_place(table: Misfits, row: int, is_bare: bool) -> bool:
    """Whether a word stands for the row's id or date, or most of the row doesn't fit."""
    cells, apart = table.cells(row), table.after_gap(row) or is_bare
    if cells[0].in_key and cells[0].fit == Fit.FOREIGN and table.width > 1:
        return apart or not any(map(str.isdigit, cells[0].text))
    foreign = [cell for cell in cells if cell.fit == Fit.FOREIGN]
    sentence = any(len(cell.text.split()) > 2 for cell in foreign)
    if all(cell.fit >= Fit.NOVEL for cell in cells) and table.width > 1 and (apart or sentence):
        return True
    return table.is_header(row) and bool(apart or foreign)


def _data_follows(table: Misfits, row: int) -> bool:
    """Whether rows without a misfit follow, other than under the header of another table."""
    below = table.rows[table.rows > row]
    # So many would be no summary, but more data under a header of its own.
    if np.count_nonzero(~table.suspect[below]) > max(20, (len(table.rows) - len(below)) / 2):
        return True
    for later in [row, *below[:8].tolist()] if table.width > 1 else []:
        set_off = table.after_gap(later) or (later > row and table.suspect[later - 1])
        if set_off and table.suspect[later] and table.is_header(later):
            below = below[below < later]
            break
    plain = ~table.suspect[below]
    return bool(plain.sum() > 2 or (plain.any() and plain.mean() >= 0.5))


def _adds_up(table: Misfits, rows: NDArray[np.intp]) -> bool:
    """Whether the last row, without a word to say so, is the sum of the rows above it."""
    row, n_terms = rows[-1], 0
    for column in (column for column in table.columns if column.filled[row]):
        cells = column.cells
        if not cells.numeric and not cells.matching(NUMBER)[cells.codes[row]]:
            return False
        rest = cells.codes[row:]
        above = cells.occurrences() - np.bincount(rest[rest >= 0], minlength=len(cells.values))
        numbers = np.nan_to_num(cells.numbers, posinf=0, neginf=0)
        if not np.isclose(above @ numbers, cells.numbers[cells.codes[row]], rtol=1e-6):
            return False
        n_terms += int(above[numbers != 0].sum())
    unlabelled = any(own.filled[rows[:-1]].all() for own in table.columns if not own.filled[row])
    return n_terms >= (3 if unlabelled else _ENOUGH_TERMS)


def margins(n_filled: dict[str, float]) -> list[str]:
    """The empty columns that have no name, and a few cells jotted beyond one of those."""
    empty = [name for name, count in n_filled.items() if name.startswith(UNNAMED) and not count]
    table_onwards = dropwhile(empty.__contains__, n_filled)
    beyond = list(dropwhile(lambda name: name not in empty, table_onwards))
    jotted = max(map(n_filled.__getitem__, beyond), default=0) < max(n_filled.values()) / 4
    return list(dict.fromkeys(empty + beyond * jotted))
