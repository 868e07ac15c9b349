"""CSV files in which users' text stays text when a spreadsheet opens them."""

import csv
import io
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

_FORMULA = r"^\s*[=+\-@]|^[\t\r]"
_NUMBER = r"^[+-]?[0-9]+(\.[0-9]+)?$"


def append_csv(path: Path, table: pd.DataFrame) -> None:
    """Add rows to a file, under a header if the file is new."""
    columns = [
        _as_text(pa.array(table.iloc[:, j], from_pandas=True)) for j in range(table.shape[1])
    ]
    with path.open("ab") as file:
        if not file.tell():
            header = io.StringIO()
            names = _as_text(pa.array([str(name) for name in table.columns]))
            csv.writer(header).writerow(names.to_pylist())
            file.write(header.getvalue().removesuffix("\r\n").encode() + b"\n")
        rows = pa.table(columns, [str(j) for j in range(len(columns))])
        pyarrow.csv.write_csv(rows, file, pyarrow.csv.WriteOptions(include_header=False))


def _as_text(cells: pa.Array) -> pa.Array:
    """Put an apostrophe before whatever a spreadsheet would run as a formula."""
    if not (pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type)):
        return cells
    risky = pc.and_not(*(pc.match_substring_regex(cells, p) for p in (_FORMULA, _NUMBER)))
    return pc.if_else(risky, pc.utf8_replace_slice(cells, 0, 0, "'"), cells)
