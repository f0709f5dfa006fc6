"""Whether the arms are as good as random, which arm-specific 2SLS needs."""

import math
from dataclasses import replace
from functools import partial

import numpy as np
from scipy import special

from selbias.bandits.base import distributions, summarise
from selbias.bandits.covariance import own_pairs
from selbias.bandits.crossproducts import Request
from selbias.bandits.design import Design, term_names
from selbias.bandits.sums import Sums
from selbias.bandits.weights import effective_rows
from selbias.checks import Check, has_power, judge
from selbias.compiled import compiled
from selbias.linalg import backward_solve, cholesky, forward_solve
from selbias.logs.bandit import BanditLog

_CORRELATION_THAT_MATTERS = 0.02


def check_arms(log: BanditLog, sums: Sums) -> Check:
    """Do the endogenous covariates predict any arm, beyond the exogenous ones and the instruments?

    The linear answer comes free with the fit. It wrongly accuses a policy that is a curved function
    of those columns, so an accusation is tried again given their splines, with robust errors.
    """
    check = _judge(sums, log, robust=False) if sums.model.constant else None
    # The free answer takes rows as alike and independent, so it overstates under weights or clusters.
    overstates = log.weighted or log.clusters is not None
    if check is None or check.status != "pass" or (overstates and check.pvalue < 0.05):
        model = replace(sums.model, constant=True)
        size = len(model.instrument_names) + int(np.clip(np.sqrt(log.nobs) / 3, 10, 45))
        design = Design.of(
            model, log.reduce(partial(distributions, model), "Placing knots"), size, quadratic=True
        )
        curved = summarise(log, model, design, "robust")._replace(unseen=sums.unseen)
        check = _judge(curved, log, robust=True)
    return check


def _judge(sums: Sums, log: BanditLog, robust: bool) -> Check:
    correlations, z = _z_scores(sums, robust)
    # Two arms mirror each other, so one test serves both.
    first = int(len(z) == 2)
    arm, term = divmod(first * z.shape[1] + int(np.abs(z[first:]).argmax()), z.shape[1])
    units = dof = (sums.spread.clusters or sums.sizes.sum()) - 1
    remedy = "Use Joint2SLS, or log the policy's probabilities and pass them as propensity."
    if log.weighted:
        # Rare large weights skew the statistic, by one over the root of the rows that they are worth.
        effective = effective_rows(log).min()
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
        f"The endogenous covariate {term_names(False, sums.model.endog)[term]!r} "
        f"predicts arm {sums.model.arms[arm]!r} (partial "
        f"correlation {correlations[arm, term]:.2f}), as under a greedy policy, so "
        f"each arm's rows are selected on the noise. {remedy}",
        # A partial correlation of 0.3; a greedy policy gives more.
        powered=has_power(0.3**2 * units),
    )


def _z_scores(sums: Sums, robust: bool) -> tuple[np.ndarray, np.ndarray]:
    """The correlation of each arm's indicator with each endogenous covariate, given u[:basis]; and its z."""
    basis, width, nobs = sums.design.basis, sums.design.width, sum(sums.sizes.tolist())
    fits, covariances, correlations, rank = _partial_correlations(
        np.ascontiguousarray(sums.weighted_grams), basis
    )
    spare = max(nobs - rank, 0) / nobs
    if not robust:
        return correlations, correlations * math.sqrt(nobs * spare)

    arms, count = covariances.shape
    endog = np.eye(count, width, basis)
    endog[:, :basis] = -fits[:, arms:].T
    request = Request(np.tile(endog, (arms, 1, 1)), np.ones(count, bool), own_pairs(count), basis)
    [meat] = sums.spread.measure([request], np.arange(arms).reshape(1, -1))
    variances = np.empty((arms, count))
    for arm in range(arms):
        arm_residual = np.zeros((1, arms, width, 1))
        arm_residual[..., :basis, 0] = -fits[:, arm]
        arm_residual[0, arm, 0] += 1
        variances[arm] = meat.sandwich(arm_residual).ravel()
    return correlations, (correlations != 0) * covariances * spare / np.sqrt(
        sums.unseen * variances.clip(1e-250)
    )


@compiled()
def _partial_correlations(grams: np.ndarray, basis: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, int]:
    """The fits of the indicators, then the covariates; the residuals' products and correlations; the rank."""
    arms, count = len(grams), grams.shape[1] - 1 - basis
    root, fits, squares = np.zeros((basis, basis)), np.zeros((basis, arms + count)), np.zeros(arms + count)
    for arm, gram in enumerate(grams):
        squares[arm] = gram[0, 0]
        for i in range(basis):
            fits[i, arm] = gram[0, i]
            for j in range(basis):
                root[i, j] += gram[i, j]
            for term in range(count):
                fits[i, arms + term] += gram[i, basis + term]
        for term in range(count):
            squares[arms + term] += gram[basis + term, basis + term]
    cholesky(root, basis, root)
    forward_solve(root, basis, fits)

    scales, rank = np.empty(arms + count), 0
    for column, whole in enumerate(squares):
        left = whole
        for i in range(basis):
            left -= fits[i, column] ** 2
        # A column that the others fit exactly has nothing left to correlate.
        scales[column] = 1 / np.sqrt(left) if left > 1e-9 * whole else 0.0
    covariances, correlations = np.empty((arms, count)), np.empty((arms, count))
    for arm in range(arms):
        for term in range(count):
            product = grams[arm, 0, basis + term]
            for i in range(basis):
                product -= fits[i, arm] * fits[i, arms + term]
            covariances[arm, term] = product
            correlations[arm, term] = product * scales[arm] * scales[arms + term]
    for i in range(basis):
        rank += root[i, i] > 0
    backward_solve(root, basis, fits)
    return fits, covariances, correlations, rank
