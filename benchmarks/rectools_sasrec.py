"""The peer of training.py, which runs it: prints seconds of training and NDCG@10 at several epochs, as JSON lines."""

import copy
import json
import logging
import sys
import time
import warnings

import numpy as np
import pandas as pd
from pytorch_lightning import Callback, LightningModule, Trainer, seed_everything
from rectools.dataset import Dataset
from rectools.models import SASRecModel

COMMON = {"n_factors": 64, "n_heads": 2, "loss": "softmax", "recommend_torch_device": "cpu"}
SETTINGS = {
    "two blocks, usual rate": {"n_blocks": 2, "session_max_len": 50, "lr": 0.001, "batch_size": 32},
    "two blocks, high rate": {"n_blocks": 2, "session_max_len": 100, "lr": 0.005, "batch_size": 16},
    "one block, high rate": {"n_blocks": 1, "session_max_len": 50, "lr": 0.005, "batch_size": 16},
}


class Stopwatch(Callback):
    """Counts only the time inside epochs, and keeps the weights whenever that has grown by a quarter."""

    def __init__(self, limit_s: float) -> None:
        self.limit_s, self.seconds, self.kept = limit_s, 0.0, []

    def on_train_epoch_start(self, trainer: Trainer, module: LightningModule) -> None:
        self.started = time.perf_counter()

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        self.seconds += time.perf_counter() - self.started
        trainer.should_stop = self.seconds > self.limit_s
        if trainer.should_stop or self.seconds > (1.25 * self.kept[-1][0] if self.kept else 3):
            self.kept.append((self.seconds, trainer.current_epoch + 1, copy.deepcopy(module.state_dict())))


def dataset(log: pd.DataFrame) -> Dataset:
    columns = {"user_id": log["user"], "item_id": log["item"], "datetime": pd.to_datetime(log["ts"], unit="ms")}
    return Dataset.construct(pd.DataFrame(columns).assign(weight=1.0))


def main() -> None:
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    log = pd.read_csv(sys.argv[1])
    scored = log[log["scored"]].reset_index(drop=True)
    # Each scored event is asked as a user of its own, with what came before it.
    earlier = scored[["user", "ts"]].reset_index(names="query").merge(log, on="user", suffixes=("_asked", ""))
    queries = dataset(earlier[earlier["ts"] < earlier["ts_asked"]].assign(user=lambda rows: rows["query"]))
    for name, settings in SETTINGS.items():
        seed_everything(0, verbose=False)
        watch = Stopwatch(float(sys.argv[2]))
        quiet = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False)
        trainer = Trainer(max_epochs=10_000, accelerator="cpu", callbacks=[watch], **quiet)
        model = SASRecModel(**COMMON, **settings, get_trainer_func=lambda trainer=trainer: trainer)
        model.fit(dataset(log[log["known"]]))
        for seconds, epochs, weights in model.fit_trainer.callbacks[0].kept:
            model.lightning_model.load_state_dict(weights)
            lists = model.recommend(scored.index, queries, 10, filter_viewed=True, on_unsupported_targets="ignore")
            hits = lists[lists["item_id"].to_numpy() == scored["item"].to_numpy()[lists["user_id"]]]
            ndcg = float((1 / np.log2(hits["rank"] + 1)).sum() / len(scored))
            print(json.dumps({"name": name, "epochs": epochs, "seconds": round(seconds, 2), "ndcg": round(ndcg, 4)}))


if __name__ == "__main__":
    main()
