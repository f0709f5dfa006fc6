"""The estimators of item quality."""

import os
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import selbias as sb
from analyses.benchmarks import services
from analyses.benchmarks.speed.calls import Calls


def market(visits: int, items: int = 80, **settings: Any) -> Any:
    return sb.simulate.marketplace(np.random.default_rng(3).random(items), visits, seed=11, **settings)


def item_means(rows: int, estimator: str) -> Calls:
    log = market(rows).log
    return {
        "selbias": lambda: getattr(sb, estimator)().fit(log),
        "pandas": partial(by_pandas, log),
    }


def by_pandas(log: pd.DataFrame) -> pd.DataFrame:
    return log.groupby("item")["rating"].agg(["mean", "sem"])


def bernoulli_slates(visits: int, p: str) -> Calls:
    slates = market(visits, 50).slates
    return {"selbias": lambda: sb.BernoulliDebiaser(p=p).fit(slates)}


def ratings(rows: int, users: int, items: int) -> pd.DataFrame:
    random = np.random.default_rng(5)
    user, item = random.integers(users, size=rows), (items * random.random(rows) ** 2.5).astype(int)
    rating = (
        random.normal(3, 0.4, users)[user] + random.normal(0, 0.5, items)[item] + random.standard_normal(rows)
    )
    return pd.DataFrame({"user": user, "item": item, "rating": rating}, copy=False)


def crossed_small() -> Calls:
    from statsmodels.formula.api import mixedlm

    folder = os.environ.get("SELBIAS_DATA")
    log = (
        pd.read_csv(Path(folder, "coat", "self_selected.csv"))
        if folder
        else sb.simulate.panel(290, 300, 24, seed=11).log
    )
    effects = {"user": "0 + C(user)", "item": "0 + C(item)"}
    return {
        "selbias": lambda: sb.CrossedEffectsEstimator(popularity=False).fit(log),
        "MixedLM": lambda: mixedlm(
            "rating ~ 1", log, groups=np.ones(len(log)), vc_formula=effects, re_formula="0"
        ).fit(),
    }


def crossed(rows: int, users: int, items: int, with_peer: bool) -> Calls:
    log = ratings(rows, users, items)
    calls: Calls = {"selbias": lambda: sb.CrossedEffectsEstimator().fit(log)}
    if with_peer:
        import pyfixest

        log["x"] = np.random.default_rng(0).random(rows)
        calls["pyfixest"] = lambda: pyfixest.feols("rating ~ x | user + item", log).fixef()
    return calls


def impressions(visits: int, items: int) -> pd.DataFrame:
    random = np.random.default_rng(7)
    quality = random.random(items)
    item = (
        random.integers(items, size=(visits, 1))
        + np.cumsum(random.integers(1, items // 5, (visits, 5)), axis=1)
    ) % items
    score = quality[item] + random.normal(0, 0.5, item.shape)
    taste = random.gumbel(-np.euler_gamma, 1, item.shape)
    chosen = (score + taste).argmax(axis=1)[:, None] == np.arange(5)
    rating = np.where(chosen, quality[item] + taste + random.normal(0, 0.5, item.shape), np.nan)
    columns = {"item": item, "score": score, "chosen": chosen, "rating": rating}
    return pd.DataFrame(
        {"event": np.arange(visits).repeat(5), **{name: values.ravel() for name, values in columns.items()}}
    )


def choice(visits: int, items: int, whole: bool, with_peer: bool = True) -> Calls:
    from selbias.logs.slates import read_slates, slate_fields
    from selbias.logs.sources import open_log
    from selbias.ratings.choice.model import Alternatives, fit_gumbel

    log = impressions(visits, items)

    def first_step() -> None:
        source = open_log(log)
        fit_gumbel(
            Alternatives.of(read_slates(source, slate_fields(source, {name: name for name in log}, {}), "")),
            penalty=0,
        )

    calls: Calls = {"selbias": (lambda: sb.ChoiceDebiaser().fit(log)) if whole else first_step}
    if with_peer:
        from xlogit import MultinomialLogit

        # The quicker way to give xlogit this model: five slots a visit, with item indicators as columns.
        columns = np.column_stack([log["score"], np.eye(items)[log["item"], 1:]])
        arguments = (
            columns,
            log["chosen"].to_numpy(),
            [f"x{i}" for i in range(items)],
            np.tile(np.arange(5), visits),
            log["event"].to_numpy(),
        )
        calls["xlogit"] = lambda: MultinomialLogit().fit(*arguments, verbose=0, skip_std_errs=True)
    return calls


def in_stars(log: pd.DataFrame) -> pd.DataFrame:
    return log.assign(rating=pd.qcut(log["rating"], 5, labels=False) + 1)


def graded_slates(visits: int, items: int) -> Calls:
    log = impressions(visits, items)
    return {
        "selbias": partial(sb.ChoiceDebiaser().fit, in_stars(log)),
        "continuous": partial(sb.ChoiceDebiaser().fit, log),
    }


def skimming(visits: int) -> Calls:
    return {
        "selbias": partial(sb.ChoiceDebiaser().fit, services.browsing(11, visits, skim=0.2, divisive=0.2).log)
    }


def graded_step(rows: int, items: int) -> Calls:
    from statsmodels.miscmodels.ordinal_model import OrderedModel

    from selbias.ratings.graded.fitting import fit_graded
    from selbias.ratings.graded.outcomes import Mixture, Outcomes

    random = np.random.default_rng(2)
    item, taste = np.sort(random.integers(items, size=rows)), random.normal(size=rows)
    grade = np.searchsorted([-1, 0, 0.7, 1.5], random.normal(random.random(items)[item] + 0.8 * taste))
    known = Mixture(np.ones((1, 1)), taste[None], np.zeros((1, 1)))
    outcomes = Outcomes(item, grade, np.ones(rows), known, 0 * taste)
    columns = np.c_[taste, np.eye(items)[item, 1:]]
    return {
        "selbias": partial(fit_graded, outcomes, np.arange(5.0)),
        "OrderedModel": lambda: OrderedModel(grade, columns).fit(
            method="lbfgs", disp=False, skip_hessian=True
        ),
    }


def graded_ranks(rows: int) -> Calls:
    log = market(rows, cuts=sb.simulate.STARS).log
    return {"selbias": partial(sb.BernoulliDebiaser().fit, log), "pandas": partial(by_pandas, log)}


def response(rows: int) -> Calls:
    log = sb.simulate.orders(1000, rows, seed=11).log
    return {"selbias": partial(sb.ResponseDebiaser().fit, log), "pandas": partial(by_pandas, log)}


def position(visits: int, items: int) -> Calls:
    log = sb.simulate.impressions(items, visits, shown=8, seed=11).log
    item, place, clicked = log["item"].to_numpy(), log["position"].to_numpy() - 1, log["chosen"].to_numpy()

    def by_em() -> np.ndarray:
        """The plain position model, with no score and no errors, until its curve moves by under 1e-4."""
        appeal = np.full(items, 0.2)
        curve = np.full(8, 0.5)
        shown = (np.bincount(item, None, items), np.bincount(place))
        for _ in range(200):
            liked, seen = appeal[item], curve[place]
            missed = 1 - liked * seen
            appeal = np.bincount(item, np.where(clicked, 1, liked * (1 - seen) / missed), items) / shown[
                0
            ].clip(1)
            last = curve
            curve = np.bincount(place, np.where(clicked, 1, seen * (1 - liked) / missed)) / shown[1]
            if np.abs(curve / curve[0] - last / last[0]).max() < 1e-4:
                break
        return appeal * curve[0]

    return {"selbias": partial(sb.PositionDebiaser().fit, log), "EM in NumPy": by_em}


CASES = {
    **{
        f"{name}, {label} rows": partial(item_means, rows, name)
        for name in ("NaiveMean", "BernoulliDebiaser", "RelativeFeedbackEstimator")
        for label, rows in (("10,000", 10**4), ("10M", 10**7))
    },
    "BernoulliDebiaser, 10M rows in stars": partial(graded_ranks, 10**7),
    "BernoulliDebiaser, 10,000 rows in stars": partial(graded_ranks, 10**4),
    "ResponseDebiaser, 100,000 rows": partial(response, 10**5),
    "ResponseDebiaser, 10M rows": partial(response, 10**7),
    "BernoulliDebiaser, 1,000 slates of 50": partial(bernoulli_slates, 1000, "common"),
    "BernoulliDebiaser, 200,000 slates of 50": partial(bernoulli_slates, 200_000, "common"),
    'BernoulliDebiaser(p="item"), 200,000 slates of 50': partial(bernoulli_slates, 200_000, "item"),
    "CrossedEffectsEstimator, 6,960 ratings": crossed_small,
    "CrossedEffectsEstimator, 1M ratings": partial(crossed, 10**6, 20_000, 5_000, True),
    "CrossedEffectsEstimator, 25M ratings, 160,000 users, 60,000 items": partial(
        crossed, 25 * 10**6, 160_000, 60_000, False
    ),
    "Gumbel choice step, 3,000 visits, 25 items": partial(choice, 3_000, 25, False),
    "Gumbel choice step, 30,000 visits, 25 items": partial(choice, 30_000, 25, False),
    "ChoiceDebiaser, 30,000 visits, 25 items": partial(choice, 30_000, 25, True, False),
    "ChoiceDebiaser, 1M visits, 10,000 items": partial(choice, 10**6, 10_000, True, False),
    "Graded step, 30,000 ratings, 25 items": partial(graded_step, 30_000, 25),
    "ChoiceDebiaser in stars, 30,000 visits, 25 items": partial(graded_slates, 30_000, 25),
    "ChoiceDebiaser in stars, 1M visits, 10,000 items": partial(graded_slates, 10**6, 10_000),
    "ChoiceDebiaser, 30,000 visits by people who skim and disagree": partial(skimming, 30_000),
    "PositionDebiaser, 40,000 impressions of 100 items": partial(position, 5000, 100),
    "PositionDebiaser, 10M impressions of 100,000 items": partial(position, 1_250_000, 100_000),
}
