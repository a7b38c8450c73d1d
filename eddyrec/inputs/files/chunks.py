"""What the reader of each format hands over."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, TypeVar

import pandas as pd

from eddyrec.errors import InputError

MAX_COLUMNS = 512
CHUNK_ROWS = 50_000
CHUNK_BYTES = 32 << 20
CELL_BYTES = 60  # what Python needs for a text, besides its letters

Content = TypeVar("Content")


class Fault(NamedTuple):
    """A row that is refused."""

    line: int
    reason: str
    row: object


class Chunk(NamedTuple):
    """Consecutive rows, under the file's own column names. In JSON Lines those vary from chunk to chunk."""

    frame: pd.DataFrame  # indexed by line, the first being 1
    faults: Sequence[Fault] = ()  # rows that are not in `frame`, as they could not be split into its columns
    separator: str = ""
    sheet: str = ""


def batches(rows: Iterable[tuple[int, Content, int]]) -> Iterator[tuple[list[int], list[Content]]]:
    """Groups (line, content, bytes) into a chunk's worth of lines and contents. The last group may be empty."""
    lines, contents, filled = list[int](), list[Content](), 0
    for line, content, size in rows:
        lines.append(line)
        contents.append(content)
        filled += size
        if filled >= CHUNK_BYTES or len(lines) >= CHUNK_ROWS:
            yield lines, contents
            lines, contents, filled = [], [], 0
    yield lines, contents


def check_width(columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise InputError(f"it has {columns:,} columns or more, and the limit is {MAX_COLUMNS}.")
