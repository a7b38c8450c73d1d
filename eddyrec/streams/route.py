"""The route stage: checks records, and sends events to their user's shard, whatever key they came with."""

import re
import time
from typing import Any

import msgspec
import numpy as np

from eddyrec.config import FieldNames, Settings
from eddyrec.errors import InputError
from eddyrec.inputs.events import Refusals, accepted, check
from eddyrec.inputs.items import read_items, read_users
from eddyrec.inputs.records import decoder_for, parse, read_records
from eddyrec.models.arrays import keys_of
from eddyrec.state.connection import Redis
from eddyrec.state.shards import by_shard
from eddyrec.streams import wire
from eddyrec.streams.backlog import Step
from eddyrec.streams.stage import FencedStage, Output, Record
from eddyrec.streams.topics import MAX_INTERNAL_RECORD_BYTES, Admin, Partition

_FILE_PLACE = re.compile(rb"(\d{1,19}):(\d{1,15})")
_PLACE = np.dtype([(name, "i8") for name in ("partition", "offset", "index", "ts", "batched", "file", "line")])
_NO_HEADERS: dict[str, bytes | None] = {}
_ENTRIES = msgspec.json.Decoder(dict[str, Any])


class _Lines:
    """The JSON texts in a step's records, each with where it came from."""

    def __init__(self, step: Step) -> None:
        self.step = step
        self.texts: list[bytes] = []
        places = []
        for number, chunk in enumerate(step.values()):
            for record in chunk.records:
                value = record.value or b""
                headers = dict(record.headers) if record.headers else _NO_HEADERS
                if wire.BATCH_HEADER not in headers or len(value) > wire.MAX_BATCH_BYTES:
                    self.texts.append(value)
                    places.append((number, record.offset, 0, record.timestamp, False, 0, 0))
                    continue
                file, first = (
                    map(int, found.groups())
                    if (found := _FILE_PLACE.fullmatch(headers[wire.BATCH_HEADER] or b""))
                    else (0, 0)
                )
                lines = value.split(b"\n")
                self.texts += filter(None, lines)
                places += [
                    (number, record.offset, index, record.timestamp, True, file % 2**63, first + index)
                    for index, line in enumerate(lines)
                    if line
                ]
        self.places = np.array(places, _PLACE)
        self.batched: list[bool] = self.places["batched"].tolist()


class Route(FencedStage):
    gather_s = 0.035  # this paces the later stages too

    def __init__(self, settings: Settings, client: Redis, admin: Admin) -> None:
        super().__init__(settings, client, admin)
        self._decoders = (decoder_for(settings.fields), decoder_for(FieldNames()))  # batches use the standard names

    @property
    def inputs(self) -> list[str]:
        return self.topics.inputs

    def head_key(self, partition: Partition) -> str:
        return self.keys.route(*partition)

    def process(self, step: Step) -> Output:
        output = Output(commits=[(self.heads[partition], {}) for partition in step])
        readers = {self.topics.items: ("items_", self._items), self.topics.users: ("users_", self._users)}
        for topic, (kind, read) in (readers | {"": ("", self._events)}).items():
            own = {place: chunk for place, chunk in step.items() if (place[0] if place[0] in readers else "") == topic}
            if own and (lines := _Lines(own)).texts:
                self._settle(lines, read(lines, output), kind, output)
        self.advance(step)
        return output

    def _settle(self, lines: _Lines, refusals: Refusals, kind: str, output: Output) -> None:
        """Count the lines under their partitions, and make dead letters of the refused."""
        partitions, numbers = list(lines.step), lines.places["partition"]
        totals, faults = (np.bincount(own, minlength=len(partitions)) for own in (numbers, numbers[list(refusals)]))
        for partition, total, fault in zip(partitions, totals.tolist(), faults.tolist(), strict=True):
            self.heads[partition].progress.count(f"{kind}routed", total - fault)
            self.heads[partition].progress.count(f"{kind}rejected", fault)
        for n, reason in sorted(refusals.items()):
            (topic, number), place = partitions[numbers[n]], lines.places[n]
            origin = f"{topic}:{number}:{place['offset']}:{place['index']}".encode()
            headers = [("reason", reason.encode(errors="backslashreplace")), ("origin", origin)]
            text = lines.texts[n][: MAX_INTERNAL_RECORD_BYTES // 2]
            output.records.append(Record(self.topics.dead, 0, text, origin, headers))

    def _events(self, lines: _Lines, output: Output) -> Refusals:
        columns, undecoded = read_records(lines.texts, [self._decoders[own] for own in lines.batched])
        events, refusals = check(columns, lines.places["ts"], time.time())
        events.origins = self._origins(lines)
        events.file_origins["source"], events.file_origins["position"] = lines.places["file"], lines.places["line"]
        if refusals := refusals | undecoded:
            events = events.take(accepted(len(events), refusals))
        for shard, own in by_shard(events.user_keys, self.settings.shards):
            output.send(self.topics.by_user, shard, events.take(own))
        return refusals

    def _origins(self, lines: _Lines) -> np.ndarray:
        sources = np.array(list(map(self.source, lines.step)))
        return wire.origins(sources[lines.places["partition"]], lines.places["offset"], lines.places["index"])

    def _items(self, lines: _Lines, output: Output) -> Refusals:
        entries, undecoded = self._entries(lines, "item")
        updates, refusals = read_items(entries)
        updates.origins = self._origins(lines)
        output.send(self.topics.lessons, 0, updates.take(accepted(len(updates), refusals)))
        return refusals | undecoded

    def _users(self, lines: _Lines, output: Output) -> Refusals:
        entries, undecoded = self._entries(lines, "user")
        updates, refusals = read_users(entries)
        updates.origins = self._origins(lines)
        updates = updates.take(accepted(len(updates), refusals))
        for shard, own in by_shard(keys_of(updates.user_ids), self.settings.shards):
            output.send(self.topics.by_user, shard, updates.take(own))
        return refusals | undecoded

    def _entries(self, lines: _Lines, field: str) -> tuple[list[dict[str, Any]], Refusals]:
        entries, undecoded, own_name = [], {}, getattr(self.settings.fields, field)
        for text, batched in zip(lines.texts, lines.batched, strict=True):
            try:
                entries.append(entry := parse(text, _ENTRIES))
                if not batched and own_name in entry:
                    entry[field] = entry.pop(own_name)
            except InputError as error:
                undecoded[len(entries)] = str(error)
                entries.append({})
        return entries, undecoded
