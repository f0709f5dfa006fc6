"""Each arm's rewards, weighted by 1 / propensity (Horvitz and Thompson, 1952; Hájek, 1971)."""

from dataclasses import dataclass
from typing import ClassVar

from selbias.bandits.base import BanditEstimator
from selbias.bandits.iv.by_arm import fit_by_arm
from selbias.bandits.iv.design import Model
from selbias.bandits.iv.inference import weighted_result
from selbias.bandits.iv.two_stage import Fit
from selbias.bandits.result import BanditResult
from selbias.bandits.weights import check_weights, of_weights, weighted_sums
from selbias.logs.bandit import BanditLog
from selbias.logs.sources import Log

_ASSUMES = "It assumes that the propensities are the chances with which the policy really drew its arms."


@dataclass(frozen=True, kw_only=True)
class ArmIPW(BanditEstimator):
    """For each arm, solve Σ w v (reward − v′α) = 0 over its own rows, with w = 1 / propensity.

    The weights make each arm's rows stand for all rows. That removes whatever the policy knew, logged or
    not, and any drift. With no covariates the estimate is the arm's mean reward had everyone been given it.

    Takes the settings of `~selbias.bandits.base.BanditEstimator`, and:

    Parameters
    ----------
    propensity
        A column with the probability that the policy gave to the arm it chose.
    """

    propensity: str = "propensity"
    estimand: ClassVar[str] = "Each arm's least-squares fit, had every row been given that arm."

    def fit(self, log: Log) -> BanditResult:
        decisions, model = self._read(log)
        fit, description = self._estimate(decisions, model), self._description(decisions.dropped)
        description |= of_weights(decisions, model) | {"assumes": _ASSUMES}
        findings = check_weights(decisions, model, widens=True)
        return self._checked(weighted_result(fit, decisions.grades, findings, **description))

    def _estimate(self, log: BanditLog, model: Model) -> Fit:
        if not log.weighted:
            raise ValueError("ArmIPW needs a propensity column. Without one, use ArmOLS.")
        sums = weighted_sums(log, model, self.cov_type, self.engine)
        return fit_by_arm(sums, sums.design.covariates)
