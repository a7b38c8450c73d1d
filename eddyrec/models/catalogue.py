"""What is known about items apart from their events: their traits, and whether they are hidden."""

import numpy as np

from eddyrec.models.arrays import ItemUpdates, keys_of
from eddyrec.models.tables import Memory

MAX_TRAITS = 32  # of one item


class Catalogue:
    """A trait is one value or word of one attribute, such as genres = comedy."""

    def __init__(self, memory: Memory) -> None:
        self._items = memory.items
        self.hidden = memory.items.column("hidden", np.bool_)
        self.item_traits = memory.items.column("traits", np.dtype([("rows", "<i4", (MAX_TRAITS,)), ("count", "<i4")]))
        self.traits = memory.table("traits")
        self.names = self.traits.column("name", object)
        self.holders = self.traits.column("holders", np.int64)  # how many items have the trait

    def update(self, updates: ItemUpdates) -> None:
        rows = self._items.add(keys_of(updates.item_ids), updates.item_ids).tolist()
        for row, hidden in zip(rows, updates.hidden, strict=True):
            if hidden is not None:
                self.hidden.values[row], self.hidden.changed[row] = hidden, True
        latest = {row: traits for row, traits in zip(rows, updates.traits, strict=True) if traits is not None}
        names = [name for traits in latest.values() for name in traits]
        found = self.traits.add(keys_of(f"{field}\0{value}" for field, value in names), names)
        changed = np.array(list(latest), np.int64)
        own = self.item_traits.values[changed]
        self._count(own["rows"][np.arange(MAX_TRAITS) < own["count"][:, None]], -1)
        self._count(found, 1)
        own["rows"], own["count"] = 0, [len(traits) for traits in latest.values()]
        own["rows"][np.arange(MAX_TRAITS) < own["count"][:, None]] = found
        self.item_traits.values[changed], self.item_traits.changed[changed] = own, True

    def _count(self, traits: np.ndarray, change: int) -> None:
        np.add.at(self.holders.values, traits, change)
        self.holders.changed[traits] = True
