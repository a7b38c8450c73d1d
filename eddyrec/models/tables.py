"""Where shared models keep their numbers: growing tables that know which rows changed, and small whole arrays."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from eddyrec.models.arrays import objects
from eddyrec.models.jit import kernel, lean_kernel, mix

FREE = -(2**63)  # the key of a row that is waiting to be used again
TOUCHED = "touched"  # the column, in tables whose rows expire, of when each was last used, in Unix seconds
_FIRST_CAPACITY = 256


class Column:
    """One value for each row of a table, zero at first. Whoever writes a row sets its flag in `changed`."""

    def __init__(self, dtype: DTypeLike, capacity: int) -> None:
        self.values = np.zeros(capacity, dtype)
        self.outlives_row = False  # it keeps its value when the row is freed
        self.changed = np.zeros(capacity, np.bool_)

    def grow(self, capacity: int) -> None:
        values, changed = self.values, self.changed
        self.values, self.changed = np.zeros(capacity, values.dtype), np.zeros(capacity, np.bool_)
        self.values[: len(values)], self.changed[: len(changed)] = values, changed


class Table:
    """Rows found by a 64-bit key, numbered in order of arrival. A row keeps its number until it is freed."""

    def __init__(self) -> None:
        self.size = 0
        self.columns: dict[str, Column] = {}
        self.index = np.full(2 * _FIRST_CAPACITY, -1, np.int32)  # open addressing
        self._stale = 0  # entries of the index whose rows have other keys by now
        self._free: np.ndarray | None = None
        self.keys = self.column("key", np.int64)

    @classmethod
    def of(cls, keys: np.ndarray) -> "Table":
        """A table that finds the place of each of these distinct keys."""
        table = cls()
        table.add(keys)
        return table

    @property
    def capacity(self) -> int:
        return len(self.index) // 2

    @property
    def count(self) -> int:
        """How many rows are in use."""
        return self.size - len(self._free_rows())

    def column(self, name: str, dtype: DTypeLike) -> Column:
        if name not in self.columns:
            self.columns[name] = Column(dtype, self.capacity)
        return self.columns[name]

    def find(self, keys: np.ndarray) -> np.ndarray:
        """The row of each key, or -1."""
        return _find_all(self.index, self.keys.values, np.ascontiguousarray(keys).reshape(-1)).reshape(keys.shape)

    def add(self, keys: np.ndarray, names: Sequence[object] | np.ndarray | None = None) -> np.ndarray:
        """The row of each key, new where needed. New rows get their entry of `names` in the column "name"."""
        keys = np.ascontiguousarray(keys)
        rows = self.find(keys)
        missing = (rows < 0).nonzero()[0]
        if len(missing):
            firsts = np.sort(missing[np.unique(keys[missing], return_index=True)[1]])
            reused, self._free = np.split(self._free_rows(), [len(firsts)])
            new = np.append(reused, self.size + np.arange(len(firsts) - len(reused)))
            self.reserve(size := self.size + len(firsts) - len(reused))
            if len(reused):
                self._blank(reused)
            self.keys.values[new], self.keys.changed[new] = keys[firsts], True
            if names is not None:
                column = self.columns["name"]
                column.values[new], column.changed[new] = objects([names[n] for n in firsts.tolist()]), True
            self._enter_again(reused)
            _enter(self.index, self.keys.values, np.arange(self.size, size))
            self.size, rows[missing] = size, self.find(keys[missing])
        return rows

    def free(self, rows: np.ndarray) -> None:
        """Blank these rows, for later keys to use. Whatever points to them must be dropped too."""
        self._blank(rows)
        self.keys.values[rows], self._free = FREE, None

    def reserve(self, rows: int) -> None:
        """Make room for this many rows."""
        if rows > self.capacity:
            capacity = 1 << (rows - 1).bit_length()
            for column in self.columns.values():
                column.grow(capacity)
            self._index_all(capacity)

    def loaded(self, size: int, rekeyed: np.ndarray) -> None:
        """Take in keys that were written directly: those of the rows `rekeyed`, and of new rows up to `size`."""
        self._enter_again(rekeyed)
        _enter(self.index, self.keys.values, np.arange(self.size, size))
        self.size, self._free = size, None

    def _free_rows(self) -> np.ndarray:
        if self._free is None:
            self._free = np.flatnonzero(self.keys.values[: self.size] == FREE)
        return self._free

    def _blank(self, rows: np.ndarray) -> None:
        for column in self.columns.values():
            if not column.outlives_row:
                blank = "" if column.values.dtype == object else np.zeros(1, column.values.dtype)
                column.values[rows], column.changed[rows] = blank, True

    def _enter_again(self, rows: np.ndarray) -> None:
        self._stale += len(rows)
        if self._stale > self.capacity // 4:
            self._index_all(self.capacity)
        elif len(rows):
            _enter(self.index, self.keys.values, rows)

    def _index_all(self, capacity: int) -> None:
        self.index, self._stale = np.full(2 * capacity, -1, np.int32), 0
        _enter(self.index, self.keys.values, np.arange(self.size))


class Memory:
    """All that the shared models have learned. Saving and replicating it needs no knowledge of any model."""

    def __init__(self) -> None:
        self.tables: dict[str, Table] = {}
        self.arrays: dict[str, np.ndarray] = {}
        self.fitted: dict[str, Any] = {}  # the serving version of each trained model, which is stored apart
        self.items = self.table("items")
        self.item_ids = self.items.column("name", object)
        self.erased = self.table("erased")  # users' keys
        self._marks = np.zeros((2, 0), np.int32)

    def table(self, name: str) -> Table:
        if name not in self.tables:
            self.tables[name] = Table()
        return self.tables[name]

    def array(self, name: str, first: np.ndarray) -> np.ndarray:
        """A small array that is saved whole. Change it in place."""
        return self.arrays.setdefault(name, first)

    def marks(self, number: int = 0) -> np.ndarray:
        """One of two scratch spaces with a zero for each item row. A kernel that uses it puts the zeros back."""
        if self._marks.shape[1] < self.items.capacity:
            self._marks = np.zeros((2, self.items.capacity), np.int32)
        return self._marks[number]


@lean_kernel
def _find(index: np.ndarray, keys: np.ndarray, key: int) -> int:
    place = mix(0, key) & (len(index) - 1)
    while index[place] >= 0 and keys[index[place]] != key:
        place = (place + 1) & (len(index) - 1)
    return index[place]


@kernel
def _find_all(index: np.ndarray, keys: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    rows = np.empty(len(wanted), np.int32)
    for n in range(len(wanted)):
        rows[n] = _find(index, keys, wanted[n])
    return rows


@lean_kernel
def _enter(index: np.ndarray, keys: np.ndarray, rows: np.ndarray) -> None:
    for row in rows:
        if keys[row] != FREE:
            place = mix(0, keys[row]) & (len(index) - 1)
            while index[place] >= 0:
                place = (place + 1) & (len(index) - 1)
            index[place] = row
