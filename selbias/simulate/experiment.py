"""An adaptive experiment: Thompson sampling among arms with no covariates, refitted once a day."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from selbias.errors import require_one_of

EXPERIMENT_POLICIES = ("thompson", "random")
_DRAWS = 1000


@dataclass(frozen=True, repr=False, eq=False)
class ExperimentRun:
    log: pd.DataFrame
    """time, arm, reward and the propensity of the chosen arm."""
    truth: pd.Series
    """Each arm's mean reward over the whole experiment, by arm and term."""
    regret: np.ndarray
    """Cumulative expected regret after each decision."""


def experiment(
    means: ArrayLike,
    decisions: int,
    *,
    policy: str = "thompson",
    rewards: str = "clicks",
    days: int = 20,
    floor: float = 0.1,
    drift: float = 0.0,
    seed: int | None = None,
) -> ExperimentRun:
    """Simulate an experiment whose arms 0, 1, ... have these mean rewards.

    Parameters
    ----------
    policy
        "thompson" plays each arm with the chance that it is best, given the days before. "random" is an A/B
        test.
    rewards
        "clicks", or "normal" with variance 1.
    floor
        The share of decisions that is spread evenly over the arms.
    drift
        Every mean moves from 1 − `drift` to 1 + `drift` times its average.
    """
    require_one_of("policy", policy, EXPERIMENT_POLICIES)
    require_one_of("rewards", rewards, ("clicks", "normal"))
    means, random = np.asarray(means, float), np.random.default_rng(seed)
    if means.ndim != 1 or not len(means) or decisions < 1 or days < 1 or not 0 <= floor <= 1:
        raise ValueError("means must be a list, decisions and days at least 1, and floor a share.")
    day = np.arange(decisions) * min(days, decisions) // decisions
    trend = (day - day.mean()) / max(day[-1] / 2, 1)
    level, is_clicks = 1 + drift * trend, rewards == "clicks"
    extremes = np.outer(level[[0, -1]], means)
    if not np.isfinite(extremes).all() or (is_clicks and not 0 <= extremes.min() <= extremes.max() <= 1):
        raise ValueError("means must be finite and, for clicks, stay between 0 and 1 under the drift.")

    arm, (reward, propensity) = np.empty(decisions, np.intp), np.empty((2, decisions))
    plays, totals = np.zeros((2, len(means)))
    for rows in np.split(np.arange(decisions), np.flatnonzero(np.diff(day)) + 1):
        chances, shape = np.full(len(means), 1 / len(means)), (_DRAWS, len(means))
        if policy == "thompson" and plays.any():
            beliefs = (
                random.beta(1 + totals, 1 + plays - totals, shape)
                if is_clicks
                else random.normal(totals / (plays + 1), (plays + 1) ** -0.5, shape)
            )
            chances = (
                floor * chances + (1 - floor) * np.bincount(beliefs.argmax(axis=1), None, len(means)) / _DRAWS
            )
        arm[rows] = played = random.choice(len(means), len(rows), p=chances)
        expected, propensity[rows] = level[rows] * means[played], chances[played]
        reward[rows] = random.random(len(rows)) < expected if is_clicks else random.normal(expected)
        plays += np.bincount(played, None, len(means))
        totals += np.bincount(played, reward[rows], len(means))
    log = {
        "time": day,
        "arm": arm,
        "reward": reward.astype(int) if is_clicks else reward,
        "propensity": propensity,
    }
    index = pd.MultiIndex.from_product([range(len(means)), ["const"]], names=["arm", "term"])
    return ExperimentRun(
        pd.DataFrame(log),
        pd.Series(means, index, name="truth"),
        np.cumsum(level * (means.max() - means[arm])),
    )
