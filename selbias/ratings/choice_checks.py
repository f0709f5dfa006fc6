"""Whether a slate log supports the correction for continuous tastes."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import special

from selbias.checks import WARN_LEVEL, Check, chi2_tail, has_power, judge, note, two_sided
from selbias.ratings.choice_families import spread_scores
from selbias.ratings.choice_model import ChoiceFit
from selbias.ratings.control_function import ControlFunction
from selbias.ratings.item_p import ItemLaw
from selbias.ratings.rank_law import chance_liked
from selbias.ratings.reach import read_visits

CONTINUOUS = "tastes are continuous"
# In log-likelihood: odds of 400 to 1.
_DECISIVE = 6
_FEWEST_PICKS = 100
# A chooser's expected taste grows as σ² / √(σ² + s²), where s is the spread of the best rival's appeal.
_LIFT_ELASTICITY = 1.4
# Tests of the family are weak, and a false alarm costs only width.
_DEPARTURE_LEVEL = 0.05


class Doubts(NamedTuple):
    """Errors of the model itself, which the intervals carry beside the noise."""

    level: float
    """Moves all items alike."""
    shifts: np.ndarray
    """One error, which moves each item by its own amount."""
    own_variances: np.ndarray
    """Of errors that are independent between items."""

    @property
    def variances(self) -> np.ndarray:
        return self.level**2 + self.shifts**2 + self.own_variances

    @property
    def level_variance(self) -> float:
        return self.level**2 + self.shifts.mean() ** 2 + self.own_variances.mean() / len(self.shifts)

    @property
    def difference_variances(self) -> np.ndarray:
        own, count = self.own_variances, len(self.shifts)
        return (self.shifts - self.shifts.mean()) ** 2 + own + (own.mean() - 2 * own) / count

    def added_to(self, difference_covariance: np.ndarray) -> np.ndarray:
        if not difference_covariance.size:
            return difference_covariance
        centring = np.eye(len(self.shifts)) - 1 / len(self.shifts)
        doubts = np.outer(self.shifts, self.shifts) + np.diag(self.own_variances)
        return difference_covariance + centring @ doubts @ centring


def check_identified(control: ControlFunction, level_error: float) -> Check:
    name, ratings = "correction is identified", control.ratings
    variation = ratings.within(control.taste).std()
    noise = control.regression.residuals.std()
    # Noise in the choice step alone gives m a sum of squares of a few units.
    too_steady = variation < 0.05 and len(ratings.values) * variation**2 < 30
    if not control.restricted and (too_steady or not control.regression.influence[:, 0].any()):
        message = (
            "Each item faces much the same rivals in every visit, so the log "
            "cannot tell how far taste lifts its ratings. "
            "Vary the slates, or, if scores are in rating units and are all "
            'that users know, pass score_units="rating".'
        )
        return note(name, "fail", message, variation)
    if control.restricted and not (control.slope > 0 and level_error < noise):
        return note(
            name,
            "fail",
            "Users do not clearly prefer higher scores, so the scores cannot set the scale of their tastes.",
            variation,
        )
    if level_error > 0.15 * noise:
        message = (
            f"The level of the qualities is uncertain (± {level_error:.2f}), their differences less "
            "so: see differences(). More visits or more varied slates would help."
        )
        if control.surprise.any():
            message += " So would personalised=False, if the scores know nothing of each user's own taste."
        return note(name, "warn", message, variation)
    source = "The scores' units fix" if control.restricted else "Items face varied rivals, which reveals"
    return note(name, "pass", f"{source} how far taste lifts ratings.", variation)


def check_personalised(control: ControlFunction) -> list[Check]:
    has_time, drifts = control.ratings.slates.time is not None, control.ratings.drift is not None
    if not (drifts or control.score_knows_taste):
        return []
    message = (
        "Scores know something of each user's taste. If they also decide what is shown, each quality is that "
        "among the users who were shown the item. "
    )
    if drifts:
        order = "time" if has_time else "event"
        message += f"They drift, so each was measured against its item's last few, in order of {order}."
    elif has_time:
        message += "Each was measured against its item's mean."
    else:
        message += "If they drift and events are not numbered in order, add a time column."
    return [
        note(
            "personalised scores", "info" if drifts or has_time else "warn", message, control.regression.z(1)
        )
    ]


def check_fit(choice: ChoiceFit) -> Check:
    """A link test: would the square of the index explain choices any better?"""
    design = choice.alternatives.design
    squares = (design @ choice.coefficients) ** 2
    curved = choice.curve(squares.copy())
    overlap, _ = choice.solve(curved @ design)
    information = squares @ curved - overlap @ (curved @ design)
    slope = choice.at.gradient @ (squares - design @ overlap) + overlap @ (choice.ridge * choice.coefficients)
    z = slope / np.sqrt(information) if information > 1e-6 * max(squares @ curved, 1e-9) else 0.0
    by_chance = -np.log(np.diff(choice.alternatives.starts)).sum()
    explained = f"The choice model has a pseudo-R² of {1 - choice.log_likelihood / min(by_chance, -1e-9):.3f}"
    check = judge(
        "choice model fits",
        z,
        two_sided(z),
        z**2 > 0.002 * len(choice.alternatives.taken),
        f"{explained}, and shows no sign of a missing curve.",
        f"{explained}, but choices do not follow its index in a straight "
        "line. Put the scores on another scale, "
        "such as log-odds, or pass what else moves the choice as choice_only.",
        # A curve that adds a tenth of the squared index.
        powered=has_power(0.1**2 * information),
    )
    return check._replace(status="warn") if check.status == "fail" else check


def family_doubt(used: ControlFunction, other: ControlFunction) -> tuple[float, Check]:
    """How much to add to every standard error for not knowing the family.

    The gap between the two families' levels measures what the family can do. It counts by the odds of
    the other family, and in full once the choices or the ratings depart from the family in use.
    """
    gap = abs((used.quality - other.quality).mean())
    log_ratios = other.choice.at.log_chance - used.choice.at.log_chance
    # The score test for mixing in the other family, with a weight of either sign.
    tilt = np.expm1(log_ratios.clip(max=20))
    mixing_z = tilt.sum() / max(np.linalg.norm(tilt), 1e-9)
    curvature_z = used.ratings.regress(used.ratings.values, used.taste, used.surprise, used.taste**2).z(2)
    pvalue = min(1, 2 * two_sided(max(abs(mixing_z), abs(curvature_z))))
    departs = pvalue < _DEPARTURE_LEVEL
    doubt = gap * np.sqrt(1 if departs else special.expit(other.choice.evidence - used.choice.evidence))
    spread = np.std(used.quality - other.quality)
    message = (
        f"Gumbel and normal tastes put the level {gap:.2f} apart, and "
        f"differences between items {spread:.2f} apart. "
    )
    if departs:
        message += (
            f"The log departs from {used.choice.family} tastes, so the level is fragile and "
            "every interval is widened for it. differences() depend on the family less."
        )
    elif doubt > gap / 4:
        message += (
            "The log cannot tell which is right, so the level is fragile and every "
            "interval is widened for it. differences() depend on the family less."
        )
    else:
        message += f"The log favours {used.choice.family} tastes, and the level rests on that."
    # Tastes of a third family can look like either, so favouring one of the two clears nothing.
    return doubt, Check("taste family", "warn" if doubt > gap / 4 else "info", float(gap), pvalue, message)


def family_caveat(check: Check) -> str:
    message = (
        "Choices follow neither Gumbel nor normal tastes, and the bias that those miss is not corrected."
    )
    return message if check.pvalue < WARN_LEVEL else ""


def spread_doubt(choice: ChoiceFit) -> tuple[float, Check]:
    """The share of each correction that is in doubt because the spread of tastes differs by item.

    Each item has a score test. Their scatter beyond chance is DerSimonian and Laird's estimate.
    """
    alternatives, by_item, gradient = choice.alternatives, choice.alternatives.by_item, choice.at.gradient
    index = alternatives.design @ choice.coefficients
    scores = spread_scores(choice.family, index, alternatives.starts, alternatives.taken, choice.at)
    picks = by_item(np.bincount(alternatives.taken, minlength=len(gradient)))
    used = np.flatnonzero(picks >= _FEWEST_PICKS)
    total, shared, squares, own_total, own_squares = (
        by_item(values)[used] for values in (scores, scores * gradient, scores**2, gradient, gradient**2)
    )
    # Whatever the item's constant can mimic is no evidence.
    overlap = shared / own_squares.clip(1e-12)
    total, information = total - overlap * own_total, (squares - overlap * shared).clip(1e-12)
    whole, dof = max(information.sum(), 1e-12), len(used) - 1
    statistic = (total**2 / information).sum() - total.sum() ** 2 / whole
    per_variance = max(whole - information @ information / whole, 1e-12)
    share = np.sqrt(max(statistic - dof, 0) / per_variance)
    check = judge(
        "tastes spread alike",
        share,
        chi2_tail(statistic, dof),
        share > 0.03,
        "No item divides opinion more than the others do.",
        f"That some items divide opinion more than others is not corrected. The spread of tastes differs "
        f"by about {share:.0%} between items, and the intervals are widened for that.",
        powered=has_power(0.2**2 * per_variance, dof),
    )
    if check.status in ("warn", "fail"):
        return _LIFT_ELASTICITY * share, check._replace(status="warn")
    return 0.0, check


def check_continuous(control: ControlFunction) -> Check:
    """Compare with like-or-not tastes, by Akaike's criterion on the choices and the ratings together."""
    ratings, slates = control.ratings, control.ratings.slates
    visits, _ = read_visits(slates, None)
    common_p = special.expit(visits.law.modes()[0][1])
    choices, liked = (
        visits.log_likelihood - 3,
        chance_liked(common_p, visits.fallback_reach, visits.tied.clip(1)),
    )
    if (visits.tied > 1).mean() < 0.05:
        law = ItemLaw.of(visits, common_p)
        p = law.by_em(10)
        if (by_item := law.log_likelihood(p) + visits.leaving_log_likelihood - 2 - len(p)) > choices:
            choices, liked[visits.at_top] = by_item, law.liked(p)
    # Only least squares makes two fits' residuals comparable.
    plain, continuous = replace(ratings, drift=None), control.regression
    if ratings.drift is not None:
        continuous = plain.regress(ratings.values, control.taste, control.surprise)
    like_or_not = plain.regress(ratings.values, liked[slates.rated], control.surprise)
    misfits = [max(fit.residuals @ fit.residuals, 1e-250) for fit in (continuous, like_or_not)]
    advantage = choices - (control.choice.log_likelihood - control.choice.effective_parameters)
    advantage += len(ratings.values) / 2 * np.log(misfits[0] / misfits[1])
    if advantage <= 0:
        return note(CONTINUOUS, "pass", "Continuous tastes fit better than like-or-not tastes.", -advantage)
    message = (
        f"Like-or-not tastes fit this log better than continuous ones, by {advantage:.1f} "
        "in log-likelihood. Use BernoulliDebiaser."
    )
    return note(CONTINUOUS, "fail" if advantage > _DECISIVE else "warn", message, -advantage)
