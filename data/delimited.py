"""Read CSV and other delimited text, as people save it."""

import csv
import io
import re
from collections import Counter
from itertools import islice
from typing import Any

import pandas as pd

from mixzoo.data.errors import InputError
from mixzoo.data.files import File
from mixzoo.data.grids import as_sheet, locate, trim
from mixzoo.data.header import HEAD_ROWS, column_names
from mixzoo.data.options import DataOptions
from mixzoo.data.sheet import Sheet
from mixzoo.data.spelling import fold, is_number

_USUAL_DECIMAL = {",": ".", ";": ","}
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
    header, start = locate(head, file.name, options)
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
    sheet = as_sheet(frame, names, header, start, file.name, options)
    sheet.usual_decimal = _USUAL_DECIMAL.get(separator)
    if '"' in text and len(frame) + start < text.count("\n") + (text[-1] != "\n"):
        _refuse_open_quote(text, separator, file.name)
    sheet = trim(sheet, options, len(text[text.rfind(separator) + 1 :].splitlines()[1:]))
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
