"""Simulators, theory and diagnostics, beside the loops that one would otherwise write."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

import selbias as sb
from analyses.benchmarks.speed.calls import Calls
from analyses.benchmarks.speed.ratings import by_pandas, market


def _plain_market(quality: np.ndarray, visits: int, seed: int) -> pd.DataFrame:
    random, items = np.random.default_rng(seed), len(quality)
    p, (totals, counts, scores) = np.log(items) / (2 * items), np.zeros((3, items))
    picks, ratings, regret = np.empty(visits, int), np.empty(visits), np.empty(visits)
    for visit in range(visits):
        taste = random.random(items) < p
        picks[visit] = pick = (np.maximum(scores, scores.max() - 0.999) + taste).argmax()
        value = quality + taste
        regret[visit] = value.max() - value[pick]
        ratings[visit] = value[pick] + 0.5 * random.standard_normal()
        totals[pick] += ratings[visit]
        counts[pick] += 1
        scores[pick] = totals[pick] / counts[pick]
    return pd.DataFrame({"item": picks, "rating": ratings, "regret": regret.cumsum()})


def marketplace(visits: int, items: int) -> Calls:
    quality = np.random.default_rng(3).random(items)

    def ours() -> Any:
        run = sb.simulate.marketplace(quality, visits, seed=0)
        return run.log, run.regret

    return {"selbias": ours, "NumPy loop": partial(_plain_market, quality, visits, 0)}


def bandit(decisions: int, with_peer: bool) -> Calls:
    def plain_loop() -> np.ndarray:
        """Greedy least squares, which is less work than IV-Greedy."""
        rewards = covariates @ np.array([[1, 4, 4], [8, 2, 2]]).T
        grams, moments, beliefs = np.tile(np.eye(3), (2, 1, 1)), np.zeros((2, 3)), np.zeros((2, 3))
        for step, v in enumerate(covariates):
            arm = step % 2 if step < 50 else (beliefs @ v).argmax()
            grams[arm] += np.outer(v, v)
            moments[arm] += v * rewards[step, arm]
            beliefs[arm] = np.linalg.solve(grams[arm], moments[arm])
        return beliefs

    ours = partial(sb.simulate.bandit, "two-arm", decisions, seed=0)
    covariates = ours().log.assign(const=1.0)[["const", "x", "d"]].to_numpy()
    return {"selbias": ours} | ({"NumPy loop": plain_loop} if with_peer else {})


def panel(users: int, items: int) -> Calls:
    return {"selbias": lambda: sb.simulate.panel(users, items, 20, seed=0).log}


def monte_carlo(replications: int, with_peer: bool) -> Calls:
    quality = np.linspace(0, 1, 50)

    def draw(seed: int) -> Any:
        return sb.simulate.marketplace(quality, 5000, seed=seed)

    def plain_loop() -> pd.DataFrame:
        return pd.concat(by_pandas(_plain_market(quality, 5000, seed)) for seed in range(replications))

    study = partial(sb.monte_carlo, draw, {"naive": sb.NaiveMean()}, replications=replications, seed=0)
    return {"selbias": lambda: study().performance} | ({"NumPy loop": plain_loop} if with_peer else {})


def normality(rows: int, replications: int) -> Calls:
    log = market(rows).log
    columns = log[["item", "rating"]]
    return {
        "selbias": lambda: sb.normality(sb.NaiveMean(), log, replications=replications, seed=0).table,
        "pandas loop": lambda: [
            by_pandas(columns.sample(frac=1, replace=True, random_state=seed)) for seed in range(replications)
        ],
    }


def fixed_points(draws: int) -> Calls:
    sample = sb.simulate.SCENARIOS["safe-risky"].draw(np.random.default_rng(0), draws)
    return {"selbias": partial(sb.theory.fixed_points, sample["v"], sample["noise"], 1, 3)}


def world(name: str, *arguments: Any) -> Calls:
    return {"selbias": partial(getattr(sb.simulate, name), *arguments, seed=0)}


def regret_bound() -> Calls:
    return {"selbias": partial(sb.theory.regret_bound, np.arange(1, 10**6), 50, 0.04, 0.5)}


CASES = {
    "marketplace, 50 items, 5,000 visits": partial(marketplace, 5_000, 50),
    "marketplace, 1,000 items, 100,000 visits": partial(marketplace, 100_000, 1_000),
    "bandit, IV-Greedy, 20,000 decisions": partial(bandit, 20_000, True),
    "bandit, IV-Greedy, 1M decisions": partial(bandit, 10**6, False),
    "panel, 6,000 ratings": partial(panel, 300, 100),
    "panel, 400,000 ratings of 2,000 items": partial(panel, 20_000, 2_000),
    "orders, 100,000 rows": partial(world, "orders", 100, 10**5),
    "orders, 10M rows": partial(world, "orders", 1000, 10**7),
    "impressions, 20,000 visits": partial(world, "impressions", 100, 20_000),
    "impressions, 1M visits": partial(world, "impressions", 10_000, 10**6),
    "experiment, 20,000 decisions": partial(world, "experiment", [0.01, 0.02, 0.03], 20_000),
    "experiment, 10M decisions": partial(world, "experiment", [0.01, 0.02, 0.03], 10**7),
    "monte_carlo, 100 logs of 5,000 ratings": partial(monte_carlo, 100, True),
    "monte_carlo, 2,000 logs of 5,000 ratings": partial(monte_carlo, 2000, False),
    "normality, 500 resamples of 20,000 ratings": partial(normality, 20_000, 500),
    "normality, 50 resamples of 1M ratings": partial(normality, 10**6, 50),
    "fixed_points, 10,000 draws": partial(fixed_points, 10**4),
    "fixed_points, 1M draws": partial(fixed_points, 10**6),
    "regret_bound, 1M horizons": regret_bound,
}
