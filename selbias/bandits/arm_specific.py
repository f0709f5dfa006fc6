"""2SLS on each arm's rows alone (Li, Luo and Zhang)."""

from dataclasses import dataclass
from typing import Any

from selbias.bandits.arm_check import check_arms
from selbias.bandits.base import InstrumentedEstimator, summarise
from selbias.bandits.design import Design, Model
from selbias.bandits.equations import Equations
from selbias.bandits.inference import two_stage_result
from selbias.bandits.result import BanditResult
from selbias.bandits.sums import Sums, require_variation
from selbias.bandits.weights import check_weights, unseen_variance
from selbias.logs.bandit import BanditLog
from selbias.logs.columns import Field
from selbias.logs.sources import Source


@dataclass(frozen=True, kw_only=True)
class ArmSpecific2SLS(InstrumentedEstimator):
    """For each arm, solve Σ w z (reward − v′α) = 0 over its own rows, by 2SLS.

    This is valid when the arm is independent of the noise given the instruments, as it is under random
    arms. On a greedy log it is worse than OLS, and is refused.

    Takes the settings of `~selbias.bandits.base.InstrumentedEstimator`, and:

    Parameters
    ----------
    propensity
        A column with the probability that the policy gave to the arm it chose. Rows get the weight
        w = 1 / propensity, which is valid for any policy that gave every arm some chance.
    """

    propensity: str | None = None

    def _other_fields(self, source: Source) -> dict[str, Field]:
        if self.propensity is None:
            return {}
        if self.cov_type == "unadjusted":
            raise ValueError(
                "Propensity weights make the noise heteroskedastic, so they need robust or clustered errors."
            )
        return {"propensity": source.field(self.propensity, "propensity", "probability")}

    def _prepare(self, log: BanditLog, model: Model) -> tuple[Sums, Equations]:
        sums = summarise(log, model, Design.of(model), self.cov_type)
        require_variation(sums, max(sums.design.given, len(sums.design.regressors)) + 2)
        advice = "Add an instrument that moves the endogenous covariates, or collect more rows."
        return sums, Equations.by_arm(model, sums.design, sums.weighted_grams, advice)

    def _infer(self, log: BanditLog, sums: Sums, equations: Equations, **description: Any) -> BanditResult:
        sums = sums._replace(unseen=unseen_variance(log))
        findings = [check_arms(log, sums)] if len(log.arms) > 1 else []
        findings += check_weights(log, sums.model)
        return two_stage_result(sums, equations, findings, log.sample, **description)
