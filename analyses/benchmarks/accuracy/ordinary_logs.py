"""Logs that break an assumption, under default settings."""

from functools import partial
from typing import Any

import selbias as sb
from analyses.benchmarks import ordinary
from analyses.benchmarks.accuracy.section import View
from analyses.output import write_table

_IV: dict[str, Any] = {"exog": ["x"], "endog": ["d"], "instruments": ["z"], "engine": "stream"}


def _gain(run: Any) -> View:
    """The gain from switching arms, in the place of a coefficient that is truly 0."""
    impact = sb.ArmSpecific2SLS(**_IV, strict=False).fit(run.log).decision_impact(run.log)
    return View(impact.rename({"reward_forgone_per_decision": "estimate"}).to_frame((0, "d")).T, 0)


def ordinary_logs() -> None:
    """Under default settings, so that coverage is among the logs that were not refused."""
    stars, thumbs = ordinary.STARS, ordinary.THUMBS
    ranks, choices, crossed = sb.BernoulliDebiaser(), sb.ChoiceDebiaser(), sb.CrossedEffectsEstimator()
    ols = sb.ArmOLS(engine="stream")
    weighted = sb.ArmSpecific2SLS(**_IV, propensity="propensity")
    joint = sb.Joint2SLS(**_IV, randomized="randomized")
    cases = [
        ("people stop scrolling at random", ordinary.scrolling, {}, ranks, 1000),
        ("ranks, a bonus of 0.75, 200 rows", ordinary.fans, {"bonus": 0.75, "rows": 200}, ranks, 1000),
        ("ranks, a bonus of 0.9, 4,000 rows", ordinary.fans, {"bonus": 0.9}, ranks, 1000),
        ("ranks in stars", ordinary.fans, {"cuts": stars}, ranks, 300),
        ("ranks in thumbs", ordinary.fans, {"cuts": thumbs}, ranks, 300),
        ("slates in stars", ordinary.shelves, {"cuts": stars}, choices, 200),
        ("slates in thumbs", ordinary.shelves, {"cuts": thumbs}, choices, 200),
        (
            "slates in stars, the keen rate more",
            ordinary.shelves,
            {"cuts": stars, "response": ordinary.KEEN},
            choices,
            200,
        ),
        (
            "slates in stars, a long tail of 700 items",
            ordinary.shelves,
            {"cuts": stars, "items": 700, "tail": 1},
            choices,
            50,
        ),
        *(
            (f"purchases, {name}", ordinary.purchases, settings, sb.ResponseDebiaser(), 500)
            for name, settings in {
                "the keen rate more": {},
                "all rate alike": {"response": (0.2,) * 5},
                "in thumbs": {"response": (0.1, 0.3)},
                "only 4 and 5 stars are often rated": {"response": (0.05, 0.05, 0.05, 0.3, 0.3)},
                "20 items": {"items": 20},
                "sales drive response": {"fame": -0.4},
            }.items()
        ),
        ("slates, items that divide opinion", ordinary.shelves, {"divisive": 0.2}, choices, 200),
        ("slates, a long tail of 700 items", ordinary.shelves, {"items": 700, "tail": 1}, choices, 50),
        ("1 to 12 stars an item", ordinary.catalogue, {}, sb.NaiveMean(), 50),
        ("1 to 12 thumbs an item", ordinary.catalogue, {"cuts": thumbs}, sb.NaiveMean(), 50),
        ("80 separate markets", ordinary.towns, {}, crossed, 100),
        ("800 separate markets", ordinary.towns, {"count": 800}, crossed, 20),
        ("80 markets, linked by 100 ratings", ordinary.towns, {"travellers": 100}, crossed, 100),
        ("reviews copied across variants", ordinary.shop, {}, crossed, 100),
        *(
            (f"clicks under 1%, {rows:,} rows an arm", ordinary.clicks, {"rows": rows}, ols, 300)
            for rows in (25, 300, 3000)
        ),
        ("propensities near 0 and 1", ordinary.decisions, {"boldness": 1.5}, weighted, 1000),
        (
            "an unlogged gain, propensities",
            ordinary.decisions,
            {"explore": 0.1, "unlogged": 0.7},
            weighted,
            1000,
        ),
        *(
            (
                f"an unlogged gain, {share:.0%} of 20,000 rows random",
                ordinary.decisions,
                {"rows": 20_000, "explore": share, "unlogged": 0.7},
                joint,
                300,
            )
            for share in (0.1, 0.01)
        ),
        ("equal arms", ordinary.decisions, {"gap": 0}, _gain, 1000),
    ]
    rows = []
    for log, world, settings, estimator, count in cases:
        row = sb.monte_carlo(
            partial(world, **settings), {"it": estimator}, replications=count, seed=1
        ).overall.iloc[0]
        if row["failed"]:
            raise RuntimeError(log)
        figures = [
            f"{row['bias']:+.3f}",
            f"{row['rmse']:.3f}",
            f"{100 * row['coverage']:.1f} ± {100 * row['coverage_mcse']:.1f}",
        ]
        name = "decision_impact" if estimator is _gain else type(estimator).__name__
        rows.append(
            [
                log,
                name,
                f"{count:,}",
                f"{row['refused'] / count:.1%}",
                *(figures if row["replications"] > 1 else "–––"),
            ]
        )
    write_table("ordinary-logs", ["Log", "Estimator", "Logs", "Refused", "Bias", "RMSE", "Coverage, %"], rows)
