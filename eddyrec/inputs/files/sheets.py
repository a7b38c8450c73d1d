"""Excel workbooks."""

import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import date, datetime, time, timedelta
from itertools import islice
from typing import IO, Any
from zipfile import ZipFile

from eddyrec.errors import InputError
from eddyrec.inputs.files import grids
from eddyrec.inputs.files.chunks import CELL_BYTES, Chunk
from eddyrec.inputs.files.names import Required

MAGIC = b"PK\x03\x04"
MAX_SHEETS_BYTES = 1_000_000_000
MAX_SHARED_BYTES = 100_000_000  # all besides the sheets, above all their texts, is held in memory


def read(file: IO[bytes], required: Required, title: str | None) -> Iterator[Chunk]:
    """The sheet called `title`, else the one that has the required columns."""
    from openpyxl import load_workbook  # slow to import

    _check_size(file)
    with _damage(), warnings.catch_warnings(action="ignore"):  # about styles
        book = load_workbook(file, read_only=True, data_only=True, keep_links=False)
    with closing(book):
        sheet = _choose({own.title: own for own in book.worksheets}, required, title)
        top = _top(sheet)
        at = grids.find_header(top, required)
        for chunk in grids.chunks(top[at][1], islice(_rows(sheet), at + 1, None), text=False):
            yield chunk._replace(sheet=sheet.title)


@contextmanager
def _damage() -> Iterator[None]:
    """openpyxl has no exception of its own for that."""
    try:
        yield
    except (LookupError, SyntaxError, TypeError) as error:
        raise InputError(f"the workbook is damaged: {error}") from None


def _check_size(file: IO[bytes]) -> None:
    with ZipFile(file) as archive:
        sizes = {own.filename: own.file_size for own in archive.infolist() if "/media/" not in own.filename}
    if "[Content_Types].xml" not in sizes:
        raise InputError("it is neither an xlsx workbook, nor an archive whose name ends in .zip.")
    sheets = sum(size for name, size in sizes.items() if "/worksheets/" in name)
    shared = sum(sizes.values()) - sheets
    for part, size, limit in (("sheets", sheets, MAX_SHEETS_BYTES), ("texts and styles", shared, MAX_SHARED_BYTES)):
        if size > limit:
            raise InputError(f"its {part} unpack to {size:,} bytes, and the limit is {limit:,}. Save it as CSV.")


def _choose(sheets: dict[str, Any], required: Required, title: str | None) -> Any:
    if title is not None:
        if title not in sheets:
            raise InputError(f"it has no sheet {title!r}; it has: {', '.join(sheets):.200}.")
        return sheets[title]
    likeness = {
        name: max((grids.likeness(cells, required) for _, cells, _ in _top(own)), default=(0, 0))
        for name, own in sheets.items()
    }
    if len(fit := [name for name, (found, _) in likeness.items() if found == len(required)]) > 1:
        raise InputError(f"several sheets have the columns: {', '.join(fit):.200}. Choose one with --sheet.")
    return sheets[max(likeness, key=likeness.__getitem__)]


def _top(sheet: Any) -> list[grids.Row]:
    return list(islice(_rows(sheet), grids.HEADER_LINES))


def _rows(sheet: Any) -> Iterator[grids.Row]:
    sheet.reset_dimensions()  # some programs state them wrongly, which would cut the sheet short
    with _damage():
        for number, row in enumerate(sheet.iter_rows(), 1):
            cells = list(map(_value, row))
            while cells and cells[-1] == "":
                cells.pop()
            yield number, cells, sum(CELL_BYTES + len(str(cell)) for cell in cells)


def _value(cell: Any) -> str | float:
    value = cell.value
    if value is None or cell.data_type == "e":
        return ""
    if isinstance(value, str):
        return value.strip()
    if isinstance(value, datetime) and value.time() == time():
        value = value.date()  # a column of times may follow
    if isinstance(value, date | time | timedelta) or abs(value) >= 2**53:
        return str(value)
    if type(value) is int and len(shown := cell.number_format) > len(str(value)) and not shown.strip("0"):
        return str(value).zfill(len(shown))  # the id is the 007 that the sheet shows
    return value
