"""The baseline that the 2SLS estimators correct."""

from dataclasses import dataclass
from typing import ClassVar

from selbias.bandits.base import BanditEstimator
from selbias.bandits.iv.design import Design
from selbias.bandits.iv.inference import least_squares_result
from selbias.bandits.iv.sums import cross_products, require_variation
from selbias.bandits.iv.system import System
from selbias.bandits.iv.two_stage import Fit, two_stage
from selbias.bandits.result import BanditResult
from selbias.logs.bandit import BanditLog
from selbias.logs.sources import Log, Source, open_log

_CAVEAT = (
    "Selection bias is not corrected: these are plain least-squares fits, and the bias shown is zero by "
    "construction. Measuring it needs an instrument."
)


@dataclass(frozen=True, kw_only=True)
class ArmOLS(BanditEstimator):
    """For each arm, solve Σ v (reward − v′α) = 0 over its own rows: least squares on the covariates v.

    Takes the settings of `~selbias.bandits.base.BanditEstimator`.
    """

    estimand: ClassVar[str] = "Each arm's least-squares fit on the rows where it was chosen, bias included."

    def fit(self, log: Log) -> BanditResult:
        decisions, fit = self._estimate(open_log(log))
        description = self._description(decisions.dropped)
        return self._checked(least_squares_result(fit, decisions.grades, caveat=_CAVEAT, **description))

    def _estimate(self, source: Source) -> tuple[BanditLog, Fit]:
        log, model = self._read(source, self._fields(source))
        design = Design.of(model)
        sums = cross_products(log, model, design, self.cov_type, self.engine)
        require_variation(sums, len(design.regressors) + 2)
        system = System.by_arm(model.free, regressors=design.covariates, instruments=design.covariates)
        return log, two_stage(sums, system, "")
