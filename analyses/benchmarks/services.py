"""Logs as services hold them, with a known truth. Each setting breaks or strains one assumption."""

import numpy as np
import pandas as pd
from scipy import special

from analyses.benchmarks.ordinary import STARS, Run, by_arm, graded, mean_grade


def targeted(seed: int, rows: int = 20_000, clicks: bool = True, explore: float = 0.25) -> Run:
    """Three arms. The policy gives the worst one to keen users, whom the log does not mark."""
    random, means = np.random.default_rng(seed), np.array([0.03, 0.025, 0.02])
    keen, x = random.random(rows) < 0.25, random.uniform(-1, 1, rows)
    favourite = np.where(keen, 2, x > 0)
    arm = np.where(random.random(rows) < explore, random.integers(3, size=rows), favourite)
    expected = means[arm] + 0.04 * (keen - 0.25) + 0.008 * x * (arm == 1)
    reward = random.binomial(1, expected) if clicks else random.normal(expected, 0.01)
    propensity = explore / 3 + (1 - explore) * (arm == favourite)
    return Run(
        pd.DataFrame({"arm": arm, "reward": reward, "x": x, "propensity": propensity}), by_arm(means[:, None])
    )


def switched(
    seed: int,
    rows: int = 6000,
    arms: int = 8,
    *,
    days: int = 25,
    uneven: float = 0.0,
    curve: float = 0.0,
    skew: float = 0.0,
    tails: float = 0.0,
    strength: float = 1.0,
    unlogged: float = 0.0,
    bend: float = 0.0,
    leak: float = 0.0,
    shocks: float = 0.0,
    arm_shocks: float = 0.0,
    drift: float = 0.0,
    explore: float = 0.15,
) -> Run:
    """A greedy policy, and one on-off instrument z for the covariate d.

    z may change d's spread (`uneven`) or `skew`, or `leak` into the reward. d may `curve` in x or have long
    `tails`, and the reward may `bend` in d. With a `drift`, rewards rise while the policy changes favourites.
    """
    random = np.random.default_rng(seed)
    turn = 2 * np.pi * np.arange(arms) / arms + 0.3
    truth = np.column_stack([0.15 * np.sin(2 * turn), 0.8 * np.cos(turn), 0.8 * np.sin(turn)])
    x, cause, hunch, noise = random.normal(size=(4, rows))
    z, day = random.integers(2, size=rows), random.integers(days, size=rows)
    surprise = cause * (1 + uneven * z) + skew * z * (cause**2 - 1) + tails * cause**3
    d = strength * (1.5 * z - 0.75) - 0.4 * x + curve * (x**2 - 1) + 0.6 * surprise
    means, late = np.column_stack([np.ones(rows), x, d]) @ truth.T, (day - day.mean()) / days
    favourite = (means + (unlogged * hunch + 4 * drift * late)[:, None] * np.cos(2 * turn)).argmax(axis=1)
    arm = np.where(random.random(rows) < explore, random.integers(arms, size=rows), favourite)
    reward = (
        means[np.arange(rows), arm] + 3 * special.expit(1.5 * cause) - 1.5 + 0.5 * noise + unlogged * hunch
    )
    reward += bend * d**2 + leak * z * x + drift * np.sin(3 * late) + shocks * random.normal(size=days)[day]
    reward += arm_shocks * random.normal(size=(days, arms))[day, arm]
    propensity = explore / arms + (1 - explore) * (arm == favourite)
    log = {"time": day, "x": x, "z": z, "d": d, "arm": arm, "reward": reward, "chance": propensity}
    return Run(pd.DataFrame(log), by_arm(truth, "x", "d"))


def browsing(
    seed: int,
    visits: int = 8000,
    *,
    stars: bool = False,
    divisive: float = 0.0,
    skim: float = 0.0,
    shift: float = 0.0,
    strong_users: float = 0.0,
    assigned: int = 0,
) -> Run:
    """One choice among 4 of 12 items. Tastes' spread varies by item (`divisive`) or user (`strong_users`).

    People stop reading with the chance `skim`, or like later positions less by `shift`. `assigned` further
    visits are each handed one item to rate.
    """
    random = np.random.default_rng(seed)
    quality, spread = random.uniform(0, 1, 12), random.lognormal(0, divisive, 12)
    item = random.random((visits + assigned, 12)).argsort()[:, :4]
    user = random.integers(300, size=visits + assigned)
    strength = random.lognormal(0, strong_users, 300)[user, None]
    score = quality[item] + random.normal(0, 0.8, item.shape)
    taste = random.normal(0, spread[item] * strength)
    is_read = (random.random(item.shape) >= skim * (np.arange(4) > 0)).cumprod(axis=1) > 0
    pick = np.where(is_read, score + taste - shift * np.arange(4), -np.inf).argmax(axis=1)
    pick[visits:] = 0
    value = quality[item] + 0.8 * taste + random.normal(0, 0.4, item.shape)
    is_chosen = np.arange(4) == pick[:, None]
    event = np.arange(len(item)).repeat(4)
    log = pd.DataFrame(
        {
            "event": event,
            "user": user.repeat(4),
            "item": item.ravel(),
            "position": np.tile([1, 2, 3, 4], len(item)),
            "score": score.ravel(),
            "chosen": is_chosen.ravel(),
            "rating": np.where(is_chosen, graded(value, STARS if stars else None), np.nan).ravel(),
            "randomized": event >= visits,
        }
    )
    truth = mean_grade(quality, np.hypot(0.8 * spread, 0.4), STARS if stars else None)
    return Run(log[log["chosen"] | ~log["randomized"]], truth)
