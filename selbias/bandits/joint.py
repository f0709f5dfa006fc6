"""One 2SLS for all arms at once (Li, Luo and Zhang)."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from selbias import limits
from selbias.bandits.base import InstrumentedEstimator, distributions, summarise
from selbias.bandits.design import Design, Model
from selbias.bandits.equations import Equations
from selbias.bandits.inference import two_stage_result
from selbias.bandits.result import BanditResult
from selbias.bandits.sums import Sums, require_variation
from selbias.errors import require_one_of
from selbias.logs.bandit import BanditLog
from selbias.logs.columns import Field
from selbias.logs.sources import Source
from selbias.summaries import Distribution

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
        if there are fewer instruments than coefficients.
    """

    randomized: str | None = None
    basis: Literal["auto", "given", "splines"] = "auto"

    def _other_fields(self, source: Source) -> dict[str, Field]:
        return (
            {}
            if self.randomized is None
            else {"randomized": source.field(self.randomized, "randomized flag", "flag")}
        )

    def _prepare(self, log: BanditLog, model: Model) -> tuple[Sums, Equations]:
        design = joint_design(
            model, self.basis, lambda: log.reduce(partial(distributions, model), "Placing knots")
        )
        sums = summarise(log, model, design, self.cov_type)
        return sums, joint_equations(sums)

    def _infer(self, log: BanditLog, sums: Sums, equations: Equations, **description: Any) -> BanditResult:
        return two_stage_result(sums, equations, (), log.sample, **description)


def joint_design(model: Model, basis: str, survey: Callable[[], dict[int, Distribution]]) -> Design:
    require_one_of("basis", basis, ("auto", "given", "splines"))
    needed, given = len(model.free) * len(model.terms), len(model.instrument_names)
    limits.enforce(
        needed,
        limits.JOINT_COEFFICIENTS,
        "coefficients (arms × terms)",
        "Group arms, drop covariates, or use ArmSpecific2SLS.",
    )
    if basis == "given" or (basis == "auto" and given >= needed):
        return Design.of(model)
    return Design.of(model, survey(), max(2 * needed, given + 1))


def joint_equations(sums: Sums) -> Equations:
    require_variation(sums, len(sums.design.regressors) + 2)
    return Equations.joint(sums.model, sums.design, sums.grams, sums.sizes, _ADVICE)
