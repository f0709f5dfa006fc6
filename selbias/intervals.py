"""The ends of confidence intervals."""

import numpy as np
import pandas as pd
from scipy import special

# The share of an event that the ends of a rate's interval give up. Clopper and Pearson give up none and
# cover far too often. Jeffreys gives up a half, and covers 88% at some rates under 1%.
_GIVEN_UP = 0.25


def critical_value(level: float, dof: np.ndarray | float = np.inf) -> np.ndarray:
    """Infinite where there are no degrees of freedom."""
    if not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, such as 0.95, not {level!r}.")
    tail = (1 + level) / 2
    # Student's quantile is slow, and a large catalogue repeats few values.
    distinct, positions = np.unique(dof, return_inverse=True)
    values = np.where(np.isinf(distinct), special.ndtri(tail), special.stdtrit(distinct.clip(max=1e9), tail))
    return np.where(distinct == 0, np.inf, values)[positions]


def rate_interval(rates: np.ndarray, trials: np.ndarray, level: float) -> tuple[np.ndarray, np.ndarray]:
    """A beta interval, which holds for rare events and for none at all. `trials` need not be whole."""

    # The quantile is slow, and a large catalogue repeats few pairs.
    positions, pairs = pd.factorize((rates * trials).round(9) + 1j * trials)

    def lower(events: np.ndarray) -> np.ndarray:
        ends = special.betaincinv(events + _GIVEN_UP, pairs.imag - events + 1 - _GIVEN_UP, (1 - level) / 2)
        return np.where(events > 1e-6, ends, 0.0)[positions]

    return np.minimum(lower(pairs.real), rates), np.maximum(1 - lower(pairs.imag - pairs.real), rates)
