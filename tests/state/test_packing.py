"""Profiles come back from their bytes bit for bit, and other bytes are refused."""

from dataclasses import fields

import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from eddyrec.errors import StateError
from eddyrec.models.arrays import COUNTER, ROW, SHOWN, WINDOW, Ragged
from eddyrec.models.users.profiles import Profiles, absorb
from eddyrec.state import packing
from eddyrec.state.packing import STAMP, pack_profiles, unpack_profiles
from eddyrec.state.users import pack_archive, stamp_of, stamped, unpack_archive
from tests.support import START, checked, messy

KEY = np.dtype(np.int64)
WATCHED = {}  # kernels, compiled once
# The ends of every width of time, of varints and of a counter's tag, in either half of a word.
EDGES = sorted({(2**bits + own) % 2**64 for bits in (0, 5, 7, 14, 31, 63, *range(8, 65, 8)) for own in (-2, -1, 0)})
HALVES = st.sampled_from([own for own in EDGES if own < 2**32] + [0x7FC00000, 0x7F800001, 0xFFC00000])
WORDS = st.sampled_from(EDGES) | st.builds(lambda a, b: a << 32 | b, HALVES, HALVES) | st.integers(0, 2**64 - 1)


@st.composite
def any_profiles(draw):
    """Any bits at all, from so few words that fields often repeat."""
    users, pool = draw(st.integers(0, 4)), np.array(draw(st.lists(WORDS, min_size=1, max_size=6)), np.uint64)
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))

    def values(count, dtype):
        return rng.choice(pool, count * dtype.itemsize // 8).view(dtype)

    sections = [
        Ragged.join([values(count, dtype) for count in rng.choice([0, 1, 2, 9, 127, 128, 2048], users)], dtype)
        for dtype in (ROW, KEY, COUNTER, KEY, KEY, SHOWN)
    ]
    return Profiles(values(users, KEY), values(users, KEY), *sections)


def bits(profiles):
    parts = [getattr(profiles, own.name) for own in fields(profiles)]
    arrays = [array for part in parts for array in (part if isinstance(part, Ragged) else [part])]
    return [(array.dtype, array.tobytes()) for array in arrays]


def profiles_of(log):
    events = checked(log)
    keys, owners = np.unique(events.user_keys, return_inverse=True)
    return absorb(unpack_profiles([None] * len(keys)), events, owners).profiles


@pytest.fixture(scope="module")
def blobs():
    log = messy(60, users=6)
    log.loc[::7, ["type", "rating"]] = "impression", np.nan
    return pack_profiles(profiles_of(log)).tolist()


@pytest.fixture
def watched(monkeypatch):
    """The kernels raise IndexError if they step outside an array."""
    for name in ("_checksum", "_pack", "_unpack"):
        if name not in WATCHED:
            WATCHED[name] = numba.njit(boundscheck=True)(getattr(packing, name).py_func)
        monkeypatch.setattr(packing, name, WATCHED[name])


@given(any_profiles())
def test_any_profiles_come_back_bit_for_bit(profiles):
    packed = pack_profiles(profiles).tolist()
    assert bits(unpack_profiles(packed)) == bits(profiles)
    assert [pack_profiles(unpack_profiles([own]))[0] for own in packed] == packed


def test_profiles_in_which_nothing_repeats_fit_their_buffer(watched):
    rng = np.random.default_rng(0)
    sections = [
        Ragged.join([np.frombuffer(rng.bytes(200 * dtype.itemsize), dtype)] * 3, dtype)
        for dtype in (ROW, KEY, COUNTER, KEY, KEY, SHOWN)
    ]
    profiles = Profiles(np.full(3, -1), np.full(3, -(2**63)), *sections)
    assert bits(unpack_profiles(pack_profiles(profiles))) == bits(profiles)


def test_a_stamp_changes_nothing_else_and_a_missing_user_is_empty(blobs):
    first, missing, second = stamped([blobs[0], None, blobs[1]], 2**32 - 1.5)
    assert (stamp_of(first), stamp_of(blobs[0]), missing) == (2**32 - 1, 0, None)
    found = unpack_profiles([first, missing, second])
    assert pack_profiles(found)[::2].tolist() == blobs[:2]
    assert found.events[1] == found.versions[1] == found.recent.lengths[1] == 0


def test_nine_clicks_with_sessions_and_context_take_under_200_bytes():
    context = {"device": "phone", "region": "north"}
    log = [
        {"user": "u", "item": n, "ts": START + n // 3 * 86_400 + 30 * n, "session": n // 3, "from": n % 2, **context}
        for n in range(9)
    ]
    assert len(pack_profiles(profiles_of(log))[0]) < 200


def test_a_profile_that_is_cut_lengthened_or_has_any_bit_flipped_is_refused(blobs, watched):
    blob = blobs[0]
    damaged = [blob[:size] for size in range(1, len(blob))] + [blob + b"\0"]
    for at in range(STAMP.stop, len(blob)):
        damaged += [blob[:at] + bytes([blob[at] ^ 1 << bit]) + blob[at + 1 :] for bit in range(8)]
    for own in damaged:
        with pytest.raises(StateError, match=f"profile of {len(own)} bytes is damaged"):
            unpack_profiles([blobs[1], None, own])


def test_nonsense_under_a_sound_checksum_is_never_read_beyond_its_end(blobs, watched):
    rng, refused = np.random.default_rng(0), 0
    for turn in range(5000):
        blob = blobs[turn % len(blobs)]
        body = np.frombuffer(blob, np.uint8)[9 : None if turn % 2 else rng.integers(10, len(blob))].copy()
        body[rng.integers(0, min(len(body), rng.choice([8, 1000])), 3)] = rng.choice([0, 1, 127, 128, 255], 3)
        body = body.tobytes() if turn % 50 else b"\xff" * (turn // 50)
        checksum = packing._checksum(packing._at_each_byte(bytearray(body + bytes(8))), 0, len(body))
        try:
            found = unpack_profiles([blob[:5] + checksum.to_bytes(4, "little") + body])
        except StateError:
            refused += 1
        else:
            assert 9 * len(found.recent.values) <= len(body)
    assert 2500 < refused < 5000


def test_another_format_and_a_cut_archive_are_refused(blobs):
    with pytest.raises(StateError, match="user data in format 2"):
        unpack_profiles([blobs[0], b"\2" + blobs[1][1:]])
    with pytest.raises(StateError, match="archive of 87 bytes is cut short"):
        unpack_archive(pack_archive(np.zeros(2, WINDOW))[:-1])
