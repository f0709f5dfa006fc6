"""What users do with a result."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

import selbias as sb
from analyses.benchmarks.speed.calls import Calls
from analyses.benchmarks.speed.ratings import ratings


def decisions(rows: int, method: str) -> Calls:
    from statsmodels.formula.api import ols

    run = sb.simulate.bandit("balanced", max(rows, 2000), policy="oracle", seed=11)
    log, result = run.log.head(rows), sb.Joint2SLS(**run.columns).fit(run.log)
    fits = {arm: ols("reward ~ x + d", own).fit() for arm, own in run.log.groupby("arm")}

    def predict() -> pd.DataFrame:
        return pd.DataFrame({arm: fit.predict(log) for arm, fit in fits.items()})

    peers = {"predict": predict, "best_arm": lambda: predict().idxmax(axis=1)}
    calls: Calls = {"selbias": partial(getattr(result, method), log)}
    return calls | ({"statsmodels": peers[method]} if method in peers else {})


def anderson_rubin(rows: int) -> Calls:
    from ivmodels.tests import inverse_anderson_rubin_test

    random = np.random.default_rng(11)
    x, noise, *z = random.standard_normal((5, rows))
    d = 2 * z[0] / np.sqrt(rows) + noise + random.standard_normal(rows)
    log = pd.DataFrame(
        {"arm": 0, "x": x, "d": d, "reward": x + d + noise, **dict(zip("abc", z, strict=True))}
    )
    model = sb.ArmSpecific2SLS(
        exog=["x"], endog=["d"], instruments=list("abc"), engine="stream", strict=False
    )
    arrays = np.column_stack(z), d[:, None], x + d + noise
    return {
        "selbias": lambda: model.fit(log).anderson_rubin()[0, "d"],
        "ivmodels": lambda: inverse_anderson_rubin_test(*arrays, C=x[:, None]),
    }


def output(items: int, kind: str) -> Calls:
    result = sb.CrossedEffectsEstimator().fit(ratings(20 * items, items, items))
    calls: Calls = {
        # A copy has no leaderboard cached.
        "summary": lambda: str(replace(result).summary()),
        "page": lambda: sb.report.result_page(replace(result)),
        "compare": lambda: result.compare(*result.items[:2]),
        "differences": result.differences,
        "misjudged": lambda: replace(result).misjudged(),
        "file": lambda: (result.save("result.json"), sb.load_result("result.json")),
    }
    return {"selbias": calls[kind]}


def leaderboard(items: int) -> Calls:
    random = np.random.default_rng(11)
    item = (items * random.random(100 * items) ** 3).astype(int)
    stars = random.normal(random.normal(3.6, 0.5, items)[item]).round().clip(1, 5)
    fit = partial(sb.NaiveMean().fit, pd.DataFrame({"item": item, "rating": stars}))
    result = fit()
    return {"selbias": lambda: replace(result).leaderboard(), "its own fit": fit}


def row_weights(kind: str, rows: int) -> Calls:
    logs = {
        "response": lambda: sb.simulate.orders(100, rows, seed=11).log,
        "position": lambda: sb.simulate.impressions(100, rows // 6, seed=11).log,
        "crossed": lambda: sb.simulate.panel(rows // 22, random_ratings=2, seed=11).log,
    }
    log = logs[kind]()
    return {"selbias": partial(sb.analyze(log, estimator=kind).weights, log)}


_OUTPUTS = {
    **{name: name for name in ("compare", "differences", "misjudged", "summary")},
    "page": "report page",
    "file": "save and load_result",
}
CASES = {
    **{
        f"{method}, {label}": partial(decisions, rows, method)
        for method in ("predict", "best_arm", "decision_impact")
        for label, rows in (("1 row", 1), ("1M rows", 10**6))
    },
    "fit and anderson_rubin, 2,000 rows": partial(anderson_rubin, 2000),
    "fit and anderson_rubin, 1M rows": partial(anderson_rubin, 10**6),
    **{
        f"{label}, {items:,} items": partial(output, items, kind)
        for kind, label in _OUTPUTS.items()
        for items in (100, 100_000)
    },
    **{
        f"weights by {kind}, 1M rows": partial(row_weights, kind, 10**6)
        for kind in ("response", "position", "crossed")
    },
    "leaderboard of 1,000 items": partial(leaderboard, 1000),
    "leaderboard of 100,000 items": partial(leaderboard, 100_000),
}
