"""The within-item gap between ratings given below the top and those given at the top.

Every choice below the top was liked, and only some at the top. So the gap is the bonus times the share
of top choices that were not liked. It is all that the ratings say about the bonus.
"""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from selbias.checks import FAIL_Z, Check, judge, note, two_sided
from selbias.errors import AssumptionError

PAPERS_BONUS = 1.0
_CHECK = "rating gap"
# Lucky ratings lift an item to the top, which shifts the gap in valid logs by about this share of the bonus.
_FEEDBACK_SHIFT = 0.03
# It is up to about half the gap's standard error.
FEEDBACK_FACTOR = np.hypot(1, 0.5)
# Where fewer top choices than this went unliked, that shift alone could pass for a bonus.
_FEWEST_UNLIKED = 0.05
# A bonus that is measured more loosely than this is too weak a reason to take the paper's.
_LOOSE = 0.1


class Bonus(NamedTuple):
    value: float
    error: float
    is_estimated: bool
    check: Check


@dataclass(frozen=True)
class Gap:
    values: np.ndarray
    """The gap in the rating, and then in any chance that the choice was liked."""
    error: float
    """Standard error of the gap in ratings; infinite if no item was rated both at the top and below."""
    weights: np.ndarray
    """Each item's share in the gap."""

    @classmethod
    def of(cls, moments: np.ndarray) -> "Gap":
        """`moments[item, at_top]` are those of (rating, ...)."""
        counts = moments[:, :, 0, 0]
        dof = (counts - 1).clip(0).sum(axis=0)
        if not counts.min(axis=1).any() or dof.sum() < 5:
            return cls(np.zeros(moments.shape[-1] - 1), np.inf, counts.sum(axis=1) / counts.sum())
        squares = moments[:, :, 1, 1].sum(axis=0).clip(0)
        noise = (squares + 5 * squares.sum() / dof.sum()) / (dof + 5)
        weights = counts.prod(axis=1) / counts.sum(axis=1)
        weights /= weights.sum()
        error = np.sqrt(weights**2 @ (noise / counts.clip(1)).sum(axis=1))
        return cls(weights @ (moments[:, 0, 0, 1:] - moments[:, 1, 0, 1:]), max(error, 1e-12), weights)

    def surprise(self, expected: float, bonus: float) -> float:
        """How many standard errors the gap lies from `expected`, beyond what feedback explains."""
        return max(abs(self.values[0] - expected) - _FEEDBACK_SHIFT * bonus, 0) / self.error

    def bonus(
        self, setting: float | Literal["estimate"] | None, is_graded: bool, unliked_error: float, advice: str
    ) -> Bonus:
        """The bonus to take off. Unless the user states it, the ratings have to show that there is one."""
        if setting is not None and setting != "estimate":
            return Bonus(setting, 0.0, False, self._test(setting, unliked_error, advice))
        if np.isinf(self.error) or self.values[1] < _FEWEST_UNLIKED:
            reason = (
                "no item was rated both at the top and below it"
                if np.isinf(self.error)
                else "nearly every choice would have been liked, at the top too"
            )
            refusal = _cannot_tell(reason, np.nan)
            if setting == "estimate":
                raise AssumptionError(f"The bonus cannot be estimated. {refusal.message}")
            return Bonus(PAPERS_BONUS, 0.0, False, refusal)

        gap, unliked = self.values
        estimate, error = gap / unliked, FEEDBACK_FACTOR * self.error / unliked
        seen = (
            f"the gap between an item's ratings below and at the top puts it at {estimate:.2f} ± {error:.2f}"
        )
        check = note(_CHECK, "pass", f"There is a bonus, and it is estimated: {seen}.", estimate)
        if gap < FAIL_Z * self.error:
            check = _cannot_tell(seen, estimate)
        # The paper's bonus is in the units of its own continuous ratings.
        if setting == "estimate" or is_graded or error > _LOOSE * PAPERS_BONUS:
            return Bonus(estimate, error, True, check)
        if check.status != "fail":
            check = self._test(PAPERS_BONUS, unliked_error, advice)
        # Whatever chance does not explain of the distance to the estimate counts as error.
        return Bonus(PAPERS_BONUS, np.sqrt(max((estimate - PAPERS_BONUS) ** 2 - error**2, 0)), False, check)

    def _test(self, bonus: float, unliked_error: float, advice: str) -> Check:
        gap, expected = self.values[0], bonus * self.values[1]
        doubt = replace(self, error=np.hypot(self.error, bonus * unliked_error))
        seen = (
            f"An item's ratings below the top exceed those at the top by {gap:.2f}, "
            f"and a bonus of {bonus:g} implies {expected:.2f}."
        )
        check = judge(
            _CHECK,
            gap,
            two_sided(doubt.surprise(expected, bonus)),
            abs(gap - expected) > 0.1 * expected,
            seen,
            f'{seen} If the ratings are on another scale, set bonus, or pass bonus="estimate". {advice}',
            powered=expected - _FEEDBACK_SHIFT * bonus > FAIL_Z * doubt.error,
        )
        blind = (
            f"The ratings cannot tell a bonus of {bonus:g} from none, so the correction rests on your word."
        )
        return check._replace(message=blind) if check.status == "untested" else check


def _cannot_tell(reason: str, estimate: float) -> Check:
    message = (
        f"The log cannot tell the bonus for a liked item from 0: {reason}. People who stop scrolling at "
        "random leave the same ranks, and their averages need no correction. If you know what liking an item "
        "adds to its rating, state it, as in bonus=1."
    )
    return note(_CHECK, "fail", message, estimate)
