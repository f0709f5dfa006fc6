"""The result of a fit of like-or-not tastes."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pandas as pd

from selbias.results.ratings import RatingResult


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class BernoulliResult(RatingResult):
    """Item qualities under like-or-not tastes."""

    kind: ClassVar[str] = "bernoulli"
    has_graded_prior: ClassVar[bool] = True
    p_values: np.ndarray
    p_errors: np.ndarray
    p_by_item: bool
    bonus: float
    """What liking an item adds to its rating, as set or as estimated."""
    rank_counts: np.ndarray
    fitted_rank_counts: np.ndarray

    @property
    def p(self) -> float | pd.Series:
        """The chance that a user likes an item: a number, or a Series under ``p="item"``."""
        return self._series(self.p_values, "p") if self.p_by_item else float(self.p_values[0])

    @property
    def p_std_error(self) -> float | pd.Series:
        """Standard error of `p`."""
        return self._series(self.p_errors, "p_std_error") if self.p_by_item else float(self.p_errors[0])

    def facts(self) -> dict[str, str]:
        p = f"{self.p_values[0]:.4g} (standard error {self.p_errors[0]:.2g})"
        if self.p_by_item:
            p = f"{self.p_values.min():.3g} to {self.p_values.max():.3g}, by item"
        return {"Chance of liking an item": p, "Rating bonus for a liked item": f"{self.bonus:.3g}"}
