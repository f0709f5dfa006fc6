"""A policy's current estimates as a result, from its sums alone."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from selbias.bandits.control.checks import check_strength
from selbias.bandits.control.estimator import ASSUMES, ArmControlFunction
from selbias.bandits.iv.by_arm import fit_by_arm
from selbias.bandits.iv.checks import MISFIT_THAT_MATTERS
from selbias.bandits.iv.design import Design, Model
from selbias.bandits.iv.inference import EXCLUSION, controlled_result, two_stage_result
from selbias.bandits.iv.scatter import Request, all_pairs, own_pairs
from selbias.bandits.iv.sums import Sums
from selbias.bandits.iv.support import THIN
from selbias.bandits.iv.system import Columns, System
from selbias.bandits.iv.two_stage import Fit
from selbias.bandits.joint import Joint2SLS, joint_fit
from selbias.bandits.result import BanditResult
from selbias.checks import Check, has_power, judge, two_sided
from selbias.linalg import diagonals, regress
from selbias.policies.fourth_moments import FromMoments, residual_columns
from selbias.policies.memory import Memory

_LINEAR = "The policy's control is a straight line."


def result_of(memory: Memory, settings: dict[str, Any]) -> BanditResult:
    """`settings` are those of the estimator that would fit the policy's log."""
    result = _fitted(memory, settings)
    # A policy is meant to leave its poor arms with few rows, and their intervals allow for it.
    findings = (check._replace(status="info") if check.name == THIN else check for check in result.findings)
    return replace(result, findings=tuple(findings))


def _fitted(memory: Memory, settings: dict[str, Any]) -> BanditResult:
    design, arms = memory.design, len(memory.model.arms)
    assert design is not None and memory.learner is not None
    used = np.repeat([True, memory.keeps_exploration], arms)
    grams, sizes = memory.learner.grams * used[:, None, None], np.array(memory.sizes) * used
    moments = memory.all_moments() * used[:, None, None, None]
    columns = residual_columns(design, memory.controls)
    # The policy keeps its covariates' means only through the constant's cross-products.
    model = memory.model.with_each(lambda variable: replace(variable, mean=math.nan))
    left_out = sum(memory.sizes) - int(sizes.sum())
    basis: Any = memory.basis
    batch = ArmControlFunction(**settings) if memory.controls else Joint2SLS(**settings, basis=basis)
    description = batch._description({"exploration": left_out} if left_out else {})
    description.update(estimator="IVGreedy", is_online=True)
    if not memory.controls:
        gauge = FromMoments(moments, columns, np.eye(design.width), grams, sizes, any_residual=False)
        return two_stage_result(joint_fit(Sums(model, design, sizes, grams, gauge)), {}, **description)

    grams, sizes, moments = (own[:arms] + own[arms:] for own in (grams, sizes, moments))
    return _controlled(model, design, sizes, grams, moments, description)


def _controlled(
    model: Model,
    design: Design,
    sizes: np.ndarray,
    grams: np.ndarray,
    moments: np.ndarray,
    description: dict[str, Any],
) -> BanditResult:
    """u gets each η = d − π′z as a further column, before the reward. The sums are by arm."""
    columns = residual_columns(design, controls=True)
    total, given, endog = grams.sum(axis=0), design.given, np.arange(design.basis, design.width - 1)
    surprises = design.picking(endog) - design.first(given) @ regress(
        total[:given, :given], total[:given, endog]
    )
    to_wider = np.insert(np.eye(design.width), [design.width - 1], surprises, axis=1)
    wider = replace(
        design,
        factors=np.insert(design.factors, [design.width - 1], design.factors[endog], axis=0),
        controls=range(design.width - 1, design.width - 1 + len(endog)),
    )
    grams = to_wider.T @ grams @ to_wider
    sums = Sums(
        model, wider, sizes, grams, FromMoments(moments, columns, to_wider, grams, sizes, any_residual=True)
    )
    fit = fit_by_arm(sums, wider.covariates)
    on_strength, f = check_strength(sums, np.arange(given))
    description |= {
        "assumes": f"{EXCLUSION} {ASSUMES} {_LINEAR}",
        "conditional_f": np.tile(f, len(model.free)),
    }
    return controlled_result(*_with_first_stage(fit), [on_strength, _check_linear(fit)], **description)


def _with_first_stage(fit: Fit) -> tuple[Fit, np.ndarray]:
    """With the bias's variances. An error in π adds Σ X z′ (Σ z z′)⁻¹ Σ z γ′η to Σ X e."""
    sums, size, groups = fit.sums, fit.form.size, range(len(fit.sums.sizes))
    regressors = [Columns(sums.design.covariates, [arm]) for arm in sums.model.free] + sums.common(
        groups, groups
    )
    system = System.pooled(groups, [Columns(sums.design.first(sums.design.given), groups)], regressors)
    [products], [axes] = system.total(sums.grams), fit.form.axes
    slopes, naive = axes @ fit.coefficients[0, :, 0], axes @ fit.naive[0, :, 0]
    residuals, control = np.zeros((system.width, 3)), np.arange(size) >= size - len(sums.design.controls)
    residuals[:size], residuals[-1] = np.column_stack([-slopes, control * slopes, -naive]), (1, 0, 1)
    request = Request(residuals[None], np.ones(3, bool), all_pairs(3), system.width - 1)
    [(_, _, of_control, with_noise, with_control, of_naive)] = sums.gauge.measure(system, request).covariances

    unit = np.eye(system.width - 1)
    by_noise = axes.T @ unit[:size]
    by_control = axes.T @ regress(products[size:-1, size:-1], products[size:-1, :size]).T @ unit[size:]
    by_naive = fit.naive_influence[0, -size - 1 : -1].T @ unit[:size]
    covariance = fit.covariance + by_control @ of_control @ by_control.T
    shared = (by_noise @ with_noise + by_control @ with_control) @ by_naive.T
    of_bias = covariance + by_naive @ of_naive @ by_naive.T - 2 * shared
    return replace(fit, covariance=covariance), diagonals(
        fit.to_params @ of_bias @ fit.to_params.mT
    ).ravel().clip(0)


def _check_linear(fit: Fit) -> Check:
    """Whether the square of the control predicts what the fit leaves, beyond the regressors."""
    sums, gauge = fit.sums, fit.sums.gauge
    assert isinstance(gauge, FromMoments)
    control = (
        sums.centred(sums.design.controls)
        @ (fit.form.axes @ fit.coefficients)[0, -len(sums.design.controls) :]
    )
    by_group = gauge.products(np.tile(control.T, (len(sums.sizes), 1, 1)), own_pairs(1))[:, 0]
    # The first column of u is 1, so these are the square's products with s.
    [with_square] = fit.system.add_up(by_group[:, None, 0])[0]
    spread = (control.T @ by_group.sum(axis=0) @ control).item() - ((with_square @ fit.form.x[0]) ** 2).sum()
    explained = (with_square @ fit.residual[0]).item() ** 2 / max(spread * fit.residual_squares[0], 1e-300)
    z = np.sqrt(explained * fit.rows[0])
    return judge(
        "the control is linear",
        z,
        two_sided(z),
        explained > 3 * MISFIT_THAT_MATTERS and not fit.is_exact[0],
        "The noise follows the surprise in a straight line.",
        "The noise curves in the surprise, which biases the policy's straight line. Fit its log with "
        'ArmControlFunction, or use learner="joint".',
        powered=has_power(0.05 * fit.rows[0]),
    )
