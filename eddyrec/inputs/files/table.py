"""Reads a file of any format once, into chunks on disk that can be gone through many times."""

import io
import json
import lzma
import pickle
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import islice
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO
from zipfile import BadZipFile

import pyarrow
from xxhash import xxh3_64_intdigest

from eddyrec.errors import InputError
from eddyrec.inputs import frames, values
from eddyrec.inputs.files import delimited, json_lines, movielens, opening, parquet, sheets
from eddyrec.inputs.files.chunks import Chunk, check_width
from eddyrec.inputs.files.names import Required
from eddyrec.inputs.files.options import Options

_OLD_EXCEL_MAGIC = b"\xd0\xcf\x11\xe0"
_NAMING_ROWS = 5
_JSON_ENDINGS = (".jsonl", ".ndjson", ".json")
_DAMAGE = (OSError, ValueError, EOFError, NotImplementedError, lzma.LZMAError, zlib.error, BadZipFile)


class Table:
    """A file's chunks. Each has all of `columns`."""

    def __init__(self, path: Path, spool: IO[bytes]) -> None:
        self.path, self._spool, self._chunks = path, spool, 0
        self.columns: list[str] = []
        self.rows = 0  # with the faults
        self.last_line = 0
        self.separator = self.sheet = ""

    def add(self, chunk: Chunk) -> None:
        self.columns += [name for name in chunk.frame.columns if name not in self.columns]
        self.rows += len(chunk.frame) + len(chunk.faults)
        self.last_line = chunk.frame.index[-1] if len(chunk.frame) else self.last_line
        self.separator, self.sheet = chunk.separator, chunk.sheet
        # The spool has no name, so what is loaded from it is only ever what this process wrote.
        pickle.dump(chunk, self._spool, pickle.HIGHEST_PROTOCOL)
        self._chunks += 1

    def __iter__(self) -> Iterator[Chunk]:
        self._spool.seek(0)
        for _ in range(self._chunks):
            chunk = pickle.load(self._spool)
            yield chunk._replace(frame=chunk.frame.reindex(columns=self.columns))

    def digest(self) -> int:
        """Names the file by its first rows, so that a copy that was saved again, mended or extended is recognised."""
        rows = (row for chunk in self for row in frames.read_cells(chunk.frame.head(_NAMING_ROWS)))
        cells = [sorted(filter(None, map(values.text, row.values()))) for row in islice(rows, _NAMING_ROWS)]
        return xxh3_64_intdigest(json.dumps(cells).encode()) >> 1


@contextmanager
def read(
    path: Path,
    required: Required,
    options: Options,
    check_header: Callable[[Sequence[str]], object],
    on_progress: Callable[[int], None] = lambda _: None,
) -> Iterator[Table]:
    """`check_header` can stop the reading early. `on_progress` hears how many bytes of the file have been read."""
    with TemporaryFile() as spool:
        table = Table(path, spool)
        for chunk, has_header, position in _chunks(path, required, options):
            if has_header and not table.columns:
                check_header(list(chunk.frame.columns))
            table.add(chunk)
            on_progress(position)
        yield table


def _chunks(path: Path, required: Required, options: Options) -> Iterator[tuple[Chunk, bool, int]]:
    try:
        if path.exists() and not path.is_file():
            raise InputError("it is a pipe or a device. Save its content to a file first.")
        with ExitStack() as stack:
            file = stack.enter_context(open(path, "rb"))
            chunks, has_header = _by_format(file, path.name, required, options, stack)
            names = set[str]()
            for chunk in chunks:
                names.update(chunk.frame.columns)
                check_width(len(names))
                yield chunk, has_header, file.tell()
    except (*_DAMAGE, pyarrow.ArrowException) as error:
        raise InputError(f"Cannot read {path}: {str(error).strip()}") from None


def _by_format(
    file: io.BufferedReader, name: str, required: Required, options: Options, stack: ExitStack
) -> tuple[Iterator[Chunk], bool]:
    """The chunks, and whether the first has all the columns."""
    content, name = opening.unpack(file, name, stack)
    start = content.peek(4)[:4]
    if start == _OLD_EXCEL_MAGIC:
        raise InputError("it is an xls workbook, or one with a password. Save it as xlsx or CSV.")
    if start in (parquet.MAGIC, sheets.MAGIC):
        whole = file if content is file else opening.on_disk(content, stack)
        return parquet.read(whole) if start == parquet.MAGIC else sheets.read(whole, required, options.sheet), True
    if layout := movielens.LAYOUTS.get(name):
        return movielens.read(opening.text_lines(content, options.encoding or movielens.ENCODING, stack), layout), True
    lines = opening.text_lines(content, options.encoding, stack)
    if name.endswith(_JSON_ENDINGS) or start.startswith(b"{"):
        return json_lines.read(lines), False
    return delimited.read(lines, required), True
