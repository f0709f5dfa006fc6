"""One 2SLS for all arms at once (Li, Luo and Zhang)."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np

from selbias import limits
from selbias.bandits.base import InstrumentedEstimator
from selbias.bandits.iv.design import Design, Model, distributions
from selbias.bandits.iv.identify import sparing_small_arms, usable_sums
from selbias.bandits.iv.inference import two_stage_result
from selbias.bandits.iv.sums import Sums
from selbias.bandits.iv.system import Columns, System
from selbias.bandits.iv.two_stage import Fit, two_stage
from selbias.bandits.result import BanditResult
from selbias.errors import NotForThisLog, require_one_of
from selbias.linalg import regress
from selbias.logs.bandit import BanditLog
from selbias.logs.samples import Distribution
from selbias.logs.sources import Log

_ADVICE = (
    "Joint 2SLS learns from how the arm moves with the instruments. If the arms were random, use "
    'ArmSpecific2SLS. Otherwise mark any exploration rows with randomized, try basis="splines", add a '
    "stronger instrument, or assume more with ArmControlFunction."
)


@dataclass(frozen=True, kw_only=True)
class Joint2SLS(InstrumentedEstimator):
    """Solve Σ z (reward − Σ_a 1[arm = a] v′α_a) = 0 over all rows, by 2SLS.

    Every product of an arm's indicator and a covariate is treated as endogenous. The instruments z are
    functions of the exogenous covariates and the given instruments, never of the chosen arm, so the
    policy may choose by anything that it sees, provided that one noise serves all arms. A policy that
    sees a user's unlogged gain from one arm biases it, and only `randomized` rows can test for that.

    Takes the settings of `~selbias.bandits.base.InstrumentedEstimator`, and:

    Parameters
    ----------
    randomized
        A true/false column that marks rows whose arm was assigned at random. There the instruments
        times the arm are valid too.
    basis
        "given" uses the instruments as they are. "splines" adds splines and products of them and the
        exogenous covariates, which needs the noise to have mean zero given both. "auto" adds those only
        if there are fewer instruments than coefficients, and there are arms.
    """

    randomized: str | None = None
    basis: Literal["auto", "given", "splines"] = "auto"

    def fit(self, log: Log) -> BanditResult:
        decisions, model = self._read(log)
        # Rows that are left out by their arm are selected on the noise, so they must be few.
        most_rows = np.sqrt(decisions.nobs) / 2
        return self._checked(sparing_small_arms(decisions, model, partial(self._result, model), most_rows))

    def _result(self, model: Model, log: BanditLog) -> BanditResult:
        return two_stage_result(self._estimate(log, model), log.sample, **self._description(log.dropped))

    def _estimate(self, log: BanditLog, model: Model) -> Fit:
        basis = "given" if self.arm is None and self.basis == "auto" else self.basis
        design = joint_design(
            model, basis, lambda: log.reduce(partial(distributions, model), "Placing knots")
        )
        return joint_fit(usable_sums(log, model, design, self.cov_type, self.engine))


def joint_fit(sums: Sums) -> Fit:
    design, arms, groups = sums.design, len(sums.model.arms), range(len(sums.sizes))
    free = [group for group in groups if group % arms in sums.model.free]

    # 1[arm = a] v, whether the arm was chosen (group a) or random (group arms + a).
    regressors = [Columns(design.covariates, [arm, arms + arm]) for arm in sums.model.free]
    regressors += sums.common(free, groups)
    # Where the policy chose, z is the same for every arm. Where the arm was random, each has its own.
    instruments = [Columns(design.first(design.basis - len(design.shared) - len(design.drift)), range(arms))]
    instruments += sums.common(groups, groups)
    given = design.first(design.given)
    # Many instruments would overfit an arm's few random rows, so there v's fitted values stand in for them.
    gram = sums.grams.sum(axis=0)
    fitted = given @ regress(given.T @ gram @ given, given.T @ gram @ design.covariates)
    for group in arms + sums.model.free if len(groups) > arms else ():
        instruments.append(Columns(fitted if sums.sizes[group] < design.condense_below else given, [group]))

    advice = _ADVICE if arms > 1 else "Add an instrument that moves the endogenous covariates."
    return two_stage(sums, System.pooled(groups, regressors, instruments), advice)


def joint_design(model: Model, basis: str, survey: Callable[[], dict[int, Distribution]]) -> Design:
    require_one_of("basis", basis, ("auto", "given", "splines"))
    needed, given = len(model.free) * len(model.terms), len(model.instrument_names)
    advice = "Group arms, share covariates, or use ArmSpecific2SLS or ArmControlFunction."
    limits.require_within(
        needed, limits.JOINT_COEFFICIENTS, "coefficients (arms × terms)", advice, NotForThisLog
    )
    if basis == "given" or (basis == "auto" and given >= needed):
        return Design.of(model)
    return Design.of(model, survey(), max(2 * needed, given + 1))
