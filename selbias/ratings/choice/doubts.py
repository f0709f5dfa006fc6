"""What the model of continuous tastes may have wrong, and how much that widens the intervals."""

import numpy as np
from scipy import special

from selbias.checks import WARN_LEVEL, Check, chi2_tail, has_power, judge, two_sided
from selbias.ratings.choice.control_function import ControlFunction
from selbias.ratings.choice.families import spread_scores
from selbias.ratings.choice.graded_step import GradedStep
from selbias.ratings.choice.model import ChoiceFit

_FEWEST_PICKS = 100
# A chooser's expected taste grows as σ² / √(σ² + s²), where s is the spread of the best rival's appeal.
_LIFT_ELASTICITY = 1.4
# Tests of the family are weak, and a false alarm costs only width.
_DEPARTURE_LEVEL = 0.05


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
