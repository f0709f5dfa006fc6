"""Linear algebra on stacks of cross-products, some of whose columns may repeat the others."""

from contextlib import suppress

import numpy as np
from scipy import linalg

# A column counts as redundant when the earlier ones leave less than this share of its sum of squares.
REDUNDANT = 1e-11


def whitening(grams: np.ndarray) -> np.ndarray:
    """W with W′ gram W = I, except for a zero column in place of each redundant one."""
    with suppress(np.linalg.LinAlgError):
        root = np.linalg.cholesky(grams)
        if (diagonals(root) ** 2 > REDUNDANT * diagonals(grams)).all():
            return np.linalg.inv(root.mT)
    # The same by hand, since LAPACK gives up at the first redundant column.
    root, size = np.zeros(grams.shape), grams.shape[-1]
    for j in range(size):
        rest = grams[..., j:, j] - (root[..., j:, :j] @ root[..., j, :j, None])[..., 0]
        pivot = rest[..., :1]
        is_new = pivot > REDUNDANT * np.abs(grams[..., j, j, None])
        root[..., j:, j] = rest / np.sqrt(np.where(is_new, pivot, np.inf))
    kept = independent(root)[..., None, :]
    return np.linalg.inv(np.where(kept, root.mT, np.eye(size))) * kept


def independent(maps: np.ndarray) -> np.ndarray:
    """Which columns a `whitening` kept."""
    return diagonals(maps) > 0


def redundant(gram: np.ndarray) -> list[int]:
    """The columns that the earlier ones fit exactly."""
    return np.flatnonzero(~independent(whitening(gram))).tolist()


def regress(gram: np.ndarray, products: np.ndarray) -> np.ndarray:
    """Least-squares coefficients from X′X and X′y."""
    scaling = whitening(gram)
    return scaling @ (scaling.mT @ products)


def quadratic(moments: np.ndarray, covariances: np.ndarray) -> np.ndarray:
    """m′ V⁻¹ m. A direction with no moment or variance adds nothing."""
    ridge = 1e-12 * np.abs(diagonals(covariances)).sum(axis=-1) + 1e-250
    scaling = whitening(covariances + ridge[..., None, None] * np.eye(moments.shape[-1]))
    return ((moments[..., None, :] @ scaling) ** 2).sum(axis=(-2, -1))


def leading_columns(loadings: np.ndarray, most: int = 32) -> np.ndarray:
    """At most so many columns F, for which F F′ is closest to ``loadings @ loadings.T``."""
    if min(loadings.shape) <= most:
        return loadings
    values, vectors = linalg.eigh(
        loadings @ loadings.T, subset_by_index=(len(loadings) - most, len(loadings) - 1)
    )
    return vectors * np.sqrt(values.clip(0))


def diagonals(matrices: np.ndarray) -> np.ndarray:
    return matrices.diagonal(axis1=-2, axis2=-1)
