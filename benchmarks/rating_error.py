"""A row of quality.py's table: `python rating_error.py LOG/events.parquet SHARE` prints eddyrec's RMSE and River's.

Every rating is predicted, and then learned. Neither side gets times or attributes.
"""

import sys
from pathlib import Path

import logs
from river import metrics
from river_model import biased_mf

from eddyrec.for_river import RatingRanker


def main() -> None:
    log = logs.read_shuffled(Path(sys.argv[1]))
    log = log[: int(len(log) * float(sys.argv[2]))]
    for model in (RatingRanker(), biased_mf()):
        error = metrics.RMSE()
        for user, item, rating in zip(log["user"], log["item"], log["rating"], strict=True):
            error.update(rating, model.predict_one(user, item))
            model.learn_one(user, item, rating)
        print(error.get())


if __name__ == "__main__":
    main()
