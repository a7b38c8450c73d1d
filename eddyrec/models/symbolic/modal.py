"""Modal descriptions: for each attribute, a set of categories with weights that sum to 1.

A description is a sparse row over categories, and `fields` gives each category's attribute. A profile is five
descriptions, one for each rating level: the mean of those of the items at that level.
"""

import numpy as np

from eddyrec.models.jit import kernel, lean_kernel
from eddyrec.models.sparse import Sparse

LEVELS = 5
LEVEL_WEIGHTS = np.array([-2, -1, 0, 1, 2]) / 6
# Ways to compare two descriptions of one attribute. The slides define none; A and B are reconstructions.
A, B, COSINE = range(3)
VARIANTS = {"a": A, "b": B}


def levels_of(stars: np.ndarray) -> np.ndarray:
    """Levels count from 0."""
    return (np.floor(stars + 0.5).astype(np.int64) - 1).clip(0, LEVELS - 1)


def disjoint(variant: int) -> float:
    """The dissimilarity of descriptions with no category in common, or of which one is missing."""
    return 0.5 if variant == A else 1.0


@kernel
def normalise(rows: Sparse, fields: np.ndarray, attributes: int) -> None:
    """Make each row's weights sum to 1 within each attribute, in place."""
    totals = np.zeros(attributes, np.float32)
    for row in range(len(rows.starts) - 1):
        for n in range(rows.starts[row], rows.starts[row + 1]):
            totals[fields[rows.columns[n]]] += rows.values[n]
        for n in range(rows.starts[row], rows.starts[row + 1]):
            rows.values[n] /= totals[fields[rows.columns[n]]]
        totals[:] = 0


@kernel
def profiles(
    items: Sparse, levels: np.ndarray, starts: np.ndarray, fields: np.ndarray, attributes: int, marks: np.ndarray
) -> Sparse:
    """Row `level * users + user` for each user, whose items are the rows from `starts[user]` up to the next start.

    `marks` has a zero for each category, and is left so.
    """
    users, filled = len(starts) - 1, 0
    found = Sparse(np.zeros(LEVELS * users + 1, np.int64), np.empty_like(items.columns), np.zeros_like(items.values))
    for row in range(LEVELS * users):
        for item in range(starts[row % users], starts[row % users + 1]):
            if levels[item] == row // users:
                for n in range(items.starts[item], items.starts[item + 1]):
                    if not marks[items.columns[n]]:
                        found.columns[filled], marks[items.columns[n]] = items.columns[n], filled + 1
                        filled += 1
                    found.values[marks[items.columns[n]] - 1] += items.values[n]
        for n in range(found.starts[row], filled):
            marks[found.columns[n]] = 0
        found.starts[row + 1] = filled
    normalise(found, fields, attributes)
    return Sparse(found.starts, found.columns[:filled], found.values[:filled])


def dissimilarities(
    first: Sparse,
    second: Sparse,
    lows: np.ndarray,
    highs: np.ndarray,
    fields: np.ndarray,
    attributes: int,
    variant: int,
    ordered: bool,
    marks: np.ndarray,
) -> np.ndarray:
    """Between each row of `first` and the rows of `second` from its low up to its high, as a mean over attributes.

    With `ordered` there is one attribute, whose categories are ranks.
    """
    found = np.full((highs - lows).sum(), disjoint(variant), np.float32)
    sizes, sums = np.zeros(attributes, np.float32), np.zeros((attributes, 5), np.float32)
    _dissimilarities(first, second, lows, highs, fields, variant, ordered, marks, sizes, sums, found)
    return found


@lean_kernel
def _dissimilarities(
    first: Sparse,
    second: Sparse,
    lows: np.ndarray,
    highs: np.ndarray,
    fields: np.ndarray,
    variant: int,
    ordered: bool,
    marks: np.ndarray,
    sizes: np.ndarray,
    sums: np.ndarray,
    found: np.ndarray,
) -> None:
    attributes, filled = len(sizes), 0
    for row in range(len(lows)):
        low, high = first.starts[row], first.starts[row + 1]
        sizes[:] = 0
        for n in range(low, high):
            marks[first.columns[n]] = n + 1
            sizes[fields[first.columns[n]]] += 1
        for other in range(lows[row], highs[row] if high > low else lows[row]):
            start, stop, met = second.starts[other], second.starts[other + 1], False
            for n in range(start, stop):
                mark = marks[second.columns[n]]
                if mark:
                    field, own, theirs, met = fields[second.columns[n]], first.values[mark - 1], second.values[n], True
                    sums[field, 0] += 1
                    sums[field, 1] += own
                    sums[field, 2] += theirs
                    sums[field, 3] += min(own, theirs)
            place = filled + other - lows[row]
            apart = found[place]
            if met:
                for n in range(start, stop if variant != A else start):
                    sums[fields[second.columns[n]], 4] += 1
                for field in range(attributes):
                    if sums[field, 0]:
                        found[place] += (_compare(sums, field, sizes[field], variant) - apart) / attributes
                    for line in range(5):
                        sums[field, line] = 0
            elif ordered and variant == A and stop > start:
                least = most = first.columns[low]
                for ranks in (first.columns[low:high], second.columns[start:stop]):
                    for rank in ranks:
                        least, most = min(least, rank), max(most, rank)
                found[place] += (1 - (high - low + stop - start) / (most - least + 1)) / 2
        for n in range(low, high):
            marks[first.columns[n]] = 0
        filled += highs[row] - lows[row]


@lean_kernel
def _compare(sums: np.ndarray, field: int, size: float, variant: int) -> float:
    """For supports that meet: half their difference in position and half that in content."""
    shared, own, theirs, other_size = sums[field, 0], sums[field, 1], sums[field, 2], sums[field, 4]
    if variant == A:
        rest = max(2 - own - theirs, 0)
        return (rest / (own + rest) + rest / (theirs + rest)) / 4
    if variant == B:
        return (2 - shared / (size + other_size - shared) - sums[field, 3]) / 2
    return 1 - shared / np.sqrt(size * other_size)
