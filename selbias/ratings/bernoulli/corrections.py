"""From who liked what to each item's quality: by a straight line, or through the graded model."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from selbias.checks import Check, check_converged
from selbias.intervals import trials_for
from selbias.linalg import leading_columns
from selbias.logs.grades import grade_table
from selbias.logs.moments import pooled
from selbias.ratings.bernoulli.likes import Likes
from selbias.ratings.bernoulli.rank_gap import FEEDBACK_FACTOR, Bonus, Gap
from selbias.ratings.graded.fitting import fit_graded
from selbias.ratings.graded.misfit import misfit
from selbias.ratings.graded.outcomes import Mixture, Outcomes
from selbias.ratings.means import Means, item_means
from selbias.ratings.scale import bend, check_bend
from selbias.results.shared_errors import SharedErrors

# A larger error in the chance of a like has failed a check already.
_MOST_ERROR = 0.3


class Corrected(NamedTuple):
    quality: Means
    naive: np.ndarray
    shared: SharedErrors
    noise: np.ndarray
    """The standard errors, without any doubt about the model."""
    bias_variances: np.ndarray
    bonus: float
    checks: list[Check]
    trials: np.ndarray


def by_line(likes: Likes, gap: Gap, bonus: Bonus) -> Corrected:
    """Each item's mean of rating − bonus × chance of a like."""
    sums = likes.log
    moments = pooled(*sums.moments.swapaxes(0, 1))
    counts, naive, liked = moments[:, 0].T
    quality = item_means(moments, 1, -bonus.value, step=sums.grades.step)

    # All items share three errors: the bonus's, p's, and that of a straight line through grades.
    # An estimated bonus makes each correction gap / (1 − c) less a known share of the gap.
    from_p = (
        np.full((len(counts), 1), likes.top_error / gap.values[1]) if bonus.is_estimated else likes.loadings
    )
    from_correction = (liked * bonus.error) ** 2 + bonus.value**2 * (from_p**2).sum(axis=1)
    below = sums.moments[:, 0, 0]
    by_fans = np.where(below[:, 0] > 0, below[:, 1], naive + bonus.value * (1 - liked))
    shifts = liked * bend(sums.grades, counts, by_fans, np.full(len(counts), bonus.value), gap.weights, way=1)
    noise = np.sqrt(quality.variances + from_correction)

    # The ranks that make an item's mean chance of a like also have their share in the estimate of p.
    liked_errors, p_errors = np.sqrt(moments[:, 2, 2]) / counts, np.linalg.norm(likes.loadings, axis=1)
    from_both = 2 * np.sqrt(counts / counts.sum()) * p_errors.clip(max=1) * liked_errors
    return Corrected(
        quality.widened(from_correction + shifts**2),
        naive.copy(),
        SharedErrors.of(liked * bonus.error, bonus.value * leading_columns(from_p), shifts),
        noise,
        bonus.value**2 * (liked_errors**2 + from_both) + from_correction + shifts**2,
        float(bonus.value),
        check_bend(shifts, noise),
        np.empty(0),
    )


def by_grades(likes: Likes) -> Corrected:
    """Each item's expected grade at θ = 0, where θ is 1 with the chance of a like."""
    sums = likes.log
    grades, table = grade_table(sums.others["grades"], sums.items)
    item, at_top, grade = table.nonzero()
    counts, liked = table.sum(axis=(1, 2)), sums.moments[item, at_top, 0, 2]
    outcomes = Outcomes(item, grade, table[item, at_top, grade], _two_points(liked), np.zeros(len(item)))
    fit = fit_graded(outcomes, grades)
    plain, by_fans = (fit.expected(_two_points(np.full(1, chance))) for chance in (0, 1))

    # The error in p moves the top choices' chance of a like, and the fit follows by one scoring step.
    from_p, tops = [], table[:, 1].sum(axis=1).clip(1)
    for errors in leading_columns(likes.loadings.clip(-_MOST_ERROR, _MOST_ERROR), 8).T:
        nudge = 1e-4 * at_top * (errors * counts / tops)[item]
        moved = replace(fit, outcomes=replace(outcomes, tastes=_two_points(liked + nudge))).totals
        own, shared = fit.solve(
            (moved.own - fit.totals.own)[..., -1], (moved.shared - fit.totals.shared)[:, -1]
        )
        from_p.append(1e4 * (plain.slopes * (own + fit.pull @ shared)[:, 0] + plain.loadings @ shared))
    (scatter, share, fit_check), naive = misfit(fit), table.sum(axis=1) @ grades / counts
    from_model = plain.loadings @ np.linalg.cholesky(fit.shared_covariance * scatter) * FEEDBACK_FACTOR
    loadings = np.column_stack([from_model, *from_p, share * (naive - plain.values)])
    shared_variances = (loadings**2).sum(axis=1)
    variances, dof = scatter * plain.own_variances + shared_variances, np.full(len(counts), np.inf)

    bias_noise = fit.influence(plain).own - (grades[grade] - naive[item]) / counts[item]
    return Corrected(
        Means(counts.astype(np.int64), plain.values, variances, dof),
        naive,
        SharedErrors.of(loadings),
        np.sqrt(variances),
        np.bincount(item, outcomes.count * bias_noise**2) + shared_variances,
        float((by_fans.values - plain.values).mean()),
        [fit_check, *check_converged(fit.converged, "The graded model", 'Try scale="continuous".')],
        trials_for(plain.values, variances, dof, sums.grades.known_scale),
    )


def _two_points(liked: np.ndarray) -> Mixture:
    return Mixture(np.array([1 - liked, liked]), np.array([[0.0], [1.0]]), np.zeros((2, 1)))
