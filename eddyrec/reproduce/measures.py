"""Measures of a ranked list that the papers use."""

import numpy as np


def half_life_utility(ratings: np.ndarray, neutral: float = 3, half_life: float = 5) -> float:
    """Breese's utility of a list with these ratings, best first.

    >>> round(half_life_utility(np.array([4, 2, 5, 3, 5])), 6), round(half_life_utility(np.array([5, 5, 4, 3, 2])), 6)
    (3.414214, 4.3889)
    """
    return float(((ratings - neutral).clip(0) / 2 ** (np.arange(len(ratings)) / (half_life - 1))).sum())


def ndcg(relevant: np.ndarray, k: int) -> float:
    """Of a whole list, in which `relevant` flags at least one item.

    >>> round(ndcg(np.array([1, 0, 1, 0, 0]), 5), 6)
    0.919721
    """
    discounts = 1 / np.log2(np.arange(min(k, len(relevant))) + 2)
    return float(relevant[:k] @ discounts / discounts[: int(relevant.sum())].sum())
