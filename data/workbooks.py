"""Read Excel workbooks."""

import io
import re

import pandas as pd

from mixzoo.data.errors import InputError, listing, suggestion
from mixzoo.data.files import File, checked_members
from mixzoo.data.grids import as_sheet, locate, trim
from mixzoo.data.header import HEAD_ROWS, column_names
from mixzoo.data.options import DataOptions
from mixzoo.data.sheet import Sheet
from mixzoo.data.spelling import fold, spell

_ABOUT_THE_DATA = re.compile(r"code ?book|read ?me|dictionary|metadata|notes", re.IGNORECASE)


def read_workbook(file: File, options: DataOptions) -> Sheet:
    import openpyxl

    checked_members(file.content(), file.name)
    book = openpyxl.load_workbook(io.BytesIO(file.read()), read_only=True, data_only=True)
    pages = {}
    for page in book.worksheets:
        page.reset_dimensions()  # some writers state a wrong size
        top = page.iter_rows(max_row=HEAD_ROWS, values_only=True)
        pages[page.title] = [["" if cell is None else spell(cell) for cell in row] for row in top]
    title = _choose_page(pages, [p.title for p in book if p.sheet_state == "visible"], options)
    source = file.name if len(pages) == 1 else f"{file.name}, sheet {title!r}"
    head = pages[title]
    header, start = locate(head, source, options)
    body = book[title].iter_rows(min_row=start + 1, max_row=options.last_row, values_only=True)
    rows = list(body)
    width = max(map(len, [*head, *rows]))
    frame = pd.DataFrame([(*row, *[None] * (width - len(row))) for row in rows], dtype=object)
    names = column_names(None if header is None else head[header], width, source)
    sheet = as_sheet(frame.reindex(columns=range(width)), names, header, start, source, options)
    if others := [other for other in pages if other != title and options.sheet is None]:
        sheet.notes.append(f"{source} was read, not {listing(others)}; data.sheet chooses.")
    return trim(sheet, options)


def _choose_page(pages: dict[str, list[list[str]]], shown: list[str], options: DataOptions) -> str:
    """The sheet asked for; else the fullest visible one with the wanted columns, not a cover."""
    if options.sheet is not None:
        by_name = {fold(title): title for title in pages}
        if fold(str(options.sheet)) in by_name:
            return by_name[fold(str(options.sheet))]
        if isinstance(options.sheet, int) and options.sheet <= len(pages):
            return list(pages)[options.sheet - 1]
        hint = suggestion(str(options.sheet), pages)
        raise InputError(f"the workbook has no sheet {options.sheet!r}; {hint}")
    wanted = {fold(name) for name in options.columns or ()}

    def merit(title: str) -> tuple[bool, bool, float]:
        cells = [fold(cell) for row in pages[title] for cell in row if cell]
        return wanted <= set(cells), bool(cells) and not _ABOUT_THE_DATA.search(title), len(cells)

    *best, size = max(map(merit, shown or pages))
    return next(t for t in shown or pages if merit(t) >= (*best, 0.7 * size))
