"""CSV files in which users' text stays text when a spreadsheet opens them."""

import csv
import io
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

_FORMULA = r"^\s*[=+\-@]|^[\t\r]"
_NUMBER = r"^[+-]?[0-9]+(\.[0-9]+)?$"
_ROWS_AT_A_TIME = 1 << 15


class Lines(NamedTuple):
    header: bytes
    rows: list[pa.Buffer]


def append_csv(path: Path, table: pd.DataFrame) -> None:
    """Add rows to a file, under a header if the file is new."""
    append_lines(path, csv_lines(table))


def append_lines(path: Path, lines: Lines) -> None:
    with path.open("ab") as file:
        file.writelines(lines.rows if file.tell() else [lines.header, *lines.rows])


def csv_lines(table: pd.DataFrame) -> Lines:
    """Spelling out numbers is slow, so a long table takes all cores."""
    header = io.StringIO()
    csv.writer(header).writerow(
        _as_text(pa.array(map(str, table.columns), pa.string())).to_pylist()
    )
    columns = [
        _as_text(pa.array(table.iloc[:, j], from_pandas=True)) for j in range(table.shape[1])
    ]
    runs = pa.table(columns, [str(j) for j in range(len(columns))]).to_batches(_ROWS_AT_A_TIME)
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        rows = list(pool.map(_spelt_out, runs))
    return Lines(header.getvalue().removesuffix("\r\n").encode() + b"\n", rows)


def _spelt_out(rows: pa.RecordBatch) -> pa.Buffer:
    text = pa.BufferOutputStream()
    pyarrow.csv.write_csv(rows, text, pyarrow.csv.WriteOptions(include_header=False))
    return text.getvalue()


def _as_text(cells: pa.Array) -> pa.Array:
    """Put an apostrophe before whatever a spreadsheet would run as a formula."""
    if not (pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type)):
        return cells
    risky = pc.and_not(*(pc.match_substring_regex(cells, p) for p in (_FORMULA, _NUMBER)))
    return pc.if_else(risky, pc.utf8_replace_slice(cells, 0, 0, "'"), cells)
