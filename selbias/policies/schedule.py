"""When a policy plays at random, and with what chances. The policy and the simulator share it.

After the opening, a decision is random with the chance `share`, and otherwise greedy. With no fixed epsilon,
that share is 1 until the rewards show that the best arm depends on the row, and the random arm is drawn by
Thompson sampling on the arms' mean rewards. Such a draw ignores the row, so it is as valid as a uniform one.
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg, special

from selbias.bandits.iv.design import Model
from selbias.linalg import regress
from selbias.policies.learner import Learner

LEARNERS = ("joint", "control-function")
# The arms' slopes start to count as different at this p-value, and do in full at twice its statistic.
_DIFFERENT = 1e-3
# Rare events make that test too eager, until there are this many for each of its degrees of freedom.
_EVENTS_PER_DOF = 3
# The least share of the random decisions that is spread evenly.
_FLOOR = 0.01
# The variance pooled over arms is worth this many of an arm's own rows.
_BORROWED = 50
_QUANTILES = special.ndtri((np.arange(32) + 0.5) / 32)


class Exploration(NamedTuple):
    share: float
    chances: np.ndarray
    """Of each arm, in a random decision."""
    until: int
    """The number of rewards at which to look again."""


def default_exploration(model: Model) -> int:
    return len(model.arms) * max(50, 8 * len(model.instrument_names))


def fewest_random_rows(model: Model) -> int:
    return max(len(model.instrument_names), len(model.terms)) + 2


def require_epsilon(epsilon: float | None) -> None:
    if epsilon is not None and not 0 <= epsilon <= 1:
        raise ValueError(f"epsilon must be a probability, or None to explore as needed, not {epsilon!r}.")


def next_review(rows: int) -> int:
    return rows + 1 + rows // 100


def fixed(epsilon: float, arms: int, rows: int) -> Exploration:
    return Exploration(epsilon, np.full(arms, 1 / arms), next_review(rows))


def as_needed(
    learner: Learner, sizes: np.ndarray, totals: np.ndarray, events: int, opening: int
) -> Exploration:
    """`sizes` and the rewards' `totals` are by group. `events` counts rewards not 0, or not 1 if fewer."""
    arms, rows = len(learner.slots), int(sizes.sum())
    statistic, dof = _slopes_differ(learner, rows)
    is_testable = events >= _EVENTS_PER_DOF * dof > 0
    share = min(1.0, 2 - statistic / special.chdtri(dof, _DIFFERENT)) if is_testable else 1.0
    if share <= 0:
        return fixed(0.0, arms, rows)
    floor = np.clip(opening / 2 / max(rows, 1), _FLOOR, 1)
    chances = floor / arms + (1 - floor) * _chances_of_best(learner, sizes[arms:], totals[arms:])
    return Exploration(float(share), chances, next_review(rows))


def _slopes_differ(learner: Learner, rows: int) -> tuple[float, int]:
    """Wald's statistic, with equal noise in every row. A known arm's slopes are 0."""
    free, covariates = learner.slots >= 0, learner.responses[:-1]
    grams = learner.grams.reshape(2, len(free), *learner.grams.shape[1:]).sum(axis=0)
    slopes = learner.coefficients.reshape(free.sum(), -1)
    own = grams[free][:, covariates[:, None], covariates]
    fitted = (
        2 * (slopes * grams[free][:, covariates, -1]).sum()
        - (slopes[:, None] @ own @ slopes[..., None]).sum()
    )
    noise = max(grams[:, -1, -1].sum() - fitted, 1e-12 * grams[:, -1, -1].sum(), 1e-300) / rows
    normal = linalg.block_diag(*own) if len(learner.partialled) else learner.root @ learner.root.T

    terms, has_constant = np.eye(len(covariates)), not learner.factors[covariates[0]].any()
    by_arm = np.kron(np.eye(len(slopes)), terms[:, : int(has_constant)])
    alike = (
        np.hstack([by_arm, np.tile(terms[:, int(has_constant) :], (len(slopes), 1))])
        if free.all()
        else by_arm
    )
    gaps = learner.coefficients - alike @ regress(
        alike.T @ normal @ alike, alike.T @ normal @ learner.coefficients
    )
    return float(gaps @ normal @ gaps / noise), len(gaps) - alike.shape[1]


def _chances_of_best(learner: Learner, sizes: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """From the random rows, under normal beliefs about each arm's mean."""
    counts, is_free = sizes.clip(1), learner.slots >= 0
    above = totals / counts - learner.offsets * (sizes > 0)
    squares = (learner.grams[len(sizes) :, -1, -1] - sizes * above**2).clip(0)
    pooled = squares.sum() / counts.sum()
    errors = np.sqrt((squares + _BORROWED * pooled) / (counts + _BORROWED) / counts) * is_free
    means = learner.offsets + above * is_free
    errors = errors.clip(1e-9 * max(errors.max(), np.abs(above).max(), 1e-100))
    draws = (means - means.max())[:, None] + errors[:, None] * _QUANTILES
    beats = special.ndtr((draws[:, None] - (means - means.max())[:, None]) / errors[:, None])
    beats[np.diag_indices(len(means))] = 1
    chances = beats.prod(axis=1).sum(axis=1)
    return chances / chances.sum()
