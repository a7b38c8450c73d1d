"""Whether, and by which condition, to split: tests on the rating histograms under a condition and otherwise."""

from collections.abc import Callable

import numpy as np

from eddyrec.models.arrays import UNRATED, Ragged

ALPHA = 0.05
FIRST_LOOK = 20  # events; each later look is at twice as many

# Condition 0 means no split. Each pair is under the condition, and then otherwise.
SPLIT = np.dtype(
    [("condition", "<i8"), ("statistic", "<f4"), ("p", "<f4"), ("events", "<f4", (2,)), ("means", "<f4", (2,))]
)

# Takes (tests, 2, levels) counts, each level's rating, and which levels are liked. Gives statistics and p-values.
Criterion = Callable[[np.ndarray, np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]


def t_mean(counts: np.ndarray, ratings: np.ndarray, liked: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Welch's two-sided t test. Where neither side varies, each is given the spread of one rating from the other."""
    from scipy.special import stdtr

    sizes = counts.sum(axis=2)
    means = counts @ ratings / sizes
    parts = (counts * (ratings - means[..., None]) ** 2).sum(axis=2) / (sizes - 1) / sizes
    unvaried = ~(parts > 1e-12).any(axis=1)
    parts[unvaried] = np.ptp(means[unvaried], axis=1, keepdims=True) ** 2 / sizes[unvaried] ** 2
    statistics = np.abs(means[:, 0] - means[:, 1]) / np.sqrt(parts.sum(axis=1))
    freedom = parts.sum(axis=1) ** 2 / (parts**2 / (sizes - 1)).sum(axis=1)
    return statistics, 2 * stdtr(freedom, -statistics)


def t_prop(counts: np.ndarray, ratings: np.ndarray, liked: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The z test of two shares of high ratings."""
    from scipy.special import ndtr

    sizes, high = counts.sum(axis=2), counts @ liked
    pooled = high.sum(axis=1) / sizes.sum(axis=1)
    statistics = np.abs(np.diff(high / sizes)[:, 0]) / np.sqrt(pooled * (1 - pooled) * (1 / sizes).sum(axis=1))
    return statistics, 2 * ndtr(-statistics)


def t_chi(counts: np.ndarray, ratings: np.ndarray, liked: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    statistics = np.nansum((counts - _expected(counts)) ** 2 / _expected(counts), axis=(1, 2))
    return statistics, _chi_square(counts, statistics)


def t_ig(counts: np.ndarray, ratings: np.ndarray, liked: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The information gain in bits, with the G test's p-value."""
    nats = np.nansum(counts * np.log(counts / _expected(counts)), axis=(1, 2))
    return nats / np.log(2) / counts.sum(axis=(1, 2)), _chi_square(counts, 2 * nats)


CRITERIA: dict[str, Criterion] = {criterion.__name__: criterion for criterion in (t_mean, t_prop, t_chi, t_ig)}


def look_number(events: np.ndarray) -> np.ndarray:
    """How many looks are due by this many events.

    >>> look_number(np.array([0, 19, 20, 39, 40, 80])).tolist()
    [0, 0, 1, 1, 2, 3]
    """
    return np.frexp(events // FIRST_LOOK)[1]


def choose_splits(
    counters: Ragged, criterion: Criterion, liked_from: float, guarded: bool, looks: np.ndarray | None = None
) -> np.ndarray:
    """A SPLIT for each entity's COUNTER rows: of the significant conditions, that with the highest statistic.

    The paper asks for 2 ratings a side and p <= 0.05. Repeated on a stream, that splits nearly everything. `guarded`
    asks for 5 a side and, at look k with K conditions, p <= 0.05 / (K k (k + 1)); those sum to 0.05 for ever.
    """
    entities, splits = len(counters.lengths), np.zeros(len(counters.lengths), SPLIT)
    rated = counters.values["level"] != UNRATED
    rows, owners = counters.values[rated], np.arange(entities).repeat(counters.lengths)[rated]
    if not rows["condition"].any():
        return splits
    levels, columns = np.unique(rows["level"], return_inverse=True)
    conditions, numbers = np.unique(rows["condition"], return_inverse=True)
    pairs, places = np.unique(owners * len(conditions) + numbers, return_inverse=True)
    counts, totals = np.zeros((len(pairs), len(levels))), np.zeros((entities, len(levels)))
    counts[places, columns] = rows["events"]
    owners, conditions = pairs // len(conditions), conditions[pairs % len(conditions)]
    totals[owners[conditions == 0]] = counts[conditions == 0]
    counts = np.stack([counts, totals[owners] - counts], axis=1)

    tested = (counts.sum(axis=2).min(axis=1) >= (5 if guarded else 2)) & (counts >= 0).all(axis=(1, 2))
    counts, owners, conditions, ratings = counts[tested], owners[tested], conditions[tested], levels / 100
    with np.errstate(divide="ignore", invalid="ignore"):  # NaN where there is no spread: such a test is skipped
        statistics, p = criterion(counts, ratings, (ratings >= liked_from).astype(np.float64))
    look = (look_number(totals.sum(axis=1)) if looks is None else looks)[owners]
    limits = (look > 0) * ALPHA / (np.bincount(owners)[owners] * np.maximum(look * (look + 1), 1)) if guarded else ALPHA
    found = np.flatnonzero(p < limits)
    # Two values of one field give the same split. Name it by the side with the higher ratings.
    means = counts @ ratings / counts.sum(axis=2)
    found = found[np.lexsort((-means[found, 0], -statistics[found].round(9), owners[found]))]
    found = found[np.unique(owners[found], return_index=True)[1]]
    for name, values in zip(SPLIT.names or (), (conditions, statistics, p, counts.sum(axis=2), means), strict=True):
        splits[name][owners[found]] = values[found]
    return splits


def _expected(counts: np.ndarray) -> np.ndarray:
    return (
        counts.sum(axis=1, keepdims=True) * counts.sum(axis=2, keepdims=True) / counts.sum(axis=(1, 2), keepdims=True)
    )


def _chi_square(counts: np.ndarray, statistics: np.ndarray) -> np.ndarray:
    from scipy.special import chdtrc

    return np.asarray(chdtrc(counts.any(axis=1).sum(axis=1) - 1, statistics))
