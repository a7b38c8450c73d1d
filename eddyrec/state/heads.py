"""The fenced commit: a partition's progress and the state that it produced are written together, or not at all."""

import secrets
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain

import msgspec
import numpy as np

from eddyrec.errors import FencedError
from eddyrec.state.cluster import by_slot
from eddyrec.state.connection import Redis
from eddyrec.state.keys import Keys

Writes = Mapping[str, Mapping[str, bytes | int | None]]  # key -> field -> value, or None to delete the field

_FIELDS_AT_ONCE = 500
_TRIES = 5


class Members(dict[str, bool | None]):
    """In `Writes`, changes to a set rather than a hash."""


class Scores(dict[str, int | None]):
    """Changes to a sorted set."""


class Increments(dict[str, int]):
    """What to add to the fields of a hash."""


def _commands(key: str, fields: Mapping[str, bytes | int | None]) -> Iterator[tuple[object, ...]]:
    if isinstance(fields, Increments):
        yield from (("HINCRBY", key, *own) for own in fields.items())
        return
    gone = [name for name, value in fields.items() if value is None] if None in fields.values() else []
    kept = {name: value for name, value in fields.items() if value is not None} if gone else fields
    if isinstance(fields, Members):
        changes: list[tuple[str, Sequence[object]]] = [("SADD", list(kept)), ("SREM", gone)]
    elif isinstance(fields, Scores):
        changes = [("ZADD", [own for name, score in kept.items() for own in (score, name)]), ("ZREM", gone)]
    else:
        changes = [("HSET", list(chain.from_iterable(kept.items()))), ("HDEL", gone)]
    for command, flat in changes:
        for low in range(0, len(flat), 2 * _FIELDS_AT_ONCE):
            yield command, key, *flat[low : low + 2 * _FIELDS_AT_ONCE]


class Marks(dict[int, int]):
    """For each source, the position up to which its records have been taken.

    Senders always go through a source in order, from no later than where the last one stopped. So whatever a mark
    covers has been seen, however the batches were cut.
    """

    def admit(self, origins: np.ndarray) -> np.ndarray:
        """The indices of the records that are new, in order of arrival. The marks move past them."""
        if not origins["source"].any():
            return np.arange(len(origins))
        new, reached = [], self.get
        for n, (source, position) in enumerate(origins.tolist()):
            if not source or position > reached(source, -1):
                new.append(n)
                self[source] = position
        self.pop(0, None)
        return np.array(new, np.int64)

    def admit_runs(self, origins: np.ndarray) -> np.ndarray:
        """`admit` for records of which neighbours may share an origin, having one cause."""
        firsts = np.append(True, origins[1:] != origins[:-1])
        new = np.zeros(np.count_nonzero(firsts), np.bool_)
        new[self.admit(origins[firsts])] = True
        return np.flatnonzero(new[firsts.cumsum() - 1])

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
    epoch: int = 0  # of an internal topic: the latest restore or rebuild, before which all that was made is void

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
        """Write each head's progress with its hashes, if Redis is as the heads left it. A lost reply is harmless.

        This is WATCH and MULTI rather than a script, which holds Redis up four times as long over a large checkpoint.
        On a cluster each slot has its own transaction, so a failure may leave some heads committed and others not.
        That is as if they had different owners: a head's writes all lie in its own slot.
        """
        for together in by_slot(self._client, commits, lambda own: own[0].key):
            attempt = partial(self._try_commit, together, iter(range(_TRIES)))
            self._client.transaction(attempt, *(head.key for head, _ in together))
            for head, _ in together:
                head.sequence += 1

    def _try_commit(self, commits: Sequence[tuple[Head, Writes]], tries: Iterator[int], transaction: Redis) -> None:
        """It is called again if a head changed or the connection broke, and then finds out which."""
        checks = self._client.pipeline(transaction=False)
        for head, _ in commits:
            checks.hmget(head.key, ["token", "sequence"])
        # Redis does not roll back, so a key of the wrong type must fail before the first write.
        for key, fields in (own for _, writes in commits for own in writes.items() if own[1]):
            checks.execute_command({Members: "SCARD", Scores: "ZCARD"}.get(type(fields), "HLEN"), key)
        found = checks.execute()
        if found[0] == [commits[0][0].token, b"%d" % (commits[0][0].sequence + 1)]:
            return  # an earlier try went through
        if next(tries, None) is None:
            raise _fenced(commits[0][0])
        transaction.multi()
        for (head, writes), fence in zip(commits, found, strict=False):
            head.verify(*fence)
            transaction.hset(
                head.key, items=["sequence", head.sequence + 1, "progress", msgspec.msgpack.encode(head.progress)]
            )
            for key, fields in writes.items():
                for command in _commands(key, fields):
                    transaction.execute_command(*command)

    def check(self, heads: Sequence[Head]) -> None:
        """Raise FencedError unless Redis is as these heads left it."""
        pipeline = self._client.pipeline(transaction=False)
        for head in heads:
            pipeline.hmget(head.key, ["token", "sequence"])
        for head, found in zip(heads, pipeline.execute(), strict=True):
            head.verify(*found)

    def read(self, keys: Iterable[str]) -> list[Progress]:
        """The committed progress under each key: all at one instant, except on a cluster."""
        pipeline = self._client.pipeline()
        for key in keys:
            pipeline.hget(key, "progress")
        return [decode_progress(stored) for stored in pipeline.execute()]

    def replace(self, key: str, progress: Progress) -> None:
        """Set a partition's progress from outside. Whoever has claimed it is fenced."""
        self._client.pipeline().delete(key).hset(key, "progress", msgspec.msgpack.encode(progress)).execute()

    def read_learning(self, keys: Keys, shards: int) -> tuple[int, Progress]:
        """How many events are in users' state, and the learner's progress."""
        *profiles, learner = self.read([*(keys.shard(shard, "head") for shard in range(shards)), keys.model("head")])
        return sum(own.counts.get("applied", 0) for own in profiles), learner
