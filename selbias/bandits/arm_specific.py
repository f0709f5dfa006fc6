"""2SLS on each arm's rows alone (Li, Luo and Zhang)."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import special

from selbias.bandits.base import InstrumentedEstimator, distributions, summarise
from selbias.bandits.crossproducts import Request
from selbias.bandits.design import Design, Model, term_names
from selbias.bandits.equations import Equations
from selbias.bandits.inference import Sums, require_variation, two_stage_result
from selbias.bandits.result import BanditResult
from selbias.checks import Check, judge
from selbias.linalg import independent, whitening
from selbias.logs.bandit import BanditLog
from selbias.logs.rows import Field
from selbias.logs.source import Source

_CORRELATION_THAT_MATTERS = 0.02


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
        result = two_stage_result(sums, equations, **description)
        if len(log.arms) == 1:
            return result
        return replace(result, findings=(self._check_arms(log, sums), *result.findings))

    def _check_arms(self, log: BanditLog, sums: Sums) -> Check:
        """Do the endogenous covariates predict any arm, beyond the exogenous ones and the instruments?

        The linear answer comes free with the fit. It wrongly accuses a policy that is a curved function
        of those columns, so an accusation is tried again given their splines, with robust errors.
        """
        check = self._judge(sums, robust=False) if self.constant else None
        # The free answer takes rows as alike and independent, so it overstates under weights or clusters.
        overstates = log.weighted or log.clusters is not None
        if check is None or check.status != "pass" or (overstates and check.pvalue < 0.05):
            model = replace(sums.model, constant=True)
            size = len(model.instrument_names) + int(np.clip(np.sqrt(log.nobs) / 3, 10, 45))
            design = Design.of(
                model, log.reduce(partial(distributions, model), "Placing knots"), size, quadratic=True
            )
            check = self._judge(summarise(log, model, design, "robust"), robust=True)
        return check

    def _judge(self, sums: Sums, robust: bool) -> Check:
        correlations, z = _partial_correlations(sums, robust)
        arm, term = divmod(int(np.abs(z).argmax()), z.shape[1])
        tests = z.size // 2 if len(z) == 2 else z.size
        dof = (sums.spread.clusters or sums.sizes.sum()) - 1
        remedy = "Use Joint2SLS, or log the policy's probabilities and pass them as propensity."
        if self.propensity is not None:
            remedy = (
                "The propensities do not undo that: they are wrong, or some arm had no chance. Use Joint2SLS."
            )
        return judge(
            "arms are as good as random",
            correlations[arm, term],
            min(1, 2 * tests * special.stdtr(max(dof, 1), -abs(z[arm, term]))),
            abs(correlations[arm, term]) > _CORRELATION_THAT_MATTERS,
            "The endogenous covariates do not predict the arm.",
            f"The endogenous covariate {term_names(False, sums.model.endog)[term]!r} "
            f"predicts arm {sums.model.arms[arm]!r} (partial "
            f"correlation {correlations[arm, term]:.2f}), as under a greedy policy, so "
            f"each arm's rows are selected on the noise. {remedy}",
        )


def _partial_correlations(sums: Sums, robust: bool) -> tuple[np.ndarray, np.ndarray]:
    """Between each arm's indicator and each endogenous covariate, given u[:basis]; and their z scores."""
    grams, basis, width = sums.weighted_grams, sums.design.basis, sums.design.width
    total, arms = grams.sum(axis=0), len(grams)
    scaling = whitening(total[:basis, :basis])
    projection = scaling @ scaling.T
    endog = np.vstack([-projection @ total[:basis, basis:-1], np.eye(width - basis, width - basis - 1)])
    arm_fits = grams[:, 0, :basis] @ projection
    covariances = grams[:, 0] @ endog
    arm_squares = grams[:, 0, 0] - (arm_fits * grams[:, 0, :basis]).sum(axis=1)
    endog_squares = ((total @ endog) * endog).sum(axis=0)
    # A column that the others fit exactly has nothing left to correlate.
    varies = np.outer(arm_squares > 1e-9 * grams[:, 0, 0], endog_squares > 1e-9 * total.diagonal()[basis:-1])
    correlations = varies * covariances / np.sqrt(np.outer(arm_squares, endog_squares).clip(1e-250))
    nobs = sums.sizes.sum()
    spare = max(nobs - independent(scaling).sum(), 0) / nobs
    if not robust:
        return correlations, correlations * np.sqrt(nobs * spare)

    count = endog.shape[1]
    request = Request(
        np.tile(endog.T, (arms, 1, 1)), np.ones(count, bool), np.arange(count).repeat(2).reshape(-1, 2)
    )
    [meat] = sums.spread.measure([request], np.arange(arms)[None])
    assert meat is not None
    variances = np.empty((arms, count))
    for arm in range(arms):
        arm_residual = np.zeros((1, 1, arms, width, 1))
        arm_residual[..., :basis, 0] = -arm_fits[arm]
        arm_residual[0, 0, arm, 0] += 1
        variances[arm] = meat.sandwich(slice(None), arm_residual, arm_residual).ravel()
    return correlations, varies * covariances * spare / np.sqrt(variances.clip(1e-250))
