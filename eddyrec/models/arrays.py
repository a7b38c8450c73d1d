"""The arrays that pass between stages. Users, items and context values are named by 64-bit keys."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

import msgspec
import numpy as np
from xxhash import xxh3_64_intdigest

from eddyrec.errors import InputError
from eddyrec.models.jit import kernel, mix

_ROW_START = [("ts", "<i8"), ("item", "<i8"), ("type", "<u4"), ("rating", "<f4"), ("count", "<u4")]
# One event of a known user. Read as 64-bit words, rows sort by time, then item, then the rest.
ROW = np.dtype([*_ROW_START, ("session", "<u4"), ("sketch", "<i8")])
ROW_WORDS = ROW.itemsize // 8
# A user's events of one type on one item in one time window: the latest time, rating and sketch, and two sums.
WINDOW = np.dtype([*_ROW_START, ("events", "<u4"), ("sketch", "<i8")])
# How many of a user's events had one rating level under one condition. Condition 0 counts them all.
COUNTER = np.dtype([("condition", "<i8"), ("level", "<i4"), ("events", "<u4")])
# How often an item was shown to a user since they last chose it, and the minute of the last time.
SHOWN = np.dtype([("item", "<i8"), ("times", "<u4"), ("minute", "<u4")])
# Where a record came from: a source that is read in order, and the place in it. Source 0 is none.
ORIGIN = np.dtype([("source", "<i8"), ("position", "<i8")])

UNRATED = -(2**31)  # the level of an event with no rating
DAY_MS = 86_400_000
VISIT_MS = 30 * 60_000  # a longer pause ends a visit
HIDDEN = 1  # as the time at which an item closes: it always has
MAX_TYPES = 256  # whose names are kept
RECENT = 64  # a user's events whose order is always kept
LESSON_HISTORY = 16  # earlier events that a lesson carries at least; RECENT if it is a rating


def keys_of(names: Iterable[str]) -> np.ndarray:
    """The key of each name."""
    try:
        return np.fromiter(map(xxh3_64_intdigest, map(str.encode, names)), np.uint64).view(np.int64)
    except UnicodeEncodeError as error:
        raise InputError(f"{error.object!r:.60} is not valid text: {error.reason}.") from None


def type_keys(names: Iterable[str]) -> np.ndarray:
    return keys_of(names).astype(np.uint32)


IMPRESSION = type_keys(["impression"])[0]


def objects(values: Sequence[object]) -> np.ndarray:
    """A flat array of Python objects."""
    return np.fromiter(values, object, len(values))


def starts_of(lengths: np.ndarray | Sequence[int]) -> np.ndarray:
    """Where consecutive parts of these lengths start, and then where the last ends."""
    starts = np.zeros(len(lengths) + 1, np.int64)
    np.add.accumulate(lengths, out=starts[1:])
    return starts


@kernel
def spans(lows: np.ndarray, highs: np.ndarray) -> np.ndarray:
    """The indices from each low up to its high, one span after another."""
    indices = np.empty((highs - lows).sum(), np.int64)
    filled = 0
    for span in range(len(lows)):
        for index in range(lows[span], highs[span]):
            indices[filled] = index
            filled += 1
    return indices


@kernel
def level_of(rating: float) -> int:
    """A rating's histogram level: two significant digits, in hundredths. Exact for stars and half stars."""
    if np.isnan(rating):
        return UNRATED
    size = abs(rating)
    step = 1 if size < 1 else 10 if size < 10 else 100 if size < 100 else 1000
    return round(rating * 100.0 / step) * step


@kernel
def sketches_of(context: np.ndarray) -> np.ndarray:
    """Each row of conditions as a 64-bit Bloom filter. It is how a past rating remembers its context."""
    sketches = np.zeros(len(context), np.int64)
    for row in range(len(context)):
        for condition in context[row]:
            for number in range(3 if condition else 0):
                sketches[row] |= 1 << (mix(number, condition) & 63)
    return sketches


class Ragged(NamedTuple):
    """Lists of unequal length: list `n` is `values[starts[n]:starts[n + 1]]`."""

    values: np.ndarray
    starts: np.ndarray

    @classmethod
    def join(cls, parts: Sequence[np.ndarray], dtype: np.dtype) -> "Ragged":
        values = np.frombuffer(bytearray().join(part.tobytes() for part in parts), dtype)
        return cls(values, starts_of([len(part) for part in parts]))

    @classmethod
    def chain(cls, parts: Sequence["Ragged"]) -> "Ragged":
        """The lists of all `parts`, of which there is at least one."""
        values = np.concatenate([part.values for part in parts], dtype=parts[0].values.dtype)
        return cls(values, starts_of(np.concatenate([part.lengths for part in parts])))

    @property
    def lengths(self) -> np.ndarray:
        return self.starts[1:] - self.starts[:-1]

    def part(self, number: int) -> np.ndarray:
        return self.values[self.starts[number] : self.starts[number + 1]]

    def cut(self, lows: np.ndarray, highs: np.ndarray) -> "Ragged":
        """New lists, copied from these ranges of `values`."""
        return Ragged(self.values.take(spans(lows, highs)), starts_of(highs - lows))

    def take(self, numbers: np.ndarray) -> "Ragged":
        return self.cut(self.starts[numbers], self.starts[numbers + 1])

    def followed_by(self, others: "Ragged") -> "Ragged":
        """Each list, with the one of the same number in `others` after it."""
        order = np.arange(2 * len(self.lengths)).reshape(2, -1).T.ravel()
        return Ragged(Ragged.chain([self, others]).take(order).values, self.starts + others.starts)

    def only(self, kept: np.ndarray) -> "Ragged":
        """The same lists, empty unless `kept`."""
        return self.cut(self.starts[:-1], self.starts[:-1] + kept * self.lengths) if len(self.values) else self

    def padded(self, width: int = 0) -> np.ndarray:
        """The lists as the rows of a matrix at least `width` wide, with zeros after them."""
        lengths = self.lengths
        matrix = np.zeros((len(lengths), lengths.max(initial=width)), self.values.dtype)
        matrix[np.arange(matrix.shape[1]) < lengths[:, None]] = self.values
        return matrix


def widened(matrix: np.ndarray, width: int) -> np.ndarray:
    """`matrix` with zero columns added up to `width`."""
    return matrix if matrix.shape[1] == width else np.pad(matrix, ((0, 0), (0, width - matrix.shape[1])))


def _named(conditions: dict[int, tuple[str, str]], context: np.ndarray) -> dict[int, tuple[str, str]]:
    """The names that `context` needs. A few more cost less than finding out."""
    if len(conditions) <= 64:
        return conditions
    return {key: conditions[key] for key in np.unique(context).tolist() if key}


class Events(msgspec.Struct, array_like=True, tag="events"):
    """Valid events, as one array per field."""

    rows: np.ndarray  # ROW
    user_keys: np.ndarray
    id_keys: np.ndarray  # 0 where the event has no id
    context: np.ndarray  # (events, width) keys of conditions, 0 where there is none
    origins: np.ndarray  # ORIGIN in Kafka
    file_origins: np.ndarray  # ORIGIN in an imported file
    user_ids: np.ndarray
    item_ids: np.ndarray
    lists: np.ndarray  # the kind and model version of the list that the event names, as a code; else 0
    dated: np.ndarray  # its time or its arrival, whichever is earlier: what an erasure is compared with
    conditions: dict[int, tuple[str, str]]  # key -> (context field, value)
    types: list[str]  # the names of the types

    def __len__(self) -> int:
        return len(self.rows)

    def _arrays(self) -> tuple[np.ndarray, ...]:
        return msgspec.structs.astuple(self)[:-2]

    def take(self, indices: np.ndarray) -> Self:
        taken = msgspec.structs.replace(self)
        for name, array in zip(self.__struct_fields__, self._arrays(), strict=False):
            setattr(taken, name, array.take(indices, axis=0))
        taken.conditions = _named(self.conditions, taken.context)
        return taken

    @classmethod
    def join(cls, batches: Sequence[Self]) -> Self:
        if len(batches) == 1:
            return batches[0]
        width = max(batch.context.shape[1] for batch in batches)
        parts = [msgspec.structs.replace(batch, context=widened(batch.context, width))._arrays() for batch in batches]
        conditions = {key: name for batch in batches for key, name in batch.conditions.items()}
        types = sorted({name for batch in batches for name in batch.types})[:MAX_TYPES]
        columns = [np.concatenate(column, dtype=column[0].dtype) for column in zip(*parts, strict=True)]
        return cls(*columns, conditions, types)  # type: ignore[call-arg, arg-type]


class Lessons(msgspec.Struct, array_like=True, tag="lessons"):
    """New events in time order, each with what its user did before it.

    An event with `targets` is also a sample: it and the next `targets - 1` rows share one timestamp, and the ranker
    is tested and trained on them. Its user's whole earlier state comes along.
    """

    rows: np.ndarray  # ROW: the timeline of each user, one after another
    archives: Ragged  # WINDOW, by user; empty unless the user has a sample
    counters: Ragged  # COUNTER, by user, from before these events; empty unless the user has rated with a context
    traits: Ragged  # keys, by user; empty unless the user has a sample
    conditions: dict[int, tuple[str, str]]
    types: list[str]
    owners: np.ndarray  # from here on, one entry for each event: its user's number
    first: np.ndarray  # where that user's timeline starts in `rows`
    at: np.ndarray  # where the event is in `rows`
    events_before: np.ndarray  # how many events its user had before it
    user_keys: np.ndarray
    item_ids: np.ndarray
    context: np.ndarray
    context_before: np.ndarray  # that of the user's previous event
    targets: np.ndarray
    origins: np.ndarray

    def __len__(self) -> int:
        return len(self.at)

    def take(self, indices: np.ndarray) -> Self:
        """These events, with only the rows and archives that they need."""
        each = {name: getattr(self, name).take(indices, axis=0) for name in self.__struct_fields__[6:]}
        taken = msgspec.structs.replace(self, **each)
        lows, highs, sampled = _needed(
            self.rows, taken.owners, taken.first, taken.at, taken.targets, len(self.archives.starts) - 1
        )
        kept = Ragged(self.rows, lows).cut(lows, highs)
        taken.rows, taken.first = kept.values, kept.starts[taken.owners]
        taken.at = taken.at + taken.first - lows[taken.owners]
        taken.conditions = _named(self.conditions, taken.context)
        taken.archives, taken.traits = self.archives.only(sampled), self.traits.only(sampled)
        taken.counters = self.counters.only(highs > lows)
        return taken


@kernel
def _needed(
    rows: np.ndarray, owners: np.ndarray, first: np.ndarray, at: np.ndarray, targets: np.ndarray, users: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each user, the range of `rows` that the events need, and whether any of them is a sample."""
    lows, highs, sampled = np.full(users, len(rows)), np.zeros(users, np.int64), np.zeros(users, np.bool_)
    for event, user in enumerate(owners):
        reach = len(rows) if targets[event] else LESSON_HISTORY if np.isnan(rows[at[event]]["rating"]) else RECENT
        lows[user] = min(lows[user], max(at[event] - reach, first[event]))
        highs[user] = max(highs[user], at[event] + max(targets[event], 1))
        sampled[user] |= targets[event] > 0
    return np.minimum(lows, highs), highs, sampled


class ItemUpdates(msgspec.Struct, array_like=True, tag="items"):
    """Changes to the catalogue, in order."""

    item_ids: list[str]
    traits: list[list[tuple[str, str]] | None]  # (attribute, value or word); None leaves them as they are
    closes: list[int]  # when the item leaves the lists: HIDDEN, the time at which it expires, or 0 for never
    listed: list[bool]  # False if it was deleted
    origins: np.ndarray

    def __len__(self) -> int:
        return len(self.item_ids)

    def take(self, indices: np.ndarray) -> "ItemUpdates":
        item_ids, traits, closes, listed = ([own[n] for n in indices] for own in msgspec.structs.astuple(self)[:-1])
        return ItemUpdates(item_ids, traits, closes, listed, self.origins.take(indices))


def trait_keys(traits: Iterable[tuple[str, str]]) -> np.ndarray:
    return keys_of(f"{field}\0{value}" for field, value in traits)
