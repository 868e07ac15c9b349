"""From a grid of cells, of a text file or a workbook, to a sheet of its data alone."""

from dataclasses import replace

import pandas as pd

from mixzoo.data.columns import UNNAMED
from mixzoo.data.errors import InputError, listing
from mixzoo.data.footer import data_rows
from mixzoo.data.header import Grid, column_names, find_header, with_parts
from mixzoo.data.options import DataOptions
from mixzoo.data.sheet import Sheet
from mixzoo.data.spelling import spell


def locate(head: Grid, source: str, options: DataOptions) -> tuple[int | None, int]:
    if not any(cell.strip() for row in head for cell in row):
        raise InputError(f"{source} is empty")
    return find_header(head, options)


def as_sheet(
    frame: pd.DataFrame,
    names: list[str],
    header: int | None,
    start: int,
    source: str,
    options: DataOptions,
) -> Sheet:
    frame.columns = pd.Index(names)
    frame.index = pd.RangeIndex(start + 1, start + 1 + len(frame))
    sheet = Sheet(frame, source, missing=options.missing, decimal=options.decimal)
    if header is None and options.header_row is None:
        sheet.notes.append(f"{source} has no header, so its columns are numbered from 0.")
    elif header:
        sheet.notes.append(f"{source}: the header is in row {header + 1}.")
    return sheet


def trim(sheet: Sheet, options: DataOptions, n_bare: int = 0) -> Sheet:
    sheet = _without_margins(sheet)
    rows, headers, notes = data_rows(sheet, options.last_row is None, n_bare)
    if not len(rows):
        raise InputError(f"{sheet.source} has no data rows")
    sheet.notes += notes
    if len(rows) == len(sheet):
        return sheet
    names = sheet.names
    if headers:
        parts = ["" if pd.isna(cell) else spell(cell) for cell in sheet.frame.iloc[headers[0]]]
        names = column_names(with_parts(names, parts), len(names), sheet.source)
    return _without_margins(replace(sheet, frame=sheet.frame.iloc[rows].set_axis(names, axis=1)))


def _without_margins(sheet: Sheet) -> Sheet:
    """Drop the empty columns that have no name, and a few cells jotted beyond one of those."""
    if not any(name.startswith(UNNAMED) for name in sheet.names):
        return sheet
    filled = {name: sheet.cells(name).counts().sum() for name in sheet.names}
    margins = [name for name in sheet.names if name.startswith(UNNAMED) and not filled[name]]
    used = [name for name in sheet.names if name not in margins]
    inner = [n for n in margins if used and sheet.names.index(n) > sheet.names.index(used[0])]
    beyond = (
        [name for name in sheet.names[sheet.names.index(inner[0]) :] if name in used]
        if inner
        else []
    )
    if beyond and max(filled[name] for name in beyond) < max(filled.values()) / 4:
        sheet.notes.append(f"{sheet.source}: left out {listing(beyond)}, beside the table.")
        margins += beyond
    return replace(sheet, frame=sheet.frame.drop(columns=margins)) if margins else sheet
