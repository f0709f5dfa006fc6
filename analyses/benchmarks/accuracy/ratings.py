"""Like-or-not tastes, relative feedback and crossed effects."""

from functools import partial
from typing import Any

import selbias as sb
from analyses.benchmarks import worlds
from analyses.benchmarks.accuracy.section import FAIL, HOLD, Section
from selbias.simulate import Bernoulli, Normal, panel


def _on_slates(estimator: Any, run: Any) -> Any:
    return estimator.fit(run.slates)


def ratings() -> None:
    section, naive = Section(), {"NaiveMean": (sb.NaiveMean(), FAIL)}
    ranks, relative = sb.BernoulliDebiaser(strict=False), sb.RelativeFeedbackEstimator(strict=False)
    slates, crossed = partial(_on_slates, ranks), sb.CrossedEffectsEstimator()
    both = {"Bernoulli, ranks": (ranks, HOLD), "RelativeFeedback": (relative, HOLD)}
    estimated = {'Bernoulli, bonus="estimate"': (sb.BernoulliDebiaser(bonus="estimate", strict=False), HOLD)}
    section.study("K = 50, T = 20,000", worlds.market, naive | both | estimated)
    section.study(
        "K = 50, T = 1,000", partial(worlds.market, visits=1000), both | {"Bernoulli, slates": (slates, HOLD)}
    )
    section.study(
        "K = 2, p = 0.3, T = 5,000",
        lambda seed: sb.simulate.marketplace([0.2, 0], 5000, preferences=Bernoulli(0.3), seed=seed),
        both,
    )
    section.study("K = 50, T = 500,000", partial(worlds.market, visits=500_000), both)
    no_floor = {"Bernoulli, ranks": (ranks, FAIL), "Bernoulli, slates": (slates, HOLD)}
    section.study(
        "no score floor",
        partial(worlds.market, floor=False),
        no_floor,
        ("chosen ranks", "rating gap", "choices below the top"),
    )
    normal = partial(worlds.market, preferences=Normal(), items=25, visits=5000, floor=False, score_noise=0.2)
    estimators = {"Bernoulli, ranks": (ranks, FAIL), "RelativeFeedback": (relative, HOLD)}
    section.study(
        "normal tastes",
        partial(worlds.market, preferences=Normal()),
        estimators,
        ("chosen ranks", "rating gap"),
    )
    section.study(
        "normal tastes, K = 25, T = 5,000", normal, {"Bernoulli, slates": (slates, FAIL)}, ("reach",)
    )
    by_item = sb.BernoulliDebiaser(p="item", strict=False)
    section.study(
        "p from 0.02 to 0.2, K = 25",
        worlds.unequal_p,
        {'Bernoulli, p="item"': (by_item, HOLD), "Bernoulli, slates": (slates, FAIL)},
        ("common p",),
    )
    fixed_order = partial(worlds.market, items=10, visits=3000, server="oracle")
    section.study(
        "a fixed order, K = 10", fixed_order, {'Bernoulli, p="item"': (by_item, FAIL)}, ("p is identified",)
    )
    coarse = partial(
        worlds.altered,
        world=partial(worlds.market, items=10, visits=3000),
        table="slates",
        position=None,
        score=lambda log: log["score"].round(1),
    )
    section.study(
        "rounded scores, no position", coarse, {"Bernoulli, slates": (ranks, FAIL)}, ("tied scores",)
    )
    doubled = partial(worlds.altered, world=worlds.market, rating=lambda log: 2 * log["rating"])
    section.study("ratings on twice the scale", doubled, {"Bernoulli, ranks": (ranks, FAIL)}, ("rating gap",))
    absolute = partial(
        worlds.altered, world=worlds.market, feedback=lambda log: log["feedback"] + log["score"] - 1
    )
    section.study(
        "feedback ignores the score",
        absolute,
        {"RelativeFeedback": (relative, FAIL)},
        ("feedback is relative",),
    )
    section.study(
        "panel, 300 users × 20 of 100 items",
        lambda seed: panel(seed=seed),
        naive | {"CrossedEffects": (crossed, HOLD)},
    )
    section.study(
        "panel, choosing adds 0.3",
        lambda seed: panel(selection_bias=0.3, seed=seed),
        {"CrossedEffects": (crossed, FAIL)},
    )
    with_random = {"CrossedEffects, randomized": (sb.CrossedEffectsEstimator(randomized="randomized"), HOLD)}
    section.study(
        "the same, and 2 random ratings each",
        lambda seed: panel(selection_bias=0.3, random_ratings=2, seed=seed),
        with_random,
    )
    for users in (300, 3000):
        section.study(
            f"the same, bias differs by item, {users:,} users",
            lambda seed, users=users: panel(
                users, selection_bias=0.3, random_ratings=2, bias_spread=0.2, bias_slope=-0.3, seed=seed
            ),
            with_random,
        )
    section.write("ratings")
