"""Whether an impression log can tell position from item, and agrees with the position model."""

import numpy as np

from selbias.checks import TOO_LITTLE, Check, has_power, judge, note, two_sided
from selbias.clicks.model import ClickFit
from selbias.logs.impressions import Impressions

_APART = "position is apart from item"
# Of the variance of the log of the position, that within items.
_LEAST_MOVEMENT = 0.01
# The standard error of the log of a typical position's examination.
_TOO_LOOSE = 0.4
# The share of visits whose order may differ from their scores'.
_FEW_OUT_OF_ORDER = 0.05
UNSEEN_RANKER = (
    "A ranker that puts each user's best matches first is not corrected: the log has neither its score nor "
    "shuffled visits. Such a ranker makes the curve too steep, and the rates no better than plain ones."
)


def check_movement(log: Impressions) -> list[Check]:
    """A failure, if items keep their places."""
    depth, shown = np.log1p(np.arange(len(log.positions)))[log.place], np.bincount(log.item).clip(1)
    whole = depth.var() * len(depth)
    within = depth @ depth - (np.bincount(log.item, depth) ** 2 / shown).sum()
    if whole > 0 and within > _LEAST_MOVEMENT * whole:
        return []
    message = (
        "Items keep their places, so the log cannot tell a good item from a good position. Shuffle the order "
        "in a small share of visits, and mark those as shuffled."
    )
    return [note(_APART, "fail", message)]


def check_apart(fit: ClickFit) -> Check:
    shares = np.bincount(fit.log.place, None, len(fit.log.positions))[1:] * 1.0
    typical = np.pad(shares @ fit.to_curve[1:] / max(shares.sum(), 1), (0, fit.traits.shape[1]))
    error = float(np.sqrt(typical @ fit.bread @ typical))
    message = f"Items' moves between positions give a typical position's examination to about {error:.1%}."
    if error < _TOO_LOOSE:
        return note(_APART, "pass", message, error)
    advice = "That cannot tell position from item. Collect more clicks, or shuffle more visits."
    return note(_APART, "fail", f"{message} {advice}", error)


def check_order(log: Impressions) -> Check:
    """Whatever else set the order may know the user too."""
    assert log.score is not None
    rows = np.arange(len(log.item)) if log.shuffled is None else np.flatnonzero(~log.shuffled)
    rows = rows[np.argsort(log.visit[rows] * len(log.positions) + log.place[rows], kind="stable")]
    visit, steps = log.visit[rows], np.diff(log.score[rows])
    is_pair = (visit[1:] == visit[:-1]) & (np.diff(log.place[rows]) > 0)
    share = min((steps[is_pair] > 0).sum(), (steps[is_pair] < 0).sum()) / max(is_pair.sum(), 1)
    name, ties = "the score sets the order", (steps[is_pair] == 0).sum() / max(is_pair.sum(), 1)
    if not is_pair.any():
        return note(name, "untested", TOO_LITTLE)
    if share < _FEW_OUT_OF_ORDER and ties < 0.5:
        return note(name, "pass", "Items are shown in the order of their scores.", share)
    message = (
        "Whatever set the order besides the score is not corrected: the score does not explain the order of "
        f"{share + ties:.0%} of neighbouring items. If that was chance, nothing is wrong. If it knew the "
        "user, the curve is too steep."
    )
    return note(name, "warn", message, share + ties)


def check_against_shuffled(fit: ClickFit, shuffled: ClickFit, covariance: np.ndarray) -> Check:
    """The two curves' overall steepness. `covariance` is that of the `shuffled` fit's knots."""
    curves = [own.to_curve @ own.knots for own in (fit, shuffled)]
    weights = np.bincount(shuffled.log.place, shuffled.log.clicked, len(curves[0])) + 1e-9
    contrast = weights * (curves[0] - np.average(curves[0], weights=weights))
    contrast /= max(contrast @ curves[0], 1e-9)
    on_knots = contrast @ shuffled.to_curve
    gap = contrast @ (curves[1] - curves[0])
    error = np.sqrt(on_knots @ covariance[: len(on_knots), : len(on_knots)] @ on_knots).clip(1e-12)
    return judge(
        "shuffled visits agree",
        gap / error,
        two_sided(gap / error),
        True,
        "The curve from the shuffled visits alone is as steep as that from all visits.",
        "The shuffled visits contradict the curve from the score, so the ranker knew more than the score "
        "says. They alone give the curve, and the intervals are wider for it.",
        powered=has_power((0.4 / error) ** 2),
        at_worst="warn",
    )


def check_rivalry(log: Impressions, residuals: np.ndarray) -> Check:
    """Whether a click makes the visit's other clicks less likely, which the model has no place for."""
    totals, squares = np.bincount(log.visit, residuals), np.bincount(log.visit, residuals**2)
    pairs = totals**2 - squares
    share, z = pairs.sum() / max(squares.sum(), 1e-300), pairs.sum() / max(np.linalg.norm(pairs), 1e-300)
    return judge(
        "clicks do not compete",
        share,
        two_sided(z),
        share < -0.05,
        "A click does not make the visit's other clicks less likely.",
        "That a click makes the visit's other clicks less likely is not corrected, as when people choose one "
        "item or leave after a click. Each rate depends on the item's usual rivals.",
        powered=has_power(0.3**2 * squares.sum() ** 2 / max(pairs @ pairs, 1e-300)) and bool(pairs.any()),
        at_worst="warn",
    )
