"""Continuous tastes."""

from functools import partial
from typing import Any

import numpy as np
from scipy import stats

import selbias as sb
from analyses.benchmarks import worlds
from analyses.benchmarks.accuracy.section import FAIL, HOLD, Section, View
from analyses.output import write_table
from selbias.simulate import Bernoulli, Gumbel, Normal


def _choice_fit(run: Any) -> Any:
    """One fit serves every view of a run."""
    if "choice" not in vars(run):
        vars(run)["choice"] = sb.ChoiceDebiaser(strict=False).fit(run.slates)
    return run.choice


def _differences(run: Any) -> View:
    table = _choice_fit(run).differences()
    return View(table, run.truth[table.index].mean())


def _level(run: Any) -> View:
    result = _choice_fit(run)
    return View(
        result.level().to_frame(result.index[0]).T,
        run.truth[result.index[0]] - run.truth[result.index].mean(),
    )


def _naive_differences(run: Any) -> View:
    table = sb.NaiveMean().fit(run.log).to_frame()
    return View(table, run.truth[table.index].mean() - table["estimate"].mean())


def _random_sample(share: float, run: Any) -> Any:
    return sb.CrossedEffectsEstimator(randomized="randomized").fit(worlds.with_random_sample(run, share))


def choice() -> None:
    section, naive = Section(), {"NaiveMean": (sb.NaiveMean(), FAIL)}
    valid = naive | {"Choice": (_choice_fit, HOLD), "Choice, differences": (_differences, HOLD)}
    other_logs = {
        "RelativeFeedback": (sb.RelativeFeedbackEstimator(strict=False), HOLD),
        "CrossedEffects, 1% random": (partial(_random_sample, 0.01), HOLD),
        "CrossedEffects, 5% random": (partial(_random_sample, 0.05), HOLD),
    }
    study = section.study(
        "normal tastes", partial(worlds.impressions, preferences=Normal()), valid | other_logs
    )
    logged = {
        "NaiveMean": "ratings alone",
        "CrossedEffects, 1% random": "300 more ratings, of random items",
        "CrossedEffects, 5% random": "1,500 more ratings, of random items",
        "Choice": "slates and scores",
        "RelativeFeedback": "a relative-feedback question",
    }
    rows = [
        [
            what,
            name.split(",")[0],
            f"{study.overall.loc[name, 'rmse']:.3f}",
            f"{study.overall.loc[name, 'coverage']:.1%}",
        ]
        for name, what in logged.items()
    ]
    write_table("what-to-log", ["What is logged", "Estimator", "Item RMSE", "Coverage"], rows)

    for log, settings in {
        "Gumbel tastes": {"preferences": Gumbel(0.78)},
        "normal, 90% choose nothing": {"preferences": Normal(), "outside": 4.7},
        "Gumbel, position effect": {"preferences": Gumbel(0.78), "position_effect": 0.5},
        "normal, personalised scores, 2,000 users, 60% rated": {
            "preferences": Normal(),
            "score_noise": 0,
            "personalisation": 0.5,
            "users": 2000,
            "generosity": 0.5,
            "rated": 0.6,
        },
        "normal, personalised scores, most choose nothing": {
            "preferences": Normal(),
            "score_noise": 0,
            "personalisation": 0.5,
            "outside": 3.0,
        },
        "normal, 2,000 visits": {"preferences": Normal(), "visits": 2000},
    }.items():
        section.study(log, partial(worlds.impressions, **settings), valid)
    parts = {
        "NaiveMean, differences": _naive_differences,
        "Choice": _choice_fit,
        "Choice, level": _level,
        "Choice, differences": _differences,
    }
    for log, tastes in {
        "exponential tastes": stats.expon(),
        "Student t(4) tastes": stats.t(4, scale=0.7),
        "mixture tastes": worlds.Mixture(),
    }.items():
        section.study(
            log,
            partial(worlds.impressions, preferences=tastes),
            naive | {name: (part, FAIL) for name, part in parts.items()},
            ("taste family",),
        )
    small = partial(worlds.impressions, visits=3000, preferences=Normal())
    wrong = {"Choice": (sb.ChoiceDebiaser(strict=False), FAIL)}
    section.study(
        "the same slate every time, 3,000 visits",
        partial(small, slate="top", server="oracle", score_noise=0),
        wrong,
        ("correction is identified",),
    )
    section.study(
        "like-or-not tastes, 3,000 visits",
        partial(small, preferences=Bernoulli(0.15), floor=True),
        wrong,
        ("tastes are continuous",),
    )
    curved = partial(
        worlds.altered, world=small, table="slates", position=None, score=lambda log: np.exp(log["score"])
    )
    section.study("scores logged as their exponential, 3,000 visits", curved, wrong, ("choice model fits",))
    section.write("choice")
