"""The JSON of a stored list."""

import json

import pytest

from eddyrec.errors import StateError
from eddyrec.state.lists import RankedList, _decode, _encode


def test_each_reason_is_stored_once_and_every_item_gets_its_own_back():
    reasons = ["popular", 'often follows "日本"', "popular", ""]
    stored = _encode(RankedList(3, list("abcd"), [1.0, 0.12346, 0.00031, 0.00001], reasons, "user-0-1f"), 5.0004)
    assert stored.startswith(b'{"version":3,')
    assert stored.count(b"popular") == 1
    plain = json.loads(stored)
    assert [plain["texts"][n] for n in plain["reasons"]] == reasons
    assert "fallback" not in plain
    assert _decode(stored) == RankedList(3, list("abcd"), [1.0, 0.1235, 0.0003, 0.0], reasons, "user-0-1f", None, 5.0)


def test_a_fallback_is_kept_and_another_format_is_refused():
    stored = _encode(RankedList(0, [], [], [], fallback="trending"), 0)
    assert _decode(stored).fallback == "trending"
    with pytest.raises(StateError, match="list data in format 2"):
        _decode(stored.replace(b'"format":1', b'"format":2'))
