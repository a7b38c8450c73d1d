import numpy as np

from eddyrec import Recommender
from eddyrec.models.arrays import Ragged, keys_of, starts_of
from eddyrec.models.fitted.ease import _RIDGE, _SCALE, RANK
from eddyrec.models.fitted.trained import Effort
from eddyrec.stages.histories import read_histories
from eddyrec.stages.rank import ask
from tests.support import END, act, tribes


def test_at_full_rank_it_is_the_closed_form():
    log = tribes(users=80, each=6, items=RANK // 4)[["user", "item", "ts"]]
    recommender = Recommender(models=["ease"])
    recommender.learn(log)
    recommender.learn(act("asker", ["a0"]))
    stages = recommender._stages
    (model,), histories = stages.ensemble.models, read_histories(stages.ensemble, stages.users.chunks())
    histories.cutoff = 1000 * END
    model = model.trying(model.open(model.fit(histories, None, Effort(0))))

    chosen = log.pivot_table(index="user", columns="item", aggfunc="size", fill_value=0).clip(upper=1)
    matrix = chosen.to_numpy() * (chosen.to_numpy().sum(axis=1, keepdims=True) + 1) ** -0.25
    inverse = np.linalg.inv(matrix.T @ matrix + _RIDGE * np.eye(matrix.shape[1]))
    expected = (-inverse / inverse.diagonal())[0, 1:]

    rows = stages.ensemble.memory.items.find(keys_of(chosen.columns[1:]))
    scores = model.scores(ask(stages.ensemble, stages.users.read(["asker"])), Ragged(rows, starts_of([len(rows)])))
    assert expected.max() > 0.01
    np.testing.assert_allclose(np.sinh(scores) / _SCALE, expected, atol=1e-4)
