"""From cross-products to a result: estimates, standard errors, biases and checks."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg

from selbias.bandits import instrument_checks as checks
from selbias.bandits import support
from selbias.bandits.anderson_rubin import GRID, evidence_curves
from selbias.bandits.covariance import ClusterMeat, Meat, Powers, Spread, own_pairs
from selbias.bandits.crossproducts import Request
from selbias.bandits.equations import Equations, Estimate, LeastSquares, TwoStage, inner
from selbias.bandits.feedback import self_fulfilling_bias
from selbias.bandits.one_noise import ONE_NOISE, check_one_noise
from selbias.bandits.result import BanditResult
from selbias.bandits.strength import Strength, StrengthTest
from selbias.bandits.sums import Sums
from selbias.checks import Check, check_clusters
from selbias.compiled import compiled
from selbias.linalg import whitening
from selbias.logs.grades import Grades, onto

# Past this many scores, or this many coefficients, arms that share a cluster count as independent.
_MOST_SCORES, _MOST_LINKED = 20_000_000, 500
# Among the residuals of 2SLS and of the naive fit.
_PAIRS = np.array([(0, 0), (1, 1), (0, 1)])
_WEIGHTED = np.array([True, False])


class _Uncertainty(NamedTuple):
    errors: np.ndarray
    covariance_root: np.ndarray
    support: support.Support


def least_squares_result(
    sums: Sums, equations: Equations, grades: Grades, **description: Any
) -> BanditResult:
    """`grades` are the rewards', if each estimate is a plain mean of them."""
    estimate = LeastSquares(equations, sums.grams).estimate()
    directions = equations.scatter(equations.residuals(estimate))
    request = Request(directions, np.zeros(1, bool), own_pairs(1), sums.design.basis, pooled=True)
    meat, powers = sums.spread.measure([request, support.request(equations, estimate)], equations.groups)
    moments = meat.sandwich(estimate.maps).repeat(3, axis=1)
    errors, bias_errors = _errors(estimate.sensitivity, estimate.sensitivity, moments)
    uncertainty = _uncertainty(sums, equations, estimate, meat, moments[:, 0], powers, errors)
    params = onto(grades.scale, _params(sums, equations, estimate))
    if grades.is_binary:
        lowest, span = grades.scale[0], np.ptp(grades.scale)
        rates, variances = (params - lowest) / span, (uncertainty.errors / span) ** 2
        description["trials"] = support.trials(sums, rates, variances, uncertainty.support)
    return _result(
        sums,
        [],
        uncertainty,
        **description,
        scale=grades.scale,
        estimates=params,
        baseline=params,
        bias_errors=bias_errors,
        bias_pvalue=np.nan,
        feedback_bias=np.full(len(params), np.nan),
        conditional_f=np.full(len(params), np.nan),
        weak=np.empty(0, dtype=np.intp),
        weak_curves=np.empty((0, GRID)),
    )


def two_stage_result(
    sums: Sums,
    equations: Equations,
    findings: Sequence[Check] = (),
    sample: Mapping[str, np.ndarray] | None = None,
    **description: Any,
) -> BanditResult:
    """`findings` are the estimator's own checks, and `sample` has some rows of the numeric variables."""
    model, design, spread = sums.model, sums.design, sums.spread
    redundant = checks.check_redundant(model, sums.grams)
    if redundant:
        equations = equations._replace(advice=f"{redundant[0].message} {equations.advice}")
    fit, weighted = TwoStage(equations, sums.weighted_grams), sums.weighted_grams is not sums.grams
    estimate, naive = fit.estimate, _unweighted(fit, sums.grams) if weighted else fit.ols
    rows = sums.sizes.take(equations.groups).sum(axis=1)

    directions = equations.scatter(equations.residuals(estimate, naive))
    request = Request(directions, _WEIGHTED, _PAIRS, design.width - 1, pooled=True)
    test = StrengthTest(fit, rows, design.basis, wald=spread.any_direction)
    requests = [request, support.request(equations, estimate), test.request(sampled=True)]
    meat, powers, sampled = spread.measure(requests, equations.groups)
    strength = _strength(test, sampled, spread)

    moments = meat.sandwich(fit.columns)
    errors, bias_errors = _errors(estimate.sensitivity, naive.sensitivity, moments)
    used, spare = slice(fit.size), slice(fit.size, -fit.size)
    uncertainty = _uncertainty(sums, equations, estimate, meat, moments[:, 0, used, used], powers, errors)
    # The estimate's error, where the sandwich missed some, is the bias's too.
    bias_errors = np.sqrt(bias_errors**2 + (uncertainty.errors**2 - errors**2))
    params, baseline = _params(sums, equations, estimate), _params(sums, equations, naive)
    if weighted:
        endogeneity = checks.check_gaps(baseline - params, bias_errors, uncertainty.support.dof)
    else:
        endogeneity = checks.check_endogeneity(fit, moments[:, 1], spread.clusters)
    one_noise = check_one_noise(fit, sums, moments[0, 0, spare, spare])

    places = [f" in arm {model.arms[arm]!r}" for arm in model.free.tolist()] if len(rows) > 1 else [""]
    own_instruments = len(design.regressors) - (design.width - 1 - design.basis)
    findings = [
        *findings,
        checks.check_rank(strength, places, equations.advice),
        checks.check_first_stage(strength, model, own_instruments if len(model.free) == len(rows) else 0),
        checks.check_overidentification(fit, moments[:, 0, spare, spare], rows, spread.clusters, places),
        endogeneity,
        *one_noise,
        *checks.check_determined(sums, sample or {}),
        *redundant,
    ]
    assumes = "It assumes that the instruments reach the reward only through the covariates."
    return _result(
        sums,
        findings,
        uncertainty,
        **description,
        assumes=f"{assumes} {ONE_NOISE}" if one_noise else assumes,
        bias_pvalue=endogeneity.pvalue,
        estimates=params,
        baseline=baseline,
        bias_errors=bias_errors,
        feedback_bias=self_fulfilling_bias(sums, estimate.coefficients, baseline - params),
        conditional_f=strength.f.ravel(),
        weak=strength.weak,
        weak_curves=evidence_curves(fit, spread, design.basis, rows, uncertainty.errors, strength.weak),
    )


def _unweighted(fit: TwoStage, grams: np.ndarray) -> Estimate:
    """Plain OLS, on the regressors of a weighted fit."""
    ols = LeastSquares(fit.equations, grams)
    scaling = whitening(fit.axes.mT @ ols.products[:, :-1, :-1] @ fit.axes)
    return Estimate(ols.estimate().coefficients, fit.ols.maps, fit.to_params @ scaling @ scaling.mT)


@compiled()
def _errors(own: np.ndarray, naive: np.ndarray, moments: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Standard errors of an estimate and of its difference from the naive one, from their sensitivities.

    `moments` has the covariances of `_PAIRS`, with the estimate's maps first and the naive one's last.
    """
    equations, size, _ = own.shape
    errors, bias_errors, x = np.empty(equations * size), np.empty(equations * size), moments.shape[2] - size
    for position in range(equations * size):
        equation, term = divmod(position, size)
        a, b, covariances = own[equation, term], naive[equation, term], moments[equation]
        aa = bb = ab = 0.0
        for i in range(size):
            for j in range(size):
                aa += a[i] * covariances[0, i, j] * a[j]
                bb += b[i] * covariances[1, x + i, x + j] * b[j]
                ab += a[i] * covariances[2, i, x + j] * b[j]
        errors[position], bias_errors[position] = np.sqrt(max(aa, 0.0)), np.sqrt(max(aa + bb - 2 * ab, 0.0))
    return errors, bias_errors


def _params(sums: Sums, equations: Equations, estimate: Estimate) -> np.ndarray:
    params = (equations.uncentring @ estimate.coefficients).ravel()
    params[:: len(sums.design.regressors)] += sums.design.offsets[sums.model.free]
    return params


def _strength(test: StrengthTest, sampled: Meat | None, spread: Spread) -> Strength:
    """From the subsample if that leaves no doubt, and otherwise from all rows."""
    if sampled is not None:
        strength = test.evaluate(sampled, spread.clusters)
        if not spread.subsamples or strength.beyond_doubt:
            return strength
    [meat] = spread.measure([test.request(sampled=False)], test.fit.equations.groups)
    return test.evaluate(meat, spread.clusters)


def _uncertainty(
    sums: Sums,
    equations: Equations,
    estimate: Estimate,
    meat: Meat,
    moments: np.ndarray,
    powers: Powers,
    errors: np.ndarray,
) -> _Uncertainty:
    """From the sandwich: its `errors`, and the covariance of each equation's `moments`."""
    count, size, _ = moments.shape
    found = support.support(sums, equations, estimate, powers, errors.reshape(count, size) ** 2)
    widened, sensitivity = np.maximum(errors, np.sqrt(found.least_variances)), estimate.sensitivity

    # What the sandwich missed takes the shape that equal noise in every row would give.
    even = inner(estimate.maps, sums.grams[equations.groups] @ estimate.maps)
    missed = (widened**2 - errors**2).reshape(count, size) / ((sensitivity @ even) * sensitivity).sum(axis=2)
    added = missed.max(axis=1)[:, None, None] * even
    if isinstance(meat, ClusterMeat) and size < count * size <= min(
        _MOST_LINKED, _MOST_SCORES / meat.clusters
    ):
        moments = meat.across_equations(estimate.maps)[None]
        sensitivity, added = (linalg.block_diag(*blocks)[None] for blocks in (sensitivity, added))
    values, vectors = np.linalg.eigh(moments + added)
    # The triangular root is unique, and unlike the covariance stays exact beside columns such as timestamps.
    upper: Any = np.linalg.qr((sensitivity @ (vectors * np.sqrt(values.clip(0))[:, None])).mT, mode="r")
    root = upper.mT * np.where(upper.diagonal(axis1=1, axis2=2) < 0, -1, 1)[:, None]
    return _Uncertainty(widened, root, found)


def _result(sums: Sums, findings: Sequence[Check], uncertainty: _Uncertainty, **values: Any) -> BanditResult:
    model = sums.model
    return BanditResult(
        **values,
        nobs=sum(sums.sizes.tolist()),
        findings=(
            *check_clusters(sums.spread.clusters),
            *findings,
            *support.check_support(sums, uncertainty.support),
        ),
        errors=uncertainty.errors,
        covariance_root=uncertainty.covariance_root,
        dof=uncertainty.support.dof,
        counts=sums.by_arm(sums.sizes)[model.free].repeat(len(sums.design.regressors)),
        arms=model.arms,
        known=model.known,
        constant=model.constant,
        covariates=[
            {"name": variable.name, "levels": variable.levels, "has_base": variable.has_base}
            for variable in [*model.exog, *model.endog]
        ],
    )
