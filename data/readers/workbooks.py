"""Read Excel workbooks."""

import io
import re
from collections.abc import Iterable, Sequence
from typing import Any

import pandas as pd

from mixzoo.data.detect.header import HEAD_ROWS, find_top
from mixzoo.data.detect.pages import choose_page
from mixzoo.data.errors import Note, listing
from mixzoo.data.options import DataOptions
from mixzoo.data.readers.files import File, checked_members
from mixzoo.data.readers.grids import headed_sheet, with_rows
from mixzoo.data.sheet import Sheet
from mixzoo.data.spelling import UNCALCULATED, spell

Rows = list[list[Any]]


def read_workbook(file: File, options: DataOptions) -> Sheet:
    checked_members(file.content(), file.name)
    book = _open(file, stored_values=True)
    pages = {page.title: page for page in book.wb.worksheets}
    heads = {
        title: _spelt(page.iter_rows(max_row=HEAD_ROWS, values_only=True))
        for title, page in pages.items()
    }
    shown = [title for title, page in pages.items() if page.sheet_state == "visible"]
    title = choose_page(heads, shown, options)
    source = file.name if len(pages) == 1 else f"{file.name}, sheet {title!r}"

    # openpyxl's quick mode tells of neither formulas nor merged cells, but the sheet's XML does.
    parts = {entry.name: link.target for entry, link in book.parser.find_sheets()}
    markup = book.archive.read(parts[title])
    if re.search(rb"<(\w+:)?f[ >]", markup):
        rows = _calculated(file, book, title)
    else:
        rows = list(map(list, pages[title].iter_rows(values_only=True)))
    width = max(map(len, rows), default=0)
    rows = [row + [None] * (width - len(row)) for row in rows[: options.last_row]]
    head = _spelt(rows[:HEAD_ROWS])
    top = find_top(head, source, options)
    sheet = headed_sheet(head, top, width, source, options)
    if others := [other for other in pages if other != title and options.sheet is None]:
        where = f"{title!r} of {file.name}, not {listing(others)}"
        sheet.notes.append(Note("Read one of several sheets", where, "data.sheet chooses."))
    for cells in re.findall(rb"<(?:\w+:)?mergeCell +ref=\"([A-Z0-9:]+)\"", markup):
        if _fill_merged(rows, cells.decode(), top.start):
            where = f"{cells.decode()} of {source}"
            sheet.notes.append(Note("Gave a merged cell's value to all that it covers", where))
    return with_rows(sheet, pd.DataFrame(rows[top.start :], None, range(width), object), top)


def _open(file: File, stored_values: bool) -> Any:
    from openpyxl.reader.excel import ExcelReader

    book = ExcelReader(io.BytesIO(file.read()), read_only=True, data_only=stored_values)
    book.read()
    page: Any
    for page in book.wb.worksheets:
        page.reset_dimensions()  # some writers state a wrong size
    return book


def _spelt(rows: Iterable[Sequence[Any]]) -> list[list[str]]:
    return [["" if cell is None else spell(cell) for cell in row] for row in rows]


def _calculated(file: File, book: Any, title: str) -> Rows:
    """The rows, with a mark for each formula whose result the file doesn't hold."""
    rows: Rows = []
    formulas: list[tuple[int, int]] = []
    for stored, typed in zip(book.wb[title], _open(file, False).wb[title], strict=True):
        rows.append([cell.value for cell in stored])
        # A formula that gives "" has no value either, but it has the type of text.
        formulas += [
            (len(rows) - 1, column)
            for column, cell in enumerate(typed)
            if cell.data_type == "f" and stored[column].data_type != "str"
        ]
    # XlsxWriter stores 0 for every formula, and asks Excel to calculate them on opening.
    asks = b'fullCalcOnLoad="1"' in book.archive.read(book.parser.workbook_part_name)
    zeros_stand_in = asks and not any(rows[row][column] for row, column in formulas)
    for row, column in formulas:
        if zeros_stand_in or rows[row][column] is None:
            rows[row][column] = UNCALCULATED
    return rows


def _fill_merged(rows: Rows, cells: str, start: int) -> bool:
    """Repeat the value of merged cells below the header, and say whether there was one."""
    from openpyxl.worksheet.cell_range import CellRange

    area = CellRange(cells)
    covered, left = rows[area.min_row - 1 : area.max_row], area.min_col - 1
    if area.min_row <= start or not covered or left >= len(covered[0]):
        return False
    value, right = covered[0][left], min(area.max_col, len(covered[0]))
    # Text that has its row to itself is a note, however far it is merged across.
    if value is None or (right > left + 1 and sum(cell is not None for cell in covered[0]) == 1):
        return False
    for row in covered:
        row[left:right] = [value] * (right - left)
    return True
