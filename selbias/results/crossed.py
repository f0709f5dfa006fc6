"""The result of a fit of crossed user and item effects."""

from dataclasses import dataclass
from typing import ClassVar

import pandas as pd

from selbias.errors import AssumptionError
from selbias.logs.sources import Log
from selbias.results.ratings import RatingResult
from selbias.results.reweighting import Reweighting


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class CrossedEffectsResult(RatingResult):
    """Item qualities from crossed user and item effects."""

    kind: ClassVar[str] = "crossed"
    has_level: bool
    """Whether randomized ratings fix the level that all items share."""
    variances: dict[str, float]
    coefficients: dict[str, float]
    reweighting: Reweighting | None = None

    def weights(self, log: Log) -> pd.Series:
        """Weights that make the self-selected rows of `log` stand for randomly assigned ones. They average 1.

        They go by the rating and the item's popularity. Randomized rows get 1, and incomplete ones 0.
        """
        if not self.has_level:
            raise AssumptionError(
                "Weights take some randomly assigned ratings. Mark them with randomized, and fit again."
            )
        if self.reweighting is None:
            raise ValueError(
                "This result has no weights: all its ratings were random, or it was stored without them."
            )
        return self.reweighting.weights(log, self.items)

    @property
    def _is_shrunk(self) -> bool:
        return True

    @property
    def variance_components(self) -> pd.Series:
        """Variances of the ``user`` effects, the ``item`` effects and the ``residual``."""
        return pd.Series(self.variances, name="variance")

    @property
    def fixed_effects(self) -> pd.Series:
        """The mean, and the coefficients of popularity, features and self-selection."""
        return pd.Series(self.coefficients, name="estimate")

    def facts(self) -> dict[str, str]:
        return {"Variances": ", ".join(f"{name} {value:.3g}" for name, value in self.variances.items())}
