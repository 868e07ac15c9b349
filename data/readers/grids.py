"""From a grid of cells, of a text file or a workbook, to a sheet of its data alone."""

from dataclasses import replace

import numpy as np
import pandas as pd

from mixzoo.data.detect import footer
from mixzoo.data.detect.header import UNNAMED, Grid, Top, column_names
from mixzoo.data.detect.misfits import Misfits
from mixzoo.data.errors import InputError, Note, counted
from mixzoo.data.options import DataOptions
from mixzoo.data.sheet import Declared, Sheet
from mixzoo.data.spelling import spell


def headed_sheet(head: Grid, top: Top, width: int, source: str, options: DataOptions) -> Sheet:
    """A sheet with no rows yet, whose columns are as the top of the file says."""
    second = head[top.more_headers[0]] if top.more_headers else ()
    names, notes = column_names(None if top.header is None else head[top.header], width, second)
    questions = {name: spell(text) for name, text in zip(names, second, strict=False)}
    if top.header is None and options.header_row is None:
        way_out = "If it has one, set data.header_row."
        notes.append(Note("Found no header, so the columns are numbered from 0", source, way_out))
    elif top.header and options.header_row is None:
        notes.append(Note("Found the header below the top", f"row {top.header + 1} of {source}"))
    if top.more_headers and options.first_row is None:
        where = _rows(top.more_headers[0] + 1, top.more_headers[-1] + 1, source)
        notes.append(
            Note("Left out further headers", where, "If they are data, set data.first_row.")
        )
    # SurveyMonkey's second header only repeats an option, or says "Response".
    declarations = {
        name: Declared(question=text)
        for name, text in questions.items()
        if not name.endswith(text) and not text.endswith("Response")
    }
    return Sheet(pd.DataFrame(columns=names), options, source, True, declarations, notes=notes)


def with_rows(sheet: Sheet, frame: pd.DataFrame, top: Top, n_bare: int = 0) -> Sheet:
    """The sheet with those rows of ``frame`` that are data.

    The last ``n_bare`` rows were lines of text with no separator in them.
    """
    frame.columns = pd.Index(sheet.names)
    frame.index = numbers = pd.RangeIndex(top.start + 1, top.start + 1 + len(frame))
    sheet = _without_margins(replace(sheet, frame=frame))
    sheet.read_ahead(sheet.names)
    columns = [sheet.cells(name) for name in sheet.names]
    if not columns or not len((table := Misfits(columns, sheet.names)).rows):
        raise InputError(f"{sheet.source} has no data rows")
    rows = footer.data_rows(sheet, table, n_bare) if sheet.options.last_row is None else table.rows
    if len(rest := numbers[table.rows[len(rows) :]]):
        where, way_out = _rows(rest[0], rest[-1], sheet.source), "If it is data, set data.last_row."
        sheet.notes.append(Note("Left out notes, totals or another table", where, way_out))
    last, way_out = rows[-1], ""
    if len(columns) > 1 and all(np.count_nonzero(own.counts()) <= 1 for own in columns):
        # Among tick boxes an empty row is someone who ticked none, unless it only pads the end.
        rows, last = np.arange(last + 1), last if len(rest) else len(sheet) - n_bare - 1
        way_out = "If they are people who ticked nothing, add a column of ids."
    if (n_empty := int(last - rows[0] + 1 - len(rows))) > 0:
        where = f"{counted(n_empty, 'row')} of {sheet.source}"
        sheet.notes.append(Note("Left out empty rows", where, way_out))
    if len(rows) == len(sheet):
        return sheet
    return _without_margins(replace(sheet, frame=sheet.frame.iloc[rows]))


def _rows(first: int, last: int, source: str) -> str:
    return f"rows {first} to {last} of {source}" if last > first else f"row {first} of {source}"


def _without_margins(sheet: Sheet) -> Sheet:
    if not any(name.startswith(UNNAMED) for name in sheet.names):
        return sheet
    n_filled = {name: float(sheet.cells(name).counts().sum()) for name in sheet.names}
    margins = footer.margins(n_filled)
    what = "Left out what is jotted beside the table"
    sheet.notes += [Note(what, repr(name)) for name in margins if n_filled[name]]
    return replace(sheet, frame=sheet.frame.drop(columns=margins)) if margins else sheet
