"""The item model as named pages of bytes, so that a checkpoint writes only what changed.

`table/T` holds a table's size, `column/T/C/N` the Nth page of a column, and `array/A` a whole small array. Pages are
LZ4 blocks of the raw little-endian values, or of a MessagePack list where the column holds names.
"""

import re
from collections.abc import Iterable, Iterator, Mapping

import lz4.block
import msgspec
import numpy as np

from eddyrec.errors import StateError
from eddyrec.models.arrays import objects
from eddyrec.models.tables import Column, Memory, Table
from eddyrec.state.formats import VERSIONS, check_version

PAGES_PER_TURN = 300
_PAGE_BYTES = 512
_FIRST = re.compile("^array/|/(key|name|closes)/")  # what says which rows there are, and which may be listed


def _page_rows(column: Column) -> int:
    return max(_PAGE_BYTES // column.values.itemsize, 1)


def dump(memory: Memory, *, changed_only: bool) -> dict[str, bytes]:
    """All pages that are not blank, or those that changed since the last such call."""
    pages = {f"array/{name}": lz4.block.compress(array.tobytes()) for name, array in memory.arrays.items()}
    pages["format"] = b"%d" % VERSIONS["model"]
    for table_name, table in memory.tables.items():
        pages[f"table/{table_name}"] = b"%d" % table.size
        for name, column in table.columns.items():
            rows, values, stem = _page_rows(column), column.values[: table.size], f"column/{table_name}/{name}/"
            if changed_only:
                changed = np.flatnonzero(column.changed)
                column.changed[changed] = False
                numbers = np.unique(changed // rows).tolist()
            else:
                numbers = _filled(values, rows)
            if values.dtype == object:
                for number in numbers:
                    names = values[number * rows : (number + 1) * rows].tolist()
                    pages[f"{stem}{number}"] = lz4.block.compress(msgspec.msgpack.encode(names))
            else:
                data, size = values.view(np.uint8).data, rows * values.itemsize
                for number in numbers:
                    pages[f"{stem}{number}"] = lz4.block.compress(data[number * size : (number + 1) * size])
    return pages


def _filled(values: np.ndarray, rows: int) -> list[int]:
    """The numbers of the pages that hold anything. In a wide catalogue, most do not."""
    if values.dtype == object:
        return list(range(-(-len(values) // rows)))
    filled = np.flatnonzero(values.view(np.uint8).reshape(-1, values.itemsize).any(axis=1))
    return list(np.unique(filled // rows).tolist())


def _columns(memory: Memory) -> dict[str, Column]:
    return {
        f"column/{table_name}/{name}": column
        for table_name, table in memory.tables.items()
        for name, column in table.columns.items()
    }


def needed(memory: Memory, pages: Iterable[tuple[str, bytes]]) -> dict[str, bytes]:
    """`pages`, without the columns that `memory` lacks."""
    columns = _columns(memory)
    return {name: page for name, page in pages if name.rpartition("/")[0] in columns or not name.startswith("column/")}


def load(memory: Memory, pages: Mapping[str, bytes]) -> None:
    """Lay `pages` over `memory`. Those of models that are switched off are passed over."""
    for _ in load_in_turns(memory, pages):
        pass


def load_in_turns(memory: Memory, pages: Mapping[str, bytes]) -> Iterator[None]:
    """`load`, with pauses in which `memory` may be read: new rows come first, so no page points to a missing one."""
    if not pages:
        return
    check_version("model", int(pages.get("format", 0)))
    sizes = {name: int(pages.get(f"table/{name}", table.size)) for name, table in memory.tables.items()}
    columns = _columns(memory)

    def lay(names: Iterable[str]) -> None:
        for name in names:
            stem, _, last = name.rpartition("/")
            try:
                if column := columns.get(stem):
                    _load_page(column, int(last) * _page_rows(column), lz4.block.decompress(pages[name]))
                elif stem == "array" and (array := memory.arrays.get(last)) is not None:
                    array[...] = np.frombuffer(lz4.block.decompress(pages[name]), array.dtype).reshape(array.shape)
            except (ValueError, lz4.block.LZ4BlockError) as error:
                raise StateError(f"The stored item model is damaged at {name}: {error}") from error

    first = set(filter(_FIRST.search, pages))
    for name, table in memory.tables.items():
        table.reserve(sizes[name])
    watched = {name: _key_rows(table, f"column/{name}/key/", first) for name, table in memory.tables.items()}
    before = {name: table.keys.values[watched[name]] for name, table in memory.tables.items()}
    lay(first)
    for name, table in memory.tables.items():
        table.loaded(sizes[name], watched[name][table.keys.values[watched[name]] != before[name]])
    rest = list(pages.keys() - first)
    for low in range(0, len(rest), PAGES_PER_TURN):
        yield
        lay(rest[low : low + PAGES_PER_TURN])


def _key_rows(table: Table, stem: str, names: Iterable[str]) -> np.ndarray:
    """The rows that `table` has already, of those whose keys are in the pages `names`."""
    numbers, each = [int(name[len(stem) :]) for name in names if name.startswith(stem)], _page_rows(table.keys)
    rows = (np.array(numbers, np.int64)[:, None] * each + np.arange(each)).ravel()
    return np.asarray(rows[rows < table.size])


def _load_page(column: Column, row: int, data: bytes) -> None:
    if column.values.dtype == object:
        names = msgspec.msgpack.decode(data)
        column.values[row : row + len(names)] = objects(names)
    else:
        low = row * column.values.itemsize
        column.values.view(np.uint8).data[low : low + len(data)] = data
