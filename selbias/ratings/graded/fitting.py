"""Fisher scoring for the graded model, with the spreads of its priors."""

from dataclasses import replace

import numpy as np
from scipy import special

from selbias.linalg import diagonals
from selbias.ratings.graded.model import GradedFit
from selbias.ratings.graded.outcomes import Outcomes

# Of the level and of u. They count for two items beside the log's own, so a few items shrink little.
_FIRST_SPREADS = np.array([2.0, 0.2])
_MOST_STEPS, _SPREAD_STEPS = 100, 15
_SIGNS = np.array([[1, 1], [-1, -1], [1, -1], [-1, 1]])


def fit_graded(
    outcomes: Outcomes, grades: np.ndarray, near: GradedFit | None = None, tolerance: float = 1e-2
) -> GradedFit:
    """`near` is a fit to like outcomes, to start from."""
    fit = _start(outcomes, grades) if near is None else _start_near(outcomes, near)
    for step in range(_MOST_STEPS):
        is_settled = near is not None or step > 10
        if not is_settled and (step >= 2 or fit.has_response):
            spreads = _spreads(fit)
            if not (is_settled := bool(np.abs(np.log(spreads / fit.spreads)).max() < 0.05) and step >= 2):
                fit = _with_spreads(fit, spreads)
        own_scores = fit.totals.own[..., -1] - fit.priors[0] * fit.own
        shared_scores = fit.totals.shared[:, -1] - fit.priors[1] * fit.shared
        own, shared = fit.solve(own_scores, shared_scores)
        gain = (own * own_scores).sum() + shared @ shared_scores
        if is_settled and gain < tolerance * max(len(own) / 100, 1):
            fit.converged = True
            break
        for length in 0.5 ** np.arange(12):
            trial = replace(fit, own=fit.own + length * own, shared=fit.shared + length * shared)
            if (np.diff(trial.shared[2 : len(grades) + 1]) > 0).all() and trial.objective > fit.objective:
                fit = trial
                break
        else:
            fit.converged = bool(gain < 1)
            break
    return fit


def _start(outcomes: Outcomes, grades: np.ndarray) -> GradedFit:
    """From the grades' normal scores, with a middling effect of taste."""
    item, grade, count = outcomes.item, outcomes.grade, outcomes.count
    typical = outcomes.typical()
    *counts, unrated = np.bincount(grade, count, len(grades) + 1)
    below = np.cumsum(counts) / sum(counts)
    scores = np.append(special.ndtri(below - np.divide(counts, 2 * sum(counts))), 0)
    rated = grade < len(grades)
    quality = np.bincount(item, count * scores[grade]) / (np.bincount(item, count * rated) + 1)
    shared = np.concatenate(
        [
            [min(1, typical["taste_variance"] ** -0.5), 0],
            special.ndtri(below[:-1]) * np.hypot(1, quality.std()),
        ]
    )
    own = quality[:, None]
    if unrated:
        own = np.column_stack([quality, 0 * quality])
        shared = np.append(shared, np.log(sum(counts) / unrated) * np.eye(len(grades))[0])
    return GradedFit(**typical, grades=grades, own=own, shared=shared, spreads=_FIRST_SPREADS[: own.shape[1]])


def _start_near(outcomes: Outcomes, near: GradedFit) -> GradedFit:
    outcomes = replace(outcomes, blur=near.outcomes.blur)
    fit = replace(near, **outcomes.typical(), shared=near.shared.copy(), converged=False)
    fit.shared[0] *= np.sqrt(near.taste_variance / fit.taste_variance)
    return fit


def _spreads(fit: GradedFit) -> np.ndarray:
    """By Fellner and Schall's update: the effects' sum of squares over their effective number.

    It is slow to settle, so it is repeated on the likelihood's quadratic, which takes no pass over the rows.
    """
    size, spreads = fit.own.shape[1], fit.spreads
    information = fit.totals.own[..., :size]
    evidence = fit.totals.own[..., -1:] + information @ fit.own[..., None]
    for _ in range(_SPREAD_STEPS):
        covariance = np.linalg.inv(information + np.diag(spreads**-2))
        squares = ((covariance @ evidence)[..., 0] ** 2).sum(axis=0) + 2 * _FIRST_SPREADS[:size] ** 2
        spreads = np.sqrt(squares / ((1 - diagonals(covariance) / spreads**2).sum(axis=0) + 2))
    return spreads


def _with_spreads(old: GradedFit, spreads: np.ndarray) -> GradedFit:
    fit = replace(old, spreads=spreads)
    fit.totals = old.totals
    if not old.has_response:
        return fit
    # Held at their best values, the item effects would pull ρ to wherever they look small. So each item's
    # doubt is spread over its rows, which averages the likelihood over it at no cost (a variational fit).
    item, sizes = old.outcomes.item, np.bincount(old.outcomes.item)
    place = np.arange(len(item)) - (sizes.cumsum() - sizes)[item]
    signs = _SIGNS[place % 4] * (place < sizes[item] // 2 * 2)[:, None]
    blur = (np.linalg.cholesky(fit.own_covariance)[item] @ signs[..., None])[..., 0]
    # That pull is only as strong as the items' own part in the prior's spread, so the cure must be no more.
    squares = (fit.own**2).sum(axis=0)
    blur *= np.sqrt(squares / (squares + 2 * _FIRST_SPREADS**2))
    return replace(fit, outcomes=replace(old.outcomes, blur=blur))
