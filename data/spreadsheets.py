"""Read delimited text and Excel workbooks, as people save them."""

import csv
import io
import re
from collections import Counter
from dataclasses import replace
from itertools import islice
from typing import Any

import pandas as pd

from mixzoo.data.columns import UNNAMED
from mixzoo.data.errors import InputError, listing, suggestion
from mixzoo.data.files import File, checked_members
from mixzoo.data.footer import data_rows
from mixzoo.data.header import HEAD_ROWS, Grid, column_names, find_header, with_parts
from mixzoo.data.options import DataOptions
from mixzoo.data.sheet import Sheet
from mixzoo.data.spelling import fold, is_number, spell

_USUAL_DECIMAL = {",": ".", ";": ","}
_ABOUT_THE_DATA = re.compile(r"code ?book|read ?me|dictionary|metadata|notes", re.IGNORECASE)
_ENCODINGS = "set data.encoding (usually cp1252, cp932 for Shift JIS, or utf-16)"


def read_text(file: File, options: DataOptions) -> Sheet:
    try:
        text = file.read().decode(options.encoding).removeprefix("\ufeff")
    except LookupError:
        raise InputError(f"unknown encoding {options.encoding!r}; {_ENCODINGS}") from None
    except UnicodeError:
        raise InputError(f"{file.name} is not {options.encoding} text; {_ENCODINGS}") from None
    if "\0" in text:
        raise InputError(f"{file.name} is not {options.encoding} text; {_ENCODINGS}")
    separator, head = _split_head(text[: 1 << 22])
    header, start = _locate(head, file.name, options)
    width = max(map(len, head))
    titles = None if header is None else _over_its_columns(head[header], head[start:])
    names = column_names(titles, width, file.name)
    as_text = {fold(name) for name in (options.id, options.label) if name}
    dtypes: dict[Any, Any] = {}
    # pandas reads "1.234" as a decimal and "007" as 7, which is not always what they mean.
    dots_in_doubt = (options.decimal or _USUAL_DECIMAL.get(separator)) == "," and "." in text
    for index, name in enumerate(names):
        sample = [row[index] for row in head[start:] if index < len(row) and row[index]]
        if fold(name) in as_text or dots_in_doubt:
            dtypes[index] = "string[pyarrow]"
        elif len(set(sample)) <= 40:
            dtypes[index] = "category"
        elif not all(map(is_number, sample)):
            dtypes[index] = "string[pyarrow]"
    try:
        frame = pd.read_csv(
            io.BytesIO(text.encode()),
            sep=separator,
            names=range(width),
            index_col=False,
            skiprows=start,
            nrows=max(options.last_row - start, 0) if options.last_row else None,
            dtype=dtypes,
            skip_blank_lines=False,
            skipinitialspace=True,
            keep_default_na=False,
            na_values=[""],
            low_memory=len(dtypes) == width,
        )
    except pd.errors.ParserError as error:
        cause = " ".join(str(error).split()).removeprefix("Error tokenizing data. C error: ")
        raise InputError(
            f"{file.name}: {cause}; quote any text that holds {separator!r} and close every quote"
        ) from None
    sheet = _as_sheet(frame, names, header, start, file.name, options)
    sheet.usual_decimal = _USUAL_DECIMAL.get(separator)
    if '"' in text and len(frame) + start < text.count("\n") + (text[-1] != "\n"):
        _refuse_open_quote(text, separator, file.name)
    sheet = _trim(sheet, options, len(text[text.rfind(separator) + 1 :].splitlines()[1:]))
    for name in [name for name in names[len(titles or names) :] if sheet.has(name)]:
        problem = (
            f"lies past the last column of the header; quote any text that holds {separator!r}"
        )
        cells = sheet.cells(name)
        sheet.refuse(cells.per_row(~cells.gaps, False)[:, None], [name], problem)
    return sheet


def _over_its_columns(header: list[str], below: list[list[str]]) -> list[str]:
    """R's ``write.table`` gives its row names no cell in the header."""
    rows = [row for row in below[:20] if row]
    longer = all(len(row) == len(header) + 1 for row in rows) and any(row[-1] for row in rows)
    return ["", *header] if longer and len({row[0] for row in rows}) == len(rows) else header


def _refuse_open_quote(text: str, separator: str, source: str) -> None:
    """A cell spans lines. That is fine unless a stray quote has swallowed the rows below it."""
    reader = csv.reader(
        io.StringIO(text, None), delimiter=separator, skipinitialspace=True, strict=True
    )
    line = 0
    try:
        for _ in reader:
            line = reader.line_num
    except csv.Error:
        if reader.line_num > line + 1:
            raise InputError(
                f"{source}, line {line + 1} opens a quote; close every quote"
            ) from None


def _split_head(text: str) -> tuple[str, list[list[str]]]:
    """The separator that splits the most rows into the same number of cells, and those rows."""
    heads = {}
    for separator in "\t;|,":
        reader = csv.reader(io.StringIO(text, None), delimiter=separator, skipinitialspace=True)
        try:
            heads[separator] = list(islice(reader, HEAD_ROWS))
        except csv.Error:
            heads[separator] = []

    def agreement(separator: str) -> int:
        rows = [row for row in heads[separator] if row]
        width, count = max(Counter(map(len, rows)).items(), key=lambda x: x[::-1], default=(1, 0))
        return count if width > 1 else 0

    best = max(heads, key=agreement)
    rows = [row for row in heads[best] if row]
    # One column of decimal commas splits as evenly as two columns do, but its header doesn't.
    pairs = [row for row in rows if len(row) > 1]
    numbers = all(re.fullmatch(r"-?\d+,\d+", ",".join(row)) for row in pairs)
    if agreement(best) and not (best == "," and numbers and len(rows[0]) == 1):
        return best, heads[best]
    # Spaces separate only numbers, for they are at home in any text.
    spaced = [row[0].split() if row else [] for row in heads["\t"]]
    words = [row for row in spaced if row]
    even = len({len(row) for row in words}) == 1 and len(words[0]) > 1
    if even and all(is_number(cell) for row in words[1:] for cell in row):
        return " ", spaced
    return "\t", heads["\t"]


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
    header, start = _locate(head, source, options)
    body = book[title].iter_rows(min_row=start + 1, max_row=options.last_row, values_only=True)
    rows = list(body)
    width = max(map(len, [*head, *rows]))
    frame = pd.DataFrame([(*row, *[None] * (width - len(row))) for row in rows], dtype=object)
    names = column_names(None if header is None else head[header], width, source)
    sheet = _as_sheet(frame.reindex(columns=range(width)), names, header, start, source, options)
    if others := [other for other in pages if other != title and options.sheet is None]:
        sheet.notes.append(f"{source} was read, not {listing(others)}; data.sheet chooses.")
    return _trim(sheet, options)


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


def _locate(head: Grid, source: str, options: DataOptions) -> tuple[int | None, int]:
    if not any(cell.strip() for row in head for cell in row):
        raise InputError(f"{source} is empty")
    return find_header(head, options)


def _as_sheet(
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


def _trim(sheet: Sheet, options: DataOptions, n_bare: int = 0) -> Sheet:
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
