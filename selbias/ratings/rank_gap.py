"""The within-item gap between ratings given below the top and those given at the top.

Every choice below the top was liked, and only some at the top. So the gap is the bonus times the share
of top choices that were not liked. It tests a given bonus, or estimates one.
"""

from dataclasses import dataclass

import numpy as np

from selbias.checks import Check, judge, note, two_sided
from selbias.ratings.means import centred

# Lucky ratings lift an item to the top, which shifts the gap in valid logs by about this share of the bonus.
_FEEDBACK_SHIFT = 0.03


@dataclass(frozen=True)
class Gap:
    values: np.ndarray
    """The gap in each column of the sums: 0 for the constant, then the rating, then any others."""
    error: float
    """Standard error of the gap in ratings; infinite if no item was rated both at the top and below."""

    @classmethod
    def of(cls, products: np.ndarray) -> "Gap":
        """`products[item, at_top]` holds the sums of products of (1, rating, ...)."""
        counts = products[:, :, 0, 0]
        both = counts.min(axis=1) > 0
        dof = (counts - 1).clip(0).sum(axis=0)
        if not both.any() or dof.sum() < 5:
            return cls(np.zeros(products.shape[-1]), np.inf)
        squares = centred(products)[:, :, 1, 1].sum(axis=0).clip(0)
        noise = (squares + 5 * squares.sum() / dof.sum()) / (dof + 5)
        counts, means = counts[both], products[both, :, 0] / counts[both, :, None]
        weights = 1 / (1 / counts).sum(axis=1)
        weights /= weights.sum()
        return cls(
            weights @ (means[:, 0] - means[:, 1]),
            max(np.sqrt(weights**2 @ (noise / counts).sum(axis=1)), 1e-12),
        )

    def surprise(self, expected: float, bonus: float) -> float:
        """How many standard errors the gap lies from `expected`, beyond what feedback explains."""
        return max(abs(self.values[1] - expected) - _FEEDBACK_SHIFT * bonus, 0) / self.error

    def check(self, bonus: float, expected_error: float, advice: str) -> Check:
        """Needs the chance that each choice was liked as the column after the rating."""
        if np.isinf(self.error):
            return note(
                "rating gap",
                "warn",
                "No item was rated both at the top and below it, so the bonus is untested.",
            )
        gap, expected = self.values[1], bonus * self.values[2]
        doubt = Gap(self.values, np.hypot(self.error, expected_error))
        seen = (
            f"An item's ratings below the top exceed those at the top by {gap:.2f}, "
            f"and a bonus of {bonus:g} implies {expected:.2f}."
        )
        return judge(
            "rating gap",
            gap,
            two_sided(doubt.surprise(expected, bonus)),
            abs(gap - expected) > 0.1 * bonus,
            seen,
            f'{seen} If the ratings are on another scale, set bonus, or pass bonus="estimate". {advice}',
        )
