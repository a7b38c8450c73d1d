"""The route stage: checks records, and sends events to their user's shard, whatever key they came with."""

import re
import time
from collections.abc import Mapping
from itertools import chain, compress
from typing import Any

import numpy as np

from eddyrec.config import FieldNames, Settings
from eddyrec.errors import InputError
from eddyrec.inputs.events import Refusals, accepted, check
from eddyrec.inputs.items import read_users
from eddyrec.inputs.records import ENTRIES, decoder_for, parse, read_records
from eddyrec.models.arrays import DAY_MS
from eddyrec.stages.catalogue import revise
from eddyrec.state.connection import Redis
from eddyrec.state.heads import Writes
from eddyrec.state.items import StoredItems
from eddyrec.streams import wire
from eddyrec.streams.backlog import Step
from eddyrec.streams.dead import letter_of
from eddyrec.streams.stage import FencedStage, Output
from eddyrec.streams.topics import BATCH_HEADER, INDEX_BITS, Admin, Partition

_FILE_PLACE = re.compile(rb"(\d{1,19}):(\d{1,15})")
_PLACE = np.dtype([(name, "i8") for name in ("partition", "offset", "index", "ts", "batched", "file", "line")])
_LAPSE_S = 0.25
_NO_HEADERS: dict[str, bytes | None] = {}


class _Lines:
    """The JSON texts in a step's records, each with where it came from."""

    def __init__(self, step: Step, skipped: Mapping[Partition, np.ndarray]) -> None:
        self.step = step
        self.texts: list[bytes] = []
        places = []
        for number, chunk in enumerate(step.values()):
            for record in chunk.records:
                value = record.value or b""
                headers = dict(record.headers) if record.headers else _NO_HEADERS
                if BATCH_HEADER not in headers or len(value) > wire.MAX_BATCH_BYTES:
                    self.texts.append(value)
                    places.append((number, record.offset, 0, record.timestamp, False, 0, 0))
                    continue
                file, first = (
                    map(int, found.groups())
                    if (found := _FILE_PLACE.fullmatch(headers[BATCH_HEADER] or b""))
                    else (0, 0)
                )
                lines = value.split(b"\n")
                self.texts += filter(None, lines)
                places += [
                    (number, record.offset, index, record.timestamp, True, file % 2**63, first + index)
                    for index, line in enumerate(lines)
                    if line
                ]
        self.places = np.fromiter(chain.from_iterable(places), np.int64).view(_PLACE)
        for number, partition in enumerate(step):
            if partition in skipped:
                positions = self.places["offset"] << INDEX_BITS | self.places["index"]
                kept = (self.places["partition"] != number) | ~np.isin(positions, skipped[partition])
                self.texts, self.places = list(compress(self.texts, kept)), self.places[kept]
        self.batched: list[bool] = self.places["batched"].tolist()


class Route(FencedStage):
    held_by = ("backup", "restore")
    gather_s = 0.02  # this paces the later stages too

    def __init__(self, settings: Settings, client: Redis, admin: Admin) -> None:
        super().__init__(settings, client, admin)
        self._decoders = (decoder_for(settings.fields), decoder_for(FieldNames()))  # batches use the standard names
        self._catalogue, self._lapsed_at = StoredItems(client, self.keys), 0.0
        self._writes: dict[Partition, Writes] = {}

    @property
    def inputs(self) -> list[str]:
        return self.topics.inputs

    @property
    def urgent(self) -> set[str]:
        """An item is hidden at once, however far behind the events are."""
        return {self.topics.items}

    def apply(self, step: Step) -> Output:
        output, self._writes = Output(), {}
        readers = {self.topics.items: ("items_", self._items), self.topics.users: ("users_", self._users)}
        # After a rebuild, a head's note has the positions of dead letters that were sent again.
        skipped = {own: np.frombuffer(note, "<i8") for own in step if (note := self.heads[own].progress.note)}
        for topic, (kind, read) in (readers | {"": ("", self._events)}).items():
            own = {place: chunk for place, chunk in step.items() if (place[0] if place[0] in readers else "") == topic}
            if own and (lines := _Lines(own, skipped)).texts:
                self._settle(lines, read(lines, output), kind, output)
        self.advance(step)
        for partition, positions in skipped.items():
            self.heads[partition].progress.note = positions[positions >> INDEX_BITS >= step[partition].end].tobytes()
        output.commits = [(self.heads[partition], self._writes.get(partition, {})) for partition in step]
        return output

    def tick(self) -> float:
        """Hide the items that have expired, and drop the records of dead ones."""
        if (head := self.heads.get((self.topics.items, 0))) and time.monotonic() > self._lapsed_at + _LAPSE_S:
            self._lapsed_at = time.monotonic()
            if writes := self._catalogue.lapse(int(time.time() * 1000), int(self.settings.item_idle_days * DAY_MS)):
                self.store.commit([(head, writes)])
        return _LAPSE_S

    def _settle(self, lines: _Lines, refusals: Refusals, kind: str, output: Output) -> None:
        """Count the lines under their partitions, and make dead letters of the refused."""
        partitions, numbers = list(lines.step), lines.places["partition"]
        totals, faults = (np.bincount(own, minlength=len(partitions)) for own in (numbers, numbers[list(refusals)]))
        for partition, total, fault in zip(partitions, totals.tolist(), faults.tolist(), strict=True):
            self.heads[partition].progress.count(f"{kind}routed", total - fault)
            self.heads[partition].progress.count(f"{kind}rejected", fault)
        for n, reason in sorted(refusals.items()):
            (topic, number), place = partitions[numbers[n]], lines.places[n]
            origin = f"{topic}:{number}:{place['offset']}:{place['index']}"
            output.records.append(
                letter_of(self.topics.dead, origin, reason, place["ts"], place["batched"], lines.texts[n])
            )

    def _events(self, lines: _Lines, output: Output) -> Refusals:
        columns, undecoded = read_records(lines.texts, [self._decoders[own] for own in lines.batched])
        events, refusals = check(columns, lines.places["ts"], time.time())
        events.origins = self._origins(lines)
        events.file_origins["source"], events.file_origins["position"] = lines.places["file"], lines.places["line"]
        arrived_ms = lines.places["ts"]
        if refusals := refusals | undecoded:
            kept = accepted(len(events), refusals)
            events, arrived_ms = events.take(kept), arrived_ms[kept]
        output.send_events(self.topics.by_user, self.settings.shards, events, arrived_ms)
        return refusals

    def _origins(self, lines: _Lines) -> np.ndarray:
        sources = np.array(list(map(self.source, lines.step)))
        return wire.origins(sources[lines.places["partition"]], lines.places["offset"], lines.places["index"])

    def _items(self, lines: _Lines, output: Output) -> Refusals:
        entries, undecoded = self._entries(lines, "item")
        updates, records, refusals = revise(entries, self._catalogue.records)
        updates.origins = self._origins(lines).take(accepted(len(entries), refusals))
        output.send(self.topics.lessons, 0, updates)
        closes = dict(zip(updates.item_ids, updates.closes, strict=True))
        self._writes[self.topics.items, 0] = self._catalogue.writes(records, closes, int(time.time() * 1000))
        return refusals | undecoded

    def _users(self, lines: _Lines, output: Output) -> Refusals:
        entries, undecoded = self._entries(lines, "user")
        # A record's time is its producer's. From a clock that runs ahead, an erasure would cover the future.
        found, refusals = read_users(entries, lines.places["ts"].clip(0, int(time.time() * 1000)).tolist())
        causes = np.array([n for n, own in found.items() for _ in own], np.int64)
        commands = [command for own in found.values() for command in own]
        output.send_commands(self.topics.by_user, self.settings.shards, commands, self._origins(lines).take(causes))
        return refusals | undecoded

    def _entries(self, lines: _Lines, field: str) -> tuple[list[dict[str, Any]], Refusals]:
        entries, undecoded, own_name = [], {}, getattr(self.settings.fields, field)
        for text, batched in zip(lines.texts, lines.batched, strict=True):
            try:
                entries.append(entry := parse(text, ENTRIES))
                if not batched and own_name in entry:
                    entry[field] = entry.pop(own_name)
            except InputError as error:
                undecoded[len(entries)] = str(error)
                entries.append({})
        return entries, undecoded
