"""How a user's state is encoded, and the store that holds it in memory.

A profile is little-endian 64-bit words. The first has the format in its low byte, and the number of events above it.
The next two have six 16-bit section lengths, in words, and as 32 bits the Unix second of the last write to Redis. Then
come the version, recent rows, context, counters, ids, traits and impressions.

An archive is the format as one word, then window rows. An account is MessagePack. A link is the id of the user whom a
visitor joined.
"""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal, NamedTuple, Protocol, get_args

import msgspec
import numpy as np

from eddyrec.models.arrays import COUNTER, RECENT, ROW, SHOWN, WINDOW, Ragged, keys_of, objects, starts_of
from eddyrec.models.jit import kernel
from eddyrec.models.profiles import Profiles
from eddyrec.models.windows import as_windows, compact
from eddyrec.state.formats import VERSIONS, check_version

CHUNK_USERS = 500
_SECTIONS = (ROW, np.dtype("<i8"), COUNTER, np.dtype("<i8"), np.dtype("<i8"), SHOWN)
_COUNT, _HEADER_WORDS = len(_SECTIONS), 4
_EMPTY_PROFILE = np.array([VERSIONS["user"], 0, 0, 0], "<i8").tobytes()
_STAMP = slice(20, 24)
_ARCHIVE_HEADER = _EMPTY_PROFILE[:8]


class StoredUsers(NamedTuple):
    """Users' encoded state; None where there is none."""

    keys: np.ndarray
    profiles: Sequence[bytes | None]
    archives: Sequence[bytes | None]


NOBODY = StoredUsers(np.zeros(1, np.int64), [None], [None])


@dataclass
class UserChanges:
    user_ids: np.ndarray
    user_keys: np.ndarray
    versions: np.ndarray
    profiles: np.ndarray
    archives: Mapping[str, bytes | None]


class Account(msgspec.Struct, omit_defaults=True):
    """What is kept of a user but not needed for a list. Most users have none."""

    attributes: bytes = b"{}"  # JSON
    visitors: list[str] = []  # who joined this user, the latest last
    dated: int = 0  # of the last login; it keeps a visitor's link, and an account with no profile, from expiring
    logins: list[tuple[int, str]] = []  # of a visitor: when, and as whom, the latest last

    @classmethod
    def decode(cls, stored: bytes | None) -> "Account":
        return msgspec.msgpack.decode(stored, type=cls) if stored else cls()

    def encode(self) -> bytes | None:
        return None if self == Account() else msgspec.msgpack.encode(self)


Part = Literal["users", "archives", "accounts", "links"]
PARTS: tuple[Part, ...] = get_args(Part)
Ids = np.ndarray | Sequence[str]


class UserStore(Protocol):
    """What the profile stage works on. A read sees all earlier writes."""

    cutoffs: dict[int, int]  # by the key of an erased user, the time up to which all that is theirs is dropped

    def fetch(self, part: Part, user_ids: Ids) -> Sequence[bytes | None]: ...

    def put(self, part: Part, values: Mapping[str, bytes | None]) -> None:
        """None deletes."""

    def write(self, changes: UserChanges) -> None:
        """Store profiles and archives. A user who has lost the profile has version 0."""


class MemoryUsers:
    """The store behind `Recommender`."""

    def __init__(self) -> None:
        self.parts: dict[str, dict[str, bytes]] = {part: {} for part in PARTS}
        self.cutoffs: dict[int, int] = {}
        self.clicks: Counter[int] = Counter()

    def fetch(self, part: Part, user_ids: Ids) -> list[bytes | None]:
        return list(map(self.parts[part].get, user_ids))

    def read(self, user_ids: Ids) -> StoredUsers:
        return StoredUsers(keys_of(user_ids), self.fetch("users", user_ids), self.fetch("archives", user_ids))

    def chunks(self) -> Iterator[tuple[list[str], StoredUsers]]:
        """All users, some at a time."""
        user_ids = list(self.parts["users"])
        for low in range(0, len(user_ids), CHUNK_USERS):
            yield user_ids[low : low + CHUNK_USERS], self.read(user_ids[low : low + CHUNK_USERS])

    def put(self, part: Part, values: Mapping[str, bytes | None]) -> None:
        stored = self.parts[part]
        for user_id, value in values.items():
            if value is None:
                stored.pop(user_id, None)
            else:
                stored[user_id] = value

    def write(self, changes: UserChanges) -> None:
        self.put("users", dict(zip(changes.user_ids.tolist(), changes.profiles.tolist(), strict=True)))
        self.put("archives", changes.archives)


def unpack_profiles(stored: Sequence[bytes | None]) -> Profiles:
    blobs = [blob or _EMPTY_PROFILE for blob in stored]
    for version in {blob[0] for blob in blobs}:
        check_version("user", version)
    packed, bounds = np.frombuffer(bytearray().join(blobs), np.int64), starts_of(list(map(len, blobs))) // 8
    events, words, starts = _split(packed, bounds)
    sections = [
        Ragged(words[own[0] : own[-1]].view(dtype), (own - own[0]) // (dtype.itemsize // 8))
        for own, dtype in zip(starts, _SECTIONS, strict=True)
    ]
    return Profiles(events, packed[bounds[:-1] + _HEADER_WORDS - 1], *sections)


def pack_profiles(profiles: Profiles) -> np.ndarray:
    """An array of bytes objects."""
    sections = (profiles.recent, profiles.context, profiles.counters, profiles.ids, profiles.traits, profiles.shown)
    words = np.concatenate([section.values.view(np.int64) for section in sections])
    lengths = np.stack([section.lengths * (section.values.itemsize // 8) for section in sections])
    packed, starts = _weave(profiles.events << 8 | VERSIONS["user"], words, lengths)
    packed[starts[:-1] + _HEADER_WORDS - 1] = profiles.versions
    data, bounds = packed.tobytes(), (8 * starts).tolist()
    return objects([data[low:high] for low, high in pairwise(bounds)])


def stamped(profiles: Sequence[bytes | None], now_s: float) -> list[bytes | None]:
    stamp = math.ceil(now_s).to_bytes(4, "little")
    return [own and own[: _STAMP.start] + stamp + own[_STAMP.stop :] for own in profiles]


def stamp_of(profile: bytes) -> int:
    return int.from_bytes(profile[_STAMP], "little")


def unpack_archive(stored: bytes | None) -> np.ndarray:
    stored = stored or _ARCHIVE_HEADER
    check_version("user", stored[0])
    return np.frombuffer(stored, WINDOW, offset=len(_ARCHIVE_HEADER))


def pack_archive(windows: np.ndarray) -> bytes:
    return _ARCHIVE_HEADER + windows.tobytes()


class UserState(NamedTuple):
    """All that is known of a user. It is the same for the same events, however they arrived."""

    events: int
    recent: np.ndarray  # ROW
    windows: np.ndarray  # WINDOW, over all events
    context: np.ndarray
    counters: np.ndarray  # COUNTER

    def tobytes(self) -> bytes:
        return b"|".join(np.asarray(part).tobytes() for part in self)


def user_state(profile: bytes | None, archive: bytes | None, window_days: int) -> UserState:
    own = unpack_profiles([profile])
    rows = own.recent.values
    windows = compact(Ragged.join([unpack_archive(archive), as_windows(rows)], WINDOW).values, window_days)
    return UserState(int(own.events[0]), rows[-RECENT:], windows, own.context.values, own.counters.values)


@kernel
def _split(packed: np.ndarray, bounds: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Regroup profiles by section: the event counts, all words, and (sections, users + 1) starts."""
    users = len(bounds) - 1
    events, words = np.empty(users, np.int64), np.empty(len(packed), np.int64)
    starts = np.empty((_COUNT, users + 1), np.int64)
    read, filled = bounds[:-1] + _HEADER_WORDS, 0
    for section in range(_COUNT):
        for user in range(users):
            events[user], starts[section, user] = packed[bounds[user]] >> 8, filled
            length = (packed[bounds[user] + 1 + section // 4] >> (section % 4 * 16)) & 0xFFFF
            if read[user] + length > bounds[user + 1]:
                raise ValueError("A stored profile is shorter than its header says.")
            for n in range(length):
                words[filled + n] = packed[read[user] + n]
            read[user] += length
            filled += length
        starts[section, users] = filled
    return events, words, starts


@kernel
def _weave(firsts: np.ndarray, words: np.ndarray, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The reverse of `_split`."""
    bounds = np.zeros(len(firsts) + 1, np.int64)
    packed = np.zeros(len(words) + _HEADER_WORDS * len(firsts), np.int64)
    for user in range(len(firsts)):
        packed[bounds[user]] = firsts[user]
        bounds[user + 1] = bounds[user] + _HEADER_WORDS + lengths[:, user].sum()
    write, taken = bounds[:-1] + _HEADER_WORDS, 0
    for section in range(_COUNT):
        for user in range(len(firsts)):
            length = lengths[section, user]
            packed[bounds[user] + 1 + section // 4] |= length << (section % 4 * 16)
            for n in range(length):
                packed[write[user] + n] = words[taken + n]
            write[user] += length
            taken += length
    return packed, bounds
