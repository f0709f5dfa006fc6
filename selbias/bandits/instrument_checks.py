"""The instrument checks, as findings in plain words. With an equation for each arm, the worst speaks."""

from collections.abc import Sequence

import numpy as np

from selbias.bandits.covariance import Meat
from selbias.bandits.design import Model
from selbias.bandits.equations import TwoStage, cross
from selbias.bandits.strength import WEAK_F, Strength, quadratic, score_tail
from selbias.checks import Check, chi2_tail, judge, note
from selbias.errors import listing
from selbias.linalg import independent, whitening

_RANK_LEVEL = 0.05
# The instruments explain a thousandth of the residual's variance: a correlation of 0.03.
_MISFIT_THAT_MATTERS = 1e-3
_TOO_FEW = "There are too few clusters to test this."


def check_rank(strength: Strength, places: Sequence[str], advice: str) -> Check:
    if np.isnan(strength.rank_pvalue).any():
        return note("joint rank", "warn", _TOO_FEW)
    worst = int(strength.rank_pvalue.argmax())
    statistic, pvalue = float(strength.rank_statistic[worst]), float(strength.rank_pvalue[worst])
    if pvalue < _RANK_LEVEL:
        return Check(
            "joint rank",
            "pass",
            statistic,
            pvalue,
            "The instruments move every combination of the covariates.",
        )
    message = (
        f"The model is not identified{places[worst]}: the instruments "
        "are too weak to move some combination of "
        f"the covariates (rank test p = {pvalue:.2g}). {advice}"
    )
    return Check("joint rank", "fail", statistic, pvalue, message)


def check_first_stage(strength: Strength, names: Sequence[str], instrumented: np.ndarray) -> Check:
    f = np.where(instrumented, strength.f.ravel(), np.inf)
    weakest = int(f.argmin())
    dof = strength.f_dof[weakest // strength.f.shape[1]]
    message = f"The smallest conditional first-stage F is {f[weakest]:.4g}, for {names[weakest]}."
    if strength.weak.any():
        message += (
            f" That is weak for this many instruments, so {strength.weak.sum()} "
            "of the intervals are widened to take in "
            "their Anderson-Rubin sets, and their standard errors are "
            "too small. Stronger instruments or more "
            "randomized rows would narrow them."
        )
    elif f[weakest] < WEAK_F:
        message += (
            " That is low, but enough over this many instruments. Stronger ones would narrow the intervals."
        )
    return Check(
        "first-stage F",
        "warn" if strength.weak.any() or f[weakest] < WEAK_F else "pass",
        float(f[weakest]),
        chi2_tail(f[weakest] * dof, dof),
        message,
    )


def check_overidentification(
    fit: TwoStage, meat: Meat, rows: np.ndarray, clusters: int | None, places: Sequence[str]
) -> Check:
    """Hansen's J, which is Sargan's statistic when errors are unadjusted. `meat`'s first pair is
    the 2SLS residual's.
    """
    name, dof = "over-identification", fit.instrument_counts - fit.size
    if not dof.any():
        return note(
            name, "pass", "There is no spare instrument, so their validity rests on your argument alone."
        )
    statistics, moments = _score_test(
        fit, fit.instruments @ fit.spare[:, None], fit.estimate.residual, meat, 0
    )
    pvalues = np.where(dof > 0, score_tail(statistics, np.maximum(dof, 1), clusters), 1)
    if np.isnan(pvalues).any():
        return note(name, "warn", _TOO_FEW)
    worst = int(pvalues.argmin())
    residual = fit.estimate.residual
    noise = cross(residual, fit.grams, residual)[worst, 0, 0]
    exact_fit = noise <= 1e-12 * fit.grams[worst, :, -1, -1].sum()
    return judge(
        name,
        statistics[worst],
        min(1, pvalues[worst] * len(pvalues)),
        not exact_fit
        and (moments[worst] ** 2).sum() > noise * (_MISFIT_THAT_MATTERS + dof[worst] / rows[worst]),
        "The instruments agree with each other.",
        f"The instruments disagree{places[worst]}: one of them affects "
        "the reward directly, or the reward is not "
        "linear in the covariates. Drop the suspect instrument, or add the missing covariate or term.",
    )


def check_endogeneity(fit: TwoStage, meat: Meat, pair: int, clusters: int | None) -> Check:
    """Wooldridge's score test, which is Durbin's when errors are unadjusted. `pair` is the OLS residual's."""
    instrumented = fit.correlations**2 < 1 - 1e-9
    unexplained = (
        fit.instruments @ fit.used[:, None] - fit.regressors @ (fit.axes * fit.correlations[:, None])[:, None]
    )
    statistics, _ = _score_test(
        fit, unexplained * instrumented[:, None, None], fit.ols.estimate.residual, meat, pair
    )
    pvalues = score_tail(statistics, np.maximum(instrumented.sum(axis=1), 1), clusters)
    if np.isnan(pvalues).any():
        return note("endogeneity", "pass", _TOO_FEW)
    pvalue = min(1.0, float(pvalues.min()) * len(pvalues))
    message = "OLS and 2SLS differ by no more than chance, so the log shows no bias."
    if pvalue < 0.05:
        message = "OLS and 2SLS differ by more than chance, so the correction is needed."
    return Check("endogeneity", "pass", float(statistics[pvalues.argmin()]), pvalue, message)


def _score_test(
    fit: TwoStage, maps: np.ndarray, residual: np.ndarray, meat: Meat, pair: int
) -> tuple[np.ndarray, np.ndarray]:
    moments, maps = cross(maps, fit.grams, residual), maps[:, None]
    return quadratic(moments, meat.sandwich(slice(pair, pair + 1), maps, maps)[:, 0]), moments


def check_redundant(model: Model, grams: np.ndarray) -> list[Check]:
    names = model.instrument_names
    kept = independent(whitening(grams.sum(axis=0)[: len(names), : len(names)]))
    if kept.all():
        return []
    idle = [name for name, used in zip(names, kept, strict=True) if not used]
    message = f"The instrument {listing(idle)} is constant or repeats other columns, so it adds nothing."
    return [note("redundant instruments", "warn", message, len(idle))]
