import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from eddyrec.config import FieldNames
from eddyrec.inputs import frames, lines
from eddyrec.inputs.events import check
from eddyrec.inputs.items import read_items
from eddyrec.inputs.records import decoder_for, read_records
from eddyrec.models.arrays import HIDDEN
from eddyrec.stages.catalogue import revise
from tests.support import START, as_json, checked, messy

NOW = START + 1000


def read(*records, names=None, now=NOW):
    records = [own if isinstance(own, bytes) else json.dumps(own).encode() for own in records]
    columns, undecoded = read_records(records, [decoder_for(names or FieldNames())] * len(records))
    events, refusals = check(columns, np.full(len(records), now * 1000), now)
    return events, refusals | undecoded


def essence(events):
    context = [sorted(events.conditions[key] for key in own if key) for own in events.context.tolist()]
    return events.rows.tobytes(), events.user_keys.tolist(), events.id_keys.tolist(), context


def event(**fields):
    return {"user": "u", "item": "i", **fields}


@pytest.mark.parametrize(
    ("record", "reason"),
    [
        (b"hello", "not JSON"),
        (b"", "the record is empty"),
        (b'{"user":"u","item":"i"} x', "not JSON"),
        (b'{"user":"u","item":"i","note":"\xff"}', "not UTF-8"),
        (b'{"user":"\\ud800","item":"i"}', "not JSON"),
        ([event()], "Expected `object`"),
        ({"item": "i"}, "user is missing"),
        (event(item=""), "item is missing"),
        (event(user=True), "$.user"),
        (event(user=1.5), "$.user"),
        (event(user="x" * 513), "user is longer than 512"),
        (event(rating=float("nan")), "rating is NaN"),
        (event(rating="NaN"), "rating is not a number"),
        (event(rating=1e300), "rating is not a number"),
        (event(rating="good"), "$.rating"),
        (event(count=0), "count is not a whole number"),
        (event(ts="yesterday"), "ts is not Unix seconds"),
        (event(ts="²"), "ts is not Unix seconds"),
        (event(ts=-5), "before 1970"),
        (event(ts="2099-01-01T00:00:00Z"), "in the future"),
        (event(ts="9999-12-31T00:00:00Z"), "in the future"),
        (event(ts=START * 10**6), "in the future"),
        (event(context={"a": {"b": 1}}), "$.context"),
        (event(context={str(n): n for n in range(33)}), "more than 32 fields"),
        (event(note="x" * 70_000), "too large"),
        (b'{"user":"u","item":"i","note":' + b"[" * 33 + b"]" * 33 + b"}", "too deeply nested"),
        (b"[" * 60_000, "too deeply nested"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_record_gets_its_reason_and_spoils_no_other(record, reason):
    events, refusals = read(event(), record, event())
    assert list(refusals) == [1]
    assert reason in refusals[1]
    assert essence(events.take(np.array([0, 2]))) == essence(read(event(), event())[0])


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (event(user=7, item=8, id=9, session=1), event(user="7", item="8", id="9", session="1")),
        (event(ts=START + 0.5), event(ts=START * 1000 + 500)),
        (event(ts=START), event(ts="2023-11-14T23:13:20+01:00")),
        (event(ts=START), event(ts="2023-11-14 22:13:20")),
        (event(ts=START), event(ts=str(START))),
        (event(), event(ts=NOW, type="click", rating=None, count=1, context={"a": None, "b": ""})),
        (event(), event(ts=NOW + 7200)),  # a clock that is hours ahead
        (event(), event(note="[" * 99, other=[{}] * 99)),
        (event(), b"\xef\xbb\xbf" + json.dumps(event()).encode()),
        (event(rating=4), event(rating="4", type="Rating")),
        (event(context={"a": 1, "b": True}), event(context={"B": "true", "a": 1.0})),
    ],
)
def test_spellings_of_one_event(one, other):
    (first, none), (second, refusals) = read(one), read(other)
    assert not none | refusals
    assert essence(first) == essence(second)


def test_other_field_names():
    names = FieldNames(user="userId", item="sku", ts="at")
    assert essence(read({"userId": "u", "sku": "i", "at": 5}, names=names)[0]) == essence(read(event(ts=5))[0])


def test_a_frame_its_json_and_what_the_client_publishes_are_the_same_events():
    log = messy(500).sort_values("ts", kind="stable")
    expected = essence(checked(log))
    assert essence(read(*as_json(log), now=2 * START)[0]) == expected
    assert essence(read(*lines.of_events(log).lines, now=2 * START)[0]) == expected


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=5,
)


@given(
    st.lists(
        st.dictionaries(st.sampled_from([*FieldNames.model_fields, "hidden"]), JSON, max_size=3),
        min_size=1,
        max_size=30,
    )
)
def test_any_json_is_an_event_or_a_refusal(changes):
    events, refusals = read(*(event(**own) for own in changes))
    good = np.delete(events.rows, list(refusals))
    assert (
        (good["ts"] >= 0) & (good["ts"] <= (NOW + 60) * 1000) & ~np.isinf(good["rating"]) & (good["count"] > 0)
    ).all()
    assert sum(map(len, read_items([event(**own) for own in changes]))) == len(changes)


def test_items_become_traits():
    entries = [
        {"item": 7, "Title": "The Big Sleep", "genres": "Film-Noir|Crime", "year": 1946.0, "price": 12.34, "x": None},
        {"item": "8", "hidden": "TRUE", "title": None, "genres": ""},
        {"item": "9", "hidden": "maybe"},
        {"title": "no id"},
    ]
    updates, _, refusals = revise(entries)
    words = {("title", word) for word in ("the", "big", "sleep")}
    assert set(updates.traits[0]) == words | {
        ("genres", "film-noir"),
        ("genres", "crime"),
        ("year", "1946"),
        ("price", "12"),
    }
    assert (updates.item_ids[:2], updates.closes, updates.traits[1]) == (["7", "8"], [0, HIDDEN], None)
    assert refusals == {2: "hidden is neither true nor false: 'maybe'", 3: "item is missing"}


CELLS = st.sampled_from(
    ["a", "", "7", "4.5", 7, -1, 0, 4.5, 7.0, 20240131, START, 2**70, float("nan"), np.inf, None, True]
)


@given(
    st.fixed_dictionaries(
        {"user": CELLS | st.text("ab"), "item": CELLS | st.text("ab")},
        optional=dict.fromkeys(["type", "id", "session", "rating", "ts", "count", "Device"], CELLS)
        | {"context": CELLS | st.dictionaries(st.sampled_from(["Device", "city"]), CELLS)},
    )
)
def test_one_dict_is_read_as_a_frame_of_it_is(given_event):
    def outcome(table):
        events, refusals = check(frames.read_frame(table), np.array([NOW * 1000]), NOW)
        return refusals or essence(events)

    assert outcome([given_event]) == outcome(pd.DataFrame([given_event], dtype=object))
