"""What a saved policy holds of its learning. A change to these names needs a new version and a migration."""

from typing import Any

import numpy as np

from selbias.bandits.iv.design import Design, Model
from selbias.policies.learner import Learner

FORMAT, FORMAT_VERSION = "selbias policy", 1
_DESIGN = {"atoms": float, "factors": np.intp, "offsets": float, "regressors": np.intp}
_LEARNED = ("own_rows", "grams", "shared", "own", "coefficients")


def learned_part(design: Design, learner: Learner, moments: np.ndarray) -> dict[str, Any]:
    return {
        "design": {name: getattr(design, name) for name in (*_DESIGN, "given", "basis")},
        "learned": {name: getattr(learner, name) for name in _LEARNED},
        "moments": moments,
    }


def read_learned(
    saved: dict[str, Any], model: Model, condense: bool
) -> tuple[Design, Learner, np.ndarray] | None:
    """None for a policy that was still exploring."""
    if not saved.keys() & {"design", "learned", "moments"}:
        return None
    design = Design(
        **saved["design"] | {name: np.array(saved["design"][name], kind) for name, kind in _DESIGN.items()}
    )
    learned: dict[str, Any] = {name: np.array(saved["learned"][name], float) for name in _LEARNED}
    return design, Learner.of(model, design, condense)._replace(**learned), np.array(saved["moments"], float)
