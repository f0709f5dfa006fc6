"""What a result says of each item, and what a prior makes of that."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

# What the noise pooled over items is worth, in an item's own rows.
_BORROWED = 50
_UNBOUNDED_VARIANCE = 1e100
# In ratings beyond each item's first.
_MEASURES_NOISE = 30


class Evidence(NamedTuple):
    estimates: np.ndarray
    variances: np.ndarray
    """Of each item's own error."""
    factors: np.ndarray
    """The errors that items share, a column each."""
    counts: np.ndarray
    trials: np.ndarray
    scale: tuple[float, float]
    is_shrunk: bool

    @property
    def span(self) -> float:
        return self.scale[1] - self.scale[0]

    @property
    def shows_noise(self) -> bool:
        return bool(len(self.trials) or (self.counts - 1).sum() >= min(_MEASURES_NOISE, len(self.counts) / 2))

    def steadied_variances(self) -> np.ndarray:
        """At the typical item's place on the scale: a few high ratings agree, and would look more certain."""
        counts, variances = self.counts, self.variances.clip(1e-100, _UNBOUNDED_VARIANCE)
        spreads = np.ones(len(counts))
        if np.isfinite(self.span):
            places = (self.estimates - self.scale[0]) / self.span
            typical = np.average(places, weights=counts.clip(max=_BORROWED)).clip(1e-6, 1 - 1e-6)
            pull = 1 / min(typical, 1 - typical)
            places = (counts * places + pull * typical) / (counts + pull)
            spreads = self.span**2 * places * (1 - places)
            if len(self.trials) and not self.factors.size:
                variances = spreads / self.trials
        weights = counts.clip(max=_BORROWED) * (variances < _UNBOUNDED_VARIANCE) + 1e-200
        pooled = np.average(variances * counts, weights=weights) / np.average(spreads, weights=weights)
        by_row = (counts * variances * counts / spreads + _BORROWED * pooled) / (counts + _BORROWED)
        variances = by_row * spreads.mean() / counts
        if not self.shows_noise:
            # Single ratings cannot tell quality from noise. Taking half as each, intervals hold either way.
            return np.minimum(variances, (self.estimates.var() or np.inf) / 2)
        return variances


class Beliefs(NamedTuple):
    """The qualities' posterior, without the errors that items share."""

    estimates: np.ndarray
    quantiles: Callable[[np.ndarray], np.ndarray]
    """Takes normal scores in rows, for all items alike or for each. It gives a row of qualities for each."""
    draws: Callable[[np.ndarray], np.ndarray]
    """The same for random scores, with any doubt about the prior, which moves the items together."""

    def widened(self, scores: np.ndarray, errors: np.ndarray) -> np.ndarray:
        """The quantiles at these `scores`, with a further normal error for each item."""
        scores = scores[:, None]
        if not errors.any():
            return self.quantiles(scores)
        medians = self.quantiles(np.zeros((1, 1)))
        return medians + np.sign(scores) * np.hypot(self.quantiles(scores) - medians, scores * errors)
