"""From a user's latent value to the grade that they give, if they give one."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

STARS, THUMBS = (-0.3, 0.3, 0.9, 1.5), (0.9,)
"""Cut points that suit qualities between 0 and 1."""
DELIGHTED = (0.1, 0.05, 0.08, 0.2, 0.5)
"""The chance of rating at each of five stars."""


@dataclass(frozen=True)
class Grading:
    cuts: np.ndarray
    response: np.ndarray

    @classmethod
    def of(cls, cuts: ArrayLike, response: ArrayLike | None) -> "Grading":
        points = np.array(cuts, dtype=float, ndmin=1)
        if (
            points.ndim != 1
            or not len(points)
            or not np.isfinite(points).all()
            or (np.diff(points) <= 0).any()
        ):
            raise ValueError("cuts must be rising numbers, one fewer than the grades.")
        rates = np.array(1.0 if response is None else response, dtype=float)
        if rates.shape not in ((), (len(points) + 1,)) or not ((rates > 0) & (rates <= 1)).all():
            raise ValueError(
                f"response must be a probability above 0, or one for each of the {len(points) + 1} grades."
            )
        return cls(points, np.broadcast_to(rates, len(points) + 1))

    @property
    def lowest(self) -> int:
        """Thumbs are 0 and 1, and longer scales count from 1."""
        return int(len(self.cuts) > 1)

    def rate(
        self, values: np.ndarray, random: np.random.Generator, eagerness: np.ndarray | float = 1.0
    ) -> np.ndarray:
        grade = self.cuts.searchsorted(values)
        is_rated = ~np.isnan(values) & (random.random(len(values)) < eagerness * self.response[grade])
        return np.where(is_rated, grade + self.lowest, np.nan)

    def expected(self, means: np.ndarray, spread: np.ndarray | float) -> np.ndarray:
        """The mean grade of normal values."""
        above = special.ndtr((means - self.cuts[:, None]) / np.maximum(spread, 1e-12))
        return self.lowest + above.sum(axis=0)
