"""Whether a log agrees with what the control function assumes."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from selbias.bandits.control.controls import Controls
from selbias.bandits.control.first_stage import FirstStage
from selbias.bandits.control.sandwich import CONTROL, NOISE, Sandwich
from selbias.bandits.iv.checks import MISFIT_THAT_MATTERS, STRONGER_INSTRUMENT, check_determined
from selbias.bandits.iv.scatter import Request, own_pairs
from selbias.bandits.iv.strength import WEAK_F, score_tail, strength
from selbias.bandits.iv.sums import Sums
from selbias.bandits.iv.system import Columns, System
from selbias.bandits.iv.two_stage import two_stage
from selbias.checks import TOO_LITTLE, WARN_LEVEL, Check, Status, chi2_tail, has_power, judge, note
from selbias.linalg import independent, quadratic, whitening

# The exogenous columns explain this share of a feature of r's shape.
_SHAPE_THAT_MATTERS = 0.001
# A moment of which the fit leaves less than this share of the variance tests nothing.
_LEFT = 0.02


def check_first_stage(
    sums: Sums, first: FirstStage, controls: Controls, sample: Mapping[str, np.ndarray]
) -> tuple[list[Check], np.ndarray]:
    """With the conditional F of each of an arm's terms."""
    on_strength, f = check_strength(sums, first.columns_in(sums.design))
    return [on_strength, *check_determined(sums, sample), _check_shape(sums, controls)], f


def check_strength(sums: Sums, exogenous: np.ndarray) -> tuple[Check, np.ndarray]:
    """That of 2SLS with one line for all arms. A curve in the exogenous covariates is no instrument."""
    design, model, groups = sums.design, sums.model, range(len(sums.sizes))
    is_own = (design.atoms[design.factors[exogenous], 0] < len(model.exog)).all(axis=1) & (
        exogenous >= design.given
    )
    regressors = design.picking([*design.regressors, *design.shared, *design.drift, *exogenous[is_own]])
    system = System.pooled(
        groups, [Columns(regressors, groups)], [Columns(design.picking(exogenous), groups)]
    )
    # Only the first stage matters, so the reward's errors may come from the sample.
    one_line = replace(model, known=np.where(np.arange(len(groups)), 0, np.nan))
    quick = replace(sums, model=one_line, design=replace(design, controls=range(0)), rows=None)
    fit = two_stage(replace(quick, gauge=sums.sampled or sums.gauge), system, STRONGER_INSTRUMENT)
    found = strength(replace(fit, sums=quick))
    f = found.f[0, : len(model.terms)]
    weakest = int(f[-len(model.endog) :].argmin())
    least, dof = float(f[-len(model.endog) :][weakest]), found.f_dof[0]
    message = f"The smallest conditional first-stage F is {least:.4g}, for {model.endog[weakest].name!r}."
    status: Status = "pass" if least > 3 * WEAK_F else "warn" if least > WEAK_F else "fail"
    if status != "pass" and found.lacks_clusters:
        message = (
            f"There are too few clusters, {sums.gauge.clusters}, to measure the first stage. Cluster by a "
            "finer unit."
        )
    elif status != "pass":
        verdict = "too weak" if status == "fail" else "low"
        message += f" That is {verdict} for a control function. {STRONGER_INSTRUMENT}"
    return Check("first-stage F", status, least, chi2_tail(least * dof, dof), message), f


def _check_shape(sums: Sums, controls: Controls) -> Check:
    """Do the exogenous columns predict r's skew or tails?"""
    design, gram, rows, groups = sums.design, sums.grams.sum(axis=0), sums.sizes.sum(), range(len(sums.sizes))
    ramps = range(design.width - 2 - len(controls.ramps), design.width - 2)
    features, basis = sums.centred(ramps) @ controls.shapes, sums.centred(range(1, design.basis))
    features, basis = _orthonormal(features, gram), _orthonormal(basis, gram)
    name, dof = "the surprise is independent", len(basis.T)
    if not features.size:
        return note(name, "untested", TOO_LITTLE)
    moments = features.T @ gram @ basis
    explained, clusters = (moments**2).sum(axis=1), sums.gauge.clusters
    statistics = rows * explained
    pvalues = score_tail(statistics, np.array(dof), None)
    # That takes rows as independent and the basis as free of outliers, so an alarm is tried again.
    if pvalues.min() < WARN_LEVEL:
        system = System.pooled(groups, [Columns(features, groups)], [Columns(basis, groups)])
        weights = np.eye(system.width)[None, :, dof:-1]
        request = Request(weights, np.ones(len(moments), bool), own_pairs(len(moments)), dof)
        statistics = quadratic(moments, sums.covariances(system, request)[0])
        pvalues = np.nan_to_num(score_tail(statistics, np.array(dof), clusters), nan=1)
    worst = int(pvalues.argmin())
    return judge(
        name,
        statistics[worst],
        min(1, pvalues[worst] * len(pvalues)),
        explained[worst] > _SHAPE_THAT_MATTERS + dof / rows,
        "The instruments and exogenous covariates move only the mean and spread of the endogenous ones.",
        "The instruments or exogenous covariates change the shape of an endogenous covariate, beyond its "
        "mean and spread, so no one control serves all rows. Transform it, as by a logarithm, or use 2SLS.",
        powered=has_power(0.1 * (clusters or rows), dof),
    )


def _orthonormal(columns: np.ndarray, gram: np.ndarray) -> np.ndarray:
    root = whitening(columns.T @ gram @ columns)
    return columns @ root[:, independent(root)]


def check_against_joint(sandwich: Sandwich) -> Check:
    """Joint 2SLS's equations, at these estimates. That tests one against the other, even if it is weak."""
    form, basis = sandwich.plain.form, sandwich.basis
    structural = form.size - len(sandwich.plain.sums.design.controls)
    direct = np.zeros(sandwich.raw[:, basis].shape)
    direct[[NOISE, CONTROL], :, basis] = np.eye(basis.stop - basis.start)
    moved = sandwich.products[basis, :structural] @ form.axes[0, :structural] @ sandwich.errors
    moments = sandwich.products[basis] @ sandwich.residuals[:, [NOISE, CONTROL]].sum(axis=1)
    return _judged(
        "agrees with joint 2SLS",
        sandwich,
        moments,
        direct,
        direct - moved,
        "The estimates also solve the equations of joint 2SLS, to within chance.",
        "The estimates do not solve the equations of joint 2SLS, which assumes less. An instrument affects "
        "the reward directly, the reward is not linear in the covariates, or the policy saw something that "
        "the log lacks. Add what is missing, or use 2SLS.",
    )


def check_one_control(sandwich: Sandwich) -> Check:
    return _on_residual(
        "one control for all rows",
        sandwich,
        sandwich.interactions,
        "The surprise goes with the same noise in every arm, and at every value of the instruments.",
        "The surprise goes with different noise in different arms, or at different values of the "
        "instruments. The reward is not linear in an endogenous covariate, the arms do not share one noise, "
        "or the policy saw something that the log lacks. Add what is missing, or use ArmSpecific2SLS with "
        "propensities.",
    )


def check_exploration(sandwich: Sandwich) -> list[Check]:
    """If the policy knew no more than the control does, an arm pays the same when it was only explored."""
    name, marks = "nothing unlogged", sandwich.marks
    if len(sandwich.plain.sums.sizes) == 1:
        return []
    if marks.start == marks.stop:
        return [note(name, "untested", "It takes propensities, or rows marked as randomized, to test this.")]
    return [
        _on_residual(
            name,
            sandwich,
            marks,
            "Arms pay the same whether the policy favoured them or only explored them.",
            "Arms pay differently when the policy favoured them than when it explored them, so it saw "
            "something that the log lacks. Add that covariate, or use ArmSpecific2SLS with propensities.",
        )
    ]


def _on_residual(name: str, sandwich: Sandwich, columns: slice, fine: str, problem: str) -> Check:
    """Whether these columns of s predict what the fit leaves."""
    form, raw = sandwich.plain.form, sandwich.raw[:, columns]
    direct = raw * (np.arange(len(raw)) == NOISE)[:, None, None]
    moved = sandwich.products[columns, : form.size] @ form.axes[0] @ sandwich.errors
    moments = sandwich.products[columns] @ sandwich.residuals[:, NOISE]
    return _judged(name, sandwich, moments, direct, raw - moved, fine, problem)


def _judged(
    name: str,
    sandwich: Sandwich,
    moments: np.ndarray,
    direct: np.ndarray,
    loadings: np.ndarray,
    fine: str,
    problem: str,
) -> Check:
    """`direct` are the moments' loadings if nothing had been estimated."""
    fit, scaling = sandwich.plain, whitening(sandwich.covariance(direct))
    shares, axes = np.linalg.eigh(scaling.T @ sandwich.covariance(loadings) @ scaling)
    left, shares = (moments @ scaling @ axes)[shares > _LEFT], shares[shares > _LEFT]
    statistic, clusters, rows = (left**2 / shares).sum(), fit.sums.gauge.clusters, fit.rows.sum()
    pvalue = float(score_tail(statistic, np.maximum(len(left), 1), clusters))
    if not len(left) or np.isnan(pvalue):
        return note(name, "untested", TOO_LITTLE)
    matters = statistic > MISFIT_THAT_MATTERS * (clusters or rows) + len(left) and not fit.is_exact[0]
    return judge(
        name,
        statistic,
        pvalue,
        matters,
        fine,
        problem,
        powered=has_power(0.05 * (clusters or rows), len(left)),
    )
