"""What the model of continuous tastes may have wrong, and how much that widens the intervals."""

import numpy as np
from scipy import special

from selbias.checks import WARN_LEVEL, Check, chi2_tail, has_power, judge, note, two_sided
from selbias.ratings.choice.control_function import ControlFunction
from selbias.ratings.choice.graded_step import GradedStep
from selbias.ratings.choice.habits import SpreadTest
from selbias.ratings.choice.model import ChoiceFit

# A chooser's expected taste grows as σ² / √(σ² + s²), where s is the spread of the best rival's appeal.
_LIFT_ELASTICITY = 1.4
# Tests of the family are weak, and a false alarm costs only width.
_DEPARTURE_LEVEL = 0.05
_FEWEST_RATINGS, _FEWEST_USERS = 3, 30


def family_doubt(
    used: ControlFunction | GradedStep, other: ControlFunction | GradedStep
) -> tuple[float, Check]:
    """How much to add to every standard error for not knowing the family.

    The gap between the two families' levels measures what the family can do. It counts by the odds of
    the other family, and in full once the choices or the ratings depart from the family in use.
    """
    gap = abs((used.quality - other.quality).mean())
    log_ratios = other.choice.at.log_chance - used.choice.at.log_chance
    # The score test for mixing in the other family, with a weight of either sign.
    tilt = np.expm1(log_ratios.clip(max=20))
    mixing_z = tilt.sum() / max(np.linalg.norm(tilt), 1e-9)
    pvalue = min(1, 2 * two_sided(max(abs(mixing_z), abs(used.curvature_z))))
    departs = pvalue < _DEPARTURE_LEVEL
    doubt = gap * np.sqrt(1 if departs else special.expit(other.choice.evidence - used.choice.evidence))
    spread = np.std(used.quality - other.quality)
    message = (
        f"Gumbel and normal tastes put the level {gap:.2f} apart, and differences between items {spread:.2f} "
        "apart. "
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


def spread_doubt(choice: ChoiceFit) -> tuple[np.ndarray, Check]:
    """By item, the share of its correction that is in doubt because the spread of tastes differs by item."""
    name, doubts = "tastes spread alike", np.zeros(choice.alternatives.items)
    if len(logs := choice.habits.log_spreads):
        share = float(np.sqrt(np.mean(logs**2 + choice.spread_errors**2)))
        message = (
            f"The spread of tastes differs by about {share:.0%} between items. The estimates allow for that, "
            "and the intervals for how little the choices show of each item's spread."
        )
        return _LIFT_ELASTICITY * (doubts + choice.spread_errors), note(name, "info", message, share)
    test = SpreadTest.of(choice)
    check = judge(
        name,
        test.spread,
        chi2_tail(test.statistic, test.dof),
        test.spread > 0.03,
        "No item divides opinion more than the others do.",
        f"That some items divide opinion more than others is not corrected. The spread of tastes differs "
        f"by about {test.spread:.0%} between items, and the intervals are widened for that.",
        powered=has_power(0.2**2 * test.per_variance, test.dof),
        at_worst="warn",
    )
    return doubts + _LIFT_ELASTICITY * test.spread * (check.status == "warn"), check


def user_doubt(control: ControlFunction) -> tuple[float, list[Check]]:
    """The share of each correction that is in doubt because the spread of tastes differs by user.

    A user with strong tastes both rates widely and chooses surprisingly. The first alone may be a way of
    using the scale, which does no harm.
    """
    ratings, residuals = control.ratings, control.regression.residuals
    if ratings.slates.user is None:
        return 0.0, []
    user = ratings.slates.user[ratings.slates.rated]
    counts = np.bincount(user)
    if (is_used := counts >= _FEWEST_RATINGS).sum() < _FEWEST_USERS:
        return 0.0, []
    squares = (residuals - (np.bincount(user, residuals) / counts.clip(1))[user]) ** 2
    dof, surprises = counts[is_used] - 1, np.bincount(user, ratings.within(control.taste))[is_used]
    variances = np.bincount(user, squares)[is_used] / dof
    variances = variances / max(np.average(variances, weights=dof), 1e-300) - 1
    products = dof**0.5 * variances * surprises / counts[is_used] ** 0.5
    z = products.sum() / max(np.linalg.norm(products), 1e-300)
    share = np.sqrt(np.log1p(max(np.average(variances**2 - 2 / dof, weights=dof), 0))) / 2
    check = judge(
        "users' tastes spread alike",
        share,
        # One-sided: among users who are alike, a surprising choice narrows the rating, so z leans below 0.
        special.ndtr(-z),
        share > 0.05,
        "Users who rate widely do not also choose more surprisingly.",
        f"That some users have stronger tastes than others is not corrected. Their spread differs by about "
        f"{share:.0%}, and every interval is widened by that share of its correction.",
        powered=has_power(0.3**2 * is_used.sum() * min(dof.mean() / 20, 1)),
        at_worst="warn",
    )
    return share if check.status == "warn" else 0.0, [check]


def check_skimming(choice: ChoiceFit) -> list[Check]:
    if not len(stops := choice.habits.stops):
        return []
    message = (
        f"People skim: {stops[0]:.0%} read only the first position, and {np.prod(1 - stops[:-1]):.0%} reach "
        "the last. An item that they did not reach counts as no rival."
    )
    return [note("skimming", "info", message, stops[0])]
