"""What a release stored must open in every later one. Run this module to save a sample of the current formats."""

from pathlib import Path

import pytest

from eddyrec import ModelConfig, Recommender
from eddyrec.models.arrays import COUNTER, ORIGIN, ROW, SHOWN, WINDOW, Events, ItemUpdates, Lessons
from eddyrec.models.commands import Commands, Describe, Erase, Erased, Handover, Join
from eddyrec.models.ensemble import Ensemble
from eddyrec.models.registry import MODELS
from eddyrec.models.sequence import Sequence
from eddyrec.state import pages
from eddyrec.state.formats import VERSIONS
from eddyrec.state.users import Account
from tests.support import items_of, tribe_items, tribes

FOLDER = Path(__file__).with_name("formats")
STEM = "-".join(f"{kind}{version}" for kind, version in VERSIONS.items())


def layout():
    """The shape of all that is stored, a line for each part."""
    memory = Ensemble(ModelConfig(models=list(MODELS))).memory
    lines = [f"{name} {array.dtype} {array.shape}" for name, array in memory.arrays.items()]
    for table_name, table in memory.tables.items():
        lines += [
            f"{table_name}/{name} {own.values.dtype} {pages._page_rows(own)}" for name, own in table.columns.items()
        ]
    lines += map(str, (ROW, WINDOW, COUNTER, SHOWN, ORIGIN))
    kinds = (Events, Lessons, ItemUpdates, Commands, Describe, Erase, Erased, Handover, Join, Account)
    return lines + [f"{kind.__name__} {kind.__struct_fields__}" for kind in kinds]


def test_nothing_stored_changes_shape_without_a_new_version():
    assert set((FOLDER / f"{STEM}.txt").read_text().splitlines()) <= set(layout())


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.eddyrec")), ids=lambda path: path.stem)
def test_a_saved_recommender_opens_and_goes_on(path):
    recommender = Recommender.load(path)
    found = items_of(recommender.recommend("u1", k=3))
    assert {item[0] for item in found} == {"b"}
    assert 4 <= recommender.predict_rating("u1", found[0]) <= 5
    assert not any(item[0] == "a" for item in items_of(recommender.recommend("heavy", k=50)))
    assert recommender.versions()["sequence"][0].state == "serving"
    assert recommender._stages.ensemble.model(Sequence).fitted
    recommender.learn([{"user": "u1", "item": found[0]}])
    assert found[0] not in items_of(recommender.recommend("u1"))


if __name__ == "__main__":
    sample = Recommender(train_events=500, train_passes=60)
    sample.add_items(tribe_items(items=8))
    sample.learn(tribes(users=130, each=4, items=8, rated=True))
    # Items that are only in the archive.
    sample.learn([{"user": "heavy", "item": f"a{min(n, 7)}", "id": n} for n in range(140)])
    FOLDER.mkdir(exist_ok=True)
    sample.save(FOLDER / f"{STEM}.eddyrec")
    (FOLDER / f"{STEM}.txt").write_text("\n".join(layout()) + "\n")
