"""The ends of confidence intervals."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import special

# The share of an event that the ends of a rate's interval give up. Clopper and Pearson give up none and
# cover far too often. Jeffreys gives up a half, and covers 88% at some rates under 1%.
_GIVEN_UP = 0.25
# Weighted events of which it takes this many to trust the sandwich halfway.
_EVENTS_IN_DOUBT = 20


def tail_of(level: float) -> float:
    if not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, such as 0.95, not {level!r}.")
    return 1 - level


def critical_value(tail: float, dof: np.ndarray | float = np.inf) -> np.ndarray:
    """What Student's t exceeds in size with the chance `tail`. Infinite with no degrees of freedom."""
    # The quantile is slow, and a large catalogue repeats few values.
    distinct, positions = np.unique(dof, return_inverse=True)
    values = np.where(
        np.isinf(distinct), special.ndtri(tail / 2), special.stdtrit(distinct.clip(max=1e9), tail / 2)
    )
    return np.where(distinct == 0, np.inf, np.abs(values))[positions]


def rate_interval(
    rates: np.ndarray, trials: np.ndarray, tail: float, rows: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """A beta interval, which holds for rare events and for none at all. `trials` need not be whole.

    If they stand for more `rows`, of unequal weight, events come in smaller steps and the ends move toward
    Jeffreys'.
    """
    # The quantile is slow, and a large catalogue repeats few pairs.
    positions, pairs = pd.factorize((rates * trials).round(9) + 1j * trials)
    given_up: Any = _GIVEN_UP
    if rows is not None:
        positions, pairs = np.arange(len(rates)), (rates * trials).round(9) + 1j * trials
        given_up = _GIVEN_UP * (1 + (3 * (1 - trials / rows.clip(1))).clip(0, 1))

    def lower(events: np.ndarray) -> np.ndarray:
        ends = special.betaincinv(events + given_up, pairs.imag - events + 1 - given_up, tail / 2)
        return np.where(events > 1e-6, ends, 0.0)[positions]

    return np.minimum(lower(pairs.real), rates), np.maximum(1 - lower(pairs.imag - pairs.real), rates)


def trials_for(
    estimates: np.ndarray, variances: np.ndarray, dof: np.ndarray, scale: tuple[float, float]
) -> np.ndarray:
    """The trials of a rate with the same place on the scale and precision (Korn and Graubard, 1998)."""
    spread = (estimates - scale[0]) * (scale[1] - estimates)
    return (spread / variances.clip(1e-300) * (critical_value(0.05) / critical_value(0.05, dof)) ** 2).clip(
        1e-3, 1e15
    )


def weighted_effects(effects: np.ndarray, rates: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The sandwich over the variance that equal rates in all `rows` would give, as far as it can be trusted.

    It is too small whenever the heavy rows happened to hold no event.
    """
    events = rows * np.minimum(rates, 1 - rates)
    return (events * effects + _EVENTS_IN_DOUBT) / (events + _EVENTS_IN_DOUBT)


def blend(first: np.ndarray, first_variance: Any, second: np.ndarray, second_variance: Any) -> np.ndarray:
    """How many standard errors the interval of a difference reaches down and up, from those of its sides.

    Their squares are weighted by variance. That is Newcombe's (1998) interval for two rates, and close to
    Cochran and Cox's for two means.
    """
    with np.errstate(invalid="ignore"):
        share = np.nan_to_num(np.divide(first_variance, first_variance + second_variance), nan=0.5)
        parts = np.nan_to_num(
            np.broadcast_arrays(first**2 * share, second[::-1] ** 2 * (1 - share)), posinf=np.inf
        )
    return np.sqrt(parts.sum(axis=0))


def confidence_set(
    curve: np.ndarray, estimate: float, error: float, critical: float
) -> list[tuple[float, float]]:
    """The intervals over which `curve` stays under `critical`."""
    angles, excess = grid_angles(len(curve)), curve - critical
    inside = excess <= 0
    at = np.flatnonzero(inside[1:] != inside[:-1])
    crossings = angles[at] + (angles[at + 1] - angles[at]) * excess[at] / (excess[at] - excess[at + 1])
    ends = (
        [-np.inf] * bool(inside[0])
        + (estimate + error * np.tan(crossings)).tolist()
        + [np.inf] * bool(inside[-1])
    )
    return list(zip(ends[::2], ends[1::2], strict=True))


def grid_angles(count: int) -> np.ndarray:
    """A test's curve is at estimate + error × tan θ, for these θ."""
    return np.linspace(-np.pi / 2, np.pi / 2, count)


def agree(theirs: Any, ours: np.ndarray, errors: np.ndarray) -> bool:
    """Whether two sets of figures are the same, to a thousandth of a standard error."""
    return len(theirs) == len(ours) and np.allclose(theirs, ours, rtol=1e-9, atol=1e-3 * errors + 1e-12)
