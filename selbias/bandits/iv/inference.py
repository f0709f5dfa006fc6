"""From a fit to a result: standard errors, the bias of least squares, and the checks."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy import linalg

from selbias.bandits.iv import checks
from selbias.bandits.iv.anderson_rubin import GRID, evidence_curves
from selbias.bandits.iv.one_noise import ONE_NOISE, check_one_noise
from selbias.bandits.iv.strength import strength
from selbias.bandits.iv.support import Support, check_support, support, trials
from selbias.bandits.iv.two_stage import Fit
from selbias.bandits.result import BanditResult
from selbias.checks import Check, check_clusters
from selbias.linalg import diagonals, regress
from selbias.logs.grades import Grades, onto

_EXCLUSION = "It assumes that the instruments reach the reward only through the covariates."


def least_squares_result(fit: Fit, grades: Grades, **description: Any) -> BanditResult:
    """`grades` are the rewards', if each estimate is a plain mean of them."""
    found, params = support(fit), onto(grades.scale, fit.params(fit.coefficients))
    if grades.is_binary:
        lowest, span = grades.scale[0], np.ptp(grades.scale)
        rates, variances = (params - lowest) / span, found.variances.ravel() / span**2
        description["trials"] = trials(fit.sums, rates, variances, found)
    return _result(
        fit,
        found,
        [],
        **description,
        scale=grades.scale,
        estimates=params,
        baseline=params,
        bias_errors=np.zeros(len(params)),
        bias_pvalue=np.nan,
        feedback_bias=np.full(len(params), np.nan),
        conditional_f=np.full(len(params), np.nan),
        weak=np.empty(0, dtype=np.intp),
        weak_curves=np.empty((0, GRID)),
    )


def two_stage_result(
    fit: Fit, sample: Mapping[str, np.ndarray], on_arms: Sequence[Check] | None = None, **description: Any
) -> BanditResult:
    """`sample` has some rows of the numeric variables. With no checks `on_arms`, it needs one noise."""
    found, first_stage = support(fit), strength(fit)
    params, naive, variances = fit.params(fit.coefficients), fit.params(fit.naive), _variances(fit, found)
    # The estimate's error, where the sandwich missed some, is the bias's too.
    bias_errors = np.sqrt(_bias_variances(fit) + (variances - fit.variances.ravel()))
    if fit.sums.weighted_grams is None:
        endogeneity = checks.check_endogeneity(fit)
    else:
        endogeneity = checks.check_gaps(naive - params, bias_errors, found.dof)
    one_noise = check_one_noise(fit) if on_arms is None else []
    findings = [
        *(on_arms or ()),
        checks.check_rank(fit, first_stage),
        checks.check_first_stage(fit, first_stage),
        checks.check_overidentification(fit),
        endogeneity,
        *one_noise,
        *checks.check_determined(fit.sums, sample),
        *checks.check_redundant(fit.sums),
    ]
    return _result(
        fit,
        found,
        findings,
        **description,
        assumes=f"{_EXCLUSION} {ONE_NOISE}" if one_noise else _EXCLUSION,
        estimates=params,
        baseline=naive,
        bias_errors=bias_errors,
        bias_pvalue=endogeneity.pvalue,
        feedback_bias=naive - params - _bias_with_random_arms(fit),
        conditional_f=first_stage.f.ravel(),
        weak=first_stage.weak,
        weak_curves=evidence_curves(fit, np.sqrt(variances), first_stage.weak),
    )


def _variances(fit: Fit, found: Support) -> np.ndarray:
    return fit.sums.unseen * found.variances.ravel()


def _bias_variances(fit: Fit) -> np.ndarray:
    """Of least squares less 2SLS, which share their rows."""
    own, naive = fit.form.influence @ fit.to_params.mT, fit.naive_influence @ fit.to_params.mT
    _, of_naive, shared = fit.scatter.covariances.swapaxes(0, 1)
    return (fit.variances + diagonals((naive.mT @ of_naive - 2 * own.mT @ shared) @ naive)).clip(0).ravel()


def _bias_with_random_arms(fit: Fit) -> np.ndarray:
    """The 2SLS residuals regressed on the covariates over all rows. Within an arm that gives OLS − 2SLS."""
    design, free, grams = fit.sums.design, fit.sums.model.free, fit.sums.by_arm(fit.sums.grams)
    products = design.covariates.T @ grams @ design.covariates
    fitted = products[free] @ (fit.form.axes @ fit.coefficients).reshape(len(free), -1, 1)
    with_residual = grams[:, design.regressors, -1].sum(axis=0) - fitted.sum(axis=0).ravel()
    return np.tile(design.uncentring @ regress(products.sum(axis=0), with_residual), len(free))


def _covariance_root(fit: Fit, found: Support) -> np.ndarray:
    # What the sandwich missed takes the shape that equal noise in every row would give.
    even, to_params = fit.form.influence.mT @ fit.plain_products @ fit.form.influence, fit.to_params
    missed = (found.variances - fit.variances) / diagonals(to_params @ even @ to_params.mT)
    added = missed.max(axis=1)[:, None, None] * even
    if len(fit.covariance) < len(added):
        to_params, added = (linalg.block_diag(*blocks)[None] for blocks in (to_params, added))
    values, vectors = np.linalg.eigh(fit.sums.unseen * (fit.covariance + added))
    # The triangular root is unique, and unlike the covariance stays exact beside columns such as timestamps.
    upper: Any = np.linalg.qr((to_params @ (vectors * np.sqrt(values.clip(0))[:, None])).mT, mode="r")
    return upper.mT * np.where(diagonals(upper) < 0, -1, 1)[:, None]


def _covariates(fit: Fit) -> list[dict[str, Any]]:
    """Each with the mean of its terms over the log."""
    model, design, rows = fit.sums.model, fit.sums.design, fit.sums.sizes.sum()
    gram, covariates = fit.sums.grams.sum(axis=0), []
    for variable in [*model.exog, *model.endog]:
        terms = [*map(model.terms.index, variable.terms)]
        columns = design.regressors[terms]
        means = gram[columns, columns] / rows
        if variable.levels is None:
            means = (
                design.centres[terms] + gram[0, columns] / rows
                if model.constant
                else np.array([variable.mean])
            )
        coding = {"name": variable.name, "levels": variable.levels, "has_base": variable.has_base}
        covariates.append(coding | {"means": means.tolist()})
    return covariates


def _result(fit: Fit, found: Support, findings: Sequence[Check], **values: Any) -> BanditResult:
    sums, model = fit.sums, fit.sums.model
    return BanditResult(
        **values,
        nobs=int(sums.sizes.sum()),
        findings=(*check_clusters(sums.gauge.clusters), *findings, *check_support(sums, found)),
        errors=np.sqrt(_variances(fit, found)),
        covariance_root=_covariance_root(fit, found),
        dof=found.dof,
        counts=sums.by_arm(sums.sizes)[model.free].repeat(len(model.terms)),
        arms=model.arms,
        known=model.known,
        constant=model.constant,
        covariates=_covariates(fit),
    )
