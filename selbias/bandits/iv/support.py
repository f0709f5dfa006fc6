"""How much of the log each coefficient rests on, and what the sandwich misses when that is little.

A coefficient's error is Σ w e, over rows with influence w and noise e, and the sandwich estimates its
variance by Σ w² e². That fails when a few rows carry the influence, since the fit passes through them,
and when a few rows carry the noise, as with rare clicks, since there may have been none. So the variance
is at least what one surprising row would give it, and Student's t counts the rows, events and clusters
that are really there (after Satterthwaite, and Carter, Schnepel and Steigerwald, 2017).
"""

from typing import NamedTuple

import numpy as np

from selbias.bandits.iv.sums import Sums
from selbias.bandits.iv.two_stage import Fit
from selbias.checks import Check, note
from selbias.errors import listing
from selbias.intervals import critical_value

_SMALL_SAMPLE = 100
_AS_GOOD_AS_NORMAL = 50
# Degrees of freedom for each effective row or cluster. Under 1, since residuals also run low.
_DOF_EACH = 0.7
_FEW = 3


class Support(NamedTuple):
    """By coefficient."""

    variances: np.ndarray
    """The sandwich's, or more. By equation."""
    dof: np.ndarray
    cluster_dof: np.ndarray
    """What the clusters alone allow."""
    is_thin: np.ndarray


def support(fit: Fit) -> Support:
    powers, variances = fit.scatter.powers, fit.variances
    squares, fourths = powers[:, 2:-1].transpose(2, 0, 1)
    noise, surprise = _noise(fit.sums, fit.rows, powers[:, -1])
    rows = squares**2 / fourths
    one_surprise = fourths / squares * surprise
    least = one_surprise * rows / (rows + 2)
    events = np.maximum(variances, least) / one_surprise
    # Under normal noise a surprise is 3 variances, and the count of rows says all there is to say.
    dof = 1 / (1 / (_DOF_EACH * rows + 3) + (1 - 3 * noise / surprise).clip(0) / (events + 0.5))
    cluster_dof = np.full(dof.shape, np.inf)
    if fit.scatter.cluster_squares is not None:
        clusters = squares**2 / fit.scatter.cluster_squares[:, 2:-1]
        least = np.maximum(least, noise * squares / (clusters + 1))
        # One cluster shows nothing of how clusters differ.
        cluster_dof = np.where(clusters < 1.5, 0, _DOF_EACH * (clusters - 1) + 0.3)
    dof = np.minimum(dof, cluster_dof)
    is_thin = (dof < _FEW) | (variances < least)
    dof = np.minimum(np.where(dof < _AS_GOOD_AS_NORMAL, dof, np.inf), _small_groups(fit))
    return Support(np.maximum(least, variances), dof.ravel(), cluster_dof.ravel(), is_thin.ravel())


def _noise(sums: Sums, rows: np.ndarray, powers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each equation's mean e², and Σ e⁴ / Σ e², the e² of the rows that carry it: 1 for rare clicks.

    An arm whose rewards show no noise takes those of the others.
    """
    mean = sums.model.reward_mean
    whole = sums.grams[:, -1, -1].sum() / sums.sizes.sum()
    squares, fourths = powers.T
    is_noisy = squares / rows > 1e-16 * whole + 1e-26 * mean**2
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


def trials(sums: Sums, rates: np.ndarray, variances: np.ndarray, found: Support) -> np.ndarray:
    """The independent rows that each arm's rate is worth, after Korn and Graubard (1998)."""
    rows = sums.sizes[sums.model.free] * 1.0
    if sums.gauge.clusters is None:
        return rows
    shows = (rates > 0) & (rates < 1)
    effects = np.divide(variances * rows, rates * (1 - rates), out=np.ones(len(rows)), where=shows)
    effects[~shows] = np.median(effects[shows]) if shows.any() else 1
    return rows / effects.clip(1) * (critical_value(0.05) / critical_value(0.05, found.cluster_dof)) ** 2


def check_support(sums: Sums, found: Support) -> list[Check]:
    model, terms = sums.model, len(sums.model.terms)
    thin = [
        f"{model.arms[model.free[position // terms]]}: " * (model.arms != [None])
        + model.terms[position % terms]
        for position in np.flatnonzero(found.is_thin).tolist()
    ]
    message = (
        f"A handful of rows, events or clusters carry {listing(thin, 3)}. Their intervals are widened for "
        "that, so read those and not the standard errors."
    )
    return [note("thin coefficients", "warn", message, len(thin))] if thin else []
