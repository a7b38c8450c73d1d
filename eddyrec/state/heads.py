"""The fenced commit: a partition's progress and the state that it produced are written together, or not at all."""

import secrets
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain

import msgspec
import numpy as np

from eddyrec.errors import FencedError
from eddyrec.state.connection import Redis

Writes = Mapping[str, Mapping[str, bytes | int]]  # hash key -> field -> value

# KEYS: the head, then hashes. ARGV: token, sequence, progress, then for each hash a count and that many arguments.
# Redis does not roll a script back, so all that can fail comes before the first write.
_COMMIT = """
local head = redis.call('HMGET', KEYS[1], 'token', 'sequence')
local stored, sequence = tonumber(head[2] or 0), tonumber(ARGV[2])
if head[1] ~= ARGV[1] then return 0 end
if stored == sequence then return 1 end
if stored + 1 ~= sequence then return 0 end
for k = 2, #KEYS do redis.call('HLEN', KEYS[k]) end
redis.call('HSET', KEYS[1], 'sequence', ARGV[2], 'progress', ARGV[3])
local at = 4
for k = 2, #KEYS do
  local last = at + tonumber(ARGV[at])
  for low = at + 1, last, 2000 do redis.call('HSET', KEYS[k], unpack(ARGV, low, math.min(low + 1999, last))) end
  at = last + 1
end
return 1
"""


class Marks(dict[int, int]):
    """For each source, the position up to which its records have been taken.

    Senders always go through a source in order, from no later than where the last one stopped. So whatever a mark
    covers has been seen, however the batches were cut.
    """

    def admit(self, origins: np.ndarray) -> np.ndarray:
        """The indices of the records that are new, in order of arrival. The marks move past them."""
        new = np.ones(len(origins), np.bool_)
        sources = origins["source"]
        for source in set(sources.tolist()) - {0}:
            own = np.flatnonzero(sources == source)
            positions = origins["position"][own]
            highest = np.maximum.accumulate(np.concatenate([[self.get(source, -1)], positions]))
            new[own], self[source] = positions > highest[:-1], int(highest[-1])
        return np.flatnonzero(new)

    def admit_together(self, origins: np.ndarray) -> np.ndarray:
        """`admit` for records that were sent as one, and so may be in any order."""
        order = np.argsort(origins["position"])
        return np.sort(order[self.admit(origins.take(order))])


class Progress(msgspec.Struct):
    """How far a stage has come in one partition."""

    topic_id: str = ""
    offset: int | None = None  # the next to read
    marks: dict[int, int] = {}
    counts: dict[str, int] = {}
    note: bytes = b""  # the stage's own

    def __post_init__(self) -> None:
        self.marks = Marks(self.marks)

    def count(self, name: str, events: int) -> None:
        self.counts[name] = self.counts.get(name, 0) + events


def decode_progress(stored: bytes | None) -> Progress:
    return msgspec.msgpack.decode(stored, type=Progress) if stored else Progress()


@dataclass
class Head:
    """The right to commit for one partition, until another claims it. `progress` may run ahead of Redis."""

    key: str
    token: bytes = field(default_factory=lambda: secrets.token_hex(8).encode())
    sequence: int = 0
    progress: Progress = field(default_factory=Progress)

    @property
    def marks(self) -> Marks:
        assert isinstance(self.progress.marks, Marks)
        return self.progress.marks

    def verify(self, token: bytes | None, sequence: bytes | None) -> None:
        if (token, int(sequence or 0)) != (self.token, self.sequence):
            raise _fenced(self)


def _fenced(head: Head) -> FencedError:
    return FencedError(f"{head.key} has another owner, or Redis went back in time.")


class Heads:
    def __init__(self, client: Redis) -> None:
        self._client = client

    def claim(self, key: str) -> Head:
        """Take a partition over. From here on, its earlier owner can commit nothing."""
        head = Head(key)
        pipeline = self._client.pipeline().hset(key, "token", head.token).hmget(key, ["sequence", "progress"])
        sequence, progress = pipeline.execute()[1]
        head.sequence, head.progress = int(sequence or 0), decode_progress(progress)
        return head

    def commit(self, commits: Sequence[tuple[Head, Writes]]) -> None:
        """Write each head's progress with its hashes. Sending a commit twice is harmless."""
        pipeline = self._client.pipeline(transaction=False)
        for head, writes in commits:
            arguments: list[object] = [head.token, head.sequence + 1, msgspec.msgpack.encode(head.progress)]
            for fields in writes.values():
                arguments.append(2 * len(fields))
                arguments += chain.from_iterable(fields.items())
            pipeline.eval(_COMMIT, 1 + len(writes), head.key, *writes, *arguments)
        for (head, _), accepted in zip(commits, pipeline.execute(), strict=True):
            if not accepted:
                raise _fenced(head)
            head.sequence += 1

    def check(self, heads: Sequence[Head]) -> None:
        """Raise FencedError unless Redis is as these heads left it."""
        pipeline = self._client.pipeline(transaction=False)
        for head in heads:
            pipeline.hmget(head.key, ["token", "sequence"])
        for head, found in zip(heads, pipeline.execute(), strict=True):
            head.verify(*found)

    def read(self, keys: Iterable[str]) -> list[Progress]:
        """The committed progress under each key, all at one instant."""
        pipeline = self._client.pipeline()
        for key in keys:
            pipeline.hget(key, "progress")
        return [decode_progress(stored) for stored in pipeline.execute()]
