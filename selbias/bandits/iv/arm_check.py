"""Whether the arms are as good as random, which arm-specific 2SLS needs."""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy import special

from selbias.bandits.iv.design import Design, distributions
from selbias.bandits.iv.scatter import Request, own_pairs
from selbias.bandits.iv.sums import Sums, cross_products
from selbias.bandits.iv.system import Columns, System
from selbias.bandits.weights import effective_rows
from selbias.checks import Check, has_power, judge
from selbias.linalg import independent, whitening
from selbias.logs.bandit import BanditLog
from selbias.logs.terms import term_names

_CORRELATION_THAT_MATTERS = 0.02


def check_arms(log: BanditLog, sums: Sums) -> Check:
    """Do the endogenous covariates predict any arm, beyond the exogenous ones and the instruments?

    The linear answer comes free with the fit. It wrongly accuses a policy that is a curved function
    of those columns, so an accusation is tried again given their splines, with robust errors.
    """
    check = _judge(sums, log, robust=False) if sums.model.constant else None
    # The free answer takes rows as alike and independent, so it overstates under weights or clusters.
    overstates = log.weighted or log.clusters is not None or log.timeline is not None
    if check is None or check.status != "pass" or (overstates and check.pvalue < 0.05):
        model = replace(sums.model, constant=True)
        size = len(model.instrument_names) + int(np.clip(np.sqrt(log.nobs) / 3, 10, 45))
        design = Design.of(
            model, log.reduce(partial(distributions, model), "Placing knots"), size, quadratic=True
        )
        curved = cross_products(log, model, design, "robust", "stream" if sums.rows is None else "auto")
        check = _judge(replace(curved, unseen=sums.unseen), log, robust=True)
    return check


def _judge(sums: Sums, log: BanditLog, robust: bool) -> Check:
    correlations, z = _z_scores(sums, robust)
    # Two arms mirror each other, so one test serves both.
    first = int(len(z) == 2)
    arm, term = divmod(first * z.shape[1] + int(np.abs(z[first:]).argmax()), z.shape[1])
    units = dof = (sums.gauge.clusters or sums.sizes.sum()) - 1
    remedy = "Use Joint2SLS, or log the policy's probabilities and pass them as propensity."
    if log.weighted:
        # Rare large weights skew the statistic, by one over the root of the rows that they are worth.
        effective = effective_rows(log)[sums.sizes > 0].min()
        units, dof = min(units, len(log.arms) * effective), min(dof, np.sqrt(effective))
        remedy = (
            "The propensities do not undo that: they are wrong, or some arm had no chance. Use Joint2SLS."
        )
    return judge(
        "arms are as good as random",
        correlations[arm, term],
        min(1, 2 * z[first:].size * special.stdtr(max(dof, 1), -abs(z[arm, term]))),
        abs(correlations[arm, term]) > _CORRELATION_THAT_MATTERS,
        "The endogenous covariates do not predict the arm. What the policy saw and did not log is untested.",
        f"The endogenous covariate {term_names(False, sums.model.endog)[term]!r} predicts arm "
        f"{sums.model.arms[arm]!r} (partial correlation {correlations[arm, term]:.2f}), as under a greedy "
        f"policy, so each arm's rows are selected on the noise. {remedy}",
        # A partial correlation of 0.3; a greedy policy gives more.
        powered=has_power(0.3**2 * units),
    )


def _z_scores(sums: Sums, robust: bool) -> tuple[np.ndarray, np.ndarray]:
    """The correlation of each arm's indicator with each endogenous covariate, given u[:basis]; and its z."""
    design, arms, nobs = sums.design, len(sums.sizes), sums.sizes.sum()
    indicators = [Columns(design.first(1), [arm]) for arm in range(arms)]
    endog = Columns(np.eye(design.width)[:, design.basis : -1], range(arms))
    system = System.pooled(
        range(arms), [*indicators, endog], [Columns(design.first(design.basis), range(arms))]
    )
    [products] = system.total(sums.fitted_grams)

    scaling = whitening(products[: design.basis, : design.basis])
    residuals = np.eye(system.width)[:, design.basis : -1]
    residuals[: design.basis] = -scaling @ (scaling.T @ products[: design.basis, design.basis : -1])
    left = residuals.T @ products @ residuals
    # A column that the others fit exactly has nothing left to correlate.
    is_left = left.diagonal() > 1e-9 * products.diagonal()[design.basis : -1]
    spreads = np.sqrt(np.where(is_left, left.diagonal(), np.inf))
    correlations = (left / spreads / spreads[:, None])[:arms, arms:]
    spare = max(nobs - independent(scaling).sum(), 0) / nobs
    if not robust:
        return correlations, correlations * np.sqrt(nobs * spare)

    of_arms, count = residuals[:, :arms], correlations.shape[1]
    request = Request(residuals[None, :, arms:], np.ones(count, bool), own_pairs(count), system.width)
    variances = (of_arms * (sums.covariances(system, request)[0] @ of_arms)).sum(axis=1).T
    z = left[:arms, arms:] * spare / np.sqrt(sums.unseen * variances.clip(1e-250))
    return correlations, z * (correlations != 0)
