"""What a graded scale does to a correction that is linear in the rating."""

from dataclasses import replace
from typing import TypeVar

import numpy as np
from scipy import special

from selbias.checks import FAIL_LEVEL, Check, note
from selbias.errors import listing
from selbias.intervals import critical_value
from selbias.logs.grades import UNBOUNDED, Grades
from selbias.results import RatingResult

Rated = TypeVar("Rated", bound=RatingResult)

# In ratings. It keeps a thin item whose ratings are all at one end off that end.
_PULL_TO_THE_MEAN = 3


def on_scale(result: Rated, grades: Grades, noise: np.ndarray, advice: str) -> Rated:
    """Bring estimates back onto the scale. One that is off it beyond its `noise` contradicts the model."""
    lowest, highest = scale = grades.known_scale if len(result.trials) else grades.scale
    estimates = result.estimates.clip(lowest, highest)
    beyond, findings = np.abs(result.estimates - estimates), result.findings
    # A straight line may overshoot a little beside an end, where the grades bend.
    off = np.flatnonzero(beyond > 0.1 * (highest - lowest))
    off = off[beyond[off] > critical_value(FAIL_LEVEL / len(beyond), result.dof[off]) * noise[off]]
    if len(off):
        message = (
            f"The correction takes {len(off):,} items off the scale of {lowest:g} to {highest:g} by more "
            f"than chance: {listing(result.items[off].tolist(), 3)}. {advice}"
        )
        findings = (*findings, note("rating scale", "fail", message, beyond.max()))
    return replace(result, estimates=estimates, scale=scale, findings=findings)


def bend(
    grades: Grades,
    counts: np.ndarray,
    naive: np.ndarray,
    corrections: np.ndarray,
    weights: np.ndarray,
    way: float,
) -> np.ndarray:
    """How far each estimate would move if ratings flattened towards the scale's ends, as a probit does.

    The top grade swallows part of a fan's enthusiasm, so one slope suits neither every item nor the whole
    way down from fans to other users. The log shows the slope over the first `way` of that, among items
    with these `weights`, and the probit is made to agree with it there.
    """
    if grades.scale == UNBOUNDED:
        return np.zeros(len(naive))
    lowest, span = grades.scale[0], np.ptp(grades.scale)
    shares, drops = (naive - lowest) / span, corrections / span
    shares += (np.average(shares, weights=counts) - shares) * _PULL_TO_THE_MEAN / (counts + _PULL_TO_THE_MEAN)
    probits = special.ndtri(shares.clip(1e-3, 1 - 1e-3))

    def fall(steps: np.ndarray) -> np.ndarray:
        return special.ndtr(probits) - special.ndtr(probits - steps)

    # Bisection, in logs. A probit's slope is at most 0.4, so it takes at least 2.5 units to fall by one.
    low, high = 2.5, 400.0
    for _ in range(12):
        units = np.sqrt(low * high)
        is_short = weights @ np.abs(fall(way * units * drops)) < way * weights @ np.abs(drops)
        low, high = (units, high) if is_short else (low, units)
    return corrections - span * fall(units * drops)


def check_bend(shifts: np.ndarray, errors: np.ndarray) -> list[Check]:
    """A warning if the `shifts` from `bend` matter beside the standard errors."""
    size = float(np.sqrt(np.mean(shifts**2)))
    message = (
        "The flattening of graded ratings towards the ends of their scale is not corrected. It may move "
        f"an estimate by about {size:.2g}, and the intervals are widened for that."
    )
    return (
        [note("graded ratings", "warn", message, size)] if (np.abs(shifts) > errors / 2).mean() > 0.1 else []
    )
