"""From a policy's scores to its intervals, and whether the log can speak for it."""

from typing import Any, NamedTuple

import numpy as np

from selbias.bandits.iv.support import dof_of_clusters, floor_and_dof, rate_trials
from selbias.bandits.shocks import check_time, combined_dof, crowding_of, spreads
from selbias.bandits.value.scores import ScoreSums
from selbias.bandits.weights import FEW_ROWS, FEWEST_ROWS, RATIO_THAT_MATTERS
from selbias.checks import Check, check_clusters, judge, note, two_sided
from selbias.intervals import critical_value, rate_interval, weighted_effects
from selbias.logs.bandit import BanditLog
from selbias.logs.sums import Tally

# The share of the policy's play that the log may have had no chance of.
_BLIND_SHARE = 0.01
_OVERLAP = "overlap"
_TINY = 1e-50


class _Precision(NamedTuple):
    """Of the value, without shocks. For clicks, also its `rate` and the `rows` that it is worth."""

    variance: float
    dof: float
    rate: np.ndarray = np.empty(0)
    rows: np.ndarray = np.empty(0)


def judged(sums: dict[str, Any], log: BanditLog, tail: float) -> dict[str, Any]:
    """The fields of a `PolicyValue`. Arrays run over the value and the gain."""
    totals = ScoreSums(*sums["totals"])
    count, squares = totals.rows, max(totals.weight_squares, _TINY)
    means, (lowest, highest) = np.array([totals.score, totals.gain]) / count, log.reward_grades.scale
    sandwich = (np.array([totals.score_squares, totals.gain_squares]) - count * means**2).clip(0)
    cluster_dof = np.inf
    if log.clusters:
        sandwich, by_cluster = _clustered(sums["clusters"], log.cluster_counts, means)
        cluster_dof = float(dof_of_clusters(squares**2 / max(by_cluster, _TINY**2)))
    sandwich, parts = sandwich / count**2, _shocks(sums, log)
    shocks, is_rate = sum((part for part, _ in parts), np.zeros(2)), log.reward_grades.is_binary
    own = _of_rate(totals, sandwich[0], log) if is_rate else _of_mean(totals, sandwich[0])

    # What the sandwich missed is in the weighted rewards, and the gain weights them by w − 1.
    shares = np.array([1, np.clip((squares - 2 * totals.weights + count) / squares, 0, 1)])
    variances = np.maximum(sandwich + (own.variance - sandwich[0]) * shares, sandwich / 2) + shocks
    errors, dofs = np.sqrt(variances), np.minimum(min(own.dof, cluster_dof), combined_dof(variances, parts))
    reach = np.tile(critical_value(tail, dofs), (2, 1))
    if is_rate:
        trials = rate_trials(own.rate, own.rows, shocks[0] / (highest - lowest) ** 2, dofs[:1])
        ends = np.array(rate_interval(own.rate, trials, tail, np.array([totals.agreeing])))
        lean = (highest - lowest) * np.abs(ends - own.rate) / errors[0] / reach[0, 0]
        reach *= 1 + (lean - 1) * shares

    logged = log.reward_mean + means[0] - means[1]
    value = np.clip(log.reward_mean + means[0], lowest, highest)
    estimates, margins = np.array([value, value - logged]), np.where(errors > 0, reach, 0) * errors
    ends = (estimates + [[-1], [1]] * margins).clip([lowest, lowest - logged], [highest, highest - logged])
    findings = (
        _check_overlap(totals, _unseen(totals)),
        _check_rows(_effective_rows(totals), int(count)),
        *check_clusters(log.clusters),
        *check_time(log.timeline, np.sqrt(variances / (variances - shocks).clip(1e-300)).max()),
    )
    return {
        "figures": tuple(map(tuple, np.column_stack([estimates, errors, *ends]).tolist())),
        "logged": float(logged),
        "effective_rows": _effective_rows(totals),
        "findings": findings,
    }


def _unseen(totals: ScoreSums) -> float:
    """A factor on the variance, for the large weights that happened not to turn up."""
    ratio = totals.least_squares / max(totals.weight_squares, _TINY)
    return ratio if totals.weights > _TINY and ratio > RATIO_THAT_MATTERS else 1.0


def _effective_rows(totals: ScoreSums) -> float:
    return (
        float(totals.weights**2 / totals.weight_squares / _unseen(totals)) if totals.weights > _TINY else 0.0
    )


def _of_rate(totals: ScoreSums, sandwich: float, log: BanditLog) -> _Precision:
    (lowest, highest), rows = log.reward_grades.scale, np.array([max(_effective_rows(totals), 1e-3)])
    rate = np.array([(log.reward_mean + totals.score / totals.rows - lowest) / (highest - lowest)]).clip(0, 1)
    spread = (highest - lowest) ** 2 * np.maximum(rate * (1 - rate), 0.25 / (rows + 1))
    effects = _unseen(totals) * sandwich * rows / spread
    rows /= np.maximum(weighted_effects(effects, rate, rows), effects * bool(log.clusters))
    return _Precision((spread / rows).item(), np.inf, rate, rows)


def _of_mean(totals: ScoreSums, sandwich: float) -> _Precision:
    total, squares, fourths = np.maximum(
        [totals.weights, totals.weight_squares, totals.weight_fourths], _TINY
    )
    noise, noise_squared = np.maximum(np.array([totals.noise, totals.noise_squares]) / total, _TINY**2)
    least, dof = floor_and_dof(
        sandwich, squares / totals.rows**2, fourths / totals.rows**4, noise, noise_squared / noise
    )
    return _Precision(_unseen(totals) * max(sandwich, least), dof)


def _clustered(by_cell: Tally, ways: tuple[int, ...], means: np.ndarray) -> tuple[np.ndarray, float]:
    """The sums of squares for the sandwich, and the largest sum of squares of the clusters' Σ w²."""
    centred = np.column_stack([by_cell.sums[:, :2] - by_cell.sums[:, 2:3] * means, by_cell.sums[:, 3]])
    each = np.array(
        [(Tally.of(way, *centred.T).sums ** 2).sum(axis=0) for way in np.unravel_index(by_cell.keys, ways)]
    )
    both = (centred**2).sum(axis=0) * (len(ways) > 1)
    return np.maximum(each.sum(axis=0) - both, each.min(axis=0))[:2], each[:, 2].max()


def _shocks(sums: dict[str, Any], log: BanditLog) -> list[tuple[np.ndarray, np.ndarray]]:
    """The variance from the shocks of all arms, and of single ones, each with its degrees of freedom."""
    if log.timeline is None:
        return []
    periods, crowding = len(log.timeline.starts), 1.0
    counts, residuals, squares, weights = sums["cells"].transpose(2, 0, 1)
    if log.clusters:
        cluster, period = np.divmod(sums["crowds"].keys, periods)
        by_way = [
            Tally.of(way * periods + period, sums["crowds"].sums[:, 0])
            for way in np.unravel_index(cluster, log.cluster_counts)
        ]
        crowding = crowding_of(by_way, squares.sum(), periods)
    noise, nothing = squares.sum(axis=1)[None, :, None], np.empty((1, periods, 0))
    found = spreads(
        counts[None], residuals[None, ..., None], noise, log.timeline.trend, nothing, crowding, True
    )
    rows, total, squared = counts.sum(), weights.sum(), ScoreSums(*sums["totals"]).weight_squares
    # A shock to all arms passes straight into the value, and cancels in the gain.
    of_all = (counts.sum(axis=0) ** 2).sum() - rows, 0
    of_one = (weights**2).sum() - squared, ((weights - counts) ** 2).sum() - (squared - 2 * total + rows)
    return [
        (spread.covariance.item() * np.maximum(reach, 0) / rows**2, spread.dof)
        for spread, reach in zip(found, (of_all, of_one), strict=True)
    ]


def _check_overlap(totals: ScoreSums, unseen: float) -> Check:
    """If the log could have played whatever the policy would, the weights average 1."""
    count, total, squares = totals.rows, totals.weights, totals.weight_squares
    if (blind := totals.blind / count) > _BLIND_SHARE:
        message = (
            f"In {blind:.0%} of its decisions the policy plays an arm that had no chance: there the logged "
            "arm's propensity is 1. Log with some exploration, or value a policy that follows the log in "
            "those rows."
        )
        return note(_OVERLAP, "fail", message, blind)
    share = total / count
    # Rows that are missing by chance would have been heavy ones.
    missing = max(count - total, 0) * np.sqrt(totals.weight_fourths / max(squares, 1e-300))
    error = np.sqrt(max(unseen * squares + missing - count, 1e-9 * count)) / count
    cause = (
        "The policy often plays arms that had no chance, or the propensities are wrong."
        if share < 1
        else "The propensities are wrong, rows were removed by their arm, or the policy saw the logged arm."
    )
    return judge(
        _OVERLAP,
        share,
        two_sided((share - 1) / error),
        abs(share - 1) > _BLIND_SHARE,
        f"The weights account for {share:.0%} of the rows, as they should if the policy's arms all "
        "had a chance.",
        f"The weights account for {share:.0%} of the rows. {cause}",
        powered=error < 0.1,
    )


def _check_rows(effective: float, count: int) -> Check:
    message = f"For this policy, the {count:,} rows are worth {effective:,.0f} of its own."
    if effective >= min(FEW_ROWS, max(count / 4, FEWEST_ROWS)):
        return note("weights", "pass", message, effective)
    advice = "The log too seldom played what it would. Log with more exploration, or value a closer policy."
    return note("weights", "fail" if effective < FEWEST_ROWS else "warn", f"{message} {advice}", effective)
