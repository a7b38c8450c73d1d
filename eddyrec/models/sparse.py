"""Sparse rows as three arrays, which kernels can take and a version can store."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from eddyrec.models.arrays import spans, starts_of

if TYPE_CHECKING:
    from scipy.sparse import csr_array


class Sparse(NamedTuple):
    """Row `n` has `values[starts[n]:starts[n + 1]]`, in the `columns` of the same range."""

    starts: np.ndarray  # int64
    columns: np.ndarray  # int32
    values: np.ndarray  # float32

    @classmethod
    def of(cls, owners: np.ndarray, columns: np.ndarray, values: np.ndarray, rows: int) -> "Sparse":
        """From entries in the order of their rows, `owners`."""
        starts = np.searchsorted(owners, np.arange(rows + 1))
        return cls(starts, np.array(columns, np.int32), np.array(values, np.float32))

    @classmethod
    def stored(cls, arrays: dict[str, np.ndarray], name: str) -> "Sparse":
        return cls(*(arrays[f"{name}.{part}"] for part in cls._fields))

    def as_arrays(self, name: str) -> dict[str, np.ndarray]:
        return {f"{name}.{part}": array for part, array in self._asdict().items()}

    @property
    def rows(self) -> int:
        return len(self.starts) - 1

    @property
    def lengths(self) -> np.ndarray:
        return self.starts[1:] - self.starts[:-1]

    @property
    def owners(self) -> np.ndarray:
        return np.arange(self.rows).repeat(self.lengths)

    def sums(self, values: np.ndarray) -> np.ndarray:
        """The sum in each row of `values`, which has one for each entry."""
        return np.bincount(self.owners, values, self.rows)

    def holding(self, values: np.ndarray) -> "Sparse":
        return self._replace(values=values.astype(np.float32))

    def where(self, kept: np.ndarray) -> "Sparse":
        return Sparse.of(self.owners[kept], self.columns[kept], self.values[kept], self.rows)

    def take(self, rows: np.ndarray, most: int = 2**31) -> "Sparse":
        """These rows, each cut to its first `most` entries."""
        lengths = np.minimum(self.lengths[rows], most)
        taken = spans(self.starts[rows], self.starts[rows] + lengths)
        return Sparse(starts_of(lengths), self.columns[taken], self.values[taken])

    def within(self, columns: np.ndarray) -> "Sparse":
        """Only the entries in `columns`, renumbered by their place in it."""
        places = places_in(columns, self.columns)
        return self._replace(columns=places).where(places >= 0)

    def transposed(self, columns: int) -> "Sparse":
        order = np.argsort(self.columns, kind="stable")
        return Sparse.of(self.columns[order], self.owners[order], self.values[order], columns)

    def dense(self, columns: int) -> np.ndarray:
        matrix = np.zeros((self.rows, columns), np.float32)
        matrix[self.owners, self.columns] = self.values
        return matrix

    def matrix(self, columns: int) -> "csr_array":
        from scipy.sparse import csr_array

        return csr_array((self.values, self.columns, self.starts), (self.rows, columns), copy=True)

    def commonest(self, most: int) -> np.ndarray:
        """The `most` columns with the most entries, in rising order."""
        columns, counts = np.unique(self.columns, return_counts=True)
        return np.sort(columns[np.argsort(-counts, kind="stable")[:most]])


def places_in(known: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The place of each of `wanted` in `known`, whose values are distinct; -1 if it is not there."""
    if not len(known):
        return np.full(len(wanted), -1, np.int32)
    order = np.argsort(known, kind="stable")
    places = order[np.minimum(np.searchsorted(known[order], wanted), len(known) - 1)]
    return np.where(known[places] == wanted, places, -1).astype(np.int32)


def unit_rows(matrix: np.ndarray) -> np.ndarray:
    """Each row at length 1, or all zero."""
    return np.asarray(matrix / (np.linalg.norm(matrix, axis=-1, keepdims=True) + 1e-9), np.float32)
