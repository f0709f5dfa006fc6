"""The scenarios of the command line, each with the estimators worth comparing on it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

import selbias as sb
from selbias.errors import require_one_of
from selbias.simulate.bandit_world import bandit
from selbias.simulate.experiment import experiment
from selbias.simulate.grading import DELIGHTED, STARS, THUMBS
from selbias.simulate.impressions import impressions
from selbias.simulate.market import marketplace
from selbias.simulate.orders import orders
from selbias.simulate.panel import panel
from selbias.simulate.scenarios import SCENARIOS
from selbias.simulate.tastes import Gumbel, Normal

_TASTES = {"bernoulli": None, "normal": Normal(), "gumbel": Gumbel()}
_CUTS = {"continuous": None, "stars": STARS, "thumbs": THUMBS}
_RESPONSES = {
    "all": None,
    "delighted": DELIGHTED,
    "j-shaped": (0.4, 0.12, 0.06, 0.12, 0.35),
    "flat": (0.2,) * 5,
}
_UNGRADED = {"grades": "continuous", "response": "all"}


@dataclass(frozen=True)
class Named:
    draw: Callable[..., Any]
    """``draw(seed, size, **options)``."""
    size: int
    options: dict[str, Any]
    """The options that apply, with their defaults."""
    estimators: Callable[[Any], dict[str, Any]]
    """From a run."""
    table: str = "log"


def _market(
    seed: int, size: int, *, items: int, server: str, tastes: str, grades: str, response: str, **settings: Any
) -> Any:
    require_one_of("tastes", tastes, _TASTES)
    settings |= _grading(grades, response)
    return marketplace(
        np.linspace(1, 0, items), size, preferences=_TASTES[tastes], server=server, seed=seed, **settings
    )


def _orders(seed: int, size: int, *, items: int, grades: str, response: str) -> Any:
    require_one_of("grades", grades, ("stars", "thumbs"))
    return orders(items, size, **_grading(grades, response), seed=seed)


def _grading(grades: str, response: str) -> dict[str, Any]:
    require_one_of("grades", grades, _CUTS)
    require_one_of("response", response, _RESPONSES)
    if grades == "continuous" and response != "all":
        raise ValueError("--response needs --grades stars or thumbs.")
    rates = _RESPONSES[response]
    return {"cuts": _CUTS[grades], "response": rates[::4] if rates and grades == "thumbs" else rates}


def _panel(seed: int, size: int, *, items: int) -> Any:
    ratings = min(20, items)
    return panel(max(size // ratings, 2), items, ratings, seed=seed)


def _clicks(seed: int, size: int, *, items: int) -> Any:
    run = impressions(items, size, shown=min(6, items // 2), shuffled=0.05, seed=seed)
    return replace(run, log=run.log.drop(columns="rating"))


def _experiment(seed: int, size: int, *, items: int, policy: str) -> Any:
    return experiment(np.linspace(0.015, 0.03, items), size, policy=policy, drift=0.4, seed=seed)


def _bandit(name: str, seed: int, size: int, *, policy: str) -> Any:
    return bandit(name, size, policy=policy, seed=seed)


def _bandit_estimators(run: Any) -> dict[str, Any]:
    columns = run.columns
    return {
        "OLS": sb.ArmOLS(exog=[*columns["exog"], *columns["endog"]], known=columns.get("known")),
        "arm-specific 2SLS": sb.ArmSpecific2SLS(**columns),
        "joint 2SLS": sb.Joint2SLS(**columns, randomized="randomized"),
        "control function": sb.ArmControlFunction(**columns),
    }


NAMED = {
    "marketplace": Named(
        _market,
        20_000,
        {"items": 50, "server": "average", "tastes": "bernoulli", **_UNGRADED},
        lambda run: {
            "naive mean": sb.NaiveMean(),
            "Bernoulli": sb.BernoulliDebiaser(),
            **({"relative feedback": sb.RelativeFeedbackEstimator()} if "feedback" in run.log else {}),
        },
    ),
    "impressions": Named(
        partial(_market, shown=5, slate="random", score_noise=0.5, floor=False),
        30_000,
        {"items": 25, "server": "average", "tastes": "normal", **_UNGRADED},
        lambda _: {"naive mean": sb.NaiveMean(), "choice": sb.ChoiceDebiaser()},
        "slates",
    ),
    "clicks": Named(
        _clicks,
        30_000,
        {"items": 50},
        lambda _: {"click rate": sb.NaiveMean(rating="chosen"), "position": sb.PositionDebiaser()},
    ),
    "orders": Named(
        _orders,
        100_000,
        {"items": 100, "grades": "stars", "response": "delighted"},
        lambda _: {"naive mean": sb.NaiveMean(), "response": sb.ResponseDebiaser()},
    ),
    "panel": Named(
        _panel,
        6_000,
        {"items": 100},
        lambda _: {"naive mean": sb.NaiveMean(), "crossed effects": sb.CrossedEffectsEstimator()},
    ),
    "experiment": Named(
        _experiment,
        100_000,
        {"items": 5, "policy": "thompson"},
        lambda _: {"sample mean": sb.ArmOLS(time=None), "weighted": sb.ArmIPW()},
    ),
    **{
        name: Named(partial(_bandit, name), 20_000, {"policy": "iv-greedy"}, _bandit_estimators)
        for name in SCENARIOS
    },
}


def named(name: str, **options: Any) -> tuple[Named, Callable[..., Any]]:
    """The scenario, and its ``draw(seed, size)`` with the options that are not None."""
    require_one_of("The scenario", name, NAMED)
    scenario, given = NAMED[name], {key: value for key, value in options.items() if value is not None}
    if unused := given.keys() - scenario.options.keys():
        raise ValueError(
            f"--{min(unused)} does not apply to {name}, which takes --{', --'.join(scenario.options)}."
        )
    return scenario, partial(scenario.draw, **scenario.options | given)
