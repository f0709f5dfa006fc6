"""One 2SLS for all arms at once (Li, Luo and Zhang)."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal

from selbias import limits
from selbias.bandits.base import InstrumentedEstimator
from selbias.bandits.iv.design import Design, Model, distributions
from selbias.bandits.iv.inference import two_stage_result
from selbias.bandits.iv.sums import Sums, cross_products, require_variation
from selbias.bandits.iv.system import Columns, System
from selbias.bandits.iv.two_stage import Fit, two_stage
from selbias.bandits.result import BanditResult
from selbias.errors import require_one_of
from selbias.linalg import regress
from selbias.logs.bandit import BanditLog
from selbias.logs.columns import Field
from selbias.logs.samples import Distribution
from selbias.logs.sources import Log, Source, open_log

_ADVICE = (
    "Joint 2SLS learns from how the arm moves with the instruments. If "
    "the arms were random, use ArmSpecific2SLS. "
    'Otherwise mark any exploration rows with randomized, try basis="splines", or add a stronger instrument.'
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
        decisions, fit = self._estimate(open_log(log))
        return self._checked(two_stage_result(fit, decisions.sample, **self._description(decisions.dropped)))

    def _estimate(self, source: Source) -> tuple[BanditLog, Fit]:
        log, model = self._read(source, self._fields(source))
        basis = "given" if self.arm is None and self.basis == "auto" else self.basis
        design = joint_design(
            model, basis, lambda: log.reduce(partial(distributions, model), "Placing knots")
        )
        return log, joint_fit(cross_products(log, model, design, self.cov_type, self.engine))

    def _fields(self, source: Source) -> dict[str, Field]:
        return super()._fields(source) | source.named(self.randomized, "randomized", "flag")


def joint_fit(sums: Sums) -> Fit:
    design, arms, groups = sums.design, len(sums.model.arms), len(sums.sizes)
    require_variation(sums, len(design.regressors) + 2)

    # 1[arm = a] v, whether the arm was chosen (group a) or random (group arms + a).
    regressors = [Columns(design.covariates, [arm, arms + arm]) for arm in sums.model.free]
    # Where the policy chose, z is the same for every arm. Where the arm was random, each has its own.
    instruments = [Columns(design.first(design.basis), range(arms))]
    given = design.first(design.given)
    # Many instruments would overfit an arm's few random rows, so there v's fitted values stand in for them.
    gram = sums.grams.sum(axis=0)
    fitted = given @ regress(given.T @ gram @ given, given.T @ gram @ design.covariates)
    for group in arms + sums.model.free if groups > arms else ():
        instruments.append(Columns(fitted if sums.sizes[group] < design.condense_below else given, [group]))

    advice = _ADVICE if arms > 1 else "Add an instrument that moves the endogenous covariates."
    return two_stage(sums, System.pooled(groups, regressors, instruments), advice)


def joint_design(model: Model, basis: str, survey: Callable[[], dict[int, Distribution]]) -> Design:
    require_one_of("basis", basis, ("auto", "given", "splines"))
    needed, given = len(model.free) * len(model.terms), len(model.instrument_names)
    limits.require_within(
        needed,
        limits.JOINT_COEFFICIENTS,
        "coefficients (arms × terms)",
        "Group arms, drop covariates, or use ArmSpecific2SLS.",
    )
    if basis == "given" or (basis == "auto" and given >= needed):
        return Design.of(model)
    return Design.of(model, survey(), max(2 * needed, given + 1))
