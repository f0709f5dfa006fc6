"""2SLS on each arm's rows alone (Li, Luo and Zhang)."""

from dataclasses import dataclass, replace

from selbias.bandits.base import InstrumentedEstimator
from selbias.bandits.iv.arm_check import check_arms
from selbias.bandits.iv.design import Design
from selbias.bandits.iv.inference import two_stage_result
from selbias.bandits.iv.sums import cross_products, require_variation
from selbias.bandits.iv.system import System
from selbias.bandits.iv.two_stage import Fit, two_stage
from selbias.bandits.result import BanditResult
from selbias.bandits.weights import check_weights, unseen_variance
from selbias.logs.bandit import BanditLog
from selbias.logs.columns import Field
from selbias.logs.sources import Log, Source, open_log

_ADVICE = "Add an instrument that moves the endogenous covariates, or collect more rows."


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

    def fit(self, log: Log) -> BanditResult:
        decisions, fit = self._estimate(open_log(log))
        on_arms = [check_arms(decisions, fit.sums)] if len(decisions.arms) > 1 else []
        on_arms += check_weights(decisions, fit.sums.model)
        description = self._description(decisions.dropped)
        return self._checked(two_stage_result(fit, decisions.sample, on_arms, **description))

    def _estimate(self, source: Source) -> tuple[BanditLog, Fit]:
        log, model = self._read(source, self._fields(source))
        design = Design.of(model)
        sums = cross_products(log, model, design, self.cov_type, self.engine)  # with w, if there is one
        require_variation(sums, max(design.given, len(design.regressors)) + 2)
        system = System.by_arm(
            model.free, regressors=design.covariates, instruments=design.first(design.given)
        )
        return log, two_stage(replace(sums, unseen=unseen_variance(log)), system, _ADVICE)

    def _fields(self, source: Source) -> dict[str, Field]:
        if self.propensity is not None and self.cov_type == "unadjusted":
            raise ValueError(
                "Propensity weights make the noise heteroskedastic, so they need robust or clustered errors."
            )
        return super()._fields(source) | source.named(self.propensity, "propensity", "probability")
