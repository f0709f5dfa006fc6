"""From cross-products to a result: estimates, standard errors, biases and checks."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from selbias.bandits import instrument_checks as checks
from selbias.bandits.anderson_rubin import GRID, evidence_curves
from selbias.bandits.covariance import Meat, Spread
from selbias.bandits.crossproducts import Request
from selbias.bandits.design import Design, Model, term_names
from selbias.bandits.equations import Equations, Estimate, LeastSquares, TwoStage
from selbias.bandits.result import BanditResult
from selbias.bandits.strength import Strength, StrengthTest
from selbias.checks import Check, check_clusters
from selbias.errors import AssumptionError
from selbias.linalg import independent, whitening

_SMALL_SAMPLE = 100


@dataclass(frozen=True)
class Sums:
    """All that a fit needs from a log. Arrays run over groups: the arms, then the arms when randomized."""

    model: Model
    design: Design
    sizes: np.ndarray
    grams: np.ndarray
    weighted_grams: np.ndarray
    """The same array as `grams` if rows have no weights."""
    spread: Spread

    def by_arm(self, by_group: np.ndarray) -> np.ndarray:
        return by_group.reshape(-1, len(self.model.arms), *by_group.shape[1:]).sum(axis=0)


def require_variation(sums: Sums, fewest_rows: int) -> None:
    """Refuse an arm whose own rows cannot separate its coefficients, and say why."""
    model, columns = sums.model, sums.design.regressors
    sizes, grams = sums.by_arm(sums.sizes), sums.by_arm(sums.grams)[:, columns][:, :, columns]
    separate = independent(whitening(grams))
    for arm in model.free:
        label = model.arms[arm]
        if sizes[arm] < fewest_rows:
            raise AssumptionError(
                f"Arm {label!r} has too few rows to estimate: {sizes[arm]}, and "
                f"this model needs at least {fewest_rows}. "
                "Collect more, leave the arm out, or give its reward with known."
            )
        if separate[arm].all():
            continue
        for variable in (variable for variable in [*model.exog, *model.endog] if variable.levels):
            own = [model.terms.index(term) for term in term_names(False, [variable])]
            counts = grams[arm].diagonal()[own]
            if absent := [
                level
                for level, n in zip(variable.levels or (), [sizes[arm] - counts.sum(), *counts], strict=True)
                if n == 0
            ]:
                raise AssumptionError(
                    f"Category {absent[0]!r} of {variable.name!r} is absent from "
                    f"arm {label!r}, so its effect there cannot "
                    "be estimated. Merge it with another category, or drop its rows."
                )
        raise AssumptionError(
            f"In arm {label!r}, {model.terms[separate[arm].argmin()]!r} is "
            "constant or a combination of the other "
            "covariates (collinear), so the model is not identified. Remove it."
        )


def least_squares_result(sums: Sums, equations: Equations, **description: Any) -> BanditResult:
    estimate = LeastSquares(equations, sums.grams).estimate
    [meat] = sums.spread.measure([_request(equations, [estimate], [False], [(0, 0)])], equations.groups)
    assert meat is not None
    variances = _variances(meat, 0, estimate, estimate)
    return _result(
        sums, equations, estimate, variances, estimate, np.zeros_like(variances), [], **description
    )


def two_stage_result(sums: Sums, equations: Equations, **description: Any) -> BanditResult:
    model, spread, weighted = sums.model, sums.spread, sums.weighted_grams is not sums.grams
    redundant = checks.check_redundant(model, sums.grams)
    if redundant:
        equations = replace(equations, advice=f"{redundant[0].message} {equations.advice}")
    fit = TwoStage(equations, sums.weighted_grams)
    naive = LeastSquares(equations, sums.grams).estimate if weighted else fit.ols.estimate
    rows = sums.sizes[equations.groups].sum(axis=1)

    residuals, pairs = [fit.estimate, naive, fit.ols.estimate], [(0, 0), (1, 1), (0, 1), (2, 2)]
    request = _request(
        equations, residuals[: 2 + weighted], [True, False, True][: 2 + weighted], pairs[: 3 + weighted]
    )
    test = StrengthTest(fit, rows, wald=spread.any_direction)
    meat, sampled = spread.measure([request, test.request(sampled=True)], equations.groups)
    assert meat is not None
    strength = _strength(test, sampled, spread)

    variances = _variances(meat, 0, fit.estimate, fit.estimate)
    bias_variances = (
        variances + _variances(meat, 1, naive, naive) - 2 * _variances(meat, 2, fit.estimate, naive)
    )
    arms = [model.arms[arm] for arm in model.free]
    places = [f" in arm {arm!r}" for arm in arms] if len(rows) > 1 else [""]
    instrumented = (sums.design.regressors >= sums.design.basis) | (len(arms) > len(rows))
    findings = [
        checks.check_rank(strength, places, equations.advice),
        checks.check_first_stage(
            strength,
            [f"{term!r} in arm {arm!r}" for arm in arms for term in model.terms],
            np.tile(instrumented, len(arms)),
        ),
        checks.check_overidentification(fit, meat, rows, spread.clusters, places),
        checks.check_endogeneity(fit, meat, 3 if weighted else 1, spread.clusters),
        *redundant,
    ]
    result = _result(sums, equations, fit.estimate, variances, naive, bias_variances, findings, **description)
    result = replace(
        result, conditional_f=strength.f.ravel(), feedback_bias=_self_fulfilling_bias(sums, result)
    )
    if strength.weak.any():
        curves = evidence_curves(fit, spread, rows, np.sqrt(variances), strength.weak)
        result = replace(result, weak=np.flatnonzero(strength.weak), weak_curves=curves)
    return result


def _request(
    equations: Equations, estimates: list[Estimate], weighted: list[bool], pairs: list[tuple[int, int]]
) -> Request:
    residuals = np.concatenate([estimate.residual for estimate in estimates], axis=3)
    return Request(equations.scatter(residuals), np.array(weighted), np.array(pairs), pooled=True)


def _variances(meat: Meat, pair: int, left: Estimate, right: Estimate) -> np.ndarray:
    first = left.influence[:, None]
    second = first if left is right else right.influence[:, None]
    covariances = meat.sandwich(slice(pair, pair + 1), first, second)[:, 0].diagonal(axis1=1, axis2=2)
    return covariances.clip(0) if left is right else covariances


def _strength(test: StrengthTest, sampled: Meat | None, spread: Spread) -> Strength:
    """From the subsample if that leaves no doubt, and otherwise from all rows."""
    if sampled is not None:
        strength = test.evaluate(sampled, spread.clusters)
        if strength.beyond_doubt or not spread.subsamples:
            return strength
    [meat] = spread.measure([test.request(sampled=False)], test.fit.equations.groups)
    assert meat is not None
    return test.evaluate(meat, spread.clusters)


def _self_fulfilling_bias(sums: Sums, result: BanditResult) -> np.ndarray:
    """The 2SLS residuals regressed on the covariates within each arm, less the same over all rows.

    The first is OLS − 2SLS. The second is the bias that OLS would have even with random arms.
    """
    model, columns = sums.model, sums.design.regressors
    grams = sums.by_arm(sums.grams)[:, columns]
    transform = sums.design.uncentring()
    centred = result.estimates.reshape(len(model.free), -1).copy()
    centred[:, 0] += centred @ sums.design.centres - sums.design.offsets[model.free]
    moments = (
        grams[:, :, -1].sum(axis=0)
        - (grams[model.free][:, :, columns] @ centred[..., None]).sum(axis=0)[:, 0]
    )
    scaling = whitening(grams.sum(axis=0)[:, columns])
    return (
        result.baseline
        - result.estimates
        - np.tile(transform @ scaling @ (moments @ scaling), len(model.free))
    )


def _degrees_of_freedom(sums: Sums, equations: Equations, estimate: Estimate) -> np.ndarray:
    """The sandwich runs low on few rows or clusters. Student's t with half their number makes up for that.

    A small group of rows, such as an arm's exploration, counts by its share of the variance.
    """
    spare = sums.sizes[equations.groups] - len(sums.design.regressors)
    inverse = np.zeros(estimate.params.shape)
    if (spare < _SMALL_SAMPLE).any():
        parts = (estimate.influence * (sums.grams[equations.groups] @ estimate.influence)).sum(axis=2)
        inverse = (parts * ((spare < _SMALL_SAMPLE) / spare.clip(2))[..., None]).sum(axis=1) / parts.sum(
            axis=1
        )
    if (clusters := sums.spread.clusters) is not None and clusters < _SMALL_SAMPLE:
        inverse = inverse.clip(1 / max(clusters - 1, 1))
    return np.divide(0.5, inverse, out=np.full(inverse.shape, np.inf), where=inverse > 0).ravel()


def _result(
    sums: Sums,
    equations: Equations,
    estimate: Estimate,
    variances: np.ndarray,
    naive: Estimate,
    bias_variances: np.ndarray,
    findings: list[Check],
    **description: Any,
) -> BanditResult:
    model, terms = sums.model, len(sums.design.regressors)
    counts = sums.by_arm(sums.sizes)[model.free].repeat(terms)
    offsets = np.zeros(len(counts))
    offsets[::terms] = sums.design.offsets[model.free]
    return BanditResult(
        **description,
        nobs=int(sums.sizes.sum()),
        findings=(*check_clusters(sums.spread.clusters), *findings),
        estimates=estimate.params.ravel() + offsets,
        errors=np.sqrt(variances.ravel()),
        dof=_degrees_of_freedom(sums, equations, estimate),
        baseline=naive.params.ravel() + offsets,
        bias_errors=np.sqrt(bias_variances.ravel().clip(0)),
        counts=counts,
        arms=model.arms,
        known=model.known,
        constant=model.constant,
        covariates=[
            {"name": variable.name, "levels": variable.levels} for variable in [*model.exog, *model.endog]
        ],
        feedback_bias=np.full(len(counts), np.nan),
        conditional_f=np.full(len(counts), np.nan),
        weak=np.empty(0, dtype=np.intp),
        weak_curves=np.empty((0, GRID)),
    )
