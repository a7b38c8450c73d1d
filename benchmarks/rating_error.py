"""A cell of quality.py's table: `python rating_error.py CONTENDER LOG/events.parquet SHARE` prints the RMSE.

Every rating is predicted, and then learned.
"""

import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import logs
import numpy as np
import pandas as pd
from river_model import biased_mf

from eddyrec import Recommender


def by_eddyrec(log: pd.DataFrame, folder: Path, with_catalogue: bool) -> Iterator[float]:
    """Of the default models, this one alone answers `predict_rating` without a context, so the rest are left out."""
    recommender, items = Recommender(models=["rating_factors"]), logs.catalogue(folder, log)
    for n, event in enumerate(log.to_dict("records")):
        yield recommender.predict_rating(event["user"], event["item"]) if n else 0
        if with_catalogue and n in items.index:
            recommender.add_items(items.loc[[n]])
        recommender.learn([event])


def by_river(log: pd.DataFrame, folder: Path) -> Iterator[float]:
    model = biased_mf()
    for user, item, rating in zip(log["user"], log["item"], log["rating"], strict=True):
        yield model.predict_one(user, item)
        model.learn_one(user, item, rating)


CONTENDERS = {
    "eddyrec": partial(by_eddyrec, with_catalogue=True),
    "eddyrec, no catalogue": partial(by_eddyrec, with_catalogue=False),
    "River's BiasedMF": by_river,
}


def main() -> None:
    name, path, share = sys.argv[1], Path(sys.argv[2]), float(sys.argv[3])
    log = logs.read_shuffled(path)
    log = log[: int(len(log) * share)]
    print(np.sqrt(np.mean((list(CONTENDERS[name](log, path.parent)) - log["rating"]) ** 2)))


if __name__ == "__main__":
    main()
