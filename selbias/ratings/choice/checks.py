"""Whether a slate log supports the correction for continuous tastes."""

from dataclasses import replace

import numpy as np
from scipy import special

from selbias.checks import Check, has_power, judge, note, two_sided
from selbias.ratings.bernoulli.item_p import ItemLaw
from selbias.ratings.bernoulli.rank_law import chance_liked
from selbias.ratings.bernoulli.reach import read_visits
from selbias.ratings.choice.control_function import ControlFunction
from selbias.ratings.choice.model import ChoiceFit

_CONTINUOUS = "tastes are continuous"
# In log-likelihood: odds of 400 to 1.
_DECISIVE = 6


def check_identified(control: ControlFunction, level_error: float) -> Check:
    name, ratings = "correction is identified", control.ratings
    variation = ratings.within(control.taste).std()
    noise = control.regression.residuals.std()
    # Noise in the choice step alone gives m a sum of squares of a few units.
    too_steady = variation < 0.05 and len(ratings.values) * variation**2 < 30
    if not control.restricted and (too_steady or not control.regression.influence[:, 0].any()):
        message = (
            "Each item faces much the same rivals in every visit, so the log cannot tell how far taste lifts "
            "its ratings. Vary the slates, or, if scores are in rating units and are all "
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


def check_unscored(control: ControlFunction) -> list[Check]:
    """Without the score, position may stand for what the ranker knew, which moves ratings too."""
    choice = control.choice
    if np.ptp(control.ratings.slates.score) or not (choice.uses_position or len(choice.habits.stops)):
        return []
    message = (
        "Position moves the choices, and the log has no score to show what the ranker knew of each user. "
        "Add the score. If the order owes nothing to the user, leave position out with position=None."
    )
    return [note("the ranker", "fail", message)] * bool(choice.alternatives.positions)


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
    return judge(
        "choice model fits",
        z,
        two_sided(z),
        z**2 > 0.002 * len(choice.alternatives.taken),
        f"{explained}, and shows no sign of a missing curve.",
        f"{explained}, but choices do not follow its index in a straight line. Put the scores on another "
        "scale, such as log-odds, or pass what else moves the choice as choice_only.",
        # A curve that adds a tenth of the squared index.
        powered=has_power(0.1**2 * information),
        at_worst="warn",
    )


def like_or_not_gain(control: ControlFunction) -> float:
    """How much better like-or-not tastes fit the choices and the ratings, by Akaike's criterion."""
    ratings, slates = control.ratings, control.ratings.slates
    if not np.ptp(slates.score):
        return np.nan
    visits, _ = read_visits(slates, None)
    common_p = special.expit(visits.law.modes()[0][1])
    choices = visits.log_likelihood - 3
    liked = chance_liked(common_p, visits.fallback_reach, visits.tied.clip(1))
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
    return float(advantage + len(ratings.values) / 2 * np.log(misfits[0] / misfits[1]))


def check_continuous(advantage: float) -> Check:
    if np.isnan(advantage):
        return note(
            _CONTINUOUS, "untested", "It takes scores to tell continuous tastes from like-or-not ones."
        )
    if advantage <= 0:
        return note(_CONTINUOUS, "pass", "Continuous tastes fit better than like-or-not tastes.", -advantage)
    message = (
        f"Like-or-not tastes fit this log better than continuous ones, by {advantage:.1f} "
        "in log-likelihood. Use BernoulliDebiaser."
    )
    return note(_CONTINUOUS, "fail" if advantage > _DECISIVE else "warn", message, -advantage)
