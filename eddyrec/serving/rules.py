"""Which items pass a filter. Values match whatever their case, and "4.50" is 4.5, as a file may spell it."""

import math
import re
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec
import numpy as np
from xxhash import xxh3_64_intdigest

from eddyrec.errors import InputError
from eddyrec.inputs import values
from eddyrec.inputs.requests import MAX_VALUE_LENGTH, Condition, Filter
from eddyrec.models.items.facets import Clause, Facets, Values
from eddyrec.models.online.popularity import most_popular
from eddyrec.models.ranking.ensemble import Ensemble
from eddyrec.stages.catalogue import ReadRecords, attributes_of

_NUMBER = re.compile(r"-?[0-9]{1,18}(\.[0-9]+)?")
_DATE = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}")
_RECORDS_AT_ONCE = 5000
_POPULAR = 2000
_CACHED_BYTES = 128 << 20


class Matches(NamedTuple):
    bits: np.ndarray  # one for each item row, the lowest first
    popular: np.ndarray  # the rows of the most popular of them, in order

    def holds(self, rows: np.ndarray) -> np.ndarray:
        return np.asarray(self.bits[rows >> 3] >> (rows & 7) & 1, np.bool_)


@lru_cache(maxsize=100_000, typed=True)
def _facet(value: str | float | bool) -> tuple[int, float]:
    """The key of a value, and the number that it stands for in a range."""
    spelled, number = values.text(value).strip(), math.nan
    if isinstance(value, float) or _NUMBER.fullmatch(spelled):
        number = float(spelled)
        spelled = values.text(number) if "." in spelled else spelled
    elif _DATE.match(spelled) and math.isfinite(seconds := values.seconds(spelled)):
        number = seconds
    return xxh3_64_intdigest(spelled.casefold().encode()) >> 1, number


def clauses_of(wanted: Filter) -> tuple[Clause, ...]:
    def keys(given: Iterable[Any]) -> tuple[int, ...]:
        return tuple(_facet(value)[0] for value in given)

    clauses = []
    for name, given in wanted.items():
        field = name.lower()
        own = given if isinstance(given, Condition) else Condition(given if isinstance(given, list) else [given])
        if own.any is not None:
            clauses.append(Clause(field, keys(own.any)))
        clauses += [Clause(field, (key,)) for key in keys(own.all)]
        if own.none:
            clauses.append(Clause(field, keys(own.none), negated=True))
        if own.min is not None or own.max is not None:
            clauses.append(Clause(field, (), _bound(name, own.min, -math.inf), _bound(name, own.max, math.inf)))
    return tuple(clauses)


def _bound(name: str, given: float | str | None, otherwise: float) -> float:
    if math.isnan(number := otherwise if given is None else _facet(given)[1]):
        raise InputError(f"The range of {name!r:.60} must be in numbers or ISO 8601 dates, not {given!r:.60}.")
    return number


class Index:
    """The facets of an ensemble's items. It is built when a rule first needs it, and then follows the catalogue."""

    def __init__(self, ensemble: Ensemble, read: ReadRecords, stored: Callable[[], float] = lambda: math.inf) -> None:
        """`stored` says how many updates the records reflect. Around a crash, the ensemble may be ahead of them."""
        self.ensemble, self._read, self._stored, self._built = ensemble, read, stored, False
        self._facets, self._revision = Facets(), 0
        self._cache: OrderedDict[tuple[Clause, ...], Matches] = OrderedDict()
        self._cached_for = (0, 0, 0)
        self.paused = False  # while a checkpoint is half applied, the revision is ahead of the rows

    def matches(self, clauses: tuple[Clause, ...]) -> Matches:
        self.follow()
        items = self.ensemble.memory.items
        # Popularity shifts slowly, and what is rising comes from the models' own offers.
        if (state := (self._revision, items.capacity, self.ensemble.learned // items.capacity)) != self._cached_for:
            self._cache, self._cached_for = OrderedDict(), state
        if clauses not in self._cache:
            mask = self._facets.matching(clauses, items.capacity)
            self._cache[clauses] = Matches(
                np.packbits(mask, bitorder="little"), most_popular(self.ensemble.memory, mask, _POPULAR)
            )
            if len(self._cache) * (items.capacity // 8 + 4 * _POPULAR) > _CACHED_BYTES:
                self._cache.popitem(last=False)
        self._cache.move_to_end(clauses)
        return self._cache[clauses]

    def keys_at(self, field: str, items: np.ndarray) -> list[list[int]]:
        self.follow()
        return self._facets.keys_at(field, items, self.ensemble.memory.marks())

    def follow(self) -> None:
        catalogue, memory = self.ensemble.catalogue, self.ensemble.memory
        if self._revision == catalogue.revision[0]:
            return
        if (early := self.paused or self._stored() < catalogue.updates[0]) and self._built:
            return
        changed = np.flatnonzero(catalogue.revised.values[: memory.items.size] > self._revision)
        for low in range(0, len(changed), _RECORDS_AT_ONCE):
            rows = changed[low : low + _RECORDS_AT_ONCE]
            self._facets.replace(rows, _values(rows.tolist(), self._read(memory.item_ids.values[rows].tolist())))
        self._cached_for = (0, 0, 0)
        self._built = True
        if not early:
            self._revision = int(catalogue.revision[0])


def _values(rows: list[int], records: Iterable[bytes | None]) -> dict[str, Values]:
    found: dict[str, list[tuple[int, int, float]]] = defaultdict(list)
    for row, record in zip(rows, records, strict=True):
        for field, value in attributes_of(msgspec.json.decode(record) if record else {}).items():
            parts = value.split("|") if type(value) is str else value if type(value) is list else (value,)
            found[field.lower()] += [
                (row, *_facet(part))
                for part in parts
                if (len(part) <= MAX_VALUE_LENGTH if type(part) is str else isinstance(part, int | float))
            ]
    tables = {field: np.array(entries, "i4, i8, f8") for field, entries in found.items()}
    return {field: Values(table["f0"], table["f1"], table["f2"]) for field, table in tables.items()}
