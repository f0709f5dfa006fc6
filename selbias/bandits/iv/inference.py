"""From a fit to a result: standard errors, the bias of least squares, and the checks."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from selbias.bandits.iv import checks
from selbias.bandits.iv.anderson_rubin import GRID, evidence_curves
from selbias.bandits.iv.identify import check_identified
from selbias.bandits.iv.one_noise import ONE_NOISE, check_one_noise
from selbias.bandits.iv.strength import strength
from selbias.bandits.iv.support import Support, check_support, support, trials
from selbias.bandits.iv.two_stage import Fit
from selbias.bandits.result import BanditResult
from selbias.bandits.shocks import check_time
from selbias.checks import Check, check_clusters
from selbias.linalg import diagonals, regress
from selbias.logs.grades import Grades, onto

EXCLUSION = "It assumes that the instruments reach the reward only through the covariates."


def least_squares_result(fit: Fit, grades: Grades, **description: Any) -> BanditResult:
    """`grades` are the rewards', if each estimate is a mean of them."""
    found = support(fit)
    means = _as_means(fit, found, grades)
    nothing = np.full(len(means["estimates"]), np.nan)
    return _result(
        fit,
        found,
        [],
        **description | means,
        baseline=means["estimates"],
        bias_errors=np.zeros(len(nothing)),
        bias_pvalue=np.nan,
        feedback_bias=nothing,
    )


def weighted_result(fit: Fit, grades: Grades, findings: Sequence[Check], **description: Any) -> BanditResult:
    """For least squares under weights, where all of the bias is the policy's doing."""
    found = support(fit)
    means, naive = _as_means(fit, found, grades), onto(grades.scale, fit.params(fit.naive))
    bias, bias_errors = naive - means["estimates"], _bias_errors(fit, found)
    gaps = checks.check_gaps(bias, bias_errors, found.dof)._replace(name="selection")
    return _result(
        fit,
        found,
        [*findings, gaps],
        **description | means,
        baseline=naive,
        bias_errors=bias_errors,
        bias_pvalue=gaps.pvalue,
        feedback_bias=bias,
    )


def controlled_result(
    fit: Fit, bias_variances: np.ndarray, findings: Sequence[Check], **description: Any
) -> BanditResult:
    """For least squares with controls. The `fit`'s covariance must carry theirs."""
    found, params, naive = support(fit), fit.params(fit.coefficients), fit.params(fit.naive)
    bias_errors = np.sqrt(bias_variances + (found.variances - fit.variances).ravel())
    gaps = checks.check_gaps(naive - params, bias_errors, found.dof)
    return _result(
        fit,
        found,
        [*findings, gaps],
        **description,
        estimates=params,
        baseline=naive,
        bias_errors=bias_errors,
        bias_pvalue=gaps.pvalue,
        feedback_bias=naive - params - _bias_with_random_arms(fit),
    )


def _as_means(fit: Fit, found: Support, grades: Grades) -> dict[str, Any]:
    params = onto(grades.scale, fit.params(fit.coefficients))
    means = {"estimates": params, "scale": grades.scale}
    if grades.is_binary:
        lowest, span = grades.scale[0], np.ptp(grades.scale)
        means["trials"] = trials(fit, (params - lowest) / span, span, found)
    return means


def two_stage_result(
    fit: Fit, sample: Mapping[str, np.ndarray], on_arms: Sequence[Check] | None = None, **description: Any
) -> BanditResult:
    """`sample` has some rows of the numeric variables. With no checks `on_arms`, it needs one noise."""
    found, first_stage = support(fit), strength(fit)
    params, naive, variances = fit.params(fit.coefficients), fit.params(fit.naive), _variances(fit, found)
    bias_errors = _bias_errors(fit, found)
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
        assumes=f"{EXCLUSION} {ONE_NOISE}" if one_noise else EXCLUSION,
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
    return fit.sums.unseen * found.variances.ravel() + found.shock_variances


def _bias_errors(fit: Fit, found: Support) -> np.ndarray:
    """Of least squares less the estimate, which share their rows."""
    own, naive = fit.form.influence @ fit.to_params.mT, fit.naive_influence @ fit.to_params.mT
    of_own, of_naive, shared = fit.scatter.covariances.swapaxes(0, 1)
    variances = diagonals(own.mT @ of_own @ own + (naive.mT @ of_naive - 2 * own.mT @ shared) @ naive)
    # The estimate's error, where the sandwich missed some, is the bias's too.
    return np.sqrt(variances.clip(0) + fit.sums.unseen * found.variances - fit.variances).ravel()


def _bias_with_random_arms(fit: Fit) -> np.ndarray:
    """The residuals, controls and all, regressed on the covariates over all rows.

    Within an arm that gives OLS less the estimate.
    """
    sums, design, free = fit.sums, fit.sums.design, fit.sums.model.free
    slopes = fit.form.axes @ fit.coefficients
    slopes[:, slopes.shape[1] - len(design.controls) :] = 0
    residual = fit.form.y - np.eye(fit.system.width)[:, fit.system.instruments : -1] @ slopes
    directions = fit.system.directions(residual, len(sums.sizes))
    directions[~np.isin(np.arange(len(directions)), fit.system.groups), :, -1] = 1
    covariates = design.picking([*design.regressors, *design.shared])
    with_residual = (covariates.T @ sums.grams @ directions.mT).sum(axis=0).ravel()
    bias = design.uncentring_of(1) @ regress(
        covariates.T @ sums.grams.sum(axis=0) @ covariates, with_residual
    )
    own, shared = np.split(bias, [len(design.regressors)])
    return np.append(np.tile(own, len(free)), shared)


def _covariance_root(fit: Fit, found: Support) -> np.ndarray:
    # What the sandwich missed takes the shape that equal noise in every row of the arm would give.
    even, to_params = fit.form.influence.mT @ fit.plain_products @ fit.form.influence, fit.to_params
    missed = ((found.variances - fit.variances) / fit.variances_of(even).clip(1e-300)).ravel()
    by_arm = missed[: len(fit.sums.model.free) * len(fit.sums.model.terms)].reshape(
        len(fit.sums.model.free), -1
    )
    by_arm[:] = by_arm.max(axis=1, keepdims=True)
    added = np.sqrt(fit.sums.unseen * missed).reshape(len(even), -1, 1) * (to_params @ _root(even))
    covariance = fit.sums.unseen * fit.covariance + sum(shock.covariance for shock in fit.shocks)
    factors = np.concatenate([fit.laid_out(to_params) @ _root(covariance), fit.laid_out(added)], axis=2)
    # The triangular root is unique, and unlike the covariance stays exact beside columns such as timestamps.
    upper: Any = np.linalg.qr(factors.mT, mode="r")
    return upper.mT * np.where(diagonals(upper) < 0, -1, 1)[:, None]


def _root(covariances: np.ndarray) -> np.ndarray:
    values, vectors = np.linalg.eigh(covariances)
    return vectors * np.sqrt(values.clip(0))[:, None]


def _covariates(fit: Fit) -> list[dict[str, Any]]:
    """Each with the mean of its terms over the log."""
    model, design, rows = fit.sums.model, fit.sums.design, fit.sums.sizes.sum()
    gram, covariates = fit.sums.grams.sum(axis=0), []
    places = dict(zip(model.terms + model.shared_terms, [*design.regressors, *design.shared], strict=True))
    for variable in [*model.exog, *model.endog, *model.shared]:
        columns = np.array([places[term] for term in variable.terms], np.intp)
        means = gram[columns, columns] / rows
        if variable.levels is None:
            means = (
                design.centres_of(columns) + gram[0, columns] / rows
                if model.constant
                else np.array([variable.mean])
            )
        coding = {"name": variable.name, "levels": variable.levels, "has_base": variable.has_base}
        covariates.append(coding | {"means": means.tolist()})
    return covariates


def _result(fit: Fit, found: Support, findings: Sequence[Check], **values: Any) -> BanditResult:
    sums, model = fit.sums, fit.sums.model
    variances, is_open = _variances(fit, found), fit.open_directions.any(axis=2).ravel()
    values = {
        "conditional_f": np.full(len(variances), np.nan),
        "weak": np.empty(0, dtype=np.intp),
        "weak_curves": np.empty((0, GRID)),
        "errors": np.sqrt(variances),
        "stand_ins": values["estimates"][is_open],
    } | values
    for name in ("estimates", "errors", "baseline", "bias_errors", "feedback_bias", "conditional_f"):
        values[name] = np.where(is_open, np.nan, values[name])
    widening = np.sqrt(variances / (variances - found.shock_variances).clip(1e-300))[~is_open].max(initial=1)
    sizes = sums.by_arm(sums.sizes) if sums.arm_sizes is None else sums.arm_sizes
    return BanditResult(
        **values,
        nobs=int(sizes.sum()),
        findings=(
            *check_clusters(sums.gauge.clusters),
            *findings,
            *check_identified(sums, is_open),
            *check_support(sums, found),
            *check_time(sums.periods.timeline if sums.periods else None, widening),
        ),
        covariance_root=_covariance_root(fit, found),
        open_directions=fit.open_directions,
        dof=found.dof,
        counts=np.append(
            sizes[model.free].repeat(len(model.terms)), [sizes[model.free].sum()] * len(model.shared_terms)
        ).astype(np.int64),
        arms=model.arms,
        known=model.known,
        constant=model.constant,
        covariates=_covariates(fit),
        shared_covariates=len(model.shared),
    )
