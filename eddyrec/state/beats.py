"""Workers' heartbeats. They are only reports: losing them changes no state."""

from contextlib import suppress

import msgspec

from eddyrec.state.connection import Redis
from eddyrec.state.histogram import Histogram
from eddyrec.state.keys import Keys

_KEPT_S = 600  # a worker that has been silent for this long is forgotten


class TableSize(msgspec.Struct):
    rows: int
    bytes: int


class Vitals(msgspec.Struct):
    """What a stage notes of its own work, since its process started."""

    steps: int = 0
    latency: Histogram | None = None  # rank's: from event to list
    tables: dict[str, TableSize] = {}  # the learner's


class Beat(msgspec.Struct):
    role: str
    host: str
    pid: int
    started: float
    ts: float = 0.0
    busy_s: float = 0.0  # it announced one piece of work, which may take this long
    memory_bytes: int = 0
    partitions: list[tuple[str, int]] = []
    vitals: Vitals = msgspec.field(default_factory=Vitals)

    @property
    def name(self) -> str:
        return f"{self.role}@{self.host}:{self.pid}"

    def silent_s(self, now: float) -> float:
        """For how long it has been silent with no excuse."""
        return max(now - self.ts - self.busy_s, 0.0)


class Beats:
    def __init__(self, client: Redis, keys: Keys) -> None:
        self._client, self._key = client, keys.workers

    def write(self, beat: Beat) -> None:
        self._client.hset(self._key, beat.name, msgspec.msgpack.encode(beat))

    def remove(self, *beats: Beat) -> None:
        if beats:
            self._client.hdel(self._key, *(beat.name for beat in beats))

    def read(self, now: float) -> list[Beat]:
        """The latest beat of each worker. Those long gone are removed."""
        beats = []
        for stored in self._client.hgetall(self._key).values():
            with suppress(msgspec.DecodeError):  # another release's, during an upgrade
                beats.append(msgspec.msgpack.decode(stored, type=Beat))
        self.remove(*(beat for beat in beats if beat.silent_s(now) > _KEPT_S))
        return sorted((beat for beat in beats if beat.silent_s(now) <= _KEPT_S), key=lambda beat: beat.name)
