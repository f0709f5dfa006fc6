"""The instrument checks, as findings in plain words. With an equation for each arm, the worst speaks."""

import math
from collections.abc import Mapping

import numpy as np
from scipy import special

from selbias.bandits.iv.strength import WEAK_F, Strength, score_tail
from selbias.bandits.iv.sums import Sums, idle_instruments
from selbias.bandits.iv.two_stage import Fit
from selbias.checks import BIAS_LEVEL, Check, chi2_tail, has_power, judge, note
from selbias.errors import listing
from selbias.linalg import quadratic, regress
from selbias.logs.terms import term_names

_RANK_LEVEL = 0.05
# The instruments explain a thousandth of the residual's variance: a correlation of 0.03.
MISFIT_THAT_MATTERS = 1e-3
# An instrument that leaves this share of a covariate's variance is that covariate, rounded.
_DETERMINED = 1e-3
STRONGER_INSTRUMENT = "Add an instrument that moves the endogenous covariates, or collect more rows."
_TOO_FEW = "There are too few clusters to test this."


def _place(fit: Fit, equation: int) -> str:
    model = fit.sums.model
    return model.place(model.free[equation]) if len(fit.rows) > 1 else ""


def check_rank(fit: Fit, strength: Strength) -> Check:
    worst = int(strength.rank_pvalue.argmax())
    statistic, pvalue = float(strength.rank_statistic[worst]), float(strength.rank_pvalue[worst])
    if math.isnan(pvalue):
        return note("joint rank", "warn", _too_few_clusters(fit, strength))
    if pvalue < _RANK_LEVEL:
        message = "The instruments move every combination of the covariates."
        return Check("joint rank", "pass", statistic, pvalue, message)
    message = (
        f"The model is not identified{_place(fit, worst)}: the instruments are too weak to move some "
        f"combination of the covariates (rank test p = {pvalue:.2g}). {fit.advice}"
    )
    if strength.lacks_clusters:
        message = _too_few_clusters(fit, strength)
    return Check("joint rank", "fail", statistic, pvalue, message)


def _too_few_clusters(fit: Fit, strength: Strength) -> str:
    return (
        f"There are too few clusters, {fit.sums.gauge.clusters}, to show that the model is identified: the "
        f"test has {strength.f_dof.max():.0f} degrees of freedom. Cluster by a finer unit, or collect more. "
        "For days, name the column as the time and not as the cluster."
    )


def check_first_stage(fit: Fit, strength: Strength) -> Check:
    model = fit.sums.model
    # In an arm's own equation, its exogenous terms are their own instruments.
    first_instrumented = len(term_names(model.constant, model.exog)) * (len(model.free) == len(fit.rows))
    by_arm = strength.f.ravel()[: len(model.free) * len(model.terms)].reshape(len(model.free), -1)[
        :, first_instrumented:
    ]
    arm, term = divmod(int(by_arm.argmin()), by_arm.shape[1])
    f, dof = float(by_arm[arm, term]), strength.f_dof[arm % len(strength.f_dof)]
    message = (
        f"The smallest conditional first-stage F is {f:.4g}, for "
        f"{model.terms[first_instrumented + term]!r}{model.place(model.free[arm])}."
    )
    if (weak := len(strength.weak)) and strength.lacks_clusters:
        message = (
            f"There are too few clusters, {fit.sums.gauge.clusters}, to measure the first stage, so {weak} "
            "of the intervals are widened to take in their Anderson-Rubin sets."
        )
    elif weak:
        message += (
            f" That is weak for this many instruments, so {weak} of the intervals are widened to take in "
            "their Anderson-Rubin sets, and their standard errors are too small. Stronger instruments or "
            "more randomized rows would narrow them."
        )
    elif f < WEAK_F:
        message += (
            " That is low, but enough over this many instruments. Stronger ones would narrow the intervals."
        )
    return Check(
        "first-stage F", "warn" if weak or f < WEAK_F else "pass", f, chi2_tail(f * dof, dof), message
    )


def check_overidentification(fit: Fit) -> Check:
    """Hansen's J, which is Sargan's statistic when errors are unadjusted."""
    name, dof, clusters = "over-identification", fit.form.counts - fit.form.size, fit.sums.gauge.clusters
    if not dof.any():
        message = "There is no spare instrument, so their validity rests on your argument alone."
        return note(name, "untested", message)
    spare = fit.form.z[..., fit.form.size :]
    statistics = quadratic(fit.moments(spare), spare.mT @ fit.scatter.covariances[:, 0] @ spare)
    pvalues = score_tail(statistics, np.maximum(dof, 1), clusters)
    pvalues[dof == 0] = 1
    worst = int(pvalues.argmin())
    if math.isnan(pvalues[worst]):
        return note(name, "untested", _TOO_FEW)
    noise, moments = fit.residual_squares[worst], fit.moments(spare)[worst]
    return judge(
        name,
        statistics[worst],
        min(1, pvalues[worst] * len(pvalues)),
        not fit.is_exact[worst]
        and moments @ moments > noise * (MISFIT_THAT_MATTERS + dof[worst] / max(fit.rows[worst], 1)),
        "The instruments agree with each other. That cannot show a fault which they all share.",
        f"The instruments disagree{_place(fit, worst)}: one of them affects the reward directly, or the "
        "reward is not linear in the covariates. Drop the suspect instrument, or add the missing covariate "
        "or term.",
        # Instruments that explain a twentieth of the noise.
        powered=has_power(0.05 * (clusters or fit.rows[fit.rows > 0].min()), dof[worst]),
    )


def check_endogeneity(fit: Fit) -> Check:
    """Wooldridge's score test, which is Durbin's when errors are unadjusted.

    It asks whether Z − ρX, the part of each instrument that X leaves, predicts the OLS residual.
    """
    form, rho = fit.form, fit.form.correlations[:, None]
    is_left = rho**2 < 1 - 1e-9
    left = (form.z[..., : form.size] - rho * form.x) * is_left
    moments = form.inner(left, form.y - form.x @ fit.naive)[..., 0]
    statistics = quadratic(moments, left.mT @ fit.scatter.covariances[:, 1] @ left)
    pvalues = score_tail(statistics, is_left.sum(axis=(1, 2)).clip(1), fit.sums.gauge.clusters)
    worst = int(pvalues.argmin())
    if math.isnan(pvalues[worst]):
        return note("endogeneity", "untested", _TOO_FEW)
    return _endogeneity(statistics[worst], pvalues[worst] * len(pvalues))


def check_gaps(bias: np.ndarray, errors: np.ndarray, dof: np.ndarray) -> Check:
    """Under weights, OLS differs from the estimate in two ways, so the largest gap is tested as it is."""
    z = np.divide(np.abs(bias), errors, out=np.zeros(len(bias)), where=errors > 0)
    pvalues = 2 * special.stdtr(dof.clip(1e-9, 1e9), -z)
    return _endogeneity(z[pvalues.argmin()], pvalues.min() * len(pvalues))


def _endogeneity(statistic: float, pvalue: float) -> Check:
    message = "The correction to OLS is no more than chance. A bias within the intervals is still possible."
    if pvalue < BIAS_LEVEL:
        message = "The correction to OLS is more than chance, so it is needed."
    return Check("endogeneity", "info", float(statistic), min(1.0, float(pvalue)), message)


def check_determined(sums: Sums, sample: Mapping[str, np.ndarray]) -> list[Check]:
    """An instrument that gives a covariate away carries all that is wrong with it, and 2SLS is then OLS."""
    model, design, gram = sums.model, sums.design, sums.grams.sum(axis=0)
    endog = design.regressors[len(term_names(model.constant, model.exog)) :]
    owners = np.arange(len(model.endog)).repeat([len(own.terms) for own in model.endog])

    def left_by(size: int) -> np.ndarray:
        """Each endogenous covariate's sum of squares beyond what the first `size` columns fit."""
        fitted = (gram[:size, endog] * regress(gram[:size, :size], gram[:size, endog])).sum(axis=0)
        return np.bincount(owners, gram[endog, endog] - fitted, len(model.endog))

    given_exog, given_all = left_by(len(term_names(model.constant, model.exog))), left_by(design.basis)
    numbers = {own.name: sample[own.name] for own in model.instruments if own.name in sample}
    spare_share = 1 - design.basis / sums.sizes.sum()
    for position, variable in enumerate(model.endog):
        copies = _determining(sample[variable.name], numbers) if variable.name in sample else []
        if copies or given_all[position] < _DETERMINED * spare_share * given_exog[position]:
            culprits = listing(copies or [instrument.name for instrument in model.instruments])
            message = (
                f"The covariate {variable.name!r} is determined by the instrument {culprits}, so 2SLS "
                "repeats least squares and corrects nothing. Use an instrument that is not computed from "
                "it. If it was itself set at random, it needs none: list it under exog."
            )
            return [note("instrument is not the covariate", "fail", message)]
    return []


def _determining(covariate: np.ndarray, instruments: Mapping[str, np.ndarray]) -> list[str]:
    """The instruments of which the covariate is a function, by Chatterjee's (2021) correlation."""

    def is_steady(ranks: np.ndarray, by_chance: float) -> bool:
        count = len(ranks)
        return count >= 100 and count * np.abs(np.diff(ranks)).sum() < (0.02 + 3 / count) * by_chance

    names, (ranks, by_chance) = [], _ranks(covariate)
    for name, instrument in instruments.items():
        if is_steady(ranks[instrument.argsort()], by_chance):
            # Values that a whole day shares count once, and ties must not keep the log's own order.
            pairs = np.random.default_rng(0).permutation(np.unique(instrument + 1j * covariate))
            if is_steady(*_ranks(pairs.imag[pairs.real.argsort(kind="stable")])):
                names.append(name)
    return names


def _ranks(values: np.ndarray) -> tuple[np.ndarray, float]:
    """With their number times the sum of the jumps between them in a random order."""
    _, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
    below = counts.cumsum() - counts
    return (below + counts)[codes], 2.0 * (counts * below) @ (len(values) - below)


def check_redundant(sums: Sums) -> list[Check]:
    if not (idle := idle_instruments(sums)):
        return []
    message = f"The instrument {listing(idle)} is constant or repeats other columns, so it adds nothing."
    return [note("redundant instruments", "warn", message, len(idle))]
