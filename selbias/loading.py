"""From ``result.json`` back to a result."""

import os
from typing import Any

from selbias.bandits.arm_ipw import ArmIPW
from selbias.bandits.arm_ols import ArmOLS
from selbias.bandits.arm_specific import ArmSpecific2SLS
from selbias.bandits.control.estimator import ArmControlFunction
from selbias.bandits.joint import Joint2SLS
from selbias.bandits.result import BanditResult
from selbias.results import (
    BernoulliResult,
    ChoiceResult,
    ClickResult,
    CrossedEffectsResult,
    RatingResult,
    ResponseResult,
    Result,
    schema,
)

_KINDS = {
    cls.kind: cls
    for cls in (
        RatingResult,
        ResponseResult,
        BernoulliResult,
        CrossedEffectsResult,
        ChoiceResult,
        ClickResult,
        BanditResult,
    )
}
_BANDITS: dict[str, Any] = {
    cls.__name__: cls for cls in (ArmControlFunction, ArmIPW, ArmOLS, ArmSpecific2SLS, Joint2SLS)
}


def load_result(path: str | os.PathLike) -> Any:
    """Open a ``result.json`` as the result that was saved."""
    return schema.read(path, _build)


def _build(kind: str, values: dict[str, Any]) -> Result:
    if kind == "bandit":
        settings = dict(values["settings"])
        values |= _BANDITS[settings.pop("estimator")](**settings)._refits()
    return _KINDS[kind](**values)
