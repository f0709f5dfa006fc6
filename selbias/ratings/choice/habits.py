"""Two departures from plain normal tastes, each fitted only where the log shows it.

People may skim: after position k they stop with the chance logistic(a + b log k). And the spread of tastes
may differ by item, with a normal prior on its log whose variance is estimated. The prior's mean follows the
spread of the item's ratings, as far as the choices bear that out. Both are fitted by scoring, in turn with
Newton's steps on the index.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import special

from selbias.checks import chi2_tail
from selbias.ratings.choice.control_function import Ratings
from selbias.ratings.choice.families import STANDARD_DEVIATION, Habits, spread_scores
from selbias.ratings.choice.model import PENALTY_RANGE, ChoiceFit

_MOST_STEPS = 40
_FEWEST_PICKS = 30
# A false alarm costs little, since the spreads are then shrunk almost to one.
_SPREAD_LEVEL = 0.02
_SPREAD_RANGE = 0.02, 0.5
# The prior standard deviation of the slope of log σ on a trait.
_TRAIT_PRIOR = 2.0
_FIRST_STOPS = np.array([-1.5, 0.0])
_MOST_DEPTHS = 200
# In log-likelihood, for two parameters.
_SKIMMING_COST = 7.0
_TO_NORMAL = (STANDARD_DEVIATION["gumbel"] / STANDARD_DEVIATION["normal"]) ** 2


class SpreadTest(NamedTuple):
    """Each item has a score test. Their scatter beyond chance is DerSimonian and Laird's estimate."""

    statistic: float
    dof: int
    per_variance: float
    trend: float
    """The z of the items' spreads rising with a trait. Among few items, it shows before their scatter."""

    @property
    def spread(self) -> float:
        """The standard deviation of log σ between items."""
        return float(np.sqrt(max(self.statistic - self.dof, 0) / self.per_variance))

    @classmethod
    def of(cls, fit: ChoiceFit, trait: np.ndarray | None = None) -> "SpreadTest":
        alternatives = fit.alternatives
        picks = alternatives.by_item(np.bincount(alternatives.taken, minlength=len(fit.at.gradient)))
        (own_total, total), (own_squares, shared, squares) = (
            part[:, picks >= _FEWEST_PICKS] for part in _by_item(fit)
        )
        # Whatever the item's constant can mimic is no evidence.
        overlap = shared / own_squares.clip(1e-12)
        total, information = total - overlap * own_total, (squares - overlap * shared).clip(1e-12)
        whole = max(information.sum(), 1e-12)
        statistic = (total**2 / information).sum() - total.sum() ** 2 / whole
        trait = np.zeros(len(total)) if trait is None else trait[picks >= _FEWEST_PICKS]
        trait = trait - information @ trait / whole
        trend = trait @ total / np.sqrt(max(information @ trait**2, 1e-12))
        return cls(statistic, len(total) - 1, max(whole - information @ information / whole, 1e-12), trend)


def with_habits(plain: ChoiceFit, ratings: Ratings, tunes_penalty: bool) -> ChoiceFit:
    fit, depths, traits = plain, plain.alternatives.depths, _traits(ratings)
    if plain.uses_position and len(depths) and depths.max() < _MOST_DEPTHS:
        unshifted = np.zeros(len(fit.coefficients))
        unshifted[-fit.alternatives.positions :] = -fit.coefficients[-fit.alternatives.positions :]
        start = replace(plain, uses_position=False, habit_cost=_SKIMMING_COST)
        skimming = _fit(
            start.moved(unshifted, Habits(stops=_stops(_FIRST_STOPS, depths))),
            traits,
            0.0,
            tunes_penalty,
            plain.evidence,
        )
        fit = skimming if skimming.converged and skimming.evidence > plain.evidence else plain
    # In grades, the part of the ratings' spread that their mean does not explain.
    test = SpreadTest.of(fit, traits[:, 0] - traits[:, 1:] @ np.linalg.lstsq(traits[:, 1:], traits[:, 0])[0])
    if min(chi2_tail(test.statistic, test.dof), special.ndtr(-test.trend)) < _SPREAD_LEVEL:
        habits = fit.habits._replace(log_spreads=np.zeros(fit.alternatives.items))
        uneven = _fit(
            replace(fit, habits=habits), traits, float(np.clip(test.spread, *_SPREAD_RANGE)), tunes_penalty
        )
        fit = uneven if uneven.converged else fit
    return fit


def _traits(ratings: Ratings) -> np.ndarray:
    """The log spread of each item's ratings; and their mean, since a scale's end squeezes that spread."""
    squares, traits = ratings.within(ratings.values) ** 2, np.zeros((len(ratings.slates.items), 2))
    typical, weights = max(squares.mean(), 1e-300), ratings.counts / (ratings.counts + _FEWEST_PICKS)
    spreads = np.log(1 + weights * (ratings.means(squares) / typical - 1)) / 2
    both = np.array([spreads, weights * ratings.means(ratings.values) / np.sqrt(typical) / 5])
    traits[ratings.estimated] = (both - np.average(both, axis=1, weights=ratings.counts)[:, None]).T
    return traits[:, : 1 + (ratings.grades.values is not None)]


def _fit(
    fit: ChoiceFit, traits: np.ndarray, spread: float, tunes_penalty: bool, to_beat: float = -np.inf
) -> ChoiceFit:
    for step in range(_MOST_STEPS):
        (logs, stops), change, gain = fit.habits, np.zeros(len(fit.coefficients)), 0.0
        if len(stops):
            stops, gain = _next_stops(fit)
        if len(logs):
            fit, spread, change[: len(logs)], moves, more = _next_spreads(fit, traits, spread, tunes_penalty)
            logs, gain = logs + moves, gain + more
        fit = fit.moved(change, Habits(logs, stops))
        gradient = fit.gradient
        change, _ = fit.solve(gradient, 1e-2)
        fit, gain = fit.moved(change / max(np.abs(change).max(), 1)), gain + gradient @ change
        if gain < 0.05 * max(len(logs) / 25, 1):
            return replace(fit, converged=True)
        if step > 3 and fit.evidence + 20 * gain < to_beat:
            break
    return replace(fit, converged=False)


def _stops(line: np.ndarray, depths: np.ndarray) -> np.ndarray:
    return special.expit(line[0] + line[1] * np.log1p(np.arange(depths.max() + 1))).clip(1e-6, 0.95)


def _next_stops(fit: ChoiceFit) -> tuple[np.ndarray, float]:
    """A visit's score for the stop after k is P(it read just k) less the stop's chance times P(it read k)."""
    alternatives, stops, depths = fit.alternatives, fit.habits.stops, fit.alternatives.depths
    terms = np.array([np.ones(len(stops)), np.log1p(np.arange(len(stops)))])
    sizes = np.diff(alternatives.starts)
    order = np.argsort(np.arange(len(sizes)).repeat(sizes) * len(stops) + depths, kind="stable")
    depth, read = depths[order], fit.at.read[order]
    # Those who end between one slot and the next passed all the stops before the first, and not all before
    # the next.
    passed = np.pad(np.cumsum(-stops * terms, axis=1), [(0, 0), (1, 0)])[:, :-1]
    reach = np.append(1, np.cumprod(1 - stops))[:-1]
    after, is_last = np.roll(depth, -1), np.zeros(len(depth), bool)
    is_last[alternatives.starts[1:] - 1] = True
    beyond = np.where(is_last, 0, reach[after])
    ends = read - np.where(is_last, 0, np.roll(read, -1))
    ends = np.divide(ends, reach[depth] - beyond, out=np.zeros(len(ends)), where=reach[depth] > beyond)
    scores = np.array(
        [alternatives.by_visit(ends * (reach[depth] * own[depth] - beyond * own[after])) for own in passed]
    )
    total = scores.sum(axis=1)
    change = np.linalg.solve(scores @ scores.T + 0.1 * np.eye(2), total)
    line = np.linalg.lstsq(terms.T, special.logit(stops))[0] + change / max(np.abs(change).max(), 1)
    return _stops(line, depths), float(total @ change)


def _by_item(fit: ChoiceFit) -> tuple[np.ndarray, np.ndarray]:
    """The scores for each item's constant and log σ, and their three sums of products."""
    own, by_spread = fit.at.gradient, spread_scores(fit.family, fit.alternatives.taken, fit.at)
    sums = [
        fit.alternatives.by_item(part) for part in (own, by_spread, own**2, own * by_spread, by_spread**2)
    ]
    return np.array(sums[:2]), np.array(sums[2:])


def _next_spreads(
    fit: ChoiceFit, traits: np.ndarray, spread: float, tunes_penalty: bool
) -> tuple[ChoiceFit, float, np.ndarray, np.ndarray, float]:
    """The fit with retuned priors, the new `spread`, the changes to constants and logs, and their gain.

    An item's constant and its spread can mimic each other, so they move together, and so do their priors.
    """
    (by_constant, by_log), (first, shared, second) = _by_item(fit)
    constants, logs, ridge = fit.coefficients[: len(first)], fit.habits.log_spreads, fit.ridge[0]
    for _ in range(50):
        overlap, gradient = shared / (first + ridge), by_constant - ridge * constants
        information = (second - overlap * shared).clip(1e-9)
        seen, kept = information * logs + by_log - overlap * gradient, 1 / (1 + spread**2 * information)
        covariance = np.linalg.inv(
            (traits.T * information * kept) @ traits + np.eye(traits.shape[1]) / _TRAIT_PRIOR**2
        )
        means = traits @ covariance @ traits.T.dot(seen * kept)
        moves = kept * (spread**2 * seen + means) - logs
        variances = kept * spread**2 + kept**2 * (traits @ covariance * traits).sum(axis=1)
        changes = gradient / (first + ridge) - overlap * moves
        # Fellner and Schall's update.
        last, free = (spread, ridge), (1 - ridge / (first + ridge) - ridge * overlap**2 * variances).sum()
        unexplained = np.sum((logs + moves - means) ** 2) / max((1 - variances / spread**2).sum(), 0.5)
        spread = float(np.clip(np.sqrt(unexplained), *_SPREAD_RANGE))
        if tunes_penalty:
            ridge = (
                np.clip(free / max(np.sum((constants + changes) ** 2), 1e-9) / _TO_NORMAL, *PENALTY_RANGE)
                * _TO_NORMAL
            )
        if np.allclose(last, (spread, ridge), rtol=0.01, atol=0):
            break
    # The prior's own spread is uncertain too, if few items show it (Morris, 1983).
    shown = max(((1 - kept) ** 2).sum() - traits.shape[1], 2)
    variances = variances + 2 / shown * (kept * (1 - kept) * (seen / information - means)) ** 2
    # Spreads that all grow alike are only a change of unit.
    common = np.average(logs + moves, weights=information + 1)
    moves, changes = moves - common, changes + overlap * common
    # By Occam's factor, each spread costs the log of how far the rows narrow its prior.
    cost = (np.sum((logs + moves - means) ** 2) / spread**2 - np.log(kept).sum() + 4 * traits.shape[1]) / 2
    fit = replace(
        fit,
        penalty=ridge / _TO_NORMAL if tunes_penalty else fit.penalty,
        spread_errors=np.sqrt(variances),
        habit_cost=cost + _SKIMMING_COST * bool(len(fit.habits.stops)),
    )
    shorter = np.abs(moves / 0.3).clip(1)
    return fit, spread, changes / shorter, moves / shorter, float(information @ moves**2)
