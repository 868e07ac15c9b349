"""The Excel workbook of a paper's tables: three rules across each, and none down."""

import math
import textwrap
import zipfile
from itertools import groupby
from pathlib import Path
from typing import Any

import pandas as pd
from openpyxl import Workbook
from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, Cell
from openpyxl.styles import Alignment, Border, Font, NamedStyle, Side
from openpyxl.utils import get_column_letter
from openpyxl.worksheet.properties import PageSetupProperties
from openpyxl.worksheet.worksheet import Worksheet

from mixzoo.data.titles import width_of
from mixzoo.report.methods import methods_text
from mixzoo.report.paper_tables import Field, PaperTable, paper_tables
from mixzoo.report.run import Results

_SIGNATURE = b"mixzoo"  # the zip's comment, which a spreadsheet program drops when it saves
_RULE, _FONT, _LINE_HEIGHT = Side(style="thin"), "Times New Roman", 15
_WIDEST, _WIDEST_PROSE, _PARAGRAPH = 34, 70, 80  # characters


def write_workbook(path: Path, results: Results) -> None:
    book = Workbook()
    book.properties.creator = "mixzoo"
    for name, side in ("text", "left"), ("number", "right"), ("group", "center"):
        body, heading = (Alignment(side, edge, wrap_text=True) for edge in ("top", "bottom"))
        book.add_named_style(NamedStyle(name, Font(_FONT, 11), alignment=body))
        ruled = NamedStyle(f"heading of {name}", Font(_FONT, 11), alignment=heading)
        ruled.border = Border(bottom=_RULE)
        book.add_named_style(ruled)
    for number, table in enumerate(paper_tables(results), 1):
        _write_table(_new_sheet(book, table.sheet), number, table)
    sheet = _new_sheet(book, "Methods")
    sheet.column_dimensions["A"].width = _PARAGRAPH
    _write_across(sheet, 1, "Methods", 1, _PARAGRAPH).font = Font(_FONT, 11, bold=True)
    _write_across(sheet, 2, methods_text(results), 1, _PARAGRAPH)
    book.remove(book.worksheets[0])
    book.save(path)
    with zipfile.ZipFile(path, "a") as archive:
        archive.comment = _SIGNATURE


def is_untouched(path: Path) -> bool:
    """Whether mixzoo wrote this file, and nobody has saved it since."""
    if not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        return archive.comment == _SIGNATURE


def _new_sheet(book: Workbook, name: str) -> Worksheet:
    sheet: Worksheet = book.create_sheet(name)
    sheet.sheet_view.showGridLines = False
    sheet.sheet_properties.pageSetUpPr = PageSetupProperties(fitToPage=True)
    sheet.page_setup.fitToHeight = 0
    return sheet


def _write(sheet: Worksheet, row: int, column: int, value: Any, style: str) -> Cell:
    cell = sheet.cell(row, column)
    assert isinstance(cell, Cell)
    cell.style = style
    if isinstance(value, str) and value:
        cell.value = ILLEGAL_CHARACTERS_RE.sub(" ", value)
        # Or text such as "=1+1" would be a formula, now or when someone edits the cell.
        cell.data_type, cell.quotePrefix = "s", value.startswith(("=", "+", "-", "@"))
    elif value != "" and pd.notna(value) and math.isfinite(value):
        cell.value = float(value)
    return cell


def _write_across(sheet: Worksheet, row: int, text: str, n_columns: int, width: float) -> Cell:
    cell = _write(sheet, row, 1, text, "text")
    if n_columns > 1:
        sheet.merge_cells(start_row=row, end_row=row, start_column=1, end_column=n_columns)
    _make_room(sheet, row, text, width)
    return cell


def _make_room(sheet: Worksheet, row: int, text: str, width: float) -> None:
    """A row doesn't grow with its wrapped text until someone edits it."""
    letters = max(1, int(width * len(text) / max(1, width_of(text))))
    height = min(400, _LINE_HEIGHT * max(1, len(textwrap.wrap(text, letters))))
    sheet.row_dimensions[row].height = max(sheet.row_dimensions[row].height or 0, height)


def _write_table(sheet: Worksheet, number: int, table: PaperTable) -> None:
    fields = [field._replace(values=list(field.values)) for field in table.fields]
    header = 2 + any(field.spanner for field in fields)
    last, widths = header + len(list(fields[0].values)), list(map(_width, fields))
    for column, field in enumerate(fields, 1):
        style = "text" if field.format is None else "number"
        sheet.column_dimensions[get_column_letter(column)].width = widths[column - 1]
        _write(sheet, header, column, field.heading, f"heading of {style}")
        _make_room(sheet, header, field.heading, widths[column - 1] - 1)
        for place, value in enumerate(field.values):
            cell = _write(sheet, header + 1 + place, column, value, style)
            if (own := field.format) is not None:
                cell.number_format = own if isinstance(own, str) else own[place]
            else:
                _make_room(sheet, cell.row, value, widths[column - 1] - 1)
        sheet.cell(last, column).border = Border(bottom=_RULE)
        sheet.cell(2, column).border = Border(top=_RULE, bottom=_RULE if header == 2 else Side())
    for spanner, members in groupby(enumerate(fields, 1), lambda own: own[1].spanner):
        columns = [column for column, _ in members]
        if spanner:
            cell = _write(sheet, 2, columns[0], spanner, "heading of group")
            cell.border = Border(top=_RULE, bottom=_RULE)
            if len(columns) > 1:
                sheet.merge_cells(
                    start_row=2, end_row=2, start_column=columns[0], end_column=columns[-1]
                )
            _make_room(sheet, 2, spanner, sum(widths[own - 1] for own in columns) - 1)
    across = len(fields), sum(widths)
    title = _write_across(sheet, 1, f"Table {number}. {table.title}", *across)
    title.font = Font(_FONT, 11, bold=True)
    _write_across(sheet, last + 1, f"Note. {table.note}", *across).font = Font(_FONT, 10)
    sheet.freeze_panes = f"A{header + 1}"


def _width(field: Field) -> float:
    if field.format is None:
        longest = max(map(width_of, [field.heading, *field.values]))
        return 2 + min(longest, _WIDEST_PROSE if field.is_prose else _WIDEST)
    largest = max((abs(own) for own in field.values if pd.notna(own)), default=0)
    of_words = map(len, field.heading.split())  # for a heading may wrap
    return 1.5 + max(7, len(f"({min(largest, 1e12):,.2f})"), *of_words)
