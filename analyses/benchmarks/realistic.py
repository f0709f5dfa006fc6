"""What `analyze` does by default in each of the simulator's realistic worlds, and how well."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
from joblib import Parallel, delayed

import selbias as sb
from analyses.benchmarks import services
from analyses.output import write_table
from selbias import simulate

LOGS = 100
_IV = {"exog": ["x"], "endog": ["d"], "instruments": ["z"]}


def _ranks(seed: int) -> tuple[Any, Any]:
    run = simulate.marketplace(np.linspace(1, 0, 20), 20_000, cuts=simulate.STARS, seed=seed)
    return run.log[["item", "rank", "rating"]], run.truth


def _slates(seed: int, **settings: Any) -> tuple[Any, Any]:
    service = {"preferences": simulate.Normal(), "shown": 5, "slate": "random", "score_noise": 0.5}
    run = simulate.marketplace(np.linspace(1, 0, 20), 20_000, **service | settings, seed=seed)
    return run.slates, run.truth


def _clicks(seed: int, *absent: str) -> tuple[Any, Any]:
    run = simulate.impressions(40, 20_000, shuffled=0.1, seed=seed)
    return run.log.drop(columns=["rating", *absent]), run.truth


def _clickers(seed: int) -> tuple[Any, Any]:
    run = simulate.impressions(40, 20_000, seed=seed)
    return run.log, run.quality


def _whole(run: Any) -> tuple[Any, Any]:
    return run.log, run.truth


WORLDS: dict[str, tuple[Callable[[int], tuple[Any, Any]], dict[str, Any]]] = {
    "Stars, with the rank of each choice": (_ranks, {}),
    "Stars, from slates": (lambda seed: _slates(seed, cuts=simulate.STARS), {}),
    "Thumbs, from slates": (lambda seed: _slates(seed, cuts=simulate.THUMBS), {}),
    "Stars, from people who skim and disagree": (
        lambda seed: services.browsing(seed, stars=True, skim=0.2, divisive=0.2),
        {},
    ),
    "Orders, few of them rated": (lambda seed: _whole(simulate.orders(seed=seed)), {}),
    "Clicks, with the ranker's score": (_clicks, {}),
    "Clicks, with a tenth shuffled and no score": (lambda seed: _clicks(seed, "score"), {}),
    "Clicks, with neither": (lambda seed: _clicks(seed, "score", "shuffled"), {}),
    "Stars, among many clicks": (_clickers, {}),
    "Thompson sampling, under drift": (
        lambda seed: _whole(simulate.experiment(np.linspace(0.015, 0.03, 5), 200_000, drift=0.5, seed=seed)),
        {},
    ),
    "A policy that saw more than was logged": (services.targeted, {}),
    "Two greedy arms, and an instrument": (
        lambda seed: _whole(simulate.bandit("balanced", 10_000, policy="ols-greedy", seed=seed)),
        _IV,
    ),
    "Eight greedy arms, one switch, daily shocks": (
        lambda seed: services.switched(seed, 20_000, shocks=0.2),
        _IV,
    ),
}


def _fit(world: str, seed: int) -> tuple[str, list[float]]:
    draw, settings = WORLDS[world]
    log, truth = draw(seed)
    try:
        result = sb.analyze(log, **settings)
    except sb.AssumptionError:
        return "refused", [np.nan] * 4
    table = result.to_frame().assign(truth=truth).dropna(subset=["truth", "estimate"])
    squares = [((table[column] - table["truth"]) ** 2).mean() for column in ("naive", "estimate")]
    return result.estimator, [*squares, table.eval("lower <= truth <= upper").mean(), bool(result.caveat)]


if __name__ == "__main__":
    rows = []
    for world in WORLDS:
        taken, figures = zip(*Parallel(-1)(delayed(_fit)(world, seed) for seed in range(LOGS)), strict=True)
        [(estimator, count)] = Counter(taken).most_common(1)
        naive, ours, held, warned = np.nanmean(figures, axis=0)
        estimator = f"`{estimator}`" + f", in {count}" * (count < LOGS)
        rows.append(
            [world, estimator, f"{naive**0.5:.2g}", f"{ours**0.5:.2g}", f"{held:.1%}", f"{warned:.0%}"]
        )
    header = ["The log", "`analyze` takes", "Naive RMSE", "RMSE", "Coverage", 'Opens with "not corrected"']
    write_table("accuracy", header, rows)
