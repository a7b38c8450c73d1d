"""The events in a file."""

import sys
import time
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from xxhash import xxh3_64

from eddyrec import display
from eddyrec.errors import InputError
from eddyrec.inputs import frames, lines, numbers
from eddyrec.inputs.events import Columns, Refusals, accepted, check
from eddyrec.inputs.files.chunks import Chunk
from eddyrec.inputs.files.columns import pick
from eddyrec.inputs.files.refused import GUEST, RETURN
from eddyrec.inputs.files.sorting import Sorter
from eddyrec.inputs.files.source import Source, unusable_ids
from eddyrec.inputs.records import write_records
from eddyrec.inputs.values import milliseconds
from eddyrec.models.arrays import Events


class _Checked(NamedTuple):
    chunk: Chunk
    columns: Columns
    events: Events
    refusals: Refusals


def sort(source: Source, sorter: Sorter) -> lines.Lines:
    """The valid events in time order. Those with no time come last, a millisecond apart, ending now.

    The numbering covers each event's time and meaning, in the file's order, and does not depend on where chunks end.
    """
    numbering = xxh3_64()
    for chunk, columns, events, refusals in _check(source, round(time.time() * 1000) - source.table.rows + 1):
        written = write_records(columns, events.rows["ts"], np.arange(len(events)))
        source.refused.add(chunk, refusals := lines.too_large(written) | refusals)
        kept = accepted(len(events), refusals)
        places = np.nan_to_num(milliseconds(columns.ts), nan=np.inf)
        sorter.add(zip(places[kept].tolist(), map(written.__getitem__, kept.tolist()), strict=True))
        meaning = [
            places.view(np.int64),
            events.user_keys,
            events.id_keys,
            events.lists,
            events.context.sum(axis=1),
            events.rows["rating"].view(np.int32),
            *(events.rows[field] for field in ("item", "type", "count", "session")),
        ]
        numbering.update(np.column_stack(meaning)[kept].tobytes())
    return lines.Lines(sorter, {}, numbering.intdigest())


def gather(source: Source) -> Events:
    """The valid events in the file's order, for a replay."""
    parts, dated = [], "ts" in source.plan.fields
    if not dated:
        display.err.print("The log has no ts column, so its rows are taken to be in time order.")
    for chunk, columns, events, refusals in _check(source, 0):
        if dated:  # in a replay, an event's time cannot be when it arrives
            refusals = dict.fromkeys(np.flatnonzero(np.isnan(columns.ts)).tolist(), "ts is missing") | refusals
        source.refused.add(chunk, refusals)
        parts.append(events.take(accepted(len(events), refusals)))
    return Events.join(parts)


def _check(source: Source, arrival_ms: int) -> Iterator[_Checked]:
    """If the first row has no time, it is dated `arrival_ms`."""
    plan, spelling, now_s = source.plan, source.spelling("ts"), time.time()
    default_type = source.options.type or ("purchase" if plan.sales else "")
    if plan.sales:
        display.err.print(f"Rows with a positive {display.plain(plan.sales['quantity'])} get the type {default_type}.")
    unread, any_time = None, False
    for chunk in source.chunks():
        series, size = plan.field_series(chunk.frame), len(chunk.frame)
        columns = frames.read_series(series, pick(chunk.frame, plan.others), spelling, size)
        any_time = any_time or bool(np.isfinite(columns.ts).any())
        if unread is None and (faulty := np.isinf(columns.ts)).any():
            unread = columns.given("ts", int(faulty.argmax()))
        if default_type:
            columns.type = [own or default_type for own in columns.type]
        # A replay keeps every event, so it should hold each id's text once.
        columns.user, columns.item = list(map(sys.intern, columns.user)), list(map(sys.intern, columns.item))
        events, refusals = check(columns, arrival_ms + np.arange(size), now_s)
        refusals |= unusable_ids("item", series["item"]) | unusable_ids("user", series["user"])
        if plan.sales:
            refusals |= {n: GUEST for n in refusals if not columns.user[n] and columns.item[n]}
            refusals |= _not_sold(chunk.frame[plan.sales["quantity"]])
        yield _Checked(chunk, columns, events, refusals)
        arrival_ms += size
    if unread is not None and not any_time:
        raise InputError(
            f"The column {plan.fields['ts']} of {source.table.path} holds no times, but cells such as {unread!r:.60}. "
            "Name the right one with --map ts=COLUMN, or give this one to --keep or --drop."
        )


def _not_sold(quantities: pd.Series) -> Refusals:
    return {
        n: f"{RETURN}: {frames.plain(quantities.iloc[n])!r:.60}"
        for n in np.flatnonzero(numbers.not_positive(quantities)).tolist()
    }
