"""Results: plain arrays with their covariance. They are frozen, picklable and spelled as in linearmodels."""

from selbias.results.base import Result
from selbias.results.ratings import BernoulliResult, ChoiceResult, CrossedEffectsResult, RatingResult

__all__ = ["BernoulliResult", "ChoiceResult", "CrossedEffectsResult", "RatingResult", "Result"]
