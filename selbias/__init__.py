"""Measure and remove selection bias in logged recommendation data."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from selbias.errors import AssumptionError, LogError

if TYPE_CHECKING:
    from selbias import report, simulate, theory
    from selbias.analysis import analyze
    from selbias.bandits.arm_ipw import ArmIPW
    from selbias.bandits.arm_ols import ArmOLS
    from selbias.bandits.arm_specific import ArmSpecific2SLS
    from selbias.bandits.control.estimator import ArmControlFunction
    from selbias.bandits.joint import Joint2SLS
    from selbias.bandits.value import policy_value
    from selbias.clicks.debiaser import PositionDebiaser
    from selbias.diagnostics.bootstrap import normality
    from selbias.diagnostics.study import monte_carlo
    from selbias.loading import load_result
    from selbias.logs.sources import LogFile
    from selbias.policies.iv_greedy import IVGreedy
    from selbias.ratings.bernoulli.debiaser import BernoulliDebiaser
    from selbias.ratings.choice.debiaser import ChoiceDebiaser
    from selbias.ratings.crossed.estimator import CrossedEffectsEstimator
    from selbias.ratings.naive import NaiveMean
    from selbias.ratings.relative import RelativeFeedbackEstimator
    from selbias.ratings.response import ResponseDebiaser

__version__ = "0.1.0"
# Names load on first use, so that importing selbias costs none of its libraries.
_HOMES = {
    "ArmControlFunction": "bandits.control.estimator",
    "ArmIPW": "bandits.arm_ipw",
    "ArmOLS": "bandits.arm_ols",
    "ArmSpecific2SLS": "bandits.arm_specific",
    "BernoulliDebiaser": "ratings.bernoulli.debiaser",
    "ChoiceDebiaser": "ratings.choice.debiaser",
    "CrossedEffectsEstimator": "ratings.crossed.estimator",
    "IVGreedy": "policies.iv_greedy",
    "Joint2SLS": "bandits.joint",
    "LogFile": "logs.sources",
    "NaiveMean": "ratings.naive",
    "PositionDebiaser": "clicks.debiaser",
    "RelativeFeedbackEstimator": "ratings.relative",
    "ResponseDebiaser": "ratings.response",
    "analyze": "analysis",
    "load_result": "loading",
    "monte_carlo": "diagnostics.study",
    "normality": "diagnostics.bootstrap",
    "policy_value": "bandits.value",
}
__all__ = [
    "ArmControlFunction",
    "ArmIPW",
    "ArmOLS",
    "ArmSpecific2SLS",
    "AssumptionError",
    "BernoulliDebiaser",
    "ChoiceDebiaser",
    "CrossedEffectsEstimator",
    "IVGreedy",
    "Joint2SLS",
    "LogError",
    "LogFile",
    "NaiveMean",
    "PositionDebiaser",
    "RelativeFeedbackEstimator",
    "ResponseDebiaser",
    "analyze",
    "load_result",
    "monte_carlo",
    "normality",
    "policy_value",
    "report",
    "simulate",
    "theory",
]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'selbias' has no attribute {name!r}")
    module = import_module(f"selbias.{_HOMES.get(name, name)}")
    return getattr(module, name) if name in _HOMES else module


def __dir__() -> list[str]:
    return __all__
