"""Adding, changing, hiding, expiring and deleting items, from `Recommender` and from `Client`."""

import json
import time

import pytest

from eddyrec.errors import InputError
from tests.support import eventually, items_of, publish


def every_list(api):
    return [
        api.recommend("u0"),
        api.recommend("u0", filter={"kind": "a"}),
        api.recommend("stranger"),
        api.recommend_for_session(["a1"]),
        api.similar("a1"),
        api.similar("never heard of"),
        api.trending(),
        api.rerank("u0", [f"a{n}" for n in range(30)], k=10),
    ]


def test_an_item_is_added_changed_read_and_deleted(api):
    def listed(colour):
        return items_of(api.trending(filter={"colour": colour}))

    assert api.item("lamp") is None
    api.update_item("lamp", {"colour": "red", "size": {"w": 1}, "tags": ["x", "y"]})
    assert listed("red") == ["lamp"]
    api.update_item("lamp", {"Colour": "blue", "tags": None})
    assert api.item("lamp") == {"item": "lamp", "Colour": "blue", "size": {"w": 1}, "hidden": False, "expires": None}
    assert (listed("red"), listed("blue")) == ([], ["lamp"])
    api.delete_item("lamp")
    assert (api.item("lamp"), listed("blue"), api.rerank("u0", ["lamp"])) == (None, [], [])
    api.update_item("lamp", {"colour": "red"})
    assert listed("red") == ["lamp"]
    api.delete_item("lamp")


def test_a_bad_change_is_named_and_changes_nothing(api):
    before = api.item("a1")
    for change, message in (({"expires": "soon"}, "expires must"), ({"text": "x" * 65_500}, "too large")):
        with pytest.raises(InputError, match=message):
            api.update_item("a1", change)
    assert api.item("a1") == before


def test_hidden_items_leave_every_list_and_fallback_and_lists_stay_full(api, hiding):
    tops = {found[0].item for found in every_list(api)}
    with hiding(*tops):
        assert [len(set(items_of(found)) - tops) for found in every_list(api)] == [10] * 8
        assert api.item(min(tops))["kind"] == min(tops)[0]
    eventually(lambda: tops & {item for found in every_list(api) for item in items_of(found)})


def test_an_item_expires_by_itself(api):
    top = api.trending()[0].item
    api.expire_item(top, time.time() + 3600)
    assert top in items_of(api.trending(k=20))
    api.expire_item(top, time.time() + 1)
    eventually(lambda: not any(top in items_of(found) for found in every_list(api)))
    api.expire_item(top, None)
    eventually(lambda: top in items_of(api.trending(k=20)))


def test_a_hidden_item_leaves_all_reads_without_the_learner(system, paused, redis):
    top, prefix = system.recommend("u0", filter={"kind": "a"})[0].item, system.settings.prefix
    with paused("profile", "learn", "rank"):
        publish(system.settings.kafka, system.topics.items, [json.dumps({"item": top, "hidden": True})])
        eventually(lambda: redis.sismember(f"{prefix}:hidden", top))
        assert [len(set(items_of(found)) - {top}) for found in every_list(system)] == [10] * 8
    system.hide_item(top, False)
