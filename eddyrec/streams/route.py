"""The route stage: checks records, and sends events to their user's shard, whatever key they came with."""

import re
import time
from dataclasses import dataclass, field
from typing import Any

import msgspec
import numpy as np

from eddyrec.config import FieldNames, Settings
from eddyrec.errors import InputError
from eddyrec.inputs.events import Refusals, accepted, check
from eddyrec.inputs.items import read_items
from eddyrec.inputs.records import decoder_for, parse, read_records
from eddyrec.models.arrays import ORIGIN, Events
from eddyrec.state.connection import Redis
from eddyrec.state.shards import by_shard
from eddyrec.streams import wire
from eddyrec.streams.backlog import Step
from eddyrec.streams.stage import FencedStage, Output, Record
from eddyrec.streams.topics import MAX_INTERNAL_RECORD_BYTES, Admin, Partition

_FILE_PLACE = re.compile(rb"(\d{1,19}):(\d{1,15})")
_ENTRIES = msgspec.json.Decoder(dict[str, Any])


@dataclass
class _Lines:
    """The JSON texts in some records of one partition, each with where it came from."""

    texts: list[bytes] = field(default_factory=list)
    batched: list[bool] = field(default_factory=list)
    places: list[tuple[int, int, int, int, int]] = field(default_factory=list)  # time, offset, index, file, line

    def add(self, record: Any) -> None:
        value = record.value or b""
        header = dict(record.headers).get(wire.BATCH_HEADER) if record.headers else None
        if header is None or len(value) > wire.MAX_BATCH_BYTES:
            self.texts.append(value)
            self.batched.append(False)
            self.places.append((record.timestamp, record.offset, 0, 0, 0))
            return
        file, first = map(int, found.groups()) if (found := _FILE_PLACE.fullmatch(header)) else (0, 0)
        lines = value.split(b"\n")
        filled = [index for index, line in enumerate(lines) if line]
        self.texts += filter(None, lines)
        self.batched += [True] * len(filled)
        self.places += [(record.timestamp, record.offset, index, file % 2**63, first + index) for index in filled]


class Route(FencedStage):
    gather_s = 0.015  # this paces the later stages too

    def __init__(self, settings: Settings, client: Redis, admin: Admin) -> None:
        super().__init__(settings, client, admin)
        self._decoders = (decoder_for(settings.fields), decoder_for(FieldNames()))  # batches use the standard names

    @property
    def inputs(self) -> list[str]:
        return self.topics.inputs

    def head_key(self, partition: Partition) -> str:
        return self.keys.route(*partition)

    def process(self, step: Step) -> Output:
        output, batches = Output(commits=[(self.heads[partition], {}) for partition in step]), []
        for partition, chunk in step.items():
            lines = _Lines()
            for record in chunk.records:
                lines.add(record)
            if not lines.texts:
                continue
            times, offsets, indices, files, file_lines = np.array(lines.places, np.int64).T
            origins = self.origins(partition, offsets, indices)
            progress = self.heads[partition].progress
            if partition[0] == self.topics.items:
                refusals = self._items(lines, origins, output)
                progress.count("items_rejected", len(refusals))
            else:
                columns, undecoded = read_records(lines.texts, [self._decoders[own] for own in lines.batched])
                events, refusals = check(columns, times, time.time())
                refusals |= undecoded
                events.origins, events.file_origins = (
                    origins,
                    np.rec.fromarrays([files, file_lines], ORIGIN).view(ORIGIN, np.ndarray),
                )
                batches.append(events.take(accepted(len(events), refusals)) if refusals else events)
                progress.count("routed", len(batches[-1]))
                progress.count("rejected", len(refusals))
            for n, reason in sorted(refusals.items()):
                origin = f"{partition[0]}:{partition[1]}:{offsets[n]}:{indices[n]}".encode()
                text = lines.texts[n][: MAX_INTERNAL_RECORD_BYTES // 2]
                headers = [("reason", reason.encode(errors="backslashreplace")), ("origin", origin)]
                output.records.append(Record(self.topics.dead, 0, text, origin, headers))
        if batches:
            events = Events.join(batches)
            for shard, own in by_shard(events.user_keys, self.settings.shards):
                output.records.append(Record(self.topics.by_user, shard, wire.encode(events.take(own))))
        self.advance(step)
        return output

    def _items(self, lines: _Lines, origins: np.ndarray, output: Output) -> Refusals:
        entries, undecoded = [], {}
        for text, batched in zip(lines.texts, lines.batched, strict=True):
            try:
                entries.append(entry := parse(text, _ENTRIES))
                if not batched and self.settings.fields.item in entry:
                    entry["item"] = entry.pop(self.settings.fields.item)
            except InputError as error:
                undecoded[len(entries)] = str(error)
                entries.append({})
        updates, refusals = read_items(entries)
        updates.origins = origins
        output.records.append(
            Record(self.topics.lessons, 0, wire.encode(updates.take(accepted(len(updates), refusals))))
        )
        return refusals | undecoded
