"""The law of the chosen rank when a user likes each item with probability p.

A user takes the best-ranked item that they like, or the top item if they like none of the K within
reach. With q = 1 − p, that is P(1) = p + q^K and P(r) = p q^(r−1) for r = 2, ..., K.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special

from selbias.checks import Check, chi2_tail, has_power, judge

_LOGIT_GRID = np.linspace(-18, 12, 301)
_FINER_GRIDS = np.outer(0.1 / 20.0 ** np.arange(5), np.linspace(-1, 1, 41))
_DISTANCES = np.append(0, np.geomspace(1e-5, 40, 150))
_Z95 = 1.959964


def chance_liked(
    p: np.ndarray | float, reach: np.ndarray | float, tied: np.ndarray | float = 1
) -> np.ndarray:
    """The chance that a pick among `tied` items was liked. `reach` is infinite below the top."""
    liked, fallback = _ways_to_choose(p, reach, tied)
    return liked / (liked + fallback)


def _ways_to_choose(
    p: np.ndarray | float, reach: np.ndarray | float, tied: np.ndarray | float
) -> tuple[np.ndarray, np.ndarray]:
    log_q = np.log1p(-p)
    return -np.expm1(tied * log_q), np.exp(reach * log_q)


@dataclass(frozen=True)
class RankLaw:
    """All that the choices say about p."""

    passed_over: float
    """How many items users are known to have disliked."""
    counts: np.ndarray
    tied: np.ndarray
    reach: np.ndarray

    @classmethod
    def of_ranks(cls, ranks: np.ndarray, counts: np.ndarray, n_items: int) -> "RankLaw":
        at_top = counts[ranks == 1].sum()
        kinds = np.array([at_top, counts.sum() - at_top])
        return cls(float((ranks - 1) @ counts), kinds, np.ones(2), np.array([n_items, np.inf]))

    def log_likelihood(self, logit: np.ndarray | float) -> np.ndarray:
        p = np.asarray(special.expit(logit))
        liked, fallback = _ways_to_choose(p[..., None], self.reach, self.tied)
        return self.passed_over * np.log1p(-p) + np.log(liked + fallback) @ self.counts

    def modes(self) -> list[tuple[float, float]]:
        """Local maxima as (log-likelihood, logit), best first. Tiny and large p both favour rank 1."""
        heights = np.concatenate([[-np.inf], self.log_likelihood(_LOGIT_GRID), [-np.inf]])
        peaks = np.flatnonzero((heights[1:-1] >= heights[:-2]) & (heights[1:-1] > heights[2:]))
        modes = []
        for logit in _LOGIT_GRID[peaks[np.argsort(-heights[1:-1][peaks])[:3]]]:
            for steps in _FINER_GRIDS:
                near = self.log_likelihood(logit + steps)
                logit += steps[near.argmax()]
            modes.append((float(near.max()), float(logit)))
        return sorted(modes, reverse=True)

    def fit(self, other_evidence: Callable[[float], float]) -> tuple[float, float, float]:
        """The estimate of p, and the ends of its 95% likelihood-ratio interval.

        `other_evidence` is a log-likelihood of p that only decides between modes that fit the ranks
        about equally, as p and 1 − p do for two items. The interval spans the modes that remain.
        """
        modes = self.modes()
        close = [mode for mode in modes if mode[0] > modes[0][0] - 8]
        support = np.array([height for height, _ in close])
        if len(close) > 1:
            support += [other_evidence(special.expit(logit)) for _, logit in close]
        remaining = [mode for mode, height in zip(close, support, strict=True) if height >= support.max() - 3]
        ends = [self._interval_end(*mode, side) for mode in remaining for side in (-1, 1)]
        p, lower, upper = special.expit([close[support.argmax()][1], min(ends), max(ends)])
        return p, lower, upper

    def _interval_end(self, height: float, logit: float, side: int) -> float:
        logits = (logit + side * _DISTANCES).clip(-19, 13)
        signed_root = np.maximum.accumulate(np.sqrt(2 * (height - self.log_likelihood(logits)).clip(0)))
        return float(np.interp(_Z95, signed_root, logits))


def error_from_interval(
    lower: np.ndarray | float, middle: np.ndarray | float, upper: np.ndarray | float
) -> np.ndarray:
    return np.maximum(np.abs(upper - middle), np.abs(middle - lower)) / _Z95


def rank_chances(p: float, n_items: int) -> np.ndarray:
    chances = p * (1 - p) ** np.arange(n_items)
    chances[0] += (1 - p) ** n_items
    return chances


def check_ranks(observed: np.ndarray, expected: np.ndarray, advice: str) -> Check:
    """Pearson's test over rank 1 and bins of about equal expected mass, finer in the tail."""
    beyond = np.cumsum(expected[::-1])[::-1]
    shares = np.array([1, 7 / 8, 6 / 8, 5 / 8, 4 / 8, 3 / 8, 2 / 8, 1 / 8, 1 / 32, 1 / 128])
    starts = [0]
    for start in np.unique(1 + np.searchsorted(-beyond[1:], -shares * expected[1:].sum() * (1 + 1e-12))):
        if start < len(expected) and min(beyond[start], beyond[starts[-1]] - beyond[start]) >= 10:
            starts.append(start)
    seen, fitted = np.add.reduceat(observed, starts), np.add.reduceat(expected, starts)
    statistic = ((seen - fitted) ** 2 / fitted).sum()
    misplaced = np.abs(seen - fitted).sum() / 2 / seen.sum()
    return judge(
        "chosen ranks",
        statistic,
        chi2_tail(statistic, len(starts) - 2),
        misplaced > 0.01,
        "The chosen ranks follow the fitted law.",
        f"The chosen ranks do not follow the law of like-or-not tastes: {misplaced:.0%} of choices are at "
        f"other ranks than it expects. {advice}",
        # A tenth of the choices misplaced.
        powered=has_power(0.04 * seen.sum(), len(starts) - 2),
    )
