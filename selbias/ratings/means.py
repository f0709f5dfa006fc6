"""Item means and their sampling error, from moments."""

from typing import NamedTuple

import numpy as np

# An item's own spread is trusted in full from this many ratings on.
_THIN = 30
# What the spread pooled over items is worth to an item with one rating, in ratings.
_BORROWED = 8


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


def item_means(moments: np.ndarray, *weights: float, step: float = 0.0) -> Means:
    """Means of ``weights · columns`` by item. `step` is the gap between grades, if ratings are graded.

    A few ratings often agree by chance, so a thin item's variance leans on the one pooled over items.
    Many ratings that nearly all agree leave room for a few more that would not have.
    """
    combination, counts = np.array(weights, dtype=float), moments[:, 0, 0]
    means, products = moments[:, 0, 1:] @ combination, moments[:, 1:, 1:]
    squares = products @ combination @ combination
    # Rounding error scales with the columns' own squares, which may nearly cancel in the combination.
    squares *= squares > 1e-13 * (np.abs(products) @ np.abs(combination) @ np.abs(combination))
    own_dof = counts - 1
    pooled, pooled_dof = _pooled_variance(means, squares, own_dof, step)

    borrowed = np.minimum(_BORROWED * (1 - own_dof / (_THIN - 1)), pooled_dof).clip(0)
    variances = (squares + np.where(borrowed > 0, pooled, 0) * borrowed) / (own_dof + borrowed)
    least = np.maximum(pooled * np.minimum(3 / counts, 1), step**2 / np.maximum(counts, 2))
    variances = np.where((squares == 0) | (step > 0), np.maximum(variances, least), variances)
    # The less of its variance an item measures itself, the nearer its interval is to the pool's.
    own_share = own_dof / (own_dof + borrowed)
    dof = 1 / (own_share**2 / np.maximum(own_dof, 1) + (1 - own_share**2) / np.minimum(pooled_dof, _THIN))
    return Means(counts.astype(np.int64), means, variances / counts, dof)


def _pooled_variance(
    means: np.ndarray, squares: np.ndarray, dof: np.ndarray, step: float
) -> tuple[float, float]:
    """With its degrees of freedom. Popular items count no more than others, since thin ones borrow it."""
    if squares.any():
        variance = np.average(squares / np.maximum(dof, 1), weights=np.minimum(dof, _THIN))
        return float(variance), float(dof.sum())
    if step and dof.any():
        return 0.0, float(dof.sum())
    # No item shows any spread, so the spread between items is all there is to go by.
    if np.ptp(means) > 0:
        return float(means.var(ddof=1)), len(means) - 1.0
    return np.inf, 1.0
