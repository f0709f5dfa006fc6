"""Cholesky's method for use inside compiled loops, which cannot call `selbias.linalg`."""

import numpy as np

from selbias.compiled import compiled
from selbias.linalg import REDUNDANT


@compiled()
def cholesky(gram: np.ndarray, size: int, root: np.ndarray) -> None:
    """Factor the leading block of `gram` into `root`, with a zero column for each redundant one."""
    for i in range(size):
        for j in range(i + 1):
            rest = gram[i, j]
            for k in range(j):
                rest -= root[i, k] * root[j, k]
            if j < i:
                root[i, j] = rest / root[j, j] if root[j, j] > 0 else 0.0
            else:
                root[i, i] = np.sqrt(rest) if rest > REDUNDANT * gram[i, i] else 0.0


@compiled()
def forward_solve(root: np.ndarray, size: int, columns: np.ndarray) -> None:
    """Replace `columns` with ``root⁻¹ columns``, which is zero in the rows of redundant columns."""
    for i in range(size):
        for k in range(i):
            for j in range(columns.shape[1]):
                columns[i, j] -= root[i, k] * columns[k, j]
        scale = 1 / root[i, i] if root[i, i] > 0 else 0.0
        for j in range(columns.shape[1]):
            columns[i, j] *= scale


@compiled()
def backward_solve(root: np.ndarray, size: int, columns: np.ndarray) -> None:
    """As `forward_solve`, with the transpose of `root`."""
    for i in range(size - 1, -1, -1):
        for k in range(i + 1, size):
            for j in range(columns.shape[1]):
                columns[i, j] -= root[k, i] * columns[k, j]
        scale = 1 / root[i, i] if root[i, i] > 0 else 0.0
        for j in range(columns.shape[1]):
            columns[i, j] *= scale


@compiled()
def least_squares(gram: np.ndarray, size: int, targets: np.ndarray) -> np.ndarray:
    """The coefficients of the columns `targets` on the first `size` columns."""
    root, coefficients = np.empty((size, size)), np.empty((size, len(targets)))
    for i in range(size):
        for j, target in enumerate(targets):
            coefficients[i, j] = gram[i, target]
    cholesky(gram, size, root)
    forward_solve(root, size, coefficients)
    backward_solve(root, size, coefficients)
    return coefficients
