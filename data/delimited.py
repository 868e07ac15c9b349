"""Read CSV and other delimited text, as people save it."""

import csv
import io
import mmap
import re
import warnings
from collections import Counter
from itertools import islice
from typing import Any

import numpy as np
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
    content = _as_utf8(file, options.encoding)
    separator, head = _split_head(content[: 1 << 20].decode("utf-8-sig", "ignore"))
    header, start = locate(head, file.name, options)
    titles = None if header is None else _over_its_columns(head[header], head[start:])
    names = column_names(titles, max(map(len, head)), file.name)
    usual_decimal, quoted = _USUAL_DECIMAL.get(separator), content.find(b'"') >= 0
    # pandas reads "1.234" as a decimal and "007" as 7, which is not always what they mean.
    dots_in_doubt = (options.decimal or usual_decimal) == "," and content.find(b".") >= 0
    as_text = names if dots_in_doubt else [name for name in (options.id, options.label) if name]
    spaced_quotes = quoted and content.find(f'{separator} "'.encode()) >= 0
    on_disk = file.member is None and options.encoding == "utf-8"  # which pandas reads in parallel
    try:
        with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
            frame = pd.read_csv(
                file.path if on_disk else io.BytesIO(content),
                sep=separator,
                names=range(len(names)),
                index_col=False,
                skiprows=start,
                nrows=max(options.last_row - start, 0) if options.last_row else None,
                dtype=_dtypes(names, head[start:], as_text),
                skip_blank_lines=False,
                skipinitialspace=separator == " " or spaced_quotes,
                keep_default_na=False,
                na_values=[""],
            )
    except pd.errors.ParserError as error:
        cause = " ".join(str(error).split()).removeprefix("Error tokenizing data. C error: ")
        raise InputError(
            f"{file.name}: {cause}; quote any text that holds {separator!r} and close every quote"
        ) from None
    sheet = as_sheet(frame, names, header, start, file.name, options)
    sheet.usual_decimal = usual_decimal
    if quoted and len(frame) + start < content[:-1].count(b"\n") + 1:
        _refuse_open_quote(str(content, "utf-8"), separator, file.name)
    tail = content[-4096:].rpartition(separator.encode())[2]
    sheet = trim(sheet, options, n_bare=len(tail.splitlines()[1:]))
    for name in [name for name in names[len(titles or names) :] if sheet.has(name)]:
        problem = f"lies past the last column of the header; quote text that holds {separator!r}"
        cells = sheet.cells(name)
        sheet.refuse(cells.per_row(~cells.gaps, False)[:, None], [name], problem)
    return sheet


def _as_utf8(file: File, encoding: str) -> bytes | mmap.mmap:
    content = file.mapped()
    try:
        if encoding != "utf-8" or np.frombuffer(content, np.uint8).max(initial=0) > 127:
            content = str(content, encoding).encode()
    except LookupError:
        raise InputError(f"unknown encoding {encoding!r}; {_ENCODINGS}") from None
    except UnicodeError:
        raise InputError(f"{file.name} is not {encoding} text; {_ENCODINGS}") from None
    if b"\0" in content[:4096]:
        raise InputError(f"{file.name} is not {encoding} text; {_ENCODINGS}")
    return content


def _dtypes(names: list[str], top: list[list[str]], as_text: list[str]) -> dict[Any, Any]:
    kept, dtypes = set(map(fold, as_text)), dict[Any, Any]()
    for index, name in enumerate(names):
        sample = {row[index] for row in top if index < len(row) and row[index]}
        if fold(name) in kept:
            dtypes[index] = str
        elif len(sample) <= 40 and all(map(is_number, sample)):
            dtypes[index] = "category"  # a byte a cell
    return dtypes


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
