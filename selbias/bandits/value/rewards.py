"""The reward model q(arm, x): a weighted line for each arm, drawn toward the line of all arms.

Only the width of the intervals depends on how good it is, provided that no row's reward is in its own q.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from selbias import limits
from selbias.bandits.iv.design import Design, Model
from selbias.compiled import compiled
from selbias.logs.bandit import BanditLog, Decisions

# The pull toward the common line is worth this many rows, and no row is worth more.
_PRIOR_ROWS = 20


@dataclass(frozen=True)
class RewardModel:
    """Rewards are less their mean, as in u."""

    design: Design
    slopes: np.ndarray
    """By stage, arm and term."""
    overall: np.ndarray
    """By arm and term, from all rows."""
    inverses: np.ndarray
    """With one stage, each arm's (V′WV + prior)⁻¹, by which a row is taken out of its own fit."""

    @classmethod
    def of(cls, log: BanditLog, stages: int, stage_of: Callable[[Decisions], np.ndarray]) -> "RewardModel":
        arms, drift = len(log.arms), log.timeline.pieces[:0] if log.timeline else None
        model = Model([None], np.full(1, np.nan), log.variables, [], [], True, log.reward_mean, drift=drift)
        design = Design.of(model)
        what = "cross-products (arms × columns²)"
        limits.require_within(
            stages * arms * design.width**2, limits.CROSS_PRODUCTS, what, "Use fewer covariates."
        )
        grams = log.reduce(partial(_grams, design, (stages, arms), stage_of), "Fitting rewards")

        whole = grams.sum(axis=(0, 1))
        scales = whole.diagonal()[:-1] / whole[0, 0]
        prior = _PRIOR_ROWS * np.diag(np.where(scales > 0, scales, 1))
        grams = grams if stages == 1 else np.concatenate([0 * grams[:1], grams.cumsum(axis=0)])
        pooled = grams.sum(axis=1, keepdims=True)
        common = np.linalg.solve(pooled[..., :-1, :-1] + prior, pooled[..., :-1, -1:])
        inverses = np.linalg.inv(grams[..., :-1, :-1] + prior)
        slopes = (inverses @ (grams[..., :-1, -1:] + prior @ common))[..., 0]
        return cls(design, slopes[:stages], slopes[-1], inverses[0, : arms * (stages == 1)])


@compiled()
def fitting_weight(weight: float, arms: int) -> float:
    return min(weight / arms, _PRIOR_ROWS)


def _grams(
    design: Design, shape: tuple[int, int], stage_of: Callable[[Decisions], np.ndarray], rows: Decisions
) -> np.ndarray:
    grams, stages = np.zeros((*shape, design.width, design.width)), stage_of(rows)
    for span, u in design.in_chunks(rows):
        _add_rows(u, stages[span], rows.group[span], np.asarray(rows.weight)[span], grams)
    return np.tril(grams) + np.tril(grams, -1).mT


@compiled()
def _add_rows(
    u: np.ndarray, stage: np.ndarray, arm: np.ndarray, weight: np.ndarray, grams: np.ndarray
) -> None:
    for row in range(len(arm)):
        when = np.uintp(stage[row])
        own = np.uintp(arm[row])
        scale = fitting_weight(weight[row], grams.shape[1])
        for i in range(len(u)):
            for j in range(i + 1 if u[i, row] else 0):
                grams[when, own, i, j] += scale * u[i, row] * u[j, row]
