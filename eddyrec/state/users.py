"""How a user's state is encoded, and the store that holds it in memory.

A profile is little-endian 64-bit words: the format in the low byte of the first and the number of events above it;
16-bit section lengths, in words, in the next two; then recent rows, context, counters, ids and traits. An archive is
the format as one word, then window rows.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple, Protocol

import numpy as np

from eddyrec.models.arrays import COUNTER, RECENT, ROW, WINDOW, Ragged, keys_of, objects, starts_of
from eddyrec.models.jit import kernel
from eddyrec.models.profiles import Profiles
from eddyrec.models.windows import as_windows, compact
from eddyrec.state.formats import VERSIONS, check_version

CHUNK_USERS = 500
_SECTIONS = (ROW, np.dtype("<i8"), COUNTER, np.dtype("<i8"), np.dtype("<i8"))
_COUNT, _HEADER_WORDS = len(_SECTIONS), 3
_EMPTY_PROFILE = np.array([VERSIONS["user"], 0, 0], "<i8").tobytes()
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
    archives: dict[str, bytes]


class UserReader(Protocol):
    def profiles(self, user_ids: np.ndarray) -> Sequence[bytes | None]: ...

    def archives(self, user_ids: np.ndarray) -> Sequence[bytes | None]: ...


class MemoryUsers:
    """The store behind `Recommender`."""

    def __init__(self) -> None:
        self.all_profiles: dict[str, bytes] = {}
        self.all_archives: dict[str, bytes] = {}

    def profiles(self, user_ids: np.ndarray | Sequence[str]) -> list[bytes | None]:
        return list(map(self.all_profiles.get, user_ids))

    def archives(self, user_ids: np.ndarray | Sequence[str]) -> list[bytes | None]:
        return list(map(self.all_archives.get, user_ids))

    def read(self, user_ids: np.ndarray | Sequence[str]) -> StoredUsers:
        return StoredUsers(keys_of(user_ids), self.profiles(user_ids), self.archives(user_ids))

    def chunks(self) -> Iterator[tuple[list[str], StoredUsers]]:
        """All users, some at a time."""
        user_ids = list(self.all_profiles)
        for low in range(0, len(user_ids), CHUNK_USERS):
            yield user_ids[low : low + CHUNK_USERS], self.read(user_ids[low : low + CHUNK_USERS])

    def write(self, changes: UserChanges) -> None:
        self.all_profiles.update(zip(changes.user_ids.tolist(), changes.profiles.tolist(), strict=True))
        self.all_archives.update(changes.archives)


def unpack_profiles(stored: Sequence[bytes | None]) -> Profiles:
    blobs = [blob or _EMPTY_PROFILE for blob in stored]
    for version in {blob[0] for blob in blobs}:
        check_version("user", version)
    events, words, starts = _split(
        np.frombuffer(bytearray().join(blobs), np.int64), starts_of(list(map(len, blobs))) // 8
    )
    sections = [
        Ragged(words[own[0] : own[-1]].view(dtype), (own - own[0]) // (dtype.itemsize // 8))
        for own, dtype in zip(starts, _SECTIONS, strict=True)
    ]
    return Profiles(events, *sections)


def pack_profiles(profiles: Profiles) -> np.ndarray:
    """An array of bytes objects."""
    sections = (profiles.recent, profiles.context, profiles.counters, profiles.ids, profiles.traits)
    words = np.concatenate([section.values.view(np.int64) for section in sections])
    lengths = np.stack([section.lengths * (section.values.itemsize // 8) for section in sections])
    packed, starts = _weave(profiles.events << 8 | VERSIONS["user"], words, lengths)
    data, bounds = packed.tobytes(), (8 * starts).tolist()
    return objects([data[low:high] for low, high in pairwise(bounds)])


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
