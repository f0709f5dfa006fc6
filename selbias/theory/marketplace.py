"""Schmit and Riquelme's results for like-or-not tastes."""

import numpy as np
from numpy.typing import ArrayLike


def gap_threshold(n_items: int, p: float) -> float:
    """(1 − p)^K / ((1 − p)^K + p).

    If the two best qualities are closer than this, every server whose scores tend to the average
    rating has linear regret.
    """
    none_liked = _none_liked(n_items, p)
    return none_liked / (none_liked + p)


def regret_bound(visits: ArrayLike, n_items: int, p: float, gap: float, noise: float = 0.5) -> np.ndarray:
    """The bound on expected regret with unbiased feedback and the score floor.

    32 α σ² K (log T − log Δ + log 2) / (Δ² p (1 − p)^K) + (16 σ² / Δ + Δ) K, with α = max(1, Δ² / 2σ²).
    Δ is the smallest `gap` between qualities, and the `noise` is σ-sub-Gaussian.
    """
    horizon = np.asarray(visits, dtype=float)
    if not (gap > 0 and noise > 0 and np.all(horizon >= 1)):
        raise ValueError("gap and noise must be positive, and visits at least 1.")
    alpha = max(1, gap**2 / (2 * noise**2))
    exploring = (
        32 * alpha * noise**2 * n_items * np.log(2 * horizon / gap) / (gap**2 * p * _none_liked(n_items, p))
    )
    return exploring + (16 * noise**2 / gap + gap) * n_items


def _none_liked(n_items: int, p: float) -> float:
    if not (0 < p < 1 and n_items >= 1):
        raise ValueError(f"Expected a number of items and then a probability, not {n_items!r} and {p!r}.")
    return float((1 - p) ** n_items)
