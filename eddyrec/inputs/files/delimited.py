"""CSV, with any usual separator."""

import csv
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice

from eddyrec.errors import InputError
from eddyrec.inputs.files import grids
from eddyrec.inputs.files.chunks import CELL_BYTES, Chunk
from eddyrec.inputs.files.names import Required

_SEPARATORS = (",", ";", "\t", "|")


def read(lines: Iterator[str], required: Required) -> Iterator[Chunk]:
    top = list(islice(lines, grids.HEADER_LINES))
    separator = max(_SEPARATORS, key=lambda own: _likeness(top, own, required))
    at = grids.find_header([(0, _loosely(line, separator), 0) for line in top], required)
    rows = _rows(chain(top[at:], lines), separator, at)
    header, first = next(rows)[1], list(islice(rows, grids.HEADER_LINES))
    for chunk in grids.chunks(header, chain(first, rows), text=True, padded_to=grids.usual_width(first)):
        yield chunk._replace(separator=separator)


def _likeness(top: list[str], separator: str, required: Required) -> tuple[int, int, int]:
    """With this separator: how many required columns the best line names, how many lines split, and all cells."""
    rows = [_loosely(line, separator) for line in top]
    named = max((grids.likeness(cells, required)[0] for cells in rows), default=0)
    return named, sum(len(cells) > 1 for cells in rows), sum(map(len, rows))


def _loosely(line: str, separator: str) -> list[str]:
    with suppress(csv.Error):
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    return line.split(separator)


def _rows(lines: Iterator[str], separator: str, number: int) -> Iterator[grids.Row]:
    """`number` lines come before `lines`."""
    taken: list[str] = []

    def feed() -> Iterator[str]:
        """The line in hand, and the next ones for as long as a quote stays open."""
        yield taken[0]
        while taken[-1]:
            taken.append(next(lines, ""))
            yield taken[-1]

    for line in lines:
        number += 1
        if '"' not in line:
            cells = line.split(separator)
            yield number, cells, len(line) + CELL_BYTES * len(cells)
            continue
        taken[:] = [line]
        try:
            cells = next(csv.reader(feed(), delimiter=separator, skipinitialspace=True, strict=True))
        except csv.Error as error:
            # Read loosely, an open quote would swallow the rows after it.
            if len(taken) > 1 or "limit" in str(error):
                raise InputError(
                    f"line {number:,} opens a quote that is not closed at the end of a cell, "
                    f"within {csv.field_size_limit():,} characters."
                ) from None
            cells = _loosely(line, separator)
        yield number, cells, sum(map(len, taken)) + CELL_BYTES * len(cells)
        number += len(taken) - 1
