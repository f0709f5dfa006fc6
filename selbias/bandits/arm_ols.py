"""The baseline that the 2SLS estimators correct."""

from dataclasses import dataclass
from typing import ClassVar

from selbias.bandits.base import BanditEstimator
from selbias.bandits.iv.by_arm import fit_by_arm
from selbias.bandits.iv.design import Design, Model
from selbias.bandits.iv.identify import usable_sums
from selbias.bandits.iv.inference import least_squares_result
from selbias.bandits.iv.two_stage import Fit
from selbias.bandits.result import BanditResult
from selbias.logs.bandit import BanditLog
from selbias.logs.sources import Log

_CAVEAT = (
    "Selection bias is not corrected: these are plain least-squares fits, and the bias shown is zero by "
    "construction. Measuring it needs propensities or an instrument."
)


@dataclass(frozen=True, kw_only=True)
class ArmOLS(BanditEstimator):
    """For each arm, solve Σ v (reward − v′α) = 0 over its own rows: least squares on the covariates v.

    Takes the settings of `~selbias.bandits.base.BanditEstimator`.
    """

    estimand: ClassVar[str] = "Each arm's least-squares fit on the rows where it was chosen, bias included."

    def fit(self, log: Log) -> BanditResult:
        decisions, model = self._read(log)
        fit, description = self._estimate(decisions, model), self._description(decisions.dropped)
        return self._checked(least_squares_result(fit, decisions.grades, caveat=_CAVEAT, **description))

    def _estimate(self, log: BanditLog, model: Model) -> Fit:
        design = Design.of(model)
        return fit_by_arm(usable_sums(log, model, design, self.cov_type, self.engine), design.covariates)
