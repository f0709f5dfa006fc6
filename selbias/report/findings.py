"""What a result shows, in sentences that claim no more than the log supports."""

from typing import Any

import numpy as np
import pandas as pd

from selbias.checks import BIAS_LEVEL
from selbias.errors import counted
from selbias.intervals import critical_value
from selbias.report.labels import label, labels
from selbias.results import ClickResult, CrossedEffectsResult, RatingResult

_CORRECTED = {
    "rating": "ratings that follow users' own expectations",
    "bernoulli": "people rating what they already liked",
    "choice": "people rating what they chose",
    "response": "who bothers to rate",
    "crossed": "who happened to rate each item",
    "clicks": "the position at which each item was shown",
}


def top_of(result: RatingResult) -> int:
    """How many items count as leaders."""
    return 100 if len(result.items) > 2000 else int(np.clip(len(result.items) // 4, 1, 10))


def names(result: RatingResult, items: pd.Index, most: int = 40) -> list[str]:
    """Their titles, if the result has them. Items that share a title also show their ids."""
    if not len(result.titles):
        return labels(items, most)
    titles = pd.Series(result.titles[result.index.get_indexer(items)])
    shown = zip(titles, titles.duplicated(keep=False), items, strict=True)
    return labels((f"{title} ({item})" if is_shared else title for title, is_shared, item in shown), most)


def percent(chance: float) -> str:
    """Rounding must not claim certainty."""
    return f"{min(chance, 0.99):.0%}"


def _called(result: RatingResult, items: pd.Index) -> list[str]:
    return [f"{'item ' * (not len(result.titles))}{name}" for name in names(result, items)]


def rating_finding(result: RatingResult, board: pd.DataFrame) -> list[str]:
    """`board` is the leaderboard for the `top_of` the result."""
    bias = result.baseline - result.estimates
    if np.isnan(bias).all() or not bias.any():
        return _leaders(result, board)
    return [
        f"Corrected for {_corrected(result)}.",
        *_size(result, bias),
        *_leaders(result, board),
        *_misjudged(result),
    ]


def _corrected(result: RatingResult) -> str:
    if getattr(result, "has_level", False):
        return f"{_CORRECTED['crossed']}, and for {_CORRECTED['choice']}"
    also = result.kind == "choice" and bool(getattr(result, "response", None))
    return _CORRECTED[result.kind] + f", and for {_CORRECTED['response']}" * also


def _size(result: RatingResult, bias: np.ndarray) -> list[str]:
    if isinstance(result, ClickResult):
        return [
            f"Shown first, an item would be clicked {result.estimates.mean():.2%} of the time, on average "
            f"over {len(bias):,} items. Where they were shown, it was {result.baseline.mean():.2%}."
        ]
    is_settled = result._is_settled
    # Shrinkage moves items up and down alike, so it drops out of their mean.
    own, mean = bias[is_settled], np.average(bias, weights=result.counts if not is_settled.all() else None)
    sentences = []
    if not isinstance(result, CrossedEffectsResult) or result.has_level:
        direction = "overstate" if mean > 0 else "understate"
        sentences.append(
            f"Average ratings {direction} quality by {abs(mean):.2f} on average over "
            f"{counted(len(bias), 'item')}."
        )
    if len(own) > 1:
        among = "" if is_settled.all() else f" among the {len(own):,} items with many ratings"
        sentences.append(f"The bias runs from {own.min():.2f} to {own.max():.2f}{among}.")
    if thin := int((~is_settled).sum()):
        sentences.append(
            f"For {counted(thin, 'item')}, the ratings are too few to stand alone. Such an item is "
            "drawn toward the others, which is shrinkage and not selection."
        )
    return sentences


def _leaders(result: RatingResult, board: pd.DataFrame) -> list[str]:
    if len(board) < 2:
        return [f"The one item's estimate is {result.estimates[0]:.3g}."]
    leaders, top = _called(result, board.index[:3]), top_of(result)
    if board["rank_upper"].iloc[0] == 1:
        return [f"{leaders[0][:1].upper()}{leaders[0][1:]} comes out best, beyond chance."]
    chances = "; ".join(
        f"{name} ({percent(chance)})" for name, chance in zip(leaders, board["top_chance"], strict=False)
    )
    place = "best" if top == 1 else f"in the top {top}"
    return [
        f"The log does not show which item is best. The leaders, with their chances of being {place}, "
        f"are {chances}."
    ]


def _misjudged(result: RatingResult) -> list[str]:
    excess = result.misjudged()["excess"]
    if excess.empty:
        return ["No item's bias differs from the others' beyond chance."]
    sides = [
        f"{len(own):,} {word}, most of all {_called(result, own.index[:1])[0]} (by {abs(own.iloc[0]):.2g})"
        for word, own in (("over-rated", excess[excess > 0]), ("under-rated", excess[excess < 0][::-1]))
        if len(own)
    ]
    return [f"Against the typical item, and beyond chance, the plain figures leave {'; and '.join(sides)}."]


def bandit_finding(result: Any, table: pd.DataFrame, impact: pd.Series | None) -> list[str]:
    if not result.is_corrected:
        return [f"The table has {counted(len(result.estimates), 'coefficient')}."]
    finding = ["The log shows no gap between least squares and the corrected coefficients beyond chance."]
    if np.isnan(result.bias_pvalue):
        finding = ["The log cannot test the gap between least squares and the corrected coefficients."]
    elif result.bias_pvalue < BIAS_LEVEL:
        finding = _gaps(result, table)
    ways = ["propensities"] * bool(len(result.effective_rows)) + ["instruments"] * bool(
        result.settings.get("instruments")
    )
    what = "the policy's own choices" if len(result.arms) > 1 else "the covariates' link with the noise"
    finding.insert(0, f"Corrected for {what}, by the {' and the '.join(ways)}.")
    if len(result.weak):
        finding.append(
            f"The log identifies {counted(len(result.weak), 'coefficient')} only weakly: read the "
            "intervals, not the standard errors."
        )
    if not result.covariates and len(result.estimates) > 1:
        finding.append(_best_arm(result, table.dropna(subset="estimate").droplevel("term")))
    if impact is not None and len(result.arms) > 1 and not np.isnan(impact["lower"]):
        finding.append(_gain(impact))
    return finding


def _best_arm(result: Any, table: pd.DataFrame) -> str:
    """The leader of many is beyond chance only if it beats each rival, at a level shared among the arms."""
    best, naive = table["estimate"].idxmax(), table["naive"].idxmax()
    rivals = [
        arm for arm in result.arms if arm != best and (arm in table.index or arm in result.settings["known"])
    ]
    level = 1 - 2 * BIAS_LEVEL / max(len(result.arms), 2)
    if not result.covariance_root.size or not all(
        result.compare(best, arm, level)["lower"] > 0 for arm in rivals
    ):
        return "The log does not show which arm is best."
    misled = f" Plain averages would pick arm {label(naive)}." if naive != best else ""
    return f"Arm {label(best)} comes out best, beyond chance.{misled}"


def _gaps(result: Any, table: pd.DataFrame) -> list[str]:
    """Once the test of all coefficients together has found a gap."""
    bias, lower, upper = table[["bias", "lower", "upper"]].to_numpy().T
    z = np.divide(
        np.abs(bias),
        result.bias_errors,
        out=np.zeros(len(bias)),
        where=result.bias_errors > 1e-9 * result.errors,
    )
    # With weak instruments the standard errors mislead, so only the intervals can show a gap.
    z[result.weak] *= ((result.baseline < lower) | (result.baseline > upper))[result.weak]
    if not (missed := z > critical_value(0.05, result.dof)).any():
        return ["Least squares is off by more than chance, though no single coefficient shows it."]
    worst = (z * missed).argmax()
    key = result.index[worst]
    case = label(key) if result.arms == [None] else f"{label(key[1])} in arm {label(key[0])}"
    gaps = [
        f"Least squares misses {missed.sum()} of the {len(z)} coefficients by more than chance.",
        f"The clearest case is {case}: {result.baseline[worst]:.3g} against a corrected "
        f"{result.estimates[worst]:.3g}.",
    ]
    if len(result.arms) > 1 and not np.isnan(result.conditional_f).all():
        gaps[-1] += (
            f" The policy's own choices account for {result.feedback_bias[worst]:+.2g} of that gap of "
            f"{bias[worst]:+.2g}."
        )
    return gaps


def _gain(impact: pd.Series) -> str:
    way = "by the model" if np.isnan(impact.get("effective_rows", np.nan)) else "by the propensities"
    figures = (
        f"{impact['reward_forgone_per_decision']:.3g} a decision out of sample, {way} (95% interval "
        f"{impact['lower']:.3g} to {impact['upper']:.3g})"
    )
    if impact["lower"] > 0:
        return (
            f"Choosing by the corrected coefficients would change {impact['changed_share']:.1%} of the "
            f"logged decisions, and gain {figures}."
        )
    return (
        f"The log does not show that choosing by the corrected coefficients would gain anything: {figures}."
    )
