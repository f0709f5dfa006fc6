"""Generators of logs for the accuracy benchmark. Each takes a seed and gives a run."""

from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd

from selbias import simulate


def market(seed: int, items: int = 50, visits: int = 20_000, **settings: Any) -> simulate.MarketRun:
    return simulate.marketplace(np.random.default_rng([seed, 1]).random(items), visits, seed=seed, **settings)


def impressions(seed: int, **settings: Any) -> simulate.MarketRun:
    """30,000 visits, each shown 5 of 25 items at random, with noisy scores."""
    return market(
        seed,
        **{"items": 25, "visits": 30_000, "shown": 5, "slate": "random", "score_noise": 0.5, "floor": False}
        | settings,
    )


def unequal_p(seed: int) -> simulate.MarketRun:
    return market(seed, 25, preferences=simulate.Bernoulli(np.geomspace(0.02, 0.2, 25)))


def altered(seed: int, world: Any, table: str = "log", **columns: Any) -> SimpleNamespace:
    """A run whose log has columns replaced, or removed if None."""
    run = world(seed)
    log = (
        getattr(run, table)
        .assign(**columns)
        .drop(columns=[name for name, value in columns.items() if value is None])
    )
    return SimpleNamespace(log=log, truth=run.truth)


@dataclass(frozen=True)
class Mixture:
    """Three users in ten are fans of an item, by 1.5, and all have a normal taste besides."""

    def draw(self, random: np.random.Generator, visits: int, items: int) -> np.ndarray:
        return random.normal(0, 0.5, (visits, items)) + 1.5 * ((random.random((visits, items)) < 0.3) - 0.3)


def with_random_sample(run: simulate.MarketRun, share: float) -> pd.DataFrame:
    """The rating log of normal tastes, with further ratings of items assigned at random."""
    random = np.random.default_rng(run.log["item"].iloc[:20].to_numpy())
    item = random.integers(len(run.truth), size=int(share * len(run.log)))
    assigned = pd.DataFrame(
        {"item": item, "rating": run.truth.to_numpy()[item] + random.normal(0, np.hypot(1, 0.5), len(item))}
    )
    log = pd.concat([run.log.assign(randomized=False), assigned.assign(randomized=True)])
    return log.assign(user=random.integers(len(log) // 2, size=len(log)))


def many_arms(arms: int, single_instrument: bool) -> simulate.Scenario:
    """The balanced world, in which each arm is best over its own wedge of the (x, d) plane."""
    angles = 2 * np.pi * np.arange(arms) / arms + 1
    balanced = simulate.SCENARIOS["balanced"]
    return replace(
        balanced,
        coefficients={
            f"arm {arm}": (1, 1 + np.cos(angle), 1 + np.sin(angle)) for arm, angle in enumerate(angles)
        },
        instruments=["z"] if single_instrument else balanced.instruments,
        explore=50 * arms,
    )


def one_arm(
    seed: int,
    instruments: int = 1,
    f: float = 50,
    endogeneity: float = 0.8,
    leak: float = 0,
    clusters: int = 0,
) -> SimpleNamespace:
    """1,000 rows with heteroskedastic noise and an expected first-stage F of `f`. `leak` is z0's
    own effect.
    """
    random, rows = np.random.default_rng(seed), 1000
    shop = np.arange(rows) % (clusters or rows)
    z, shocks = (
        (random.standard_normal((count, rows)) + random.standard_normal((count, rows))[:, shop]) / np.sqrt(2)
        for count in (instruments, 2)
    )
    d = np.sqrt((f - 1) / rows) * z.sum(axis=0) + shocks[0]
    noise = (endogeneity * shocks[0] + np.sqrt(1 - endogeneity**2) * shocks[1]) * np.sqrt(
        0.7 + 0.3 * z[0] ** 2
    )
    log = pd.DataFrame(
        {
            "arm": "only",
            "reward": 1 + 2 * d + leak * z[0] + noise,
            "d": d,
            "shop": shop,
            **{f"z{i}": column for i, column in enumerate(z)},
        }
    )
    truth = pd.Series([1.0, 2.0], pd.MultiIndex.from_product([["only"], ["const", "d"]]))
    return SimpleNamespace(
        log=log, truth=truth, columns={"endog": ["d"], "instruments": [f"z{i}" for i in range(instruments)]}
    )
