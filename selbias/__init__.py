"""Measure and remove selection bias in logged recommendation data."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from selbias.errors import AssumptionError, LogError

if TYPE_CHECKING:
    from selbias import report, simulate, theory
    from selbias.bandits.arm_ols import ArmOLS
    from selbias.bandits.arm_specific import ArmSpecific2SLS
    from selbias.bandits.joint import Joint2SLS
    from selbias.bandits.policy import IVGreedy
    from selbias.diagnostics.bootstrap import normality
    from selbias.diagnostics.study import monte_carlo
    from selbias.logs.sources import LogFile
    from selbias.ratings.bernoulli import BernoulliDebiaser
    from selbias.ratings.choice import ChoiceDebiaser
    from selbias.ratings.crossed import CrossedEffectsEstimator
    from selbias.ratings.naive import NaiveMean
    from selbias.ratings.relative import RelativeFeedbackEstimator
    from selbias.result_file import load_result

__version__ = "0.1.0"
__all__ = [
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
    "RelativeFeedbackEstimator",
    "load_result",
    "monte_carlo",
    "normality",
    "report",
    "simulate",
    "theory",
]

# Names load on first use, so that importing selbias costs none of its libraries.
_HOMES = {
    "ArmOLS": "bandits.arm_ols",
    "ArmSpecific2SLS": "bandits.arm_specific",
    "BernoulliDebiaser": "ratings.bernoulli",
    "ChoiceDebiaser": "ratings.choice",
    "CrossedEffectsEstimator": "ratings.crossed",
    "IVGreedy": "bandits.policy",
    "Joint2SLS": "bandits.joint",
    "LogFile": "logs.sources",
    "NaiveMean": "ratings.naive",
    "RelativeFeedbackEstimator": "ratings.relative",
    "load_result": "result_file",
    "monte_carlo": "diagnostics.study",
    "normality": "diagnostics.bootstrap",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'selbias' has no attribute {name!r}")
    module = import_module(f"selbias.{_HOMES.get(name, name)}")
    return getattr(module, name) if name in _HOMES else module


def __dir__() -> list[str]:
    return __all__
