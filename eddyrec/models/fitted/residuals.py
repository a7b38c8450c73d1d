"""Ratings less what biases explain: mean + user's bias + item's bias. Several models predict only the rest."""

import numpy as np

from eddyrec.errors import TrainingError
from eddyrec.models.arrays import Ragged
from eddyrec.models.fitted.trained import Arrays
from eddyrec.models.sparse import Sparse

ITEM_DAMPING = 8.0
USER_DAMPING = 5.0


def fit_biases(stars: Sparse, items: int) -> Arrays:
    """Damped means, by alternating least squares."""
    if not len(stars.values):
        raise TrainingError("There are no ratings before the events that validate.")
    arrays = {"mean": stars.values.mean(keepdims=True), "biases": np.zeros(items, np.float32)}
    counts = np.bincount(stars.columns, minlength=items)
    for _ in range(6):
        rest = residuals(stars, arrays)[0].values + arrays["biases"][stars.columns]
        arrays["biases"] = (np.bincount(stars.columns, rest, items) / (counts + ITEM_DAMPING)).astype(np.float32)
    return arrays


def residuals(stars: Sparse, arrays: Arrays) -> tuple[Sparse, np.ndarray]:
    """The residuals, and for each user the mean plus the user's bias."""
    rest = stars.values - arrays["mean"] - rows_of(arrays["biases"], stars.columns)
    biases = stars.sums(rest) / (stars.lengths + USER_DAMPING)
    return stars.holding(rest - biases.repeat(stars.lengths)), arrays["mean"] + biases


def baselines(levels: np.ndarray, arrays: Arrays, candidates: Ragged) -> np.ndarray:
    return levels.repeat(candidates.lengths) + rows_of(arrays["biases"], candidates.values)


def rows_of(table: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """These rows of `table`, with zeros for those that it does not reach, and for -1."""
    found = table[rows.clip(0, len(table) - 1)]
    found[(rows < 0) | (rows >= len(table))] = 0
    return found
