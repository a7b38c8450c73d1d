"""The slides' example of five films and four people."""

import numpy as np
import pandas as pd
import pytest

from eddyrec import Recommender
from eddyrec.models.fitted.trained import Effort
from eddyrec.models.sparse import Sparse
from eddyrec.models.symbolic import modal
from eddyrec.reproduce.bench import Bench
from eddyrec.reproduce.data import Ratings
from eddyrec.reproduce.measures import half_life_utility

FILMS = pd.DataFrame(
    {
        "item": ["F1", "F2", "F3", "F4", "F5"],
        "director": ["D3", "D5", "D7", "D3", "D2"],
        "cast": ["A1|A3|A4|A5", "A4|A6|A8|A9", "A2|A3|A7|A8", "A3|A5|A6|A7", "A1|A2|A7|A8"],
        "genre": ["G1", "G2", "G3", "G1", "G3"],
    }
)
TABLE = {"Brícia": "5-25-", "Bryan": "322-5", "Elaine": "14535", "Vanessa": "4-4-5"}
LOG = pd.DataFrame(
    [(user, f"F{n}", int(own)) for user, row in TABLE.items() for n, own in enumerate(row, 1) if own != "-"],
    columns=["user", "item", "rating"],
)


def close(expected):
    return pytest.approx(expected, abs=2e-6)


def example(name, variant=None):
    bench = Bench(Ratings(LOG, FILMS, pd.DataFrame()), [name], symbolic_variant=variant)
    bench.teach(LOG)
    if hasattr(model := bench.models[name], "fit"):
        bench.fit(model, Effort(0))
    return model, lambda user, *items: bench.ask(pd.DataFrame({"user": user, "item": items}))


def similar_to_bryan(model, ask):
    found = model.similarities(model.opinions(ask("Bryan", "F4")[0].taste, clicks=True))[0]
    by_key = dict(zip(model.fitted["keys"].tolist(), found, strict=True))
    return [by_key[ask(user, "F1")[0].users.keys[0]] for user in ("Brícia", "Elaine", "Vanessa")]


def test_bryans_profile_in_words_follows_each_event():
    recommender = Recommender()
    recommender.add_items(FILMS)
    recommender.learn(LOG)
    levels = recommender.profile("Bryan")
    assert [(own.level, own.items) for own in levels] == [(5, 1), (3, 1), (2, 2)]
    words = "dislikes 2 items; cast: a8 25%, a2 12%, a3 12%, a4 12%; director: d5 50%, d7 50%; genre: g2 50%, g3 50%"
    assert str(levels[2]) == words
    recommender.learn([{"user": "Bryan", "item": "F3", "rating": 5}, {"user": "Bryan", "item": "F4"}])
    genres = {own.level: own.attributes["genre"] for own in recommender.profile("Bryan")}
    assert genres == {5: {"g3": 1}, 4: {"g1": 1}, 3: {"g1": 1}, 2: {"g2": 1}}
    assert recommender.profile("stranger") == []


@pytest.mark.parametrize(
    ("variant", "levels", "bryan", "vanessa"),
    [
        ("a", [227 / 520, 1 / 9, 10 / 21], 5287 / 65520, [0.264220, 0.302844]),
        ("b", [7 / 8, 7 / 36, 157 / 168], 1 / 1008, [0.034943, 0.101687]),
    ],
)
def test_cmbf(variant, levels, bryan, vanessa):
    model, ask = example("cmbf", variant)
    queries, candidates = ask("Bryan", "F4")
    profile, film, lows = model.profiles(queries), model.descriptions.of(candidates.values), np.zeros(5, np.int64)
    assert sorted(profile.take(np.array([1])).values) == close([1 / 8] * 6 + [1 / 4] + [1 / 2] * 4)
    assert model.descriptions.compare(profile, film, lows, lows + 1, modal.VARIANTS[variant])[[1, 2, 4]] == close(
        levels
    )
    assert model.published_scores(queries, candidates) == close([bryan])
    assert model.published_scores(*ask("Vanessa", "F2", "F4")) == close(vanessa)


@pytest.mark.parametrize(
    ("name", "variant", "similarities", "rating", "ranking"),
    [
        ("hmbf", "a", [0.268966, 0.359954, 0.2], 3.084262, 3.063932),
        ("hmbf", "b", [0.123214, 0.316944, 0.2], 2.847890, 2.895413),
        ("smcf", "a", [0.349519, 0.325947, 0.2], 3.227918, 3.175850),
        ("smcf", "b", [0.25, 0.195833, 0.2], 3.297196, 3.205161),
    ],
)
def test_hmbf_and_smcf(name, variant, similarities, rating, ranking):
    model, ask = example(name, variant)
    assert similar_to_bryan(model, ask) == close(similarities)
    assert model.stars(*ask("Bryan", "F4")) == close([rating])
    assert 3 + model.scores(*ask("Bryan", "F4")) / 3 == close([ranking])


def test_smcfs_profile_and_a_changed_rating_leaving_its_histogram():
    model, ask = example("smcf")
    profile = model.descriptions.profiles(model.opinions(ask("Bryan", "F4")[0].taste, clicks=True))
    assert profile.dense(5)[1] == close([0, 1 / 2, 0, 3 / 8, 1 / 8])
    recommender = Recommender(models=["smcf"], rating_scale=(1, 5))
    for own in ({"rating": 1}, {}, {"rating": 5}, {}, {"user": "other"}):
        recommender.learn([{"user": "u", "item": "i"} | own])
    assert recommender._stages.ensemble.models[0].descriptions.of(np.array([0])).dense(5)[0] == close(
        [0, 0, 0, 0.5, 0.5]
    )


def test_ordered_supports_that_do_not_meet():
    first, second = Sparse.of(np.zeros(2), [0, 1], [0.5, 0.5], 1), Sparse.of(np.zeros(1), [4], [1], 1)
    ranges, zeros = (np.zeros(1, np.int64), np.ones(1, np.int64)), np.zeros((2, 5), np.int32)
    assert modal.dissimilarities(first, second, *ranges, zeros[0], 1, modal.A, True, zeros[1]) == close(
        [(2 / 5 + 1) / 2]
    )


def test_the_two_knn_methods():
    model, ask = example("knn_cf")
    assert np.array(similar_to_bryan(model, ask)) * 50 / [2, 4, 3] == close([1, 0.124515, 0.944911])
    assert model.stars(*ask("Bryan", "F4")) == close([3.680995])
    model, ask = example("knn_cb")
    films, others = (model.descriptions.of(ask("Bryan", *own)[1].values) for own in (["F4"], ["F1", "F2", "F3", "F5"]))
    found = 1 - model.descriptions.compare(films, others, np.array([0]), np.array([4]), modal.COSINE)
    assert found == close([5 / 6, 1 / 12, 1 / 6, 1 / 12])
    assert model.stars(*ask("Bryan", "F4")) == close([41 / 14])


def test_half_life_utility():
    assert 100 * half_life_utility(np.array([4, 2, 5, 3, 5])) / half_life_utility(np.array([5, 5, 4, 3, 2])) == close(
        77.792018
    )
