"""A bandit log as cross-products by arm, and whether each arm's rows can separate its coefficients."""

from typing import NamedTuple

import numpy as np

from selbias.bandits.covariance import Spread
from selbias.bandits.design import Design, Model, term_names
from selbias.errors import AssumptionError
from selbias.linalg import redundant


class Sums(NamedTuple):
    """All that a fit needs from a log. Arrays run over groups: the arms, then the arms when randomized."""

    model: Model
    design: Design
    sizes: np.ndarray
    grams: np.ndarray
    weighted_grams: np.ndarray
    """The same array as `grams` if rows have no weights."""
    spread: Spread
    unseen: float = 1.0
    """A factor on every variance, for what the rows at hand cannot show."""

    def by_arm(self, by_group: np.ndarray) -> np.ndarray:
        arms = len(self.model.arms)
        return by_group if len(by_group) == arms else by_group[:arms] + by_group[arms:]


def require_variation(sums: Sums, fewest_rows: int) -> None:
    """Refuse an arm whose own rows cannot separate its coefficients, and say why."""
    model, columns = sums.model, sums.design.regressors
    sizes, grams = sums.by_arm(sums.sizes).tolist(), sums.by_arm(sums.grams)
    for arm in model.free.tolist():
        label = model.arms[arm]
        if sizes[arm] < fewest_rows:
            raise AssumptionError(
                f"Arm {label!r} has too few rows to estimate: {sizes[arm]}, and "
                f"this model needs at least {fewest_rows}. "
                "Collect more, leave the arm out, or give its reward with known."
            )
        collinear = redundant(grams[arm], columns)
        if not collinear:
            continue
        for variable in (variable for variable in [*model.exog, *model.endog] if variable.levels):
            own = [model.terms.index(term) for term in term_names(False, [variable])]
            counts = grams[arm].diagonal()[columns[own]]
            by_level = [sizes[arm] - counts.sum()] * variable.has_base + counts.tolist()
            if absent := [level for level, n in zip(variable.levels or (), by_level, strict=True) if n == 0]:
                raise AssumptionError(
                    f"Category {absent[0]!r} of {variable.name!r} is absent from "
                    f"arm {label!r}, so its effect there cannot "
                    "be estimated. Merge it with another category, or drop its rows."
                )
        raise AssumptionError(
            f"In arm {label!r}, {model.terms[collinear[0]]!r} is "
            "constant or a combination of the other "
            "covariates (collinear), so the model is not identified. Remove it."
        )
