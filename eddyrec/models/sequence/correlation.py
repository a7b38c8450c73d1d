"""Feature selection by correlation matrix: of two columns that say nearly the same, one is enough."""

import numpy as np

MAX_CORRELATION = 0.9


def select_columns(rows: np.ndarray) -> np.ndarray:
    """Flag the columns of `rows` to keep.

    Constant columns go. Then, while some pair has a Pearson |r| of MAX_CORRELATION or more, the closest pair loses the
    member that is on average nearer to all other columns.

    >>> select_columns(np.array([[1, 2, 2, 7], [2, 4, 1, 7], [3, 6, 4, 7], [4, 8, 3, 7], [5, 11, 2, 7]])).tolist()
    [False, True, True, False]
    """
    kept = (rows != rows[:1]).any(axis=0)
    while len(columns := np.flatnonzero(kept)) > 1:
        sizes = np.abs(np.corrcoef(rows[:, columns], rowvar=False))
        np.fill_diagonal(sizes, 0)
        if sizes.max() < MAX_CORRELATION:
            break
        pair = np.array(np.unravel_index(sizes.argmax(), sizes.shape))
        kept[columns[pair[sizes[pair].sum(axis=1).argmax()]]] = False
    return kept
