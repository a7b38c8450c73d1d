"""Every kind of list and rule, from `Recommender` and from `Client`."""

from collections import Counter

import pytest

from eddyrec.errors import InputError
from tests.support import act, items_of, kinds, mostly, taught


def numbers(found):
    return sorted(int(item[1:]) for item in items_of(found))


def test_a_new_user_sends_one_event_and_reads_a_personal_list(api):
    assert (api.recommend("newcomer").fallback, len(api.recommend("newcomer"))) == ("trending", 10)
    taught(api, act("newcomer", ["c3"]))
    found = api.recommend("newcomer")
    assert (mostly(kinds(found)), found.fallback) == ("c", None)
    assert found.id.startswith("user-")
    assert all(own.reason for own in found)


def test_an_item_acted_on_leaves_the_list_unless_its_type_allows_repeats(api):
    top = api.recommend("u1")[0].item
    taught(api, act("u1", [top]) + act("regular", ["d1", "d2"], type="refill") + act("regular", ["d3"]))
    assert top not in items_of(api.recommend("u1", k=50))
    again = items_of(api.recommend("regular", k=29))
    assert {"d1", "d2"} <= set(again)
    assert "d3" not in again


def test_a_basket_gets_what_goes_with_it_and_is_not_remembered(api):
    found = api.recommend_for_session(["b1", "b2", "never heard of"])
    assert (mostly(kinds(found)), found.fallback) == ("b", None)
    assert not {"b1", "b2"} & set(items_of(found))
    assert api.recommend_for_session(["never heard of"]).fallback == "trending"
    before = api.export_user("u8")
    assert "b" in kinds(api.recommend_for_session(["b1", "b2", "b3"], user="u8", k=20))
    assert api.export_user("u8") == before


def test_similar_items_and_their_labelled_fallbacks(api):
    found = api.similar("a3")
    assert (mostly(kinds(found)), found.fallback) == ("a", None)
    assert "a3" not in items_of(found)
    untried = api.similar("z1000", k=5)
    assert untried.fallback == "attributes"
    assert all(number % 1000 == 0 for number in numbers(untried))
    unknown = api.similar("never heard of")
    assert (len(unknown), unknown.fallback) == (10, "trending")


def test_trending_overall_by_category_and_by_context(api):
    assert (len(api.trending()), api.trending().fallback) == (10, None)
    assert kinds(api.trending(filter={"kind": "b"})) == "b" * 10
    assert mostly(kinds(api.trending(context={"region": "d"}))) == "d"


def test_the_callers_candidates_are_put_in_order(api, hiding):
    seen = api.export_user("u2")["recent"][0]["item"]
    with hiding("a2"):
        found = api.rerank("u2", ["mystery", "a1", "a2", seen, "a1"])
    assert items_of(found) == [seen, "a1", "mystery"]
    assert api.rerank(None, ["y", "x"]).fallback == "given order"
    assert items_of(api.rerank("u2", ["a1", "b1", "mystery"], filter={"kind": "b"})) == ["b1"]


def test_ratings_come_in_the_order_given(api):
    found = api.predict_ratings("u0", ["a2", "mystery", "a1"])
    assert (items_of(found), found.fallback) == (["a2", "mystery", "a1"], None)
    assert all(4 <= own.score <= 5 for own in found)
    assert api.predict_ratings("stranger", ["a1"]).fallback == "average"


@pytest.mark.parametrize(
    ("wanted", "expected"),
    [
        ({"tags": {"all": ["even", "THIRD"]}}, [0, 6, 12, 18, 24]),
        ({"brand": ["b1", "b2"], "price": {"max": 8.5}}, [1, 2, 7, 8]),
        ({"price": {"min": 26}, "tags": {"none": ["even"]}}, [27, 29]),
        ({"added": {"min": "2023-01-03", "max": "2023-01-04"}}, [2, 3]),
        ({"price": "4.50"}, [4]),
        ({"colour": "red"}, []),
        ({"brand": []}, []),
    ],
)
def test_filters(api, wanted, expected):
    assert numbers(api.trending(k=30, filter=wanted | {"kind": "a"})) == expected


def test_a_filter_that_one_item_in_a_thousand_passes_still_fills_the_list(api):
    for found in (api.recommend("u3", filter={"shelf": "rare"}), api.similar("a1", filter={"shelf": "rare"})):
        assert [number % 1000 for number in numbers(found)] == [0] * 10
    assert len(api.recommend("u3", k=50, filter={"shelf": "rare"})) == 12


def test_exclusions_boosts_and_caps(api):
    best = items_of(api.recommend("u4", k=3))
    rest = items_of(api.recommend("u4", exclude=best))
    assert (len(rest), set(rest) & set(best)) == (10, set())
    # Boosts multiply. The ranker can be over a million times surer of a user's own kind, so one may not be enough.
    assert mostly(kinds(api.recommend("u4", boost=[{"filter": {"kind": "d"}, "factor": 1e6}] * 2))) == "d"
    assert "a" not in kinds(api.recommend("u4", boost=[{"filter": {"kind": "a"}, "factor": 1e-6}] * 2))
    capped = api.recommend("u4", k=12, cap={"kind": 3}, filter={"price": {"min": 0}})
    assert Counter(kinds(capped)) == dict.fromkeys("abcd", 3)
    assert kinds(capped).startswith("aaa")


@pytest.mark.parametrize("rules", [{}, {"filter": {"price": {"min": 0}}}])
def test_paging_repeats_nothing_though_the_list_changes(api, rules):
    user, seen, after = f"pager{len(rules)}", [], None
    taught(api, act(user, ["a1"]))
    for page in range(5):
        found = api.recommend(user, k=8, after=after, **rules)
        seen, after = seen + items_of(found), found.next
        if page == 1:
            taught(api, act(user, ["b1", "b2"]))
    assert len(set(seen)) == len(seen) == 40
    assert api.trending(k=31, filter={"kind": "a"}).next is None


def test_many_requests_at_once_get_what_each_would_alone(api):
    users = ["u5", "stranger", "u6"]
    together = api.recommend_many(users, filter={"brand": "b1"})
    assert list(map(items_of, together)) == [items_of(api.recommend(own, filter={"brand": "b1"})) for own in users]


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ({"filter": {"price": {"below": 3}}}, "below"),
        ({"filter": {"price": {"min": "cheap"}}}, "cheap"),
        ({"filters": {}}, "filters"),
        ({"exclude": "a1"}, "exclude must be a list"),
        ({"cap": {"kind": 0}}, "cap"),
        ({"boost": [{"filter": {}, "factor": -1}]}, "factor"),
        ({"after": "?"}, "after must"),
    ],
)
def test_a_bad_rule_is_named(api, rules, message):
    with pytest.raises(InputError, match=message):
        api.recommend("u1", **rules)


def test_an_item_often_shown_and_ignored_sinks_for_that_user_alone(api):
    taught(api, act("bored", ["b1"]) + act("other", ["b1"]))
    top = api.recommend("bored")[0].item
    taught(api, [{"user": "bored", "item": top, "type": "impression"}] * 8)
    assert top not in items_of(api.recommend("bored"))
    assert top in items_of(api.recommend("other"))
    assert top in items_of(api.recommend("bored", k=100))
    assert api.export_user("bored")["events"] == 1


def test_click_through_is_counted_by_kind_of_list(api):
    found = api.similar("c1")
    api.shown("visitor9", found, 8)
    click = {"user": "visitor9", "item": found[0].item, "list": found.id, "id": "once"}
    taught(api, [click, click, click | {"id": "no", "type": "dislike"}])
    (own,) = [own for own in api.click_through() if own.kind == "similar"]
    assert (own.impressions, own.clicks, own.rate) == (8, 1, 0.125)
