import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from eddyrec import Recommender
from eddyrec.models.sparse import Sparse
from eddyrec.models.svd import clustering, descent
from eddyrec.models.svd.clusters import co_rated_cosines, neighbours_predict
from eddyrec.models.svd.incremental import RANK, IncrementalSvd
from eddyrec.models.svd.updates import append_columns, change_cell, truncated
from tests.support import START, tribes

A = np.array([[5, 4, 1], [4, 5, 1], [1, 1, 5], [2, 1, 4]], np.float64)


def close(expected):
    return pytest.approx(expected, abs=1e-6)


def vectors(*rows):
    found = np.zeros(len(rows), descent.VECTOR)
    found["bias"], found["factors"][:, :2] = [row[0] for row in rows], [row[1:] for row in rows]
    return found


def test_one_step_of_svd_and_of_svd_plus_plus():
    others = vectors((0, 0.1, 0), (0, 0, 0.1), (0, 0.2, 0.1), (0, 0.1, 0.2))
    user, item = vectors((0.1, 0.1, 0.2), (-0.2, 0.3, -0.1))
    assert 5 - descent.descend(user, item, others, np.zeros(0, np.int32), 1.5, 0.01, 0.02) == close(3.41)
    assert [user["bias"], *user["factors"][:2]] == close([0.11588, 0.10475, 0.19837])
    assert [item["bias"], *item["factors"][:2]] == close([-0.18406, 0.30153, -0.0968])
    user, item = vectors((0.1, 0.1, 0.2), (-0.2, 0.3, -0.1))
    assert 5 - descent.descend(user, item, others, np.arange(4, dtype=np.int32), 1.5, 0.01, 0.02) == close(3.45)
    assert [*item["factors"][:2], *others["factors"][0, :2]] == close([0.30459, -0.09378, 0.102305, -0.000775])


def test_the_worked_factorisation_fold_in_and_updates():
    assert truncated(A, 4)[1] == close([10.064987, 5.421303, 1.142590, 0])
    left, values = truncated(A, 2)
    right, column = A.T @ left / values, np.array([[5.0], [3], [1], [1]])
    assert np.array([5, 3, 1]) @ right @ right.T == close([4.024987, 3.962904, 1.098767])
    assert append_columns(left, values, column, "zhou", 3)[0] == close([11.554056, 5.574620])
    assert append_columns(left, values, column, "brand", 3)[0] == close([11.576818, 5.582019, 1.229977])
    assert change_cell(left, values, right, (3, 1), 2, 3)[1] == close([10.598626, 5.133270, 1.105104])


@given(st.integers(0, 10**6))
def test_brands_updates_are_exact_until_truncated(seed):
    rng = np.random.default_rng(seed)
    matrix, block = rng.normal(size=(12, 3)), rng.normal(size=(12, 2)) * (np.arange(12) < 6)[:, None]
    left, values, right = np.linalg.svd(matrix, full_matrices=False)
    new_values, turn, mix = append_columns(left[:6], values, block[:6], "brand", 5)
    basis, whole = left @ turn + block @ mix, np.hstack([matrix, block])
    np.testing.assert_allclose(basis.T @ basis, np.eye(5), atol=1e-6)
    np.testing.assert_allclose(basis * new_values**2 @ basis.T, whole @ whole.T, atol=1e-6)
    left, values, right = change_cell(left, values, right.T, (7, 1), 2, 4)
    matrix[7, 1] += 2
    np.testing.assert_allclose(left * values @ right.T, matrix, atol=1e-6)


def tastes(users, first=0, items=40, prefix="i"):
    """Even users love even items and hate odd ones; odd users the reverse."""
    rng = np.random.default_rng(first)
    rows = [(user, item) for user in range(first, first + users) for item in rng.choice(items, 16, replace=False)]
    log = pd.DataFrame(rows, columns=["user", "item"])
    ratings = np.where(log["user"] % 2 == log["item"] % 2, 5, 1)
    return log.assign(
        item=prefix + log["item"].astype(str), rating=ratings, ts=START + 16 * first + np.arange(len(log))
    )


@pytest.mark.parametrize(("method", "learns"), [("brand", True), ("zhou", False)])
def test_only_brands_update_learns_items_outside_the_offline_factorisation(method, learns):
    recommender = Recommender(models=["incremental_svd"], svd_update=method, train_events=1600)
    recommender.learn(tastes(100))
    recommender.learn(tastes(90, first=100, prefix="new"))
    assert [own.state for own in recommender.versions()["incremental_svd"]] == ["serving"]
    gaps = []
    for prefix in ("i", "new"):
        recommender.learn([{"user": prefix, "item": f"{prefix}{n}", "rating": 1 + 4 * (n % 2 == 0)} for n in range(20)])
        predicted = np.array([recommender.predict_rating(prefix, f"{prefix}{n}") for n in range(20, 40)])
        gaps.append(predicted[::2].mean() - predicted[1::2].mean())
    assert (gaps[0] > 1, gaps[1] > 1) == (True, learns)
    model = recommender._stages.ensemble.model(IncrementalSvd)
    basis = model.items.values["basis"] @ model.turn[:, :RANK]
    np.testing.assert_allclose(basis.T @ basis, np.eye(RANK), atol=1e-2)


def test_the_learner_takes_over_each_version_and_drops_the_last_on_a_rollback():
    recommender = Recommender(models=["incremental_svd"], train_events=800)
    model = recommender._stages.ensemble.model(IncrementalSvd)
    names = set()
    for first in (500, 100):  # older history comes second, so the cutoff may stay
        recommender.learn(tastes(50, first))
        recommender.learn([{"user": "u", "item": "click", "ts": START}] * 2)
        assert model.values[0] == pytest.approx(model.fitted["values"][0], rel=0.02)
        names.add(model._adopted.item())
    assert len(names) == 2
    assert [own.state for own in recommender.versions()[model.name]] == ["promoted", "serving"]
    for _ in range(2):
        recommender.roll_back(model.name)
    recommender.learn([{"user": "u", "item": "click"}] * 2)
    assert not model.items.values["basis"].any()


def test_partitions_are_aligned_and_voted():
    first, *others = (np.array(list(map(int, own))) for own in ("00011122", "11222200", "22000111"))
    aligned = [clustering.align(own, first, 3)[own] for own in others]
    assert ["".join(map(str, own)) for own in aligned] == ["00111122", "00111222"]
    assert "".join(map(str, clustering.vote(np.array([first, *aligned])))) == "00111122"
    assert clustering.vote(np.array([[2], [0], [1]])) == [2]


def test_each_frozen_clusterer_places_new_points_under_the_same_label():
    rng, kinds = np.random.default_rng(0), np.arange(90) % 3
    points = np.eye(3)[kinds] + rng.normal(0, 0.05, (90, 3))
    frozen = clustering.fit_clusterers(points[:60], 3, 0)
    labels = clustering.place(points[60:], frozen, voting=True)
    assert len(set(zip(labels, kinds[60:], strict=True))) == len(set(labels)) == 3
    for number in range(3):
        assert (
            clustering.place(points[60:], {name: own[[number]] for name, own in frozen.items()}, False) == labels
        ).all()


def test_the_worked_imputation():
    rows = Sparse.of(np.array([0, 0, 1, 1, 1, 2, 2, 2]), [0, 1, 0, 1, 2, 0, 1, 2], [1, -1, 1, -0.5, 1, 1, 0.5, -1], 3)
    own, others = rows.take(np.array([0])), rows.take(np.array([1, 2]))
    similar = co_rated_cosines(own, others, 3)
    assert similar[0] == close([0.070273, 0.023424])
    assert neighbours_predict(similar, others, 3)[0, 2] == close(0.241865)


@pytest.mark.parametrize("name", ["clusters", "clusters_knn"])
def test_a_users_attributes_choose_the_neighbours_before_any_rating(name):
    recommender = Recommender(models=[name], clusters=1, train_events=1600)
    recommender.add_users([{"user": n, "age": 20 + 30 * (n % 2) + n % 10} for n in range(100)])
    recommender.learn(tastes(100))
    recommender.add_users([{"user": "young", "age": 50}, {"user": "young", "age": 25}, {"user": "old", "age": "58"}])
    assert recommender.predict_rating("young", "i2") > 3.5 > 2.5 > recommender.predict_rating("old", "i2")


def test_a_log_of_clicks_is_skipped_once_however_often():
    recommender = Recommender(models=["incremental_svd"], train_events=500)
    recommender.learn(tribes(users=200))
    assert [(own.state, own.note) for own in recommender.versions()["incremental_svd"]] == [
        ("skipped", "There are no ratings.")
    ]
