"""Item means and their sampling error, from sums of products."""

from typing import NamedTuple

import numpy as np


class Means(NamedTuple):
    counts: np.ndarray
    values: np.ndarray
    variances: np.ndarray
    """Variances of the means."""
    dof: np.ndarray

    def widened(self, extra_variances: np.ndarray) -> "Means":
        """Add a well-estimated source of error, with Satterthwaite's degrees of freedom."""
        total = self.variances + extra_variances
        usable = (self.variances > 0) & np.isfinite(total)
        ratio = np.divide(total, self.variances, out=np.ones_like(total), where=usable)
        return self._replace(variances=total, dof=self.dof * ratio**2)


def centred(products: np.ndarray) -> np.ndarray:
    """Sums of products about each group's means. The first row and column belong to the constant."""
    sums = products[..., 0, :]
    return products - sums[..., :, None] * sums[..., None, :] / np.maximum(sums[..., :1, None], 1)


def item_means(products: np.ndarray, *weights: float) -> Means:
    """Means of ``weights · columns`` by item, given each item's sums of products of (1, columns).

    An item with one rating, or with equal ratings, shows no spread of its own. It borrows the
    variance pooled over all items instead of claiming a standard error of zero.
    """
    combination = np.array([0.0, *weights])
    counts = products[:, 0, 0]
    means = products[:, 0] @ combination / counts
    raw_squares = products @ combination @ combination
    squares = (raw_squares - counts * means**2).clip(0)
    # Rounding error scales with the columns' own squares, which may nearly cancel in the combination.
    has_spread = squares > 1e-13 * (np.abs(products) @ np.abs(combination) @ np.abs(combination))
    pooled_dof = counts.sum() - len(counts)
    if pooled_dof > 0:
        pooled = squares[has_spread].sum() / pooled_dof
    else:
        pooled, pooled_dof = (means.var(ddof=1), len(means) - 1) if len(means) > 1 else (np.inf, 1)
    variances = np.where(has_spread, squares / np.maximum(counts - 1, 1), pooled)
    return Means(
        counts.astype(np.int64), means, variances / counts, np.where(has_spread, counts - 1, pooled_dof)
    )
