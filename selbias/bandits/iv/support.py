"""How much of the log each coefficient rests on, and what the sandwich misses when that is little.

A coefficient's error is Σ w e, over rows with influence w and noise e, and the sandwich estimates its
variance by Σ w² e². That fails when a few rows carry the influence, since the fit passes through them,
and when a few rows carry the noise, as with rare clicks, since there may have been none. So the variance
is at least what one surprising row would give it, and Student's t counts the rows, events and clusters
that are really there (after Satterthwaite, and Carter, Schnepel and Steigerwald, 2017).
"""

from typing import Any, NamedTuple

import numpy as np

from selbias.bandits.iv.sums import Sums
from selbias.bandits.iv.two_stage import Fit
from selbias.bandits.shocks import combined_dof
from selbias.checks import Check, note
from selbias.errors import listing
from selbias.intervals import critical_value, weighted_effects
from selbias.linalg import regress

_SMALL_SAMPLE = 100
_AS_GOOD_AS_NORMAL = 50
# Degrees of freedom for each effective row or cluster. Under 1, since residuals also run low.
_DOF_EACH = 0.7
_FEW = 3
THIN = "thin coefficients"


class Support(NamedTuple):
    """By coefficient."""

    variances: np.ndarray
    """The sandwich's, or more. By equation."""
    dof: np.ndarray
    cluster_dof: np.ndarray
    """What the clusters alone allow."""
    is_thin: np.ndarray
    shock_variances: np.ndarray
    """Further to `variances`."""
    shock_dof: np.ndarray


def support(fit: Fit) -> Support:
    powers, variances = fit.scatter.powers, fit.variances
    # A coefficient that only keeps its place has no influence.
    is_idle = powers[:, 2:-1, 0] == 0
    squares, fourths = powers[:, 2:-1].transpose(2, 0, 1) + is_idle
    noise, surprise = _noise(fit, powers[:, -1])
    least, dof = floor_and_dof(variances, squares, fourths, noise, surprise)
    cluster_dof = np.full(dof.shape, np.inf)
    if fit.scatter.cluster_squares is not None:
        clusters = squares**2 / (fit.scatter.cluster_squares[:, 2:-1] + is_idle)
        least, cluster_dof = np.maximum(least, noise * squares / (clusters + 1)), dof_of_clusters(clusters)
    dof = np.minimum(dof, cluster_dof)
    is_thin = (dof < _FEW) | (variances < least)
    dof = np.minimum(np.where(dof < _AS_GOOD_AS_NORMAL, dof, np.inf), _small_groups(fit))
    variances = np.maximum(least, variances) * ~is_idle
    parts = [(fit.variances_of(shock.covariance), shock.dof) for shock in fit.shocks]
    shocks = np.maximum(sum(part for part, _ in parts), -0.9 * variances)
    shock_dof = combined_dof(variances + shocks, parts)
    return Support(
        variances,
        np.minimum(dof, shock_dof).ravel(),
        cluster_dof.ravel(),
        (is_thin & ~fit.open_directions.any(axis=2)).ravel(),
        shocks.ravel(),
        shock_dof.ravel(),
    )


def floor_and_dof(variances: Any, squares: Any, fourths: Any, noise: Any, surprise: Any) -> tuple[Any, Any]:
    """For sums whose influences have these `squares` and `fourths`."""
    rows = squares**2 / fourths
    one_surprise = fourths / squares * surprise
    least = one_surprise * rows / (rows + 2)
    events = np.maximum(variances, least) / one_surprise
    # Under normal noise a surprise is 3 variances, and the count of rows says all there is to say.
    return least, 1 / (1 / (_DOF_EACH * rows + 3) + np.maximum(1 - 3 * noise / surprise, 0) / (events + 0.5))


def dof_of_clusters(effective: Any) -> np.ndarray:
    """One cluster shows nothing of how clusters differ."""
    return np.where(effective < 1.5, 0, _DOF_EACH * (effective - 1) + 0.3)


def _noise(fit: Fit, powers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each equation's mean e², and Σ e⁴ / Σ e², the e² of the rows that carry it: 1 for rare clicks.

    An arm whose rewards show no noise takes those of the others.
    """
    sums, mean, rows = fit.sums, fit.sums.model.reward_mean, fit.rows.clip(1)
    whole = sums.grams[:, -1, -1].sum() / sums.sizes.sum()
    squares, fourths = powers.T
    is_noisy = squares / rows > 1e-16 * whole + 1e-26 * mean**2
    if sums.design.drift and len(rows) > 1:
        # Equal rewards less a drift are no noise.
        grams, covariates = sums.grams[sums.model.free], sums.design.covariates
        with_reward = covariates.T @ grams[..., -1:]
        fitted = (with_reward * regress(covariates.T @ grams @ covariates, with_reward)).sum(axis=(1, 2))
        is_noisy &= fitted < (1 - 1e-9) * grams[:, -1, -1]
    if not is_noisy.any():
        surprise = 4 * whole if whole > 1e-26 * mean**2 else max(mean**2, 1)
        return surprise / rows[:, None], np.full((len(rows), 1), surprise)
    squares, fourths, rows = (
        np.where(is_noisy, values, values[is_noisy].sum())[:, None] for values in (squares, fourths, rows)
    )
    return squares / rows, fourths / squares


def _small_groups(fit: Fit) -> np.ndarray:
    """The sandwich runs low on few rows or clusters. Student's t with half their number makes up for that.

    A small group of rows, such as an arm's exploration, counts by its share of the variance.
    """
    sums, groups = fit.sums, fit.system.groups
    dof, terms = np.full(fit.variances.shape, np.inf), len(sums.design.regressors)
    if min(sums.sizes.tolist()) - terms < _SMALL_SAMPLE:
        influence = fit.system.directions(fit.form.influence @ fit.to_params.mT, len(sums.sizes))
        spare, parts = sums.sizes[groups] - terms, ((influence @ sums.grams) * influence).sum(axis=2)[groups]
        inverse = (((spare < _SMALL_SAMPLE) / np.maximum(spare, 2))[:, None] @ parts)[:, 0]
        np.divide(0.5 * parts.sum(axis=1), inverse, out=dof, where=inverse > 0)
    if (clusters := sums.gauge.clusters) is not None and clusters < _SMALL_SAMPLE:
        dof = np.minimum(dof, max(clusters - 1, 1) / 2)
    return dof


def trials(fit: Fit, rates: np.ndarray, span: float, found: Support) -> np.ndarray:
    """The independent rows that each arm's rate is worth, after Korn and Graubard (1998)."""
    sums = fit.sums
    rows = 1 / (sums.unseen * fit.scatter.powers[:, 2:-1, 0].ravel()).clip(1e-15)
    shows = (rates > 0) & (rates < 1)
    variances = sums.unseen * found.variances.ravel() / span**2
    effects = np.divide(variances * rows, rates * (1 - rates), out=np.ones(len(rows)), where=shows)
    if sums.gauge.clusters is not None:
        effects[~shows] = np.median(effects[shows]) if shows.any() else 1
        effects = effects.clip(1)
    else:
        effects = weighted_effects(effects, rates, rows) if sums.weighted_grams is not None else 1.0
    return rate_trials(
        rates, rows / effects, found.shock_variances / span**2, np.minimum(found.cluster_dof, found.shock_dof)
    )


def rate_trials(rates: np.ndarray, rows: np.ndarray, added: np.ndarray, dof: np.ndarray) -> np.ndarray:
    """What `rows` are worth beside an `added` variance, and with these degrees of freedom."""
    spread = np.maximum(rates * (1 - rates), 0.25 / (rows + 1))
    return (
        (critical_value(0.05) / critical_value(0.05, dof)) ** 2 / (1 / rows + added.clip(0) / spread)
    ).round(9)


def check_support(sums: Sums, found: Support) -> list[Check]:
    thin = [*map(sums.model.coefficient_name, np.flatnonzero(found.is_thin).tolist())]
    message = (
        f"A handful of rows, events or clusters carry {listing(thin, 3)}. Their intervals are widened for "
        "that, so read those and not the standard errors."
    )
    return [note(THIN, "warn", message, len(thin))] if thin else []
