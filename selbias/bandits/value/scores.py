"""Each row's doubly robust score (Dudík, Langford and Li, 2011), and the sums of them that intervals need.

    score = Σ_a π(a) q(a, x) + w (reward − q(arm, x)),   w = π(arm) / propensity

The value is the mean score, and the gain is the mean of score − reward.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from selbias.bandits.value.rewards import RewardModel, fitting_weight
from selbias.bandits.value.targets import Target
from selbias.compiled import compiled
from selbias.logs.bandit import LEAST_CHANCE, Decisions
from selbias.logs.sums import Tally


class ScoreSums(NamedTuple):
    """Sums over the rows. e is the reward less q."""

    rows: float
    score: float
    gain: float
    score_squares: float
    gain_squares: float
    weights: float
    weight_squares: float
    weight_fourths: float
    noise: float
    """Of w e²."""
    noise_squares: float
    """Of w e⁴."""
    least_squares: float
    """The least that w² can average in each row: what the policy plays elsewhere had the rest at most."""
    blind: float
    """The policy's chance of another arm, where the logged one was certain."""
    agreeing: float
    """Rows whose arm the policy might play."""


def summed_scores(
    model: RewardModel,
    stage_of: Callable[[Decisions], np.ndarray],
    ways: tuple[int, ...],
    periods: int,
    rows: Decisions,
    target: Target,
) -> dict[str, Any]:
    """`ways` are the numbers of clusters. By arm and period come the rows and the sums of e, e² and w."""
    arms, stages, count = len(model.overall), stage_of(rows), len(rows.group)
    chances = np.empty((0, arms)) if target.chances is None else np.ascontiguousarray(target.chances)
    # Chances that every row shares are one more arm, so a row need not visit them all.
    slopes = np.hstack([model.slopes, chances[: len(chances) == 1] @ model.slopes])
    totals = np.zeros(len(ScoreSums._fields))
    cells = np.zeros((arms, periods, 4))
    by_row = np.zeros((count * bool(ways), 5))
    period = rows.group if rows.period is None else rows.period
    for span, u in model.design.in_chunks(rows):
        logged = (
            stages[span],
            rows.group[span],
            np.asarray(rows.weight)[span],
            period[span],
            target.picks[span],
        )
        _add_scores(u, *logged, chances, slopes, model.inverses, model.overall, totals, cells, by_row[span])
    sums: dict[str, Any] = {"totals": totals, "cells": cells}
    if ways:
        kept = np.flatnonzero(target.picks >= 0)
        codes: Any = (rows.cluster, rows.other_cluster)
        cluster = np.take(np.ravel_multi_index(codes[: len(ways)], ways), kept)
        sums["clusters"] = Tally.of(cluster, *by_row[kept, :4].T)
        if periods:
            sums["crowds"] = Tally.of(cluster * periods + period[kept], by_row[kept, 4])
    return sums


@compiled(error_model="numpy")
def _add_scores(
    u: np.ndarray,
    stages: np.ndarray,
    logged: np.ndarray,
    inverse_propensities: np.ndarray,
    periods: np.ndarray,
    picks: np.ndarray,
    chances: np.ndarray,
    slopes: np.ndarray,
    inverses: np.ndarray,
    overall: np.ndarray,
    totals: np.ndarray,
    cells: np.ndarray,
    by_row: np.ndarray,
) -> None:
    arms, terms = overall.shape
    for row in range(len(logged)):
        if picks[row] < 0:
            continue
        stage, arm, own = np.uintp(stages[row]), np.uintp(logged[row]), np.uintp(picks[row])
        reward, fitted, expected, left, leverage = u[terms, row], 0.0, 0.0, u[terms, row], 0.0
        chance = chances[own, arm] if len(chances) else 1.0 * (own == arm)
        for i in range(terms):
            term = u[i, row]
            fitted += term * slopes[stage, arm, i]
            left -= term * overall[arm, i]
            if len(chances) <= 1:
                expected += term * slopes[stage, np.uintp(arms) if len(chances) else own, i]
            for other in range(arms if len(chances) > 1 and term else 0):
                expected += term * chances[own, other] * slopes[stage, other, i]
            for j in range(terms if len(inverses) and term else 0):
                leverage += term * inverses[arm, i, j] * u[j, row]
        leverage *= fitting_weight(inverse_propensities[row], arms)
        residual, weight = (reward - fitted) / (1 - leverage), chance * inverse_propensities[row]
        score = expected - chance * leverage * residual + weight * residual

        gain, noise, rest = score - reward, weight * residual**2, 1 - 1 / inverse_propensities[row]
        totals[0] += 1
        totals[1] += score
        totals[2] += gain
        totals[3] += score**2
        totals[4] += gain**2
        totals[5] += weight
        totals[6] += weight**2
        totals[7] += weight**4
        totals[8] += noise
        totals[9] += noise * residual**2
        totals[10] += weight * chance + (rest > 0) * (1 - chance) ** 2 / max(rest, LEAST_CHANCE)
        totals[11] += (rest <= 0) * (1 - chance)
        totals[12] += chance > 0
        if cells.size:
            for place, value in enumerate((1.0, left, left**2, weight)):
                cells[arm, np.uintp(periods[row]), place] += value
        if len(by_row):
            for place, value in enumerate((score, gain, 1.0, weight**2, left)):
                by_row[row, place] = value
