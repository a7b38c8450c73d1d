"""`eddyrec evaluate`: from a file to a report."""

import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from eddyrec import display
from eddyrec.config import Settings
from eddyrec.errors import InputError
from eddyrec.evaluation.replay import replay
from eddyrec.evaluation.report import Report, groups, timeline
from eddyrec.inputs import files, frames
from eddyrec.inputs.events import accepted, check
from eddyrec.inputs.items import read_items
from eddyrec.models.arrays import Events, ItemUpdates
from eddyrec.models.quality import K


def evaluate_file(
    path: Path, items: Path | None, settings: Settings, scored: int, context: Sequence[str], day_first: bool | None
) -> Report:
    with display.err.status(f"Reading {display.plain(path.name)}"):
        events, refused = _read_events(path, settings, day_first)
        catalogue = _read_catalogue(items, settings) if items else None
    fields, known = {field.lower() for field in context}, {field for field, _ in events.conditions.values()}
    if unknown := sorted(fields - known):
        raise InputError(f"{path} has no context column {unknown[0]!r}; it has: {', '.join(sorted(known)) or 'none'}.")
    with display.progress() as bars:
        task = bars.add_task("Replayed", total=len(events))
        replayed = replay(events, catalogue, settings, scored, fields, lambda done: bars.update(task, completed=done))
    users, item_count = len(pd.unique(events.user_keys)), len(pd.unique(events.rows["item"]))
    return Report(
        len(events), refused, users, item_count, K, settings.refresh_s, groups(replayed, item_count), timeline(replayed)
    )


def _read_events(path: Path, settings: Settings, day_first: bool | None) -> tuple[Events, int]:
    frame = files.read_file(path, settings.fields)
    columns = frames.read_frame(frame, day_first)
    if "ts" not in frame:
        display.err.print("The log has no ts column, so its rows are taken to be in time order.")
    events, refusals = check(columns, np.arange(len(frame)), time.time())
    if "ts" in frame:
        # In a replay, an event's time cannot be when it arrives.
        refusals = dict.fromkeys(np.flatnonzero(np.isnan(columns.ts)).tolist(), "ts is missing") | refusals
    display.refusals(frame.index, refusals)
    return events.take(accepted(len(events), refusals)), len(refusals)


def _read_catalogue(path: Path, settings: Settings) -> ItemUpdates:
    frame = files.read_file(path, settings.fields, "items")
    updates, refusals = read_items(frames.read_entries(frame))
    display.refusals(frame.index, refusals)
    updates.hidden = [None] * len(updates)  # what is hidden today was on offer when the log was written
    return updates.take(accepted(len(updates), refusals))
