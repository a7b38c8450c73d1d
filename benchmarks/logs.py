"""Logs to measure on, in time order."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd


def read(path: Path, limit: int | None = None) -> pd.DataFrame:
    log = pd.read_parquet(path).sort_values("ts", kind="stable", ignore_index=True)[:limit]
    return log.astype({"user": str, "item": str})


def read_shuffled(path: Path) -> pd.DataFrame:
    """For measuring quality: among equal times, a file's order often follows the item id."""
    return pd.read_parquet(path).sample(frac=1, random_state=0).sort_values("ts", kind="stable", ignore_index=True)


def catalogue(folder: Path, log: pd.DataFrame) -> pd.DataFrame:
    """The folder's items.parquet, if any, indexed and ordered by each item's first event."""
    debuts, file = log[["item"]].drop_duplicates().reset_index(), folder / "items.parquet"
    return (debuts.merge(pd.read_parquet(file)) if file.exists() else debuts[:0]).set_index("index")


def teach(recommender: Any, log: pd.DataFrame, items: pd.DataFrame, low: int, high: int) -> None:
    """An item comes with its first event. These catalogues list only what was chosen, so sooner would be a hint."""
    if len(new := items.loc[low : high - 1]):
        recommender.add_items(new)
    recommender.learn(log[low:high])


def made_up(items: int, events: int) -> pd.DataFrame:
    """Every item at least once, and the rest with a long tail; ten events for each user."""
    rng = np.random.default_rng(0)
    chosen = rng.permutation(np.concatenate([np.arange(items), (items * rng.random(events - items) ** 6).astype(int)]))
    users = np.arange(events) // 10 + rng.integers(0, 2000, events)
    return pd.DataFrame({"user": users, "item": chosen, "ts": 1_700_000_000 + np.arange(events)})
