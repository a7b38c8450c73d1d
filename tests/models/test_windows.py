"""The worked example of the window-compression method: one user, windows of 7 days."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from eddyrec import Recommender
from eddyrec.models import windows
from eddyrec.models.arrays import DAY_MS, WINDOW, Ragged, keys_of
from eddyrec.models.windows import as_windows, compress, mean_age_days
from eddyrec.stages.rank import ask
from tests.support import checked, messy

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


ROWS = as_windows(
    checked(messy(300).assign(item=lambda log: log["item"].str[-1], ts=lambda log: log["ts"] // 2 % 9000 * 500)).rows
)


@given(st.randoms(), st.integers(0, len(ROWS)), st.sampled_from([5, 50_000]))
def test_compressing_in_parts_and_in_any_order_gives_the_batch_result(random, cut, limit):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(windows, "MAX_WINDOW_ROWS", limit)
        shuffled = ROWS[random.sample(range(len(ROWS)), len(ROWS))]
        parts = Ragged.join([compress(shuffled[:cut], 7), shuffled[cut:]], WINDOW).values
        assert compress(parts, 7).tobytes() == compress(ROWS, 7).tobytes()
        assert len(compress(parts, 7)) <= limit
