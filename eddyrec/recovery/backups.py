"""Backs up the state in Redis, and replaces it: from a backup, or from nothing.

A backup is taken while route is held and the later stages have caught up. So it depends on no internal topic, and
going on from it needs only the input topics from where route was.
"""

import time
from collections.abc import Callable, Iterable
from contextlib import closing
from functools import partial
from itertools import islice
from pathlib import Path

import msgspec
import numpy as np

from eddyrec.config import Settings
from eddyrec.errors import InputError, StateError, UnavailableError
from eddyrec.models.arrays import keys_of
from eddyrec.models.users.commands import Erased
from eddyrec.recovery.dead_letters import replayed
from eddyrec.state import snapshots
from eddyrec.state.connection import Redis, fixed_settings, prepare
from eddyrec.state.formats import check_version
from eddyrec.state.heads import Heads, Progress, decode_progress
from eddyrec.state.hold import Hold
from eddyrec.state.keys import Keys
from eddyrec.state.lists import Lists
from eddyrec.state.snapshots import Header, Part
from eddyrec.state.users import PARTS
from eddyrec.streams import epochs, wire
from eddyrec.streams.erasures import Erasures
from eddyrec.streams.extents import find_extents
from eddyrec.streams.producer import Producer
from eddyrec.streams.stage import HOLD_POLL_S
from eddyrec.streams.status import find_partitions, read_progress
from eddyrec.streams.topics import Admin, Partition, Record, Topics

_STILL_S = 4 * HOLD_POLL_S
_PATIENCE_S = 60
_TRIES = 3


class Recovery:
    def __init__(self, settings: Settings, client: Redis, admin: Admin) -> None:
        self._settings, self._client, self._admin = settings, client, admin
        self._keys, self._topics = Keys(settings.prefix), Topics(settings)
        self._hold = Hold(client, self._keys)
        admin.create(self._topics)
        self._facts = admin.describe(self._topics.layout)
        self._all = find_partitions(self._topics, admin)
        self._inputs, self._internal = (
            [own for own in self._all if own[0] in self._topics.inputs],
            self._topics.internal,
        )

    def back_up(self, path: Path) -> None:
        prepare(self._client, self._settings)
        try:
            for _ in range(_TRIES):
                self._await_still(lambda: self._hold.take("backup"), caught_up=True)
                if self._write(path):
                    return
        finally:
            self._hold.lift()
        raise UnavailableError("The state kept changing while it was read. No backup was written.")

    def restore(self, path: Path, accept_loss: bool) -> None:
        header, wanted = snapshots.check(path), fixed_settings(self._settings)
        check_version("redis", header.fixed["format"])
        for name, own in (header.fixed | {"prefix": header.prefix}).items():
            if own != (given := wanted.get(name, self._settings.prefix)):
                raise InputError(f"{path} was made with {name} = {own}, but the settings say {given}.")
        heads = {own: decode_progress(header.heads.get(self._topics.head_key(own))) for own in self._all}
        self._replace(heads, header.cutoffs, snapshots.parts_in(path), accept_loss)

    def rebuild(self, accept_loss: bool) -> None:
        heads = {own: Progress(self._facts[own[0]].id, 0) for own in self._all}
        self._replace(heads, {}, (), accept_loss)

    def _heads(self) -> dict[Partition, Progress]:
        return read_progress(self._topics, self._client, self._all)

    def _position(self) -> tuple[dict[Partition, int], dict[Partition, int]]:
        """How far each partition has been read, and where the internal ones end."""
        read = {partition: own.offset or 0 for partition, own in self._heads().items()}
        return read, self._admin.end_offsets(self._internal)

    def _await_still(self, renew: Callable[[], None], caught_up: bool) -> None:
        last, moved_at = None, 0.0
        while True:
            renew()
            read, ends = position = self._position()
            if position != last:
                last, moved_at = position, time.monotonic()
            behind = caught_up and any(read[own] < end for own, end in ends.items())
            if time.monotonic() > moved_at + (_PATIENCE_S if behind else _STILL_S):
                if behind:
                    raise UnavailableError("A backup needs profile and learn to catch up. Are their workers running?")
                return
            time.sleep(HOLD_POLL_S / 2)

    def _write(self, path: Path) -> bool:
        """Whether the state stood still meanwhile. Training and expiry are not held, and Redis may lose a hold."""

        def fingerprint() -> object:
            return self._position(), Lists(self._client, self._keys).model_stamp()

        class Changed(Exception):
            pass

        before, erasures = fingerprint(), Erasures(self._admin, self._topics.erased)
        erasures.follow()
        heads = {self._topics.head_key(own): msgspec.msgpack.encode(head) for own, head in self._heads().items()}
        try:
            with snapshots.writing(path) as write:
                write(Header(self._keys.prefix, time.time(), fixed_settings(self._settings), heads, erasures.cutoffs))
                for part in snapshots.read_parts(self._client, self._keys.lasting(self._settings.shards)):
                    write(part)
                    self._hold.take("backup")
                if fingerprint() != before:
                    raise Changed
        except Changed:
            return False
        return True

    def _replace(
        self, heads: dict[Partition, Progress], cutoffs: dict[int, int], parts: Iterable[Part], accept_loss: bool
    ) -> None:
        for own, extent in find_extents(self._admin, self._inputs).items():
            if loss := extent.loss(heads[own]):
                if not accept_loss:
                    raise StateError(
                        f"Partition {own[1]} of {own[0]} {loss}. Nothing was changed. To go on with what Kafka "
                        "still has, add --accept-loss."
                    )
                extent.resume(heads[own])
        self._await_still(lambda: self._hold.take("restore"), caught_up=False)
        erased, epoch = self._keep_erasures(cutoffs), epochs.after([*heads.values(), *self._heads().values()])
        # What is in these will be sent again. Were it kept, a later replay would take both.
        for own, end in self._admin.empty(self._internal).items():
            heads[own].topic_id, heads[own].offset, heads[own].epoch = self._facts[own[0]].id, end, epoch
        for own, positions in replayed(self._admin, self._topics).items():
            if own in heads:
                heads[own].note = np.array(sorted(positions), "<i8").tobytes()
        self._clear()
        prepare(self._client, self._settings)
        if accept_loss and erased:  # the records of their erasure may be among the lost
            parts = map(partial(self._without, erased), parts)
            record = Record(self._topics.lessons, 0, wire.encode(Erased(np.array(list(erased)))))
            with closing(Producer(self._settings)) as producer:
                producer.send([epochs.stamped(record, epoch)])
        snapshots.load_parts(self._client, self._keys, parts)
        for own in self._internal + self._inputs:  # a sender that finds its own head also finds the epoch
            Heads(self._client).replace(self._topics.head_key(own), heads[own])
        self._hold.lift()

    def _clear(self) -> None:
        # Heads go first, which fences whoever has not let go.
        for own in self._all:
            self._client.unlink(self._topics.head_key(own))
        kept = {self._keys.hold.encode(), self._keys.imports.encode()}
        found = (key for key in self._client.scan_iter(f"{self._keys.prefix}:*", 2000) if key not in kept)
        while some := list(islice(found, 2000)):
            pipeline = self._client.pipeline(transaction=False)
            for key in some:
                pipeline.unlink(key)
            pipeline.execute()

    def _without(self, erased: set[int], part: Part) -> Part:
        if part.key.rpartition(":")[2] in PARTS:
            user_keys = keys_of(user_id.decode() for user_id, _ in part.entries).tolist()
            part.entries = [own for own, key in zip(part.entries, user_keys, strict=True) if key not in erased]
        return part

    def _keep_erasures(self, cutoffs: dict[int, int]) -> set[int]:
        """Give Kafka those that only the backup has, and return the users of those that only Kafka has."""
        (erasures := Erasures(self._admin, self._topics.erased)).follow()
        if missing := {key: own for key, own in cutoffs.items() if own > erasures.cutoffs.get(key, -1)}:
            erasures.cutoffs |= missing
            with closing(Producer(self._settings)) as producer:
                producer.send(map(erasures.record, missing))
        return {key for key, own in erasures.cutoffs.items() if own > cutoffs.get(key, -1)}
