"""Profiles as few bytes. Every bit of every field comes back, whatever its value. Integers are little-endian.

| Part | Bytes |
|---|---|
| Format | 1 |
| The Unix second of the last write to Redis | 4 |
| Checksum of all that follows | 4 |
| Events, version, and how many recent rows, counters, conditions, ids, traits and impressions | 8 varints |
| Each recent row: a tag, its time XOR the one before, its item, and the fields that the tag names | 9 to 41 |
| Each counter: a tag, and the fields that it names | 1 to 17 |
| Each condition of the latest event: the number of a counter that has it, or 255 and its key | 1 or 9 |
| Ids, traits and impressions | as in memory |

A field is left out when it is as in the row before. The first row follows a plain click, and the first counter an
unrated one. A row's tag has the width of its time in the low 3 bits; a counter's has its events in the high 5.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numba.cpython.unsafe.numbers import leading_zeros

from eddyrec.errors import StateError
from eddyrec.models.arrays import COUNTER, ROW, ROW_WORDS, SHOWN, UNRATED, Ragged, objects, starts_of, type_keys
from eddyrec.models.jit import kernel, mix
from eddyrec.models.users.profiles import Profiles
from eddyrec.state.formats import VERSIONS, check_version

STAMP = slice(1, 5)
_CHECKSUM_AT, _BODY_AT = 5, 9
_SECTIONS = 6  # recent rows, counters, conditions, and three that are kept as they are
_WORDS = (ROW_WORDS, 2, 1, 1, 1, 2)  # in one entry of each
_LEAST_BYTES = (9, 1, 1, 8, 8, 16)
_MOST_HEADER, _MOST_ROW, _MOST_COUNTER = _BODY_AT + 10 * (2 + _SECTIONS), 41, 17
# Whole words are read and written, and a profile's end is checked after each header or row: this is room for both.
_SLACK = bytes(_MOST_HEADER + 8)

_WHOLE_TIME = 7  # as a width, it means 8 bytes
_TYPE, _RATING, _COUNT, _SESSION, _SKETCH = 8, 16, 32, 64, 128
_CONDITION, _OVERALL, _LEVEL = 1, 2, 4
_MANY = 31  # as a counter's events, it means that they follow
_SPELLED = 255  # as a condition's counter, it means that its key follows
_LOW = 0xFFFFFFFF
_CLICK, _NO_RATING = int(type_keys(["click"])[0]), int(np.float32(np.nan).view(np.uint32))
_WORD = np.dtype([("word", "<i8")])  # as a record, it may lie at any address


def pack_profiles(profiles: Profiles) -> np.ndarray:
    """An array of bytes objects, with a stamp of 0."""
    sections = (profiles.recent, profiles.counters, profiles.context, profiles.ids, profiles.traits, profiles.shown)
    rows, counters, *plain = (section.values.view(np.int64) for section in sections)
    words, starts = np.concatenate(plain), np.array([section.starts for section in sections])
    most = _MOST_HEADER * len(profiles.events) + _MOST_ROW * len(sections[0].values) + 9 * len(words)
    data = np.empty(most + _MOST_COUNTER * len(sections[1].values) + len(_SLACK), np.uint8)
    numbers = np.array([profiles.events, profiles.versions], np.int64)
    bounds = _pack(VERSIONS["user"], numbers, starts, rows, counters, words, _at_each_byte(data)).tolist()
    packed = data[: bounds[-1]].tobytes()
    return objects([packed[low:high] for low, high in pairwise(bounds)])


def unpack_profiles(stored: Sequence[bytes | None]) -> Profiles:
    """None stands for a user with no state."""
    blobs = [blob or b"" for blob in stored]
    data, bounds = _at_each_byte(bytearray().join([*blobs, _SLACK])), starts_of(list(map(len, blobs)))
    faulty, numbers, starts, edges, words = _unpack(VERSIONS["user"], data, bounds)
    if faulty >= 0:
        check_version("user", blobs[faulty][0])
        raise StateError(
            f"A stored profile of {len(blobs[faulty])} bytes is damaged or cut short. Restore a backup, or rebuild."
        )
    rows, counters, context, ids, traits, shown = (words[low:high] for low, high in pairwise(edges.tolist()))
    return Profiles(
        events=numbers[0],
        versions=numbers[1],
        recent=Ragged(rows.view(ROW), starts[0]),
        counters=Ragged(counters.view(COUNTER), starts[1]),
        context=Ragged(context, starts[2]),
        ids=Ragged(ids, starts[3]),
        traits=Ragged(traits, starts[4]),
        shown=Ragged(shown.view(SHOWN), starts[5]),
    )


def _at_each_byte(data: bytearray | np.ndarray) -> np.ndarray:
    """A view whose entry `n` is the word that starts at byte `n`."""
    return np.ndarray((len(data) - 7,), _WORD, data, 0, (1,))


@kernel
def _checksum(data: np.ndarray, low: int, high: int) -> int:
    """Fletcher's two sums over the words from byte `low` to `high`, hashed to 32 bits."""
    first = second = np.uint64(high - low)
    for at in range(low, high, 8):
        first += np.uint64(data[at]["word"]) << np.uint64(8 * max(at + 8 - high, 0))
        second += first
    return mix(mix(0, np.int64(first)), np.int64(second)) & _LOW  # type: ignore[arg-type]


@kernel
def _pack(
    version: int,
    numbers: np.ndarray,
    starts: np.ndarray,
    rows: np.ndarray,
    counters: np.ndarray,
    words: np.ndarray,
    data: np.ndarray,
) -> np.ndarray:
    """Fill `data`, and give each profile's bounds in it.

    Every field is written as a whole word, and the place moves on only by the bytes to keep, so a row has no branch.
    """
    users = numbers.shape[1]
    bounds, at = np.zeros(users + 1, np.int64), 0
    for user in range(users):
        at += _BODY_AT
        for n in range(2 + _SECTIONS):
            number = numbers[n, user] if n < 2 else starts[n - 2, user + 1] - starts[n - 2, user]
            while number >> 7:
                data[at]["word"] = number | 128
                number, at = (number >> 7) & (2**57 - 1), at + 1
            data[at]["word"] = number
            at += 1

        ts, kind, amount, sketch = 0, _CLICK | _NO_RATING << 32, 1, 0  # type and rating; count and session
        for row in range(ROW_WORDS * starts[0, user], ROW_WORDS * starts[0, user + 1], ROW_WORDS):
            step, kinds, amounts = rows[row] ^ ts, rows[row + 2] ^ kind, rows[row + 3] ^ amount
            width = min((71 - leading_zeros(step)) >> 3, _WHOLE_TIME)
            tag = width | _TYPE * (kinds & _LOW != 0) | _RATING * (kinds >> 32 != 0) | _COUNT * (amounts & _LOW != 0)
            tag |= _SESSION * (amounts >> 32 != 0) | _SKETCH * (rows[row + 4] != sketch)
            ts, kind, amount, sketch = rows[row], rows[row + 2], rows[row + 3], rows[row + 4]
            data[at]["word"] = tag
            data[at + 1]["word"] = step
            at += 1 + width + (width == _WHOLE_TIME)
            data[at]["word"] = rows[row + 1]
            at += 8
            for flag, value in ((_TYPE, kind), (_RATING, kind >> 32), (_COUNT, amount), (_SESSION, amount >> 32)):
                data[at]["word"] = value
                at += 4 * (tag & flag != 0)
            data[at]["word"] = sketch
            at += 8 * (tag & _SKETCH != 0)

        condition, level = 0, UNRATED & _LOW
        for row in range(2 * starts[1, user], 2 * starts[1, user + 1], 2):
            events = (counters[row + 1] >> 32) & _LOW
            tag = _OVERALL if counters[row] == 0 else _CONDITION * (counters[row] != condition)
            tag |= _LEVEL * (counters[row + 1] & _LOW != level) | min(events, _MANY) << 3
            condition, level = counters[row], counters[row + 1] & _LOW
            data[at]["word"] = tag
            data[at + 1]["word"] = condition
            at += 1 + 8 * (tag & _CONDITION)
            data[at]["word"] = level
            at += 4 * (tag & _LEVEL != 0)
            data[at]["word"] = events
            at += 4 * (events >= _MANY)

        for n in range(starts[2, user], starts[2, user + 1]):
            counter = _SPELLED
            for row in range(starts[1, user], min(starts[1, user + 1], starts[1, user] + _SPELLED)):
                if counters[2 * row] == words[n]:
                    counter = row - starts[1, user]
                    break
            data[at]["word"] = counter
            data[at + 1]["word"] = words[n]
            at += 1 + 8 * (counter == _SPELLED)

        edge = starts[2, users]
        for section in range(3, _SECTIONS):
            size = _WORDS[section]
            for n in range(edge + size * starts[section, user], edge + size * starts[section, user + 1]):
                data[at]["word"] = words[n]
                at += 8
            edge += size * starts[section, users]

        low, bounds[user + 1] = bounds[user], at
        data[low]["word"] = version
        checksum = _checksum(data, low + _BODY_AT, at)
        data[low + _CHECKSUM_AT]["word"] = checksum | data[low + _BODY_AT]["word"] << 32
    return bounds


@kernel
def _unpack(
    version: int, data: np.ndarray, bounds: np.ndarray
) -> tuple[int, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The reverse of `_pack`. It trusts no length, even under a sound checksum.

    Gives the first user whose bytes are not a profile, or -1; events and versions; (sections, users + 1) starts; where
    each section begins in the words; and those.
    """
    users = len(bounds) - 1
    numbers, starts = np.zeros((2, users), np.int64), np.zeros((_SECTIONS, users + 1), np.int64)
    edges, places = np.zeros(_SECTIONS + 1, np.int64), np.empty(users, np.int64)
    for user in range(users):
        at, end = bounds[user], bounds[user + 1]
        if at < end:
            sound = data[at]["word"] & 255 == version
            sound &= data[at + _CHECKSUM_AT]["word"] & _LOW == _checksum(data, at + _BODY_AT, end)
            at += _BODY_AT
            for n in range(2 + _SECTIONS):
                number = 0
                for shift in range(0, 64, 7):
                    byte, at = data[at]["word"], at + 1
                    number |= (byte & 127) << shift
                    if not byte & 128:
                        break
                if n < 2:
                    numbers[n, user] = number
                else:
                    starts[n - 2, user + 1] = number
                    sound &= 0 <= number <= end - at and number * _LEAST_BYTES[n - 2] <= end - at
            if not sound or at > end:
                return user, numbers, starts, edges, places
        places[user] = at
        for section in range(_SECTIONS):
            starts[section, user + 1] += starts[section, user]
    for section in range(_SECTIONS):
        edges[section + 1] = edges[section] + _WORDS[section] * starts[section, users]

    words = np.empty(edges[_SECTIONS], np.int64)
    for user in range(users):
        at, end = places[user], bounds[user + 1]
        ts, kind, rating, count, session, sketch = 0, _CLICK, _NO_RATING, 1, 0, 0
        for row in range(ROW_WORDS * starts[0, user], ROW_WORDS * starts[0, user + 1], ROW_WORDS):
            tag = data[at]["word"]
            width = tag & _WHOLE_TIME
            ts ^= data[at + 1]["word"] & (-1 if width == _WHOLE_TIME else (1 << 8 * width) - 1)
            at += 1 + width + (width == _WHOLE_TIME)
            words[row], words[row + 1] = ts, data[at]["word"]
            at += 8
            if tag & (_TYPE | _RATING | _COUNT):
                if tag & _TYPE:
                    kind, at = data[at]["word"] & _LOW, at + 4
                if tag & _RATING:
                    rating, at = data[at]["word"], at + 4
                if tag & _COUNT:
                    count, at = data[at]["word"] & _LOW, at + 4
            # Sessions change too irregularly for a branch.
            changed = -np.int64(tag & _SESSION != 0)
            session, at = session ^ (session ^ data[at]["word"]) & changed, at + (4 & changed)
            if tag & _SKETCH:
                sketch, at = data[at]["word"], at + 8
            words[row + 2], words[row + 3], words[row + 4] = kind | rating << 32, count | session << 32, sketch
            if at > end:
                return user, numbers, starts, edges, words

        condition, level = 0, UNRATED & _LOW
        for row in range(edges[1] + 2 * starts[1, user], edges[1] + 2 * starts[1, user + 1], 2):
            tag, at = data[at]["word"], at + 1
            if tag & _CONDITION:
                condition, at = data[at]["word"], at + 8
            condition *= tag & _OVERALL == 0
            if tag & _LEVEL:
                level, at = data[at]["word"] & _LOW, at + 4
            events = (tag >> 3) & _MANY
            if events == _MANY:
                events, at = data[at]["word"], at + 4
            words[row], words[row + 1] = condition, level | events << 32
            if at > end:
                return user, numbers, starts, edges, words

        for n in range(edges[2] + starts[2, user], edges[2] + starts[2, user + 1]):
            counter, at = data[at]["word"] & 255, at + 1
            if counter == _SPELLED:
                words[n], at = data[at]["word"], at + 8
            elif starts[1, user] + counter < starts[1, user + 1]:
                words[n] = words[edges[1] + 2 * (starts[1, user] + counter)]
            else:
                return user, numbers, starts, edges, words
            if at > end:
                return user, numbers, starts, edges, words

        for section in range(3, _SECTIONS):
            size, edge = _WORDS[section], edges[section]
            for n in range(edge + size * starts[section, user], edge + size * starts[section, user + 1]):
                if at + 8 > end:
                    return user, numbers, starts, edges, words
                words[n], at = data[at]["word"], at + 8
        if at != end:
            return user, numbers, starts, edges, words
    return -1, numbers, starts, edges, words
