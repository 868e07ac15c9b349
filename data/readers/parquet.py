"""Stream Parquet files."""

from collections.abc import Iterator
from dataclasses import replace

from mixzoo.data.options import DataOptions
from mixzoo.data.readers.arrays import rows_per_sheet, sheet_of
from mixzoo.data.readers.files import File
from mixzoo.data.sheet import Declared, Sheet


def parquet_sheets(file: File, options: DataOptions) -> Iterator[Sheet]:
    import pyarrow.parquet

    with pyarrow.parquet.ParquetFile(file.content(), pre_buffer=False) as parquet:
        schema, row = parquet.schema_arrow, 1
        # pandas names the columns that hold its index. A plain range is described, not stored.
        indices = (schema.pandas_metadata or {}).get("index_columns", ())
        index = {name: Declared(is_index=True) for name in indices if isinstance(name, str)}
        unnamed = {name for name in index if name.startswith("__index_level_")}
        stored = [name for name in schema.names if name not in unnamed]
        for batch in parquet.iter_batches(rows_per_sheet(len(schema))):
            frame = (batch.select(stored) if unnamed else batch).to_pandas(ignore_metadata=True)
            sheet = sheet_of(frame, options, file.name, row)
            yield replace(sheet, declarations={**sheet.declarations, **index})
            row += len(frame)
