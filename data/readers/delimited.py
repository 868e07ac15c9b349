"""Read CSV and other delimited text, as people save it."""

import csv
import io
import mmap
import re
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mixzoo.data.detect.header import find_top
from mixzoo.data.detect.separator import SPACES, find_separator, is_aligned, split_lines
from mixzoo.data.errors import InputError
from mixzoo.data.options import DataOptions
from mixzoo.data.readers.files import File
from mixzoo.data.readers.grids import headed_sheet, with_rows
from mixzoo.data.sheet import Sheet
from mixzoo.data.spelling import fold, is_number

_USUAL_DECIMAL = {",": ".", ";": ","}
_ENCODINGS = "set data.encoding (usually cp1252, cp932 for Shift JIS, or utf-16)"
_HEAD_BYTES = 1 << 20
Content = bytes | mmap.mmap


def read_text(file: File, options: DataOptions) -> Sheet:
    content = _as_utf8(file, options.encoding)
    separator = options.separator or find_separator(_head_text(content))
    on_disk = not file.in_zip and options.encoding == "utf-8"  # which pandas reads in parallel
    try:
        return _read(content, file.path if on_disk else None, separator, file.name, options)
    except InputError:
        tabbed = separator == SPACES and _by_position(str(content, "utf-8-sig").splitlines())
        if not tabbed:
            raise
    return _read(tabbed.encode(), None, "\t", file.name, options)


def _read(
    content: Content, path: Path | None, separator: str, source: str, options: DataOptions
) -> Sheet:
    head = split_lines(_head_text(content), separator)
    _align_header(head)
    top = find_top(head, source, options)
    width = max(map(len, head[top.start if top.header is None else top.header :]), default=0)
    sheet = headed_sheet(head, top, width, source, options)
    sheet.usual_decimal, names = _USUAL_DECIMAL.get(separator), sheet.names
    quoted = content.find(b'"') >= 0
    # pandas reads "1.234" as a decimal and "007" as 7, which is not always what they mean.
    dots_in_doubt = (options.decimal or sheet.usual_decimal) == "," and content.find(b".") >= 0
    as_text = names if dots_in_doubt else [name for name in (options.id, options.label) if name]
    item = None if options.long is None else options.long.item
    dtypes = _dtypes(names, head[top.start :], as_text, item)
    try:
        with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
            frame = pd.read_csv(
                path or io.BytesIO(content),
                sep=r"\s+" if separator == SPACES else separator,
                names=range(width),
                index_col=False,
                skiprows=top.start,
                nrows=max(options.last_row - top.start, 0) if options.last_row else None,
                dtype=dtypes,
                skip_blank_lines=False,
                skipinitialspace=quoted and content.find(f'{separator} "'.encode()) >= 0,
                keep_default_na=False,
                na_values=[""],
            )
    except pd.errors.ParserError as error:
        cause = " ".join(str(error).split()).removeprefix("Error tokenizing data. C error: ")
        raise InputError(
            f"{source}: {cause}; quote any text that holds {separator!r} and close every quote"
        ) from None
    if quoted and len(frame) + top.start < content[:-1].count(b"\n") + 1:
        _refuse_open_quote(str(content, "utf-8"), separator, source)
    tail = content[-4096:].rpartition(separator.encode())[2]
    sheet = with_rows(sheet, frame, top, n_bare=len(tail.splitlines()[1:]))
    n_named = width if top.header is None else max(map(len, head[top.header : top.start]))
    for name in filter(sheet.has, names[n_named:]):
        problem = f"lies past the last column of the header; quote text that holds {separator!r}"
        sheet.refuse_values(~sheet.cells(name).is_missing, name, problem)
    # Between spaces an empty cell leaves no trace, and the cells after it slide to the left.
    short = sheet.cells(sheet.names[-1]).codes < 0
    if separator == SPACES and short.any() and content.find(b'""') < 0:
        raise InputError(
            f"{sheet.row_address(int(short.argmax()))} has fewer cells than other rows; write "
            "NA in each empty place, or set data.separator if it is not a space"
        )
    return sheet


def _by_position(lines: list[str]) -> str | None:
    """Spaced text with empty cells as tab-separated text, if the spaces show where each belongs."""
    if len({line.count(" ") for line in lines if line}) == 1 and not lines[0].startswith("  "):
        return "\n".join(lines).replace(" ", "\t")
    if not is_aligned(lines):
        return None
    n_titles = next(place for place, line in enumerate(lines) if "  " in line.strip())
    text = io.StringIO("\n".join(lines[n_titles:]).expandtabs())
    keep: dict[str, Any] = {"dtype": str, "na_filter": False, "skip_blank_lines": False}
    table = pd.read_fwf(text, header=None, infer_nrows=len(lines), **keep)
    tabbed = table.to_csv(sep="\t", header=False, index=False)
    ran_together = re.search(r"  |(^|\t)[0-9.]+ [0-9.]+($|\t)", tabbed, re.MULTILINE)
    return None if ran_together else "\n".join([*lines[:n_titles], tabbed])


def _head_text(content: Content) -> str:
    head = content[:_HEAD_BYTES]
    whole_lines = head.rpartition(b"\n")[0] if len(content) > len(head) else head
    return (whole_lines or head).decode("utf-8-sig", "ignore")


def _as_utf8(file: File, encoding: str) -> Content:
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


def _dtypes(
    names: list[str], top: list[list[str]], as_text: list[str], item: str | None
) -> dict[Any, Any]:
    kept, dtypes = set(map(fold, as_text)), dict[Any, Any]()
    for index, name in enumerate(names):
        sample = {row[index] for row in top if index < len(row) and row[index]}
        if item and fold(name) == fold(item):  # a log's, which are texts and recur
            dtypes[index] = "category"
        elif fold(name) in kept or any(re.fullmatch("0[0-9]{2,}", cell) for cell in sample):
            dtypes[index] = str
        elif len(sample) <= 40 and all(map(is_number, sample)):
            dtypes[index] = "category"  # a byte a cell
    return dtypes


def _align_header(head: list[list[str]]) -> None:
    """R's ``write.table`` gives its row names no cell in the header."""
    header, *rows = [row for row in head if row][:21] or [[]]
    longer = all(len(row) == len(header) + 1 for row in rows) and any(row[-1] for row in rows)
    if longer and len(header) > 1 and len({row[0] for row in rows}) == len(rows):
        header.insert(0, "")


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
