"""A panel: a bounded set of users with their opinions, for the methods that look for similar people.

A version holds it, so a search for neighbours costs the same however many users there are.
"""

import numpy as np

from eddyrec.errors import TrainingError
from eddyrec.models.jit import kernel
from eddyrec.models.sparse import Sparse

MAX_USERS = 1000
MAX_ITEMS = 2048
MAX_OPINIONS = 1000  # of one member
_LEAST_OPINIONS = 2


def choose(opinions: Sparse, most: int = MAX_USERS) -> tuple[np.ndarray, Sparse]:
    """The members, which are the first users with a few opinions, and those opinions."""
    members = np.flatnonzero(opinions.lengths >= _LEAST_OPINIONS)[:most]
    if len(members) < 2:
        raise TrainingError("Fewer than two users have opinions on two items.")
    return members, opinions.take(members, MAX_OPINIONS)


@kernel
def co_rated(own: Sparse, other: Sparse, columns: int) -> np.ndarray:
    """Sums of 1, x, y, xy, xx and yy over the columns that two rows share: (6, own rows, other rows)."""
    sums = np.zeros((6, len(own.starts) - 1, len(other.starts) - 1), np.float32)
    values, present = np.zeros(columns, np.float32), np.zeros(columns, np.float32)
    for row in range(sums.shape[1]):
        for n in range(own.starts[row], own.starts[row + 1]):
            values[own.columns[n]], present[own.columns[n]] = own.values[n], 1
        for member in range(sums.shape[2]):
            count = first = second = products = first_squares = second_squares = np.float32(0)
            for n in range(other.starts[member], other.starts[member + 1]):
                x, shared = values[other.columns[n]], present[other.columns[n]]
                y = other.values[n] * shared
                count, first, second, products = count + shared, first + x, second + y, products + x * y
                first_squares, second_squares = first_squares + x * x, second_squares + y * y
            for line, value in enumerate((count, first, second, products, first_squares, second_squares)):
                sums[line, row, member] = value
        for n in range(own.starts[row], own.starts[row + 1]):
            values[own.columns[n]], present[own.columns[n]] = 0, 0
    return sums


@kernel
def neighbour_sums(
    similarities: np.ndarray, members: Sparse, columns: int, most: int, most_for_a_column: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Go through each row's `most` similar members, of those above 0. A column takes only the first that have it.

    Returns the sums of similarity times value and of similarity, both (rows, columns), and that of all similarities.
    """
    sums, weights = np.zeros((2, len(similarities), columns), np.float32)
    totals, counts = np.zeros(len(similarities), np.float32), np.empty(columns, np.int32)
    for row in range(len(similarities)):
        counts[:] = 0
        for member in np.argsort(-similarities[row], kind="mergesort")[:most]:
            similarity = similarities[row, member]
            if similarity <= 0:
                break
            totals[row] += similarity
            for n in range(members.starts[member], members.starts[member + 1]):
                column = members.columns[n]
                if counts[column] < most_for_a_column:
                    counts[column] += 1
                    sums[row, column] += similarity * members.values[n]
                    weights[row, column] += similarity
    return sums, weights, totals


def at_candidates(matrix: np.ndarray, places: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """From `matrix`, (queries, columns), each candidate's value; 0 where its place is -1."""
    return np.where(places >= 0, matrix[np.arange(len(lengths)).repeat(lengths), places], 0)
