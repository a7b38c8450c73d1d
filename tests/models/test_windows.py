"""The worked example of the window-compression method: one user, windows of 7 days."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from eddyrec import Recommender
from eddyrec.models.arrays import DAY_MS, WINDOW, Ragged, keys_of
from eddyrec.models.sequence.correlation import select_columns
from eddyrec.models.users import windows
from eddyrec.models.users.windows import as_windows, compact, compress, mean_age_days, merged
from eddyrec.stages.rank import ask
from eddyrec.state.users import user_state
from tests.support import START, checked, messy

EVENTS = [("A", 2, 6), ("A", 5, 5), ("A", 16, 2), ("A", 20, 2), ("B", 9, 11), ("B", 21, 1), ("C", 3, 9)]
LOG = [{"user": "u", "item": item, "ts": (day - 1) * 86_400, "count": clicks} for item, day, clicks in EVENTS]
NAMES = dict(zip(keys_of("ABC").tolist(), "ABC", strict=True))


def test_per_window_rows():
    rows = compress(as_windows(checked(LOG).rows), 7)
    ages = [mean_age_days(ts, 20 * DAY_MS, 7) for ts in rows["ts"]]
    found = {(NAMES[row["item"]], age, row["count"] / age, row["events"]) for row, age in zip(rows, ages, strict=True)}
    assert found == {("A", 4, 1, 2), ("A", 18, 11 / 18, 2), ("B", 4, 1 / 4, 1), ("B", 11, 1, 1), ("C", 18, 1 / 2, 1)}


@pytest.mark.parametrize(("day", "expected"), [(21, [29 / 18, 5 / 4, 1 / 2]), (28, [221 / 275, 139 / 198, 9 / 25])])
def test_merged_weights_as_the_models_get_them(day, expected):
    recommender = Recommender()
    recommender.learn(LOG)
    ensemble = recommender._stages.ensemble
    queries = ask(ensemble, recommender._stages.users.read(["u"]), now=np.array([(day - 1) * DAY_MS]))
    weights = {ensemble.memory.item_ids.values[own["item"]]: own["weight"] for own in queries.taste.values}
    assert [weights[item] for item in "ABC"] == pytest.approx(expected, abs=1e-6)
    rows = merged(compress(as_windows(checked(LOG).rows), 7), (day - 1) * DAY_MS, 7)
    rows = rows[np.argsort([NAMES[item] for item in rows["item"]])]
    assert (rows["weight"].tolist(), rows["events"].tolist()) == (pytest.approx(expected), [4, 2, 1])


def test_the_correlation_matrix_drops_the_column_that_is_nearer_to_the_rest():
    rows = np.array([[1, 2, 3, 4, 5], [2, 4, 6, 8, 11], [2, 1, 4, 3, 2]]).T
    assert np.corrcoef(rows.T)[np.triu_indices(3, 1)] == pytest.approx([0.995893, 0.277350, 0.225991], abs=1e-6)
    assert select_columns(rows).tolist() == [False, True, True]
    assert select_columns(rows * [1, -1, 1]).tolist() == [False, True, True]
    assert select_columns(rows[:, 1:]).all()
    assert not select_columns(rows[:1]).any()


ROWS = as_windows(
    checked(messy(300).assign(item=lambda log: log["item"].str[-1], ts=lambda log: log["ts"] // 2 % 9000 * 20_000)).rows
)


@given(st.randoms(), st.integers(0, len(ROWS)), st.sampled_from([compress, compact]))
def test_merging_in_parts_and_in_any_order_gives_the_batch_result(random, cut, merge):
    shuffled = ROWS[random.sample(range(len(ROWS)), len(ROWS))]
    parts = Ragged.join([merge(shuffled[:cut], 7), shuffled[cut:]], WINDOW).values
    assert merge(parts, 7).tobytes() == merge(ROWS, 7).tobytes()


def test_the_streams_windows_equal_the_batch_result_with_late_events():
    log, recommender = messy(3000, users=3).drop(columns="id"), Recommender(models=["popularity"])
    log["ts"] = START + (log["ts"] - START) * 300
    for part in np.array_split(np.random.default_rng(0).permutation(len(log)), 20):
        recommender.learn(log.iloc[part])
    for user, own in log.groupby("user"):
        stored = user_state(*(part[0] for part in recommender._stages.users.read([user])[1:]), window_days=7)
        assert stored.windows.tobytes() == compact(as_windows(checked(own).rows), 7).tobytes()


def test_a_daily_habit_of_ten_years_takes_few_rows_and_keeps_its_weight():
    rows = as_windows(checked([{"user": "u", "item": "i", "ts": day * 86_400} for day in range(3650)]).rows)
    small, now = compact(rows, 7), 3650 * DAY_MS
    assert len(small) < 64 < 500 < len(compress(rows, 7))
    assert small[-15:].tobytes() == compress(rows, 7)[-15:].tobytes()
    assert merged(small, now, 7)["events"] == 3650
    assert 1 <= merged(small, now, 7)["weight"] / merged(rows, now, 7)["weight"] < 8 / 7


def test_past_the_limit_the_oldest_rows_go(monkeypatch):
    whole = compact(ROWS, 7)
    monkeypatch.setattr(windows, "MAX_WINDOW_ROWS", 5)
    assert compact(ROWS, 7).tobytes() == whole[-5:].tobytes()
