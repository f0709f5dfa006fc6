"""The covariance between different items' estimates, in memory that grows with the items."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg


@dataclass(frozen=True)
class SharedErrors:
    """Off the diagonal, the covariance is ``loadings @ core @ loadings.T``."""

    loadings: np.ndarray
    core: np.ndarray

    @classmethod
    def of(cls, *loadings: np.ndarray) -> "SharedErrors":
        """From independent errors of unit variance, a column each. Unbounded ones show in the variances."""
        columns = np.nan_to_num(np.column_stack(loadings), posinf=0, neginf=0)
        columns = columns[:, columns.any(axis=0)]
        return cls(columns, np.eye(columns.shape[1]))

    @classmethod
    def none(cls, items: int) -> "SharedErrors":
        return cls.of(np.empty((items, 0)))

    @classmethod
    def dense(cls, covariance: np.ndarray) -> "SharedErrors":
        return cls(np.eye(len(covariance)), covariance)

    @classmethod
    def additive(cls, parts: np.ndarray) -> "SharedErrors":
        """Items i and j share ``parts[i] + parts[j]``."""
        return cls(np.column_stack([parts, np.ones(len(parts))]), 1 - np.eye(2))

    def __add__(self, other: "SharedErrors") -> "SharedErrors":
        return SharedErrors(
            np.hstack([self.loadings, other.loadings]), linalg.block_diag(self.core, other.core)
        )

    def between(self, first: np.ndarray | slice | int, second: np.ndarray | slice | int) -> np.ndarray:
        return self.loadings[first] @ (self.core @ self.loadings[second].T)

    def split(self, variances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each item's own variance, and independent shared errors in columns, which about add up to it."""
        if not self.loadings.size or not np.isfinite(variances).all() or variances.min() <= 0:
            return variances, np.empty((len(variances), 0))
        if self.loadings.shape[1] < len(variances):
            axes, root = np.linalg.qr(self.loadings)
            factors = axes @ _factors(root @ self.core @ root.T)
            return np.maximum(variances - (factors**2).sum(axis=1), variances / 1e6), factors
        # The core then holds own errors too. Those are what the other items' errors cannot predict.
        covariance = self.between(slice(None), slice(None))
        np.fill_diagonal(covariance, variances)
        own = (1 / np.linalg.pinv(covariance, hermitian=True).diagonal()).clip(variances / 1e6, variances)
        return own, _factors(covariance - np.diag(own))

    def sums(self) -> np.ndarray:
        """Each item's covariances with all the others."""
        return (self.loadings @ self.core * (self.loadings.sum(axis=0) - self.loadings)).sum(axis=1)


def _factors(covariance: np.ndarray) -> np.ndarray:
    """Independent errors, a column each, that make up its positive part."""
    values, vectors = np.linalg.eigh(covariance)
    return vectors[:, values > 0] * np.sqrt(values[values > 0])
