"""Live quality through Kafka and Redis beside the same figure in process, and rating error beside River.

    python benchmarks/quality.py FOLDER/events.parquet

`items.parquet` in the same folder is the catalogue. Events are published one to a record, keyed by user.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

import pandas as pd
from pipeline import load_topic
from river import metrics, optim, reco

from eddyrec import Client, Recommender, Settings
from eddyrec.for_river import RatingRanker
from eddyrec.inputs import lines
from eddyrec.local.system import running


def live(log: pd.DataFrame, items: pd.DataFrame) -> dict[str, object]:
    recommender = Recommender()
    recommender.add_items(items)
    recommender.learn(log)
    with (
        tempfile.TemporaryDirectory() as folder,
        running(Path(folder), Settings()) as (_, settings),
        Client(settings=settings) as client,
    ):
        client.add_items(items)
        client.wait()
        load_topic(settings, client.topics.events, lines.of_events(log).lines, log["user"]).commit_transaction()
        while (status := client.status()).events_learned < len(log):
            time.sleep(0.5)
    return {"in_process": recommender.quality().ndcg["ranker"], "through_kafka": status.quality["ndcg"]["ranker"]}


def rating_error(log: pd.DataFrame) -> dict[str, object]:
    """Every rating is predicted, and then learned."""
    river = reco.BiasedMF(n_factors=10, bias_optimizer=optim.SGD(0.025), latent_optimizer=optim.SGD(0.05), seed=0)
    figures = {}
    for name, model in {"eddyrec": RatingRanker(), "river": river}.items():
        error = metrics.RMSE()
        for user, item, rating in zip(log["user"], log["item"], log["rating"], strict=True):
            error.update(rating, model.predict_one(user, item))
            model.learn_one(user, item, rating)
        figures[name] = round(error.get(), 4)
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("events", type=Path)
    parser.add_argument("--ratings", action="store_true", help="measure rating error instead")
    arguments = parser.parse_args()
    # Ties are shuffled: their order in a file often follows the item id.
    log = pd.read_parquet(arguments.events).sample(frac=1, random_state=0).sort_values("ts", kind="stable")
    catalogue = arguments.events.with_name("items.parquet")
    items = pd.read_parquet(catalogue) if catalogue.exists() else pd.DataFrame()
    print(
        json.dumps(
            {"log": arguments.events.parent.name, **(rating_error(log) if arguments.ratings else live(log, items))}
        )
    )


if __name__ == "__main__":
    main()
