"""Stream Parquet files."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from mixzoo.data.options import DataOptions
from mixzoo.data.readers.arrays import rows_per_part, rows_per_sheet, sheet_of
from mixzoo.data.readers.files import File
from mixzoo.data.sheet import Declared, Sheet, Stream


def parquet_parts(file: File, options: DataOptions, n_readers: int) -> list[Stream]:
    """Runs of row groups, as the file's footer lists them."""
    import pyarrow.parquet

    footer, parts = pyarrow.parquet.read_metadata(file.content()), list[Stream]()
    enough = rows_per_part(file, footer.num_rows, footer.num_columns, n_readers)
    groups, first, passed = list[int](), 0, 0
    for group in range(footer.num_row_groups):
        groups.append(group)
        passed += footer.row_group(group).num_rows
        if passed - first >= enough or group + 1 == footer.num_row_groups:
            parts.append(partial(_sheets, file, options, groups, first + 1))
            groups, first = [], passed
    return parts


def _sheets(file: File, options: DataOptions, groups: list[int], row: int) -> Iterator[Sheet]:
    import pyarrow.parquet

    with pyarrow.parquet.ParquetFile(file.content(), pre_buffer=False) as parquet:
        schema = parquet.schema_arrow
        # pandas names the columns that hold its index. A plain range is described, not stored.
        indices = (schema.pandas_metadata or {}).get("index_columns", ())
        index = {name: Declared(is_index=True) for name in indices if isinstance(name, str)}
        unnamed = {name for name in index if name.startswith("__index_level_")}
        stored = [name for name in schema.names if name not in unnamed]
        for batch in parquet.iter_batches(rows_per_sheet(len(schema)), groups):
            frame = (batch.select(stored) if unnamed else batch).to_pandas(ignore_metadata=True)
            sheet = sheet_of(frame, options, file.name, row)
            yield replace(sheet, declarations={**sheet.declarations, **index})
            row += len(frame)
