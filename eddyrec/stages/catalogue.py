"""Changes to the catalogue: from what was asked and what is stored, the new records, and what the models are told."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np

from eddyrec.inputs.events import Refusals
from eddyrec.inputs.items import ITEM_FIELDS, Entry, ItemChange, read_items, traits_of
from eddyrec.inputs.values import MAX_RECORD_BYTES
from eddyrec.models.arrays import HIDDEN, ORIGIN, ItemUpdates

ReadRecords = Callable[[Sequence[str]], Sequence[bytes | None]]


class Revised(NamedTuple):
    """Nothing has been written yet."""

    updates: ItemUpdates  # one for each entry that was not refused
    records: dict[str, bytes | None]  # None for a deleted item
    refusals: Refusals


def revise(entries: Sequence[Entry], read: ReadRecords = lambda item_ids: [None] * len(item_ids)) -> Revised:
    """Doing it again on its own outcome changes nothing."""
    changes, refusals = read_items(entries)
    item_ids = list(dict.fromkeys(change.item for change in changes.values()))
    records, updates = (
        dict(zip(item_ids, read(item_ids), strict=True)),
        ItemUpdates([], [], [], [], np.zeros(0, ORIGIN)),
    )
    for n, change in changes.items():
        before = msgspec.json.decode(stored) if (stored := records[change.item]) else {}
        after = {} if change.deleted else _changed(before, change)
        try:
            record = msgspec.json.encode(after)
        except UnicodeError as error:
            refusals[n] = f"not valid text: {error}"
            continue
        if len(record) > MAX_RECORD_BYTES:
            refusals[n] = f"too large: the item would have {len(record):,} bytes, and the limit is {MAX_RECORD_BYTES:,}"
            continue
        records[change.item] = record if after else None
        updates.item_ids.append(change.item)
        updates.listed.append(not change.deleted)
        updates.traits.append(traits_of(attributes_of(after)) if change.attributes or change.deleted else None)
        updates.closes.append(HIDDEN if after.get("hidden", True) else round(1000 * (after["expires"] or 0)))
    updates.origins = np.zeros(len(updates), ORIGIN)
    return Revised(updates, records, refusals)


def attributes_of(record: Mapping[str, Any]) -> dict[str, Any]:
    return {field: value for field, value in record.items() if field not in ITEM_FIELDS}


def _changed(record: dict[str, Any], change: ItemChange) -> dict[str, Any]:
    attributes = attributes_of(record) if change.merge or not change.attributes else {}
    replaced = set(map(str.lower, change.attributes))
    attributes = {field: value for field, value in attributes.items() if field.lower() not in replaced}
    attributes |= {field: value for field, value in change.attributes.items() if value != []}
    hidden = record.get("hidden", False) if change.hidden is None else change.hidden
    expires = record.get("expires") if change.expires_ms is None else change.expires_ms / 1000 or None
    return {"item": change.item, **attributes, "hidden": hidden, "expires": expires}
