"""Parquet."""

from collections.abc import Iterator
from typing import IO, Any

import pandas as pd
import pyarrow
from pyarrow import types
from pyarrow.parquet import ParquetFile

from eddyrec.inputs.files import chunks
from eddyrec.inputs.files.chunks import Chunk

MAGIC = b"PAR1"


def read(file: IO[bytes]) -> Iterator[Chunk]:
    """Rows are numbered from 1. The fields of a struct and the keys of a map become columns: `outer.inner`."""
    source = ParquetFile(file, buffer_size=1 << 16, pre_buffer=False)  # else it loads whole row groups
    about, schema, done = source.metadata, source.schema_arrow, 0
    chunks.check_width(about.num_columns)
    stored = sum(about.row_group(n).total_byte_size for n in range(about.num_row_groups))
    row_bytes = stored // max(about.num_rows, 1) + chunks.CELL_BYTES * max(about.num_columns, 1)
    batches = source.iter_batches(min(chunks.CHUNK_ROWS, chunks.CHUNK_BYTES // row_bytes + 1), use_threads=False)
    # pandas stores an index of consecutive numbers as a mere note.
    indexes = (schema.pandas_metadata or {}).get("index_columns", [])
    ranges = [own for own in indexes if isinstance(own, dict) and own["name"] and own["name"] not in schema.names]
    for table in map(pyarrow.table, batches) if about.num_rows else [schema.empty_table()]:
        while any(types.is_struct(field.type) for field in table.schema):
            table = table.flatten()
        names = [name for name in table.column_names if not name.startswith("__index_level_")]
        frame = pd.DataFrame(dict(pair for name in names for pair in _columns(name, table[name])))
        frame.index = pd.RangeIndex(done + 1, done + len(frame) + 1)
        for own in ranges:
            frame[own["name"]] = own["start"] + own["step"] * (frame.index - 1)
        done += len(frame)
        yield Chunk(frame)


def _columns(name: str, column: Any) -> Iterator[tuple[str, pd.Series]]:
    if not types.is_map(column.type):
        yield name, _series(column)
        return
    cells = [dict(pairs or ()) for pairs in column.to_pylist()]
    chunks.check_width(len(set().union(*cells)))
    yield from ((f"{name}.{key}", own) for key, own in pd.DataFrame(cells, dtype=object).items())


def _series(column: Any) -> pd.Series:
    if types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if types.is_float32(column.type):
        column = column.cast("string").cast("float64")  # so that 4.99 does not become 4.989999771
    if types.is_integer(column.type):  # ids with gaps must not become floats
        return column.to_pandas(types_mapper=pd.ArrowDtype)
    if types.is_string(column.type) or types.is_large_string(column.type):
        return column.to_pandas(types_mapper=lambda _: pd.StringDtype("pyarrow"))
    if types.is_floating(column.type) or types.is_timestamp(column.type):
        return column.to_pandas()
    return pd.Series([pd.NA if cell is None else cell for cell in column.to_pylist()], dtype=object)
