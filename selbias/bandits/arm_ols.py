"""The baseline that the 2SLS estimators correct."""

from dataclasses import dataclass
from typing import Any, ClassVar

from selbias.bandits.base import BanditEstimator, summarise
from selbias.bandits.design import Design, Model
from selbias.bandits.equations import Equations
from selbias.bandits.inference import least_squares_result
from selbias.bandits.result import BanditResult
from selbias.bandits.sums import Sums, require_variation
from selbias.logs.bandit import BanditLog


@dataclass(frozen=True, kw_only=True)
class ArmOLS(BanditEstimator):
    """Least squares of the reward on the covariates, on each arm's rows alone.

    Takes the settings of `~selbias.bandits.base.BanditEstimator`.
    """

    estimand: ClassVar[str] = "Each arm's least-squares fit on the rows where it was chosen, bias included."

    def _prepare(self, log: BanditLog, model: Model) -> tuple[Sums, Equations]:
        sums = summarise(log, model, Design.of(model), self.cov_type)
        require_variation(sums, len(sums.design.regressors) + 2)
        return sums, Equations.by_arm(model, sums.design, sums.grams, "")

    def _infer(self, log: BanditLog, sums: Sums, equations: Equations, **description: Any) -> BanditResult:
        caveat = (
            "Selection bias is not corrected: these are plain least-squares fits, and the bias shown is zero "
            "by construction. Measuring it needs an instrument."
        )
        return least_squares_result(sums, equations, log.grades, caveat=caveat, **description)
