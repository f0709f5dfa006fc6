"""Beliefs under a prior whose shape is learned from the items (Efron, 2016).

Real qualities have a ceiling, or a long tail. A normal prior then puts thin items too high, or too low.

    log prior(η) = a penalised spline of η + γ · η · log count
    log likelihood(η) = total · η − weight · A(η)

η is the quality and A is η² / 2. On a bounded scale η is the log-odds of the place on it and A is
log(1 + exp η), as for `total` events in `weight` trials.

γ lets popular items differ from thin ones. That is right where a ranker knew their qualities. Where it
followed their ratings, γ must be 0, or it would use those twice. A log does not say which, so the beliefs
span both.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from selbias.parallel import THREADS, in_parallel
from selbias.results.leaderboard.evidence import Beliefs, Evidence
from selbias.results.leaderboard.normal_prior import Priors

# In items measured without error.
_SHOWS_A_SHAPE = 100
_GRID, _KNOTS, _ROUGHNESS = 72, 20, 0.03
# The prior is fitted to this many items, and to all those at either end, on which the leaders depend.
_SAMPLE, _AT_AN_END = 4000, 500
_ITEMS_AT_ONCE, _MOST_STEPS = 4096, 50
# What γ must move the average item's prior to matter, in standard deviations of the qualities.
_LEAST_SHIFT = 0.05
# Each posterior is kept as its quantiles at these normal scores.
_SCORES = np.linspace(-3.5, 3.5, 15)


class _Likelihood(NamedTuple):
    """On the scale of 0 to 1, or else in standard deviations of the qualities about their mean."""

    totals: np.ndarray
    weights: np.ndarray
    mean: float
    prior_weight: float
    """With the `mean`, that of the conjugate prior which has the qualities' variance."""
    is_bounded: bool

    @property
    def worth(self) -> np.ndarray:
        """What each item says of the prior's shape, against one that is measured without error."""
        return (self.weights / (self.weights + self.prior_weight)) ** 2

    @property
    def shrunk(self) -> np.ndarray:
        """Under the conjugate prior."""
        return (self.totals + self.mean * self.prior_weight) / (self.weights + self.prior_weight)


class _Grid(NamedTuple):
    """Values of η, which lie closest where the items do."""

    steps: np.ndarray
    """Evenly spaced, and about in standard deviations of the qualities near their mean."""
    etas: np.ndarray
    resolved: np.ndarray
    """By item, the share of its weight that so coarse a grid can show."""


def beliefs(evidence: Evidence) -> Beliefs | None:
    """None unless the items can show a shape."""
    if len(evidence.estimates) < _SHOWS_A_SHAPE or not evidence.shows_noise:
        return None
    variances = evidence.variances if evidence.is_shrunk else evidence.steadied_variances()
    if evidence.is_shrunk:
        mean, variance = evidence.estimates.mean(), evidence.estimates.var() + variances.mean()
    else:
        some = slice(None, None, len(variances) // (4 * _SAMPLE) + 1)
        priors = Priors.of(evidence.estimates[some], variances[some])
        mean, variance = priors.chances @ priors.means, priors.chances @ priors.spreads**2
    if not (variance > 0 and variances.min() > 0 and np.isfinite(evidence.variances).all()):
        return None
    is_bounded = bool(np.isfinite(evidence.span))
    origin, unit = (evidence.scale[0], evidence.span) if is_bounded else (mean, np.sqrt(variance))
    on_unit = evidence._replace(estimates=(evidence.estimates - origin) / unit, variances=variances / unit**2)
    likelihood = _likelihood(on_unit, (mean - origin) / unit, variance / unit**2)
    if likelihood.worth.sum() < _SHOWS_A_SHAPE:
        return None

    means, table = _posteriors(likelihood, evidence.counts)
    table = origin + unit * table

    def quantiles(scores: np.ndarray) -> np.ndarray:
        places = (scores - _SCORES[0]) / (_SCORES[1] - _SCORES[0])
        below = places.astype(np.intp).clip(0, len(_SCORES) - 2)
        low, high = (np.take_along_axis(table, below + step, axis=0) for step in (0, 1))
        return low + (places - below) * (high - low)

    return Beliefs(origin + unit * means, quantiles, quantiles)


def _likelihood(evidence: Evidence, mean: float, variance: float) -> _Likelihood:
    """`mean` and `variance` are the qualities'. An estimator that shrinks has its own prior taken out."""
    estimates, is_bounded = evidence.estimates, bool(np.isfinite(evidence.span))
    # A row's noise, in the units of a weight.
    noise = max(mean * (1 - mean) - variance, 0.05 * variance) if is_bounded else 1.0
    weights, prior_weight = noise / evidence.variances, noise / variance
    if not evidence.is_shrunk:
        return _Likelihood(estimates * weights, weights, mean, prior_weight, is_bounded)
    if len(evidence.trials):
        weights = estimates * (1 - estimates) / evidence.variances - 1
    weights = (weights - prior_weight).clip(0.05 * prior_weight)
    totals = estimates * (weights + prior_weight) - mean * prior_weight
    return _Likelihood(totals, weights, mean, prior_weight, is_bounded)


def _grid(likelihood: _Likelihood) -> _Grid:
    _, weights, centre, prior_weight, is_bounded = likelihood
    etas = likelihood.shrunk
    errors, spread = (weights + prior_weight) ** -0.5, prior_weight**-0.5
    if is_bounded:
        places, centre = etas.clip(1e-9, 1 - 1e-9), float(np.clip(centre, 1e-9, 1 - 1e-9))
        spread = min(spread / np.sqrt(centre * (1 - centre)), 3)
        errors = (errors / np.sqrt(places * (1 - places))).clip(max=spread)
        etas, centre = special.logit(places), special.logit(centre)
    lowest, highest = np.arcsinh(
        (np.array([(etas - 4 * errors).min(), (etas + 4 * errors).max()]) - centre) / spread / 2
    )
    steps = 2 * np.linspace(lowest, highest, _GRID)
    points = centre + 2 * spread * np.sinh(steps / 2)
    return _Grid(
        steps, points, (1.25 * errors / np.interp(etas, points, np.gradient(points))).clip(max=1) ** 2
    )


def _posteriors(likelihood: _Likelihood, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each item's mean, and its quantiles at the `_SCORES`."""
    grid, (sample, stands_for) = _grid(likelihood), _sample(likelihood.shrunk)
    popularity, group = np.unique(np.log2(counts.clip(1)).round(), return_inverse=True)
    popularity = (popularity - popularity[group].mean()) / (popularity[group].std() or 1)
    # The likelihood is only approximate for a few grades, so it counts for less where items are thin.
    # All items count alike, or the prior would be that of the popular ones.
    emphasis, logs = stands_for * likelihood.worth.mean(), _on_grid(likelihood, grid, sample)
    alike, by_count = (
        _fit_prior(grid, logs, emphasis, own, group[sample]) for own in (0 * popularity, popularity)
    )
    means, table = _under(alike, group, likelihood, grid)
    if np.abs((np.exp(by_count) - np.exp(alike)) @ grid.steps)[group].mean() < _LEAST_SHIFT:
        return means, table
    other_means, other = _under(by_count, group, likelihood, grid)
    outward = np.sign(_SCORES)[:, None] * np.abs(table - other)
    return (means + other_means) / 2, (table + other + outward) / 2


def _on_grid(likelihood: _Likelihood, grid: _Grid, items: np.ndarray | slice) -> np.ndarray:
    """The log likelihood by item and point."""
    etas, share = grid.etas, grid.resolved[items, None]
    terms = np.array([etas, -np.logaddexp(0, etas) if likelihood.is_bounded else -(etas**2) / 2])
    return share * np.column_stack([likelihood.totals[items], likelihood.weights[items]]) @ terms


def _under(
    log_priors: np.ndarray, group: np.ndarray, likelihood: _Likelihood, grid: _Grid
) -> tuple[np.ndarray, np.ndarray]:
    values, share = special.expit(grid.etas) if likelihood.is_bounded else grid.etas, grid.resolved
    edges = np.interp(np.arange(_GRID + 1) - 0.5, np.arange(_GRID), values)

    def summarise(start: int) -> tuple[np.ndarray, np.ndarray]:
        some = slice(start, start + _ITEMS_AT_ONCE)
        chances = special.softmax(_on_grid(likelihood, grid, some) + log_priors[group[some]], axis=1)
        return chances @ values, _quantiles(chances, edges)

    parts = in_parallel(summarise, range(0, len(group), _ITEMS_AT_ONCE), THREADS)
    means, table = map(np.hstack, zip(*parts, strict=True))
    # The less of an item's weight the grid shows, the nearer its posterior is to its own likelihood.
    own = likelihood.totals / likelihood.weights
    noise = likelihood.shrunk * (1 - likelihood.shrunk) if likelihood.is_bounded else 1.0
    errors, narrowed = np.sqrt(np.abs(noise) / likelihood.weights), share * means + (1 - share) * own
    return narrowed, narrowed + (table - means) * share**1.5 + np.outer(_SCORES, (1 - share) * errors)


def _sample(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Items from all along the `values`, and how many each stands for."""
    order = values.argsort(kind="stable")
    if len(order) <= _SAMPLE + 2 * _AT_AN_END:
        return order, np.ones(len(order))
    lowest, middle, highest = np.split(order, [_AT_AN_END, -_AT_AN_END])
    each = len(middle) / _SAMPLE
    picked = middle[((np.arange(_SAMPLE) + 0.5) * each).astype(np.intp)]
    return np.concatenate([lowest, highest, picked]), np.repeat([1, each], [2 * _AT_AN_END, _SAMPLE])


def _fit_prior(
    grid: _Grid,
    log_likelihoods: np.ndarray,
    emphasis: np.ndarray,
    popularity: np.ndarray,
    group: np.ndarray,
) -> np.ndarray:
    """The log prior by group of popularity and point of the grid, by scoring. It starts as a normal."""
    knots = np.linspace(grid.steps[0], grid.steps[-1], _KNOTS)
    gap, standard = knots[1] - knots[0], 2 * np.sinh(grid.steps / 2)
    bumps = np.exp(-(((grid.steps[:, None] - knots) / gap) ** 2))
    basis = np.column_stack(
        [bumps / bumps.sum(axis=1, keepdims=True), standard, -(standard**2) / 2, grid.steps]
    )
    bends = np.diff(np.eye(_KNOTS, _KNOTS + 3), 2, axis=0)
    penalty = _ROUGHNESS / gap**3 * bends.T @ bends + np.diag([1e-3] * (_KNOTS + 2) + [1])
    log_cells = np.log(np.gradient(grid.etas))

    def evaluate(coefficients: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        shape = basis[:, :-1] @ coefficients[:-1] + log_cells
        log_priors = special.log_softmax(shape + coefficients[-1] * np.outer(popularity, grid.steps), axis=1)
        joint = log_likelihoods + log_priors[group]
        chances = np.exp(joint - (peaks := joint.max(axis=1, keepdims=True)))
        totals = chances.sum(axis=1, keepdims=True)
        objective = emphasis @ (peaks + np.log(totals)).ravel() - coefficients @ penalty @ coefficients / 2
        return objective, log_priors, chances / totals

    coefficients = np.eye(_KNOTS + 3)[-2]
    objective, log_priors, chances = evaluate(coefficients)
    for _ in range(_MOST_STEPS):
        scores = chances @ basis - (np.exp(log_priors) @ basis)[group]
        scores[:, -1] *= popularity[group]
        gradient = emphasis @ scores - penalty @ coefficients
        step = np.linalg.solve(scores.T * emphasis @ scores + penalty, gradient)
        if gradient @ step < 0.05:
            break
        for length in 0.5 ** np.arange(12):
            if (trial := evaluate(coefficients + length * step))[0] > objective:
                coefficients, (objective, log_priors, chances) = coefficients + length * step, trial
                break
        else:
            break
    return log_priors


def _quantiles(chances: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """By score and row, with each chance spread evenly between its `edges`."""
    # Each row's distribution function continues that of the row before, so one search serves them all.
    below, rows = np.append(0, chances.cumsum()), np.arange(len(chances))[:, None]
    places = np.interp(rows + special.ndtr(_SCORES), below, np.arange(len(below))) - rows * _GRID
    return np.interp(places, np.arange(_GRID + 1), edges).T
