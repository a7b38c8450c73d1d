import numpy as np
import pytest
import torch

from eddyrec import Recommender
from eddyrec.models.fitted.trained import Effort
from eddyrec.models.neural import denoising
from eddyrec.models.sparse import Sparse
from eddyrec.stages.histories import read_histories
from tests.support import items_of, tribe_items, tribes


def test_the_worked_values():
    mean, variance, noise = torch.tensor([[[0.5, -1]], [[1, 0.25]], [[1, -2]]])
    latent, divergence = denoising.resample(mean, variance.log(), noise)
    assert [*latent[0].tolist(), divergence.item()] == pytest.approx([1.5, -2, 0.943147], abs=1e-6)
    cells = torch.tensor([[5, 0, 3], [1, 0, 1], [4, 2, 3.5]])
    losses = [denoising.loss_of(*cells, own).item() for own in (0 * divergence, divergence)]
    assert losses == pytest.approx([0.625, 0.634431], abs=1e-6)


@pytest.mark.parametrize("convolving", [True, False])
def test_noise_is_not_memorised_because_training_stops_early(convolving):
    rng = np.random.default_rng(0)
    owners, columns = np.nonzero(rng.random((100, 40)) < 0.3)
    rows = Sparse.of(owners, columns, rng.normal(size=len(owners)), 100)
    arrays = denoising.fit(rows, denoising.Shape(40, False, convolving), None, Effort(10**9))
    assert denoising.Autoencoder(arrays).decoded(rows).std() < 0.4


def test_new_items_take_spare_columns_until_those_run_out():
    recommender, layouts = Recommender(models=["autoencoder"], train_events=1200, train_passes=3), []
    for turn, items in enumerate((30, 31, 60)):
        log = tribes(users=100, items=items, seed=turn, rated=True)
        recommender.learn(log.assign(user=f"{turn}" + log["user"], ts=log["ts"] + turn * 10**6))
        model = recommender._stages.ensemble.models[0]
        histories = read_histories(recommender._stages.ensemble, recommender._stages.users.chunks())
        histories.cutoff = 2**62
        layouts.append(model.fit(histories, layouts[-1] if layouts else None, Effort(1)))
    first, grown, rebuilt = layouts
    assert grown["columns"][:120].tolist() == first["columns"].tolist()
    assert (len(grown["columns"]), grown["shape"][0]) == (124, first["shape"][0])
    assert rebuilt["shape"][0] > len(rebuilt["columns"]) > 200


def test_an_item_newer_than_the_version_gets_neighbours_from_its_content():
    recommender = Recommender(models=["content_autoencoder"], train_events=1200)
    recommender.add_items(tribe_items())
    recommender.learn(tribes(users=100))
    recommender.add_items([{"item": "fresh", "kind": "c"}])
    assert "fresh" in items_of(recommender.recommend("u2", k=19))
    recommender.learn([{"user": "first", "item": "fresh"}])
    assert {item[0] for item in items_of(recommender.recommend("first"))} == {"c"}
