"""How a user's state is encoded, and the store that holds it in memory.

A profile is as `packing.py` has it. An archive is the format as one 64-bit word, then window rows. An account is
MessagePack. A link is the id of the user whom a visitor joined.
"""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol, get_args

import msgspec
import numpy as np

from eddyrec.errors import StateError
from eddyrec.models.arrays import RECENT, WINDOW, Ragged, keys_of
from eddyrec.models.users.windows import as_windows, compact
from eddyrec.state.formats import VERSIONS, check_version
from eddyrec.state.packing import STAMP
from eddyrec.state.packing import pack_profiles as pack_profiles
from eddyrec.state.packing import unpack_profiles as unpack_profiles

CHUNK_USERS = 500
_ARCHIVE_HEADER = VERSIONS["user"].to_bytes(8, "little")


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


def stamped(profiles: Sequence[bytes | None], now_s: float) -> list[bytes | None]:
    stamp = math.ceil(now_s).to_bytes(4, "little")
    return [own and own[: STAMP.start] + stamp + own[STAMP.stop :] for own in profiles]


def stamp_of(profile: bytes) -> int:
    return int.from_bytes(profile[STAMP], "little")


def unpack_archive(stored: bytes | None) -> np.ndarray:
    stored = stored or _ARCHIVE_HEADER
    check_version("user", stored[0])
    if len(stored) % WINDOW.itemsize != len(_ARCHIVE_HEADER):
        raise StateError(f"A stored archive of {len(stored)} bytes is cut short. Restore a backup, or rebuild.")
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
