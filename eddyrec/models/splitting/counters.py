"""Streaming counters: for each item, a histogram of rating levels overall and under each condition."""

import numpy as np

from eddyrec.models.arrays import COUNTER, UNRATED, Ragged, level_of
from eddyrec.models.items.conditions import Conditions
from eddyrec.models.jit import kernel, lean_kernel, mix
from eddyrec.models.tables import Memory

MAX_CELLS = 8_000_000
RATINGS, CLICKS = range(2)

# Condition -1 counts all of an item's events. An item's cells are chained by `earlier`, a row plus one.
_CELL = np.dtype([("item", "<i4"), ("condition", "<i4"), ("level", "<i4"), ("events", "<u4"), ("earlier", "<i4")])
_ITEM = np.dtype([("latest", "<i4"), ("events", "<u4", (2,))])


class ItemCounters:
    """The other side of a condition is the difference of two histograms, so every criterion follows from these."""

    def __init__(self, memory: Memory) -> None:
        self._memory, self._conditions = memory, Conditions(memory)
        self._table = memory.table("context_cells")
        self._cells, self.items = self._table.column("counts", _CELL), memory.items.column("context_cells", _ITEM)
        self._clicks = self._conditions.table.column("clicks", np.int64)
        self._all_clicks = memory.array("context_cells.clicks", np.zeros(1, np.int64))

    def count(self, steps: np.ndarray, conditions: np.ndarray) -> None:
        keys, cells = _cells_of(steps, conditions)
        rows = self._table.add(keys) if self._table.count < MAX_CELLS else self._table.find(keys)
        columns = [array for own in (self._cells, self.items, self._clicks) for array in (own.values, own.changed)]
        _count(rows, cells, self._all_clicks, *columns)

    def retire(self, gone: np.ndarray) -> None:
        self._table.free(_chains(self._cells.values, self.items.values["latest"][gone])[0])

    def ratings(self, items: np.ndarray) -> Ragged:
        """COUNTER rows for each item, as a user has them."""
        return self._counters(*self._cells_of(items))

    def clicks(self, items: np.ndarray, least: int) -> Ragged:
        """The same for unrated events, where level 100 is a click on the item and level 0 one on any other."""
        cells, owners = self._cells_of(items)[:2]
        kept = (cells["level"] == UNRATED) & (cells["events"] >= least)
        cells, owners = cells[kept].repeat(2), owners[kept].repeat(2)
        totals = np.where(cells["condition"] < 0, self._all_clicks, self._clicks.values[cells["condition"]])
        cells["level"][::2], cells["level"][1::2], cells["events"][1::2] = 100, 0, (totals - cells["events"])[1::2]
        return self._counters(cells, owners, len(items))

    def histograms(self) -> dict[tuple[str, tuple[str, str] | None, float | None], int]:
        """Events by (item id, condition or None for all, rating level or None for unrated)."""
        return {
            (
                self._memory.item_ids.values[item],
                None if condition < 0 else tuple(self._conditions.names.values[condition]),
                None if level == UNRATED else level / 100,
            ): events
            for item, condition, level, events, _ in self._cells.values[: self._table.size].tolist()
            if events
        }

    def _cells_of(self, items: np.ndarray) -> tuple[np.ndarray, np.ndarray, int]:
        rows, owners = _chains(self._cells.values, self.items.values["latest"][items])
        return self._cells.values[rows], owners, len(items)

    def _counters(self, cells: np.ndarray, owners: np.ndarray, items: int) -> Ragged:
        counters = np.empty(len(cells), COUNTER)
        counters["condition"] = np.where(
            cells["condition"] < 0, 0, self._conditions.table.keys.values[cells["condition"]]
        )
        counters["level"], counters["events"] = cells["level"], cells["events"]
        return Ragged(counters, np.searchsorted(owners, np.arange(items + 1)))


@kernel
def _cells_of(steps: np.ndarray, conditions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    cells = np.zeros(len(steps) + (conditions >= 0).sum(), _CELL)
    keys, filled = np.empty(len(cells), np.int64), 0
    for event in range(len(steps)):
        item, level = steps[event]["item"], level_of(steps[event]["rating"])
        for n in range(-1, conditions.shape[1]):
            condition = -1 if n < 0 else conditions[event, n]
            if n < 0 or condition >= 0:
                cells[filled]["item"], cells[filled]["condition"], cells[filled]["level"] = item, condition, level
                keys[filled] = mix(mix(item, condition), level)
                filled += 1
    return keys, cells


@lean_kernel
def _count(
    rows: np.ndarray,
    cells: np.ndarray,
    all_clicks: np.ndarray,
    counts: np.ndarray,
    changed: np.ndarray,
    items: np.ndarray,
    items_changed: np.ndarray,
    clicks: np.ndarray,
    clicks_changed: np.ndarray,
) -> None:
    for n, row in enumerate(rows):
        cell = cells[n]
        item, clicked = items[cell["item"]], cell["level"] == UNRATED
        if cell["condition"] < 0:
            item["events"][CLICKS if clicked else RATINGS] += 1
            all_clicks[0] += clicked
            items_changed[cell["item"]] = True
        elif clicked:
            clicks[cell["condition"]] += 1
            clicks_changed[cell["condition"]] = True
        if row >= 0:
            if not counts[row]["events"]:
                counts[row] = cell
                counts[row]["earlier"], item["latest"] = item["latest"], row + 1
            counts[row]["events"] += 1
            changed[row] = True


@kernel
def _chains(cells: np.ndarray, latest: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    rows, owners = [0][:0], [0][:0]
    for owner in range(len(latest)):
        link = latest[owner]
        while link:
            rows.append(link - 1)
            owners.append(owner)
            link = cells[link - 1]["earlier"]
    return np.array(rows), np.array(owners)
