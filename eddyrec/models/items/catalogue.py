"""What is known about items apart from their events: their traits, until when they may be listed, and whether new."""

import numpy as np

from eddyrec.models.arrays import HIDDEN, ItemUpdates, Ragged, keys_of, trait_keys
from eddyrec.models.clock import Clock
from eddyrec.models.jit import kernel
from eddyrec.models.tables import FREE, TOUCHED, Memory

MAX_TRAITS = 32  # of one item
MAX_ATTRIBUTES = 32  # that are told apart; further ones count as one
_NEWEST_OF_A_TRAIT = 8
_NEWEST = 64
_KIN_TRAITS = 4

# The stream's time and count of events when an item was listed; zero if that was before any event, or it has had one.
_DEBUT = np.dtype([("ts", "<i8"), ("learned", "<i8")])


class Catalogue:
    """A trait is one value or word of one attribute, such as genres = comedy."""

    def __init__(self, memory: Memory) -> None:
        self._items = memory.items
        self.closes = memory.items.column("closes", np.int64)
        # The number of batches of updates so far, and for each item that number when its attributes last changed.
        self.revision = memory.array("catalogue.revision", np.zeros(1, np.int64))
        self.revised = memory.items.column("revised", np.int64)
        self.revised.outlives_row = True
        self.updates = memory.array("catalogue.updates", np.zeros(1, np.int64))
        self.listed, self.touched = memory.items.column("listed", np.bool_), memory.items.column(TOUCHED, np.uint32)
        self.item_traits = memory.items.column("traits", np.dtype([("rows", "<i4", (MAX_TRAITS,)), ("count", "<i4")]))
        self.traits = memory.table("traits")
        self.names = self.traits.column("name", object)
        self.holders = self.traits.column("holders", np.int64)  # how many items have the trait
        self._fields = memory.table("attributes")
        self.trait_fields = self.traits.column("attribute", np.int32)
        self.debuts = memory.items.column("debut", _DEBUT)
        # Item rows plus one, newest first.
        self.trait_debuts = self.traits.column("debuts", np.dtype([("items", "<i4", (_NEWEST_OF_A_TRAIT,))]))
        self._newest = memory.array("debuts", np.zeros(_NEWEST, np.int32))
        self._clock, self._learned = Clock(memory), memory.array("learned", np.zeros(1, np.int64))

    @property
    def attributes(self) -> int:
        return max(min(self._fields.size, MAX_ATTRIBUTES), 1)

    def traits_of(self, items: np.ndarray) -> Ragged:
        """The trait rows of these items; none for -1."""
        return Ragged(*_traits_of(self.item_traits.values, np.ascontiguousarray(items, np.int32)))

    def kin(self, item: int, most: int) -> np.ndarray:
        """Up to `most` items for each of the rarest traits that `item` shares with any. It may scan the catalogue."""
        traits = self.traits_of(np.array([item])).values
        traits = traits[self.holders.values[traits] > 1]
        rarest = traits[np.argsort(self.holders.values[traits], kind="stable")[:_KIN_TRAITS]]
        wanted = np.minimum(self.holders.values[rarest], most)
        return _holders(self.item_traits.values[: self._items.size], rarest, wanted)

    def newest(self) -> np.ndarray:
        """The items that were listed last, before they had events."""
        return self._newest[self._newest > 0] - 1

    def update(self, updates: ItemUpdates) -> None:
        unknown = self._items.find(keys := keys_of(updates.item_ids)) < 0
        new = (added := self._items.add(keys, updates.item_ids))[unknown]
        rows = added.tolist()
        self.updates += len(rows)
        self.listed.values[rows], self.listed.changed[rows] = updates.listed, True
        self.closes.values[rows], self.closes.changed[rows] = updates.closes, True
        latest = {row: traits for row, traits in zip(rows, updates.traits, strict=True) if traits is not None}
        names = [name for traits in latest.values() for name in traits]
        found = self.traits.add(trait_keys(names), names)
        fields = self._fields.add(keys_of(field for field, _ in names))
        self.trait_fields.values[found], self.trait_fields.changed[found] = np.minimum(fields, MAX_ATTRIBUTES - 1), True
        changed = np.array(list(latest), np.int64)
        self.revision += bool(latest)
        self.revised.values[changed], self.revised.changed[changed] = self.revision, True
        own = self.item_traits.values[changed]
        self._count(own["rows"][np.arange(MAX_TRAITS) < own["count"][:, None]], -1)
        self._count(found, 1)
        own["rows"], own["count"] = 0, [len(traits) for traits in latest.values()]
        own["rows"][np.arange(MAX_TRAITS) < own["count"][:, None]] = found
        self.item_traits.values[changed], self.item_traits.changed[changed] = own, True
        if self._learned[0]:
            self._introduce(np.unique(new))
        touched = np.array(list(dict.fromkeys(rows)), np.int64)
        self._index(touched[(self.debuts.values["learned"][touched] > 0) & (self.closes.values[touched] != HIDDEN)])

    def retire(self, items: np.ndarray) -> None:
        """Free the rows of these items, and of the traits that nothing has any more."""
        self._count(self.traits_of(items).values, -1)
        unheld = (self.holders.values == 0) & (self.traits.keys.values != FREE)
        self.traits.free(np.flatnonzero(unheld[: self.traits.size]))
        self._items.free(items)
        self.revision += 1
        self.closes.values[items], self.revised.values[items], self.revised.changed[items] = HIDDEN, self.revision, True

    def _introduce(self, items: np.ndarray) -> None:
        self.debuts.values[items], self.debuts.changed[items] = (self._clock.now, self._learned[0]), True
        self._newest[:] = np.append(items[::-1] + 1, self._newest)[:_NEWEST]

    def _index(self, items: np.ndarray) -> None:
        traits = self.traits_of(items)
        _push(
            self.trait_debuts.values,
            traits.values,
            items.repeat(traits.lengths),
            self.debuts.values,
            self.closes.values,
        )
        self.trait_debuts.changed[traits.values] = True

    def _count(self, traits: np.ndarray, change: int) -> None:
        np.add.at(self.holders.values, traits, change)
        self.holders.changed[traits] = True


@kernel
def _traits_of(traits: np.ndarray, items: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    starts = np.zeros(len(items) + 1, np.int64)
    for n, item in enumerate(items):
        starts[n + 1] = starts[n] + traits[item]["count"] * (item >= 0)
    rows = np.empty(starts[-1], np.int32)
    for n, item in enumerate(items):
        for k in range(starts[n + 1] - starts[n]):
            rows[starts[n] + k] = traits[item]["rows"][k]
    return rows, starts


@kernel
def _holders(traits: np.ndarray, sought: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The newest `wanted[n]` holders of each trait `sought[n]`."""
    found, count = np.empty(wanted.sum(), np.int32), 0
    for item in range(len(traits) - 1, -1, -1):
        if count == len(found):
            break
        for k in range(traits[item]["count"]):
            for n in range(len(sought)):
                if traits[item]["rows"][k] == sought[n] and wanted[n]:
                    found[count], count = item, count + 1
                    wanted[n] -= 1
    return found[:count]


@kernel
def _push(rings: np.ndarray, traits: np.ndarray, items: np.ndarray, debuts: np.ndarray, closes: np.ndarray) -> None:
    """Put each item first. The others move up to the first place that is free, or whose item has no use for it."""
    for n, trait in enumerate(traits):
        ring, moved = rings[trait]["items"], items[n] + 1
        if (ring == moved).any():
            continue
        for place in range(len(ring)):
            ring[place], moved = moved, ring[place]
            if moved == 0 or closes[moved - 1] == HIDDEN or debuts[moved - 1]["learned"] == 0:
                break
