"""Samples that depend on the values alone, so that row order and block size change nothing."""

from dataclasses import dataclass

import numpy as np

from selbias.logs.sums import Tally


def scramble(values: np.ndarray) -> np.ndarray:
    """A fixed pseudo-random 32-bit number for each value."""
    words = (values + 0.0).astype(np.float64, copy=False).view(np.uint64)
    for mixer in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
        words ^= words >> 31
        words *= mixer
    words >>= 32
    return words


def in_sample(values: np.ndarray, share: np.ndarray | float) -> np.ndarray:
    """Positions of about `share` of the values. Equal values are all in or all out."""
    return np.flatnonzero(scramble(values) < np.ceil(share * 2**32).astype(np.uint64))


@dataclass(frozen=True)
class Distribution:
    """Exact counts for a bounded, order-free sample of a column's distinct values."""

    counts: Tally

    @classmethod
    def of(cls, column: np.ndarray) -> "Distribution":
        return cls._thinned(Tally(*np.unique(column + 0.0, return_counts=True)))

    @classmethod
    def _thinned(cls, counts: Tally, size: int = 4096) -> "Distribution":
        if len(counts.keys) <= size:
            return cls(counts)
        draws = scramble(counts.keys)
        kept = draws < np.partition(draws, size)[size]
        return cls(Tally(counts.keys[kept], counts.sums[kept]))

    def __add__(self, other: "Distribution") -> "Distribution":
        return self._thinned(self.counts + other.counts)

    def knots(self, count: int) -> np.ndarray:
        """Up to `count` distinct quantiles, strictly inside the range of the values."""
        order = np.argsort(self.counts.keys)
        values, below = self.counts.keys[order], np.cumsum(self.counts.sums[order])
        if len(values) < 3:
            return values[:0]
        positions = np.searchsorted(below, below[-1] * np.arange(1, count + 1) / (count + 1))
        return values[np.unique(positions.clip(1, len(values) - 2))]
