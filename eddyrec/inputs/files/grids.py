"""Rows of cells under a header, as in CSV and in spreadsheets."""

from collections.abc import Iterable, Iterator, Sequence
from statistics import mode
from typing import Any

import pandas as pd

from eddyrec.errors import InputError
from eddyrec.inputs.files import names
from eddyrec.inputs.files.chunks import MAX_COLUMNS, Chunk, Fault, batches, check_width

HEADER_LINES = 30  # a title may stand above the header

Row = tuple[int, list[Any], int]  # its line, its cells, and about how many bytes they take


def likeness(cells: Sequence[Any], required: names.Required) -> tuple[int, int]:
    """Greater for a row that is more like the header: how many required columns it names, and whether it is a row."""
    filled = [cell for cell in cells[: MAX_COLUMNS + 1] if str(cell).strip()]
    return names.matches(filled, required), min(len(filled), 2)


def find_header(top: Sequence[Row], required: names.Required) -> int:
    """The index of the first row that is most like the header."""
    if not any(str(cell).strip() for _, cells, _ in top for cell in cells):
        raise InputError("it is empty." if len(top) < HEADER_LINES else f"its first {HEADER_LINES} rows are empty.")
    return max(range(len(top)), key=lambda n: likeness(top[n][1], required))


def usual_width(rows: Sequence[Row]) -> int:
    """Some programs end each row but the header with a separator."""
    return mode(len(cells) for _, cells, _ in rows) if len(rows) > 1 else 0


def chunks(header: Sequence[Any], rows: Iterable[Row], *, text: bool, padded_to: int = 0) -> Iterator[Chunk]:
    """Empty rows go, as do a header that is repeated further down and columns with no name, such as a row index.

    Cells beyond the header refuse their row, unless they are empty and the row is no wider than `padded_to`.
    """
    header, width = [str(cell).strip() for cell in header], len(header)
    check_width(width)
    named = [n for n, name in enumerate(header) if name]
    for lines, table in batches(rows):
        faults = []
        for n in [n for n, cells in enumerate(table) if len(cells) != width]:
            cells = table[n]
            filled = [bool(str(cell).strip()) for cell in cells]
            if any(filled[width:]) or (any(filled) and len(cells) > max(width, padded_to)):
                faults.append(Fault(lines[n], f"too many cells: {len(cells):,}, and the header has {width}", cells))
                cells = []
            table[n] = cells[:width] + [""] * (width - len(cells))
        frame = pd.DataFrame(table, pd.Index(lines, dtype=int), range(width), dtype=object)[named]
        if text:
            frame = pd.DataFrame({n: frame[n].astype("string[pyarrow]").str.strip() for n in named}, frame.index)
        differs = pd.DataFrame({n: frame[n] != header[n] for n in named}, frame.index)
        frame = frame[(frame != "").any(axis=1) & differs.any(axis=1)]
        yield Chunk(frame.set_axis([header[n] for n in named], axis=1), faults)
