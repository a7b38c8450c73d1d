"""Logs to measure on, in time order."""

from pathlib import Path

import numpy as np
import pandas as pd


def read(path: Path, limit: int | None = None) -> pd.DataFrame:
    log = pd.read_parquet(path).sort_values("ts", kind="stable", ignore_index=True)[:limit]
    return log.astype({"user": str, "item": str})


def made_up(items: int, events: int) -> pd.DataFrame:
    """Every item at least once, and the rest with a long tail; ten events for each user."""
    rng = np.random.default_rng(0)
    chosen = rng.permutation(np.concatenate([np.arange(items), (items * rng.random(events - items) ** 6).astype(int)]))
    users = np.arange(events) // 10 + rng.integers(0, 2000, events)
    return pd.DataFrame({"user": users, "item": chosen, "ts": 1_700_000_000 + np.arange(events)})
