"""Linear algebra on cross-products."""

import numpy as np

from selbias.compiled import compiled

# A column counts as redundant when the earlier ones leave less than this share of its sum of squares.
REDUNDANT = 1e-11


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
def regress(gram: np.ndarray, size: int, targets: np.ndarray) -> np.ndarray:
    """The coefficients of the columns `targets` on the first `size` columns."""
    root, coefficients = np.empty((size, size)), np.empty((size, len(targets)))
    for i in range(size):
        for j, target in enumerate(targets):
            coefficients[i, j] = gram[i, target]
    cholesky(gram, size, root)
    forward_solve(root, size, coefficients)
    backward_solve(root, size, coefficients)
    return coefficients


@compiled()
def _whiten(grams: np.ndarray) -> np.ndarray:
    size = grams.shape[1]
    maps, root = np.zeros(grams.shape), np.empty((size, size))
    for index, inverse in enumerate(maps):
        for i in range(size):
            inverse[i, i] = 1.0
        cholesky(grams[index], size, root)
        backward_solve(root, size, inverse)
    return maps


def whitening(grams: np.ndarray) -> np.ndarray:
    """W with W′ gram W = I, except for a zero column in place of each redundant one. Takes stacks."""
    return _whiten(np.ascontiguousarray(grams).reshape(-1, *grams.shape[-2:])).reshape(grams.shape)


@compiled()
def quadratic(moments: np.ndarray, covariances: np.ndarray) -> np.ndarray:
    """m′ V⁻¹ m for stacks, from V's lower triangle. A direction with no moment or variance adds nothing."""
    count, size = moments.shape
    statistics, root, solved = np.zeros(count), np.empty((size, size)), np.empty((size, 1))
    for index in range(count):
        trace = 0.0
        for i in range(size):
            trace += covariances[index, i, i]
        for i in range(size):
            solved[i, 0] = moments[index, i]
            for j in range(i + 1):
                root[i, j] = covariances[index, i, j] + (i == j) * (1e-12 * trace + 1e-250)
        cholesky(root, size, root)
        forward_solve(root, size, solved)
        for i in range(size):
            statistics[index] += solved[i, 0] ** 2
    return statistics


@compiled()
def _root_of(gram: np.ndarray, columns: np.ndarray) -> np.ndarray:
    root = np.empty((len(columns), len(columns)))
    for i, row in enumerate(columns):
        for j, column in enumerate(columns):
            root[i, j] = gram[row, column]
    cholesky(root, len(root), root)
    return root


def redundant(gram: np.ndarray, columns: np.ndarray) -> list[int]:
    """The positions among `columns` of those that the earlier ones fit exactly."""
    return [
        position for position, pivot in enumerate(_root_of(gram, columns).diagonal().tolist()) if not pivot
    ]


def independent(maps: np.ndarray) -> np.ndarray:
    """Which columns a `whitening` kept."""
    return maps.diagonal(axis1=-2, axis2=-1) > 0
