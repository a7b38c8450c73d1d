"""An index of the exact values of items' attributes, for the rules of a request. Only those who serve keep one."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from eddyrec.models.jit import kernel


class Values(NamedTuple):
    """Values of one attribute. An item has as many entries as it has values."""

    items: np.ndarray  # rows
    keys: np.ndarray
    numbers: np.ndarray  # NaN unless the value is a number or a date


class Clause(NamedTuple):
    """Holds for an item whose `field` has a value among `keys`, or from `low` to `high`; with `negated`, has none."""

    field: str
    keys: tuple[int, ...] = ()
    low: float = np.inf
    high: float = -np.inf
    negated: bool = False


class _Field:
    """Entries are only ever added. One counts while its stamp is its item's, and goes when room runs short."""

    def __init__(self) -> None:
        self._columns = [np.empty(0, kind) for kind in (np.int32, np.int64, np.float64, np.int32)]
        self._size = 0

    @property
    def columns(self) -> list[np.ndarray]:
        """Items, keys, numbers and stamps."""
        return [column[: self._size] for column in self._columns]

    def add(self, values: Values, stamps: np.ndarray) -> None:
        added = len(values.items)
        if self._size + added > len(self._columns[0]):
            kept = np.flatnonzero(stamps[self.columns[0]] == self.columns[-1])
            room = np.empty(len(kept) // 2 + added)
            self._columns = [np.concatenate([own[kept], np.zeros_like(room, own.dtype)]) for own in self._columns]
            self._size = len(kept)
        for column, new in zip(self._columns, (*values, stamps[values.items]), strict=True):
            column[self._size : self._size + added] = new
        self._size += added


class Facets:
    """A clause costs one pass over the values of its field."""

    def __init__(self) -> None:
        self._fields: dict[str, _Field] = {}
        self._stamps = np.zeros(0, np.int32)

    def replace(self, items: np.ndarray, fields: Mapping[str, Values]) -> None:
        """`items` now have these values, and no others."""
        if (missing := items.max(initial=-1) + 1 - len(self._stamps)) > 0:
            self._stamps = np.append(self._stamps, np.zeros(max(missing, len(self._stamps)), np.int32))
        self._stamps[items] += 1
        for name, values in fields.items():
            self._fields.setdefault(name, _Field()).add(values, self._stamps)

    def matching(self, clauses: Sequence[Clause], size: int) -> np.ndarray:
        """For each of `size` rows, whether all of `clauses` hold."""
        mask = np.ones(size, np.bool_)
        for clause in clauses:
            hits, keys = np.zeros(size, np.bool_), np.sort(np.array(clause.keys, np.int64))
            if field := self._fields.get(clause.field):
                items, own, numbers, stamps = field.columns
                _match(items, own, numbers, stamps, self._stamps, keys, float(clause.low), float(clause.high), hits)
            mask &= ~hits if clause.negated else hits
        return mask

    def keys_at(self, name: str, items: np.ndarray, marks: np.ndarray) -> list[list[int]]:
        """The keys of the values that each of these distinct items has in one field."""
        found: list[list[int]] = [[] for _ in items]
        if field := self._fields.get(name):
            rows, keys, _, stamps = field.columns
            marks[items] = np.arange(1, len(items) + 1)
            entries = _marked(rows, stamps, self._stamps, marks)
            for place, key in zip(marks[rows[entries]].tolist(), keys[entries].tolist(), strict=True):
                found[place - 1].append(key)
            marks[items] = 0
        return found


@kernel
def _match(
    items: np.ndarray,
    keys: np.ndarray,
    numbers: np.ndarray,
    stamps: np.ndarray,
    current: np.ndarray,
    wanted: np.ndarray,
    low: float,
    high: float,
    hits: np.ndarray,
) -> None:
    if low <= high:
        for n in range(len(items)):
            hits[items[n]] |= (low <= numbers[n]) & (numbers[n] <= high) & (stamps[n] == current[items[n]])
    sieve = np.zeros(4096, np.bool_)
    for key in wanted:
        sieve[key & 4095] = True
    for n in range(len(items) if len(wanted) else 0):
        if sieve[keys[n] & 4095] and stamps[n] == current[items[n]]:
            hits[items[n]] |= wanted[min(np.searchsorted(wanted, keys[n]), len(wanted) - 1)] == keys[n]


@kernel
def _marked(items: np.ndarray, stamps: np.ndarray, current: np.ndarray, marks: np.ndarray) -> np.ndarray:
    return np.array([n for n in range(len(items)) if marks[items[n]] and stamps[n] == current[items[n]]], np.int64)
