"""`eddyrec evaluate`: from a file to a report."""

from collections.abc import Sequence
from pathlib import Path

import msgspec
import pandas as pd
from rich.progress import Progress

from eddyrec import display
from eddyrec.config import Settings
from eddyrec.errors import InputError
from eddyrec.evaluation.replay import replay
from eddyrec.evaluation.report import Report, groups, timeline
from eddyrec.inputs.files import entries
from eddyrec.inputs.files.events import gather
from eddyrec.inputs.files.names import RESERVED
from eddyrec.inputs.files.options import Options
from eddyrec.inputs.files.sorting import sorter
from eddyrec.inputs.files.source import open_source
from eddyrec.models.arrays import ItemUpdates
from eddyrec.models.ranking.quality import K
from eddyrec.stages.catalogue import revise


def evaluate_file(
    path: Path, items: Path | None, settings: Settings, scored: int, context: Sequence[str], options: Options
) -> Report:
    with display.progress() as bars:
        with open_source(path, "events", settings.fields, options, bars) as source:
            events, refused = gather(source), source.refused.count
        catalogue = _read_catalogue(items, settings, options, bars) if items else None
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


def _read_catalogue(path: Path, settings: Settings, of_log: Options, bars: Progress) -> ItemUpdates:
    """The log's name for the item column is tried first. Its other columns say nothing about this file."""
    names = settings.fields.model_copy(update={"item": of_log.mapped.get("item", settings.fields.item)})
    options = Options(encoding=of_log.encoding, decimal_comma=of_log.decimal_comma)
    # What is hidden, expired or deleted today was on offer when the log was written.
    with open_source(path, "items", names, options, bars, ignored=RESERVED["item"]) as source, sorter() as store:
        rows = list(map(msgspec.json.decode, entries.sort(source, "item", store).lines))
    return revise(rows).updates
