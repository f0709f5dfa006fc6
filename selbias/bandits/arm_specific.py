"""2SLS on each arm's rows alone (Li, Luo and Zhang)."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from selbias.bandits.base import InstrumentedEstimator
from selbias.bandits.iv.arm_check import check_arms
from selbias.bandits.iv.by_arm import fit_by_arm
from selbias.bandits.iv.checks import STRONGER_INSTRUMENT
from selbias.bandits.iv.design import Model
from selbias.bandits.iv.identify import sparing_small_arms
from selbias.bandits.iv.inference import two_stage_result
from selbias.bandits.iv.two_stage import Fit
from selbias.bandits.result import BanditResult
from selbias.bandits.weights import check_weights, of_weights, weighted_sums
from selbias.logs.bandit import BanditLog
from selbias.logs.sources import Log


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
        decisions, model = self._read(log)
        return self._checked(sparing_small_arms(decisions, model, partial(self._result, model), np.inf))

    def _result(self, model: Model, log: BanditLog) -> BanditResult:
        fit = self._estimate(log, model)
        on_arms = [check_arms(log.without(fit.sums.sizes == 0), fit.sums)] if len(log.arms) > 1 else []
        on_arms += check_weights(log, model)
        description = self._description(log.dropped) | of_weights(log, model)
        return two_stage_result(fit, log.sample, on_arms, **description)

    def _estimate(self, log: BanditLog, model: Model) -> Fit:
        sums = weighted_sums(log, model, self.cov_type, self.engine)
        return fit_by_arm(sums, sums.design.first(sums.design.given), STRONGER_INSTRUMENT)
