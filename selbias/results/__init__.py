"""Results: plain arrays with their covariance. They are frozen, picklable and spelled as in linearmodels."""

from selbias.results.base import Result
from selbias.results.bernoulli import BernoulliResult
from selbias.results.choice import ChoiceResult
from selbias.results.clicks import ClickResult
from selbias.results.crossed import CrossedEffectsResult
from selbias.results.ratings import RatingResult
from selbias.results.response import ResponseResult

__all__ = [
    "BernoulliResult",
    "ChoiceResult",
    "ClickResult",
    "CrossedEffectsResult",
    "RatingResult",
    "ResponseResult",
    "Result",
]
