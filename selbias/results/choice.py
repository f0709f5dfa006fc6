"""The result of a fit of continuous tastes."""

from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np
import pandas as pd

from selbias.intervals import critical_value, tail_of
from selbias.results.ratings import RatingResult, by_grade, in_words


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ChoiceResult(RatingResult):
    """Item qualities under continuous tastes, with their level and their differences apart."""

    kind: ClassVar[str] = "choice"
    has_graded_prior: ClassVar[bool] = True
    family: str
    """The family of tastes in use: "gumbel" or "normal"."""
    slope: float
    """Rating points per unit of taste."""
    family_doubt: float
    """The part of every standard error that stands for doubt about the family."""
    choice_coefficients: dict[str, float]
    log_likelihoods: dict[str, float]
    """The choice log-likelihood of each family."""
    like_or_not_gain: float
    """How much better like-or-not tastes would fit, in log-likelihood. Below 0 they fit worse."""
    response: dict[float, float]
    stored_errors: np.ndarray = field(default_factory=lambda: np.empty(0))
    """Those about the mean, if a file gave them in place of a covariance."""

    @property
    def choice_params(self) -> pd.Series:
        """How the score and the other columns move the choice, per unit of each column."""
        return pd.Series(self.choice_coefficients, name="estimate")

    @property
    def response_rates(self) -> pd.Series:
        """The chance that a choice of a typical item is rated, by grade. Empty unless it was estimated."""
        return by_grade(self.response)

    def level(self, level: float = 0.95) -> pd.Series:
        """The mean quality over the items, which is what a wrong family of tastes gets wrong."""
        mean, error = self.estimates.mean(), self._errors_about_mean()[-1]
        margin = float(critical_value(tail_of(level))) * error
        figures = {
            "estimate": mean,
            "std_error": error,
            "lower": max(mean - margin, self.scale[0]),
            "upper": min(mean + margin, self.scale[1]),
        }
        return pd.Series(figures, name="level")

    def _errors_about_mean(self) -> np.ndarray:
        return self.stored_errors if len(self.stored_errors) else super()._errors_about_mean()

    def facts(self) -> dict[str, str]:
        level, typical = self.level(), self.differences()["std_error"].median()
        return {
            "Tastes": f"{self.family}, worth {self.slope:.3g} rating points a unit",
            "Mean quality": (
                f"{level['estimate']:.3g} (95% interval {level['lower']:.3g} to {level['upper']:.3g})"
            ),
            "Typical standard error of a difference from the mean": f"{typical:.2g}",
            **in_words(self.response),
        }
