"""What every registered model must do, alone."""

import numpy as np
import pandas as pd
import pytest

from eddyrec import Recommender
from eddyrec.models.arrays import keys_of
from eddyrec.models.base import NO_EVIDENCE
from eddyrec.models.ranking.ensemble import Ensemble
from eddyrec.models.registry import MODELS
from eddyrec.stages.rank import ask
from eddyrec.state import pages
from tests.support import START, items_of, liked_and_disliked, messy, tribe_items, tribes

pytestmark = pytest.mark.parametrize("name", MODELS)

TRAINING = {"train_events": 1000, "train_passes": 10}


def trained(name, log=None, **settings):
    recommender = Recommender(models=[name], **TRAINING | settings)
    recommender.add_items(tribe_items())
    recommender.learn(tribes(users=100, rated=True) if log is None else log)
    return recommender


def snapshot(recommender):
    return pages.dump(recommender._stages.ensemble.memory, changed_only=False), recommender._stages.versions.files


def describe(recommender, users):
    queries = ask(recommender._stages.ensemble, recommender._stages.users.read(users))
    return queries, recommender._stages.ensemble.describe(queries, 10)


def test_its_own_score_finds_a_planted_pattern(name):
    recommender = trained(name, liked_and_disliked())
    ensemble, users = recommender._stages.ensemble, [f"u{n}" for n in range(0, 200, 4)]
    _, described = describe(recommender, users)
    scores, kinds = ensemble.score_each(described)[1], []
    for low, high in zip(described.candidates.starts, described.candidates.starts[1:], strict=False):
        best = described.candidates.values[low + np.argsort(-scores[low:high])[:5]]
        kinds += [item[0] for item in ensemble.memory.item_ids.values[best]]
    assert kinds.count("a") / len(kinds) > 0.8


def test_it_serves_before_any_event_and_for_strangers(name):
    assert Recommender(models=[name]).recommend("anyone") == []
    found = trained(name).recommend("stranger", context={"never": "seen"})
    assert len(set(items_of(found))) == 10


def test_features_are_finite_and_modest_and_evidence_has_words(name):
    recommender = trained(name, pd.concat([messy(3000), tribes(users=50)]))
    _, described = describe(recommender, ["0", "1", "u1", "stranger"])
    assert np.isfinite(described.features).all()
    assert np.abs(described.features).max() < 20
    evidence = set(described.evidence[0].tolist()) - {NO_EVIDENCE}
    assert all(recommender._stages.ensemble.models[0].explain(own) for own in evidence)


def test_asking_changes_nothing(name):
    recommender = trained(name)
    before = snapshot(recommender)
    first = recommender.recommend_many(["u1", "stranger"], context={"region": "new"})
    assert recommender.recommend_many(["u1", "stranger"], context={"region": "new"}) == first
    assert snapshot(recommender) == before
    assert not recommender._stages.ensemble.memory.marks().any()


def test_a_user_is_described_alike_alone_and_in_a_batch(name):
    recommender = trained(name)
    alone, together = describe(recommender, ["u2"])[1], describe(recommender, ["u2", "u1", "stranger"])[1]
    own = together.candidates.part(0)
    assert sorted(own) == sorted(alone.candidates.values)
    np.testing.assert_allclose(
        together.features[:, np.argsort(own)], alone.features[:, np.argsort(alone.candidates.values)], atol=1e-4
    )


def test_it_repeats_under_a_seed(name):
    assert snapshot(trained(name, seed=5)) == snapshot(trained(name, seed=5))


def test_the_changed_pages_are_enough_to_follow_it(name):
    recommender = trained(name)
    replica, log = Ensemble(recommender.config), messy(1200)
    for low in range(0, len(log), 40):
        recommender.learn(log[low : low + 40])
        pages.load(replica.memory, pages.dump(recommender._stages.ensemble.memory, changed_only=True))
        assert pages.dump(replica.memory, changed_only=False) == snapshot(recommender)[0]


def test_new_items_take_over_the_rows_of_expired_ones_and_nothing_else_of_theirs(name):
    recommender = trained(name)
    ensemble, replica = recommender._stages.ensemble, Ensemble(recommender.config)
    memory, old = ensemble.memory, [f"a{n}" for n in range(30)]

    def assert_followed():
        pages.load(replica.memory, pages.dump(memory, changed_only=True))
        assert pages.dump(replica.memory, changed_only=False) == snapshot(recommender)[0]
        assert replica.memory.items.find(keys_of([*old, "new3"])).tolist() == [-1] * 30 + [
            *memory.items.find(keys_of(["new3"]))
        ]

    pages.load(replica.memory, pages.dump(memory, changed_only=True))
    ensemble.retire(rows := memory.items.find(keys_of(old)))
    assert_followed()
    assert all(own.item and own.item not in old for own in recommender.recommend("u0", k=100))
    slots = [
        own.values
        for table in memory.tables.values()
        for key, own in table.columns.items()
        if key != "context.conditions"
    ]
    for own in [*slots, *memory.arrays.values()]:
        assert "boost" not in (own.dtype.names or ()) or not np.isin(own["items"] - 1, rows).any()
    # These users' histories are full of the items that are gone.
    recommender.learn([{"user": f"u{4 * (n % 25)}", "item": f"new{n % 30}", "rating": 4} for n in range(100)])
    assert_followed()
    assert memory.items.size == 120
    assert not any(
        own.values[120:].tobytes().strip(b"\0") for own in memory.items.columns.values() if own.values.dtype != object
    )
    assert len(recommender.recommend("u0", k=50)) == 50


def test_it_goes_on_identically_after_a_restore(name, tmp_path):
    recommender = trained(name)
    recommender.save(tmp_path / "saved")
    restored = Recommender.load(tmp_path / "saved")
    for own in (recommender, restored):
        own.learn(messy(1100).assign(ts=lambda log: log["ts"] + 10**6))
    assert snapshot(restored) == snapshot(recommender)


def test_its_offers_do_not_grow_with_the_catalogue(name):
    sizes = []
    for items in (6000, 18_000):
        recommender = trained(name, train_passes=1)
        # One timestamp for each user keeps the ranker's samples few.
        log = pd.DataFrame({"user": np.arange(items) // 20, "item": np.arange(items) // 2, "rating": 4, "region": "a"})
        recommender.learn(log.assign(ts=START + 10**6 + log["user"]))
        queries, _ = describe(recommender, ["7"])
        sizes.append(sum(len(offer.items) for offer in recommender._stages.ensemble.models[0].offer(queries)))
    assert sizes[1] <= 1.2 * sizes[0]
