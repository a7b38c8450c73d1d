import json
import pickle

import numpy as np
import pandas as pd
import pytest
from river import evaluate, metrics, reco
from typer.testing import CliRunner

from eddyrec import Recommender
from eddyrec.cli import app
from eddyrec.errors import InputError
from eddyrec.for_river import RatingRanker
from eddyrec.models.ranking.quality import LiveQuality
from tests.support import START, items_of, tribe_items, tribes

CHANCE_NDCG = np.sum(1 / np.log2(np.arange(10) + 2))  # to be divided by the number of items to choose from


@pytest.fixture
def run(tmp_path):
    def run(log, *options, name="log.csv"):
        log.to_csv(tmp_path / name, index=False)
        result = CliRunner().invoke(app, ["evaluate", str(tmp_path / name), *options], catch_exceptions=False)
        return json.loads(result.stdout) if "--json" in options else result.stdout

    return run


def ndcg(report, name, group="all"):
    return report["groups"][group]["ranking"][name]["ndcg"]["value"]


def test_a_planted_taste_beats_popularity_on_request_and_in_stored_lists(run):
    report = run(tribes(rated=True), "--json", "--scored", "400")
    assert (report["events"], report["users"], report["items"], report["groups"]["all"]["scored"]) == (
        4800,
        400,
        120,
        400,
    )
    assert min(ndcg(report, name) for name in ("on request", "stored list", "neighbours alone")) > 3 * ndcg(
        report, "most popular"
    )
    figures = report["groups"]["all"]
    assert 0 < figures["ranking"]["on request"]["ndcg"]["margin"] < 0.05
    assert (
        figures["ranking"]["on request"]["coverage"]["value"] > figures["ranking"]["most popular"]["coverage"]["value"]
    )
    assert figures["rating"]["overall mean"]["rmse"]["value"] == pytest.approx(0.5, abs=0.01)


def test_it_scores_exactly_the_lists_that_a_recommender_gives(run):
    log, recommender, gains = tribes(users=60, each=5), Recommender(), []
    report = run(log, "--json", "--context", "region")
    recommender.learn(log[:240])
    for n, event in enumerate(log[240:].itertuples(), 240):
        found = items_of(recommender.recommend(event.user, context={"region": event.region}, now=event.ts))
        gains.append(1 / np.log2(found.index(event.item) + 2) if event.item in found else 0)
        recommender.learn(log[n : n + 1])
    assert ndcg(report, "on request") == pytest.approx(np.mean(gains), abs=0.02)


def test_new_and_returning_users_are_apart_and_only_named_context_is_used(run):
    log = tribes(users=3000, each=2)
    blind, told = (run(log, "--json", "--scored", "600", *options) for options in ((), ("--context", "Region")))
    assert blind["groups"]["new"]["scored"] + blind["groups"]["returning"]["scored"] == 600
    assert ndcg(blind, "on request", "returning") > 2 * ndcg(blind, "on request", "new")
    assert ndcg(told, "on request", "new") > 2 * ndcg(told, "stored list", "new")


def test_a_stored_list_ages_unless_it_is_refreshed(run, monkeypatch):
    """Each hour has its own ten items, and users come back after hours."""
    rng, minutes = np.random.default_rng(0), np.arange(6000) / 4
    log = pd.DataFrame({"user": rng.integers(0, 1500, 6000), "item": minutes // 60 * 10 + rng.integers(0, 10, 6000)})
    log["ts"] = START + 60 * minutes
    refreshed = run(log, "--json", "--scored", "300")
    monkeypatch.setenv("EDDYREC_REFRESH_S", "1e9")
    aged = run(log, "--json", "--scored", "300")
    assert ndcg(refreshed, "stored list", "returning") > 0.75 * ndcg(refreshed, "on request", "returning")
    assert ndcg(aged, "stored list", "returning") < 0.4 * ndcg(aged, "on request", "returning")


def test_nothing_beats_chance_on_random_items(run, tmp_path):
    """The log has all that could leak: baskets with one timestamp, a context that names the item, and a catalogue."""
    rng, baskets, size, items = np.random.default_rng(0), 4000, 4, 400
    log = pd.DataFrame(
        {"user": rng.integers(0, 1500, baskets).repeat(size), "item": rng.integers(0, items, baskets * size)}
    )
    log = log.assign(ts=START + 60 * np.arange(baskets).repeat(size), shelf=log["item"] // 5)
    pd.DataFrame({"item": range(items), "kind": np.arange(items) % 9}).to_csv(tmp_path / "items.csv", index=False)
    report = run(log, "--json", "--scored", "2500", "--items", str(tmp_path / "items.csv"))
    recommender = Recommender()
    recommender.learn(log)
    figures = [ndcg(report, name) for name in report["groups"]["all"]["ranking"]] + list(
        recommender.quality().ndcg.values()
    )
    assert recommender.quality().scored > 5000
    assert max(figures) < 1.5 * CHANCE_NDCG / (items - 10)  # over three standard errors


def test_the_table_and_the_page(run, tmp_path):
    tribe_items().to_csv(tmp_path / "items.csv", index=False)
    options = ("--scored", "50", "--html", str(tmp_path / "report.html"), "--items", str(tmp_path / "items.csv"))
    printed = run(tribes(users=80, rated=True), *options, name="<script>.csv")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    for text in ("All users (50 events)", "attributes alone", "RMSE"):
        assert text in printed
        assert text in page
    assert page.count("<svg") == 2
    assert "<script" not in page


@pytest.mark.parametrize(
    ("log", "options", "message"),
    [
        (tribes(users=9).assign(ts=START), (), "Nothing to score"),
        (tribes(users=9)[:0], (), "Nothing to score"),
        (tribes(users=9), ("--context", "device"), "no context column 'device'; it has: region"),
    ],
)
def test_a_log_that_cannot_be_scored_says_why(run, log, options, message):
    with pytest.raises(InputError, match=message):
        run(log, *options)


def test_live_quality_rolls_and_notices_a_drop():
    quality, rng = LiveQuality(["ranker"]), np.random.default_rng(0)
    quality.update(rng.integers(0, 12, (1, 20_000)), learned=1)
    assert (quality.figures().drifts, quality.figures().hit_rate) == (0, pytest.approx(10 / 12, abs=0.02))
    quality.update(np.full((1, 10_000), 10), learned=2)
    assert (quality.figures().ndcg, quality.figures().last_drift_event) == ({"ranker": 0}, 2)


def test_the_rating_model_runs_in_rivers_progressive_validation():
    rng = np.random.default_rng(0)
    pairs = rng.integers(0, 40, (2000, 2)).tolist()
    stream = [({"user": user, "item": item}, 2 + user % 2 + item % 3 + rng.normal(0, 0.2)) for user, item in pairs]
    unpacked = [({}, rating, dict(pair)) for pair, rating in stream]
    ours = [evaluate.progressive_val_score(own, RatingRanker(), metrics.RMSE()).get() for own in (stream, unpacked)]
    baseline, theirs = reco.Baseline(), metrics.RMSE()
    for pair, rating in stream:
        theirs.update(rating, baseline.predict_one(**pair))
        baseline.learn_one(y=rating, **pair)
    assert ours[0] == ours[1] < theirs.get()


def test_a_ranker_can_be_cloned_and_copied_as_river_expects():
    model = RatingRanker(seed=3)
    model.learn_one("u", "i", 4)
    assert model.clone().predict_one("u", "i") == 0
    copy = pickle.loads(pickle.dumps(model))
    for own in (model, copy):
        own.learn_one("u", "j", 2)
    assert copy.predict_one("v", "j") == model.predict_one("v", "j") < 3
