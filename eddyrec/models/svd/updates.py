"""A truncated SVD, A = U S V', and ways to bring it up to date without starting again."""

from typing import Any, Literal

import numpy as np

Method = Literal["brand", "zhou"]


def truncated(matrix: Any, rank: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """U and S of a dense or sparse matrix, with zeros past its own rank."""
    from sklearn.utils.extmath import randomized_svd

    basis, values, _ = randomized_svd(matrix, min(rank, *matrix.shape), n_iter=6, random_state=seed)
    basis *= values > 1e-6 * values[0]
    return np.pad(basis, ((0, 0), (0, rank - len(values)))), np.pad(values, (0, rank - len(values)))


def append_columns(
    basis: np.ndarray, values: np.ndarray, block: np.ndarray, method: Method, rank: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Absorb new columns. Returns the new S, and `turn` and `mix` such that the new U is U @ turn + block @ mix.

    Rows in which the block is zero may be left out of both it and `basis`, so the cost does not grow with U. Zhou's
    method loses whatever lies outside the span of U; Brand's is exact until it is truncated.
    """
    inside = basis.T @ block
    squares, directions = np.linalg.eigh(block.T @ block - inside.T @ inside)
    kept = (squares > 1e-5 * (block**2).sum()) & (method == "brand")
    lengths, directions = np.sqrt(squares[kept]), directions[:, kept]
    core = np.block([[np.diag(values), inside], [np.zeros((len(lengths), len(values))), (directions * lengths).T]])
    rotation, new_values, _ = np.linalg.svd(core, full_matrices=False)
    mix = (directions / lengths) @ rotation[len(values) :, :rank]
    return new_values[:rank], rotation[: len(values), :rank] - inside @ mix, mix


def change_cell(
    left: np.ndarray, values: np.ndarray, right: np.ndarray, cell: tuple[int, int], change: float, rank: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """U, S and V after `change` is added to one cell, by Brand's method. It needs V, so a fixed set of users."""
    sides = []
    for basis, place in zip((left, right), cell, strict=True):
        outside = -basis @ basis[place]
        outside[place] += 1
        length = np.linalg.norm(outside)
        sides.append((np.column_stack([basis, outside / max(length, 1e-9)]), np.append(basis[place], length)))
    (left, first), (right, second) = sides
    turn_left, values, turn_right = np.linalg.svd(np.diag(np.append(values, 0)) + change * np.outer(first, second))
    return left @ turn_left[:, :rank], values[:rank], right @ turn_right[:rank].T
