"""Bias, coverage and normality of every estimator, and the false alarms and power of every check.

``python -m analyses.benchmarks.accuracy [SECTION ...]`` rewrites the manual's tables.
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

import selbias as sb
from analyses.benchmarks import ordinary, worlds
from analyses.output import write_table
from selbias.simulate import SCENARIOS, Bernoulli, Gumbel, Normal, bandit, panel

REPLICATIONS = 1000
# Every estimator gets the full count on its main logs. Slower variants, found by these words, get fewer.
_FEWER = {
    "500,000": 60,
    "no score floor": 200,
    "p from": 400,
    "K = 25, T = 5,000": 200,
    "twice": 200,
    "rounded": 200,
    "fixed order": 200,
    "Gumbel tastes": 300,
    "90%": 200,
    "position effect": 200,
    "personalised": 300,
    "exponential tastes": 100,
    "Student": 100,
    "mixture": 100,
    "2,000 visits": 300,
    "3,000 visits": 200,
    "feedback ignores": 200,
    "arms, OLS greedy": 200,
    "two-arm, published": 300,
    "F near 2": 300,
    "20% random": 200,
    "3,000 users": 300,
}
_IV: dict[str, Any] = {"exog": ["x"], "endog": ["d"], "instruments": ["z"], "engine": "stream"}
HOLD, FAIL = "hold", "**fail**"
# These state a fact about the log, so they have no false alarms.
_NOTICES = (
    "common level",
    "bias by item",
    "personalised scores",
    "clusters",
    "unrated items",
    "repeat ratings",
    "copied reviews",
    "graded ratings",
    "thin coefficients",
)


@dataclass
class Section:
    """Rows for one table of accuracy and one of checks."""

    accuracy: list[list[Any]] = field(default_factory=list)
    valid: list[pd.DataFrame] = field(default_factory=list)
    power: list[list[str]] = field(default_factory=list)
    refusals: list[tuple[int, int]] = field(default_factory=list)

    def study(
        self,
        log: str,
        draw: Callable[[int], Any],
        estimators: dict[str, tuple[Any, str]],
        aims_at: tuple[str, ...] = (),
    ) -> Any:
        """`estimators` say whether their assumptions hold. `aims_at` names the checks that should notice."""
        count = next((count for words, count in _FEWER.items() if words in log), REPLICATIONS)
        study = sb.monte_carlo(
            draw,
            {name: pair[0] for name, pair in estimators.items()},
            replications=count,
            seed=len(self.accuracy),
        )
        shapes, checks = study.normality.xs("(overall)", level="parameter"), study.checks
        for name, (_, assumptions) in estimators.items():
            row, z, fits = study.overall.loc[name], shapes.loc[name], study.fits.query("estimator == @name")
            if row["failed"]:
                raise RuntimeError(fits.query("status == 'failed'")["message"].iloc[0])
            refused = int((fits["message"] != "").sum())
            self.accuracy.append(
                [
                    log,
                    name,
                    assumptions,
                    f"{count:,}",
                    f"{refused / count:.1%}",
                    f"{row['bias']:+.3f}",
                    f"{row['rmse']:.3f}",
                    f"{100 * row['coverage']:.1f} ± {100 * row['coverage_mcse']:.1f}",
                    f"{z['mean']:+.2f}",
                    f"{z['sd']:.2f}",
                    f"{z['skewness']:+.2f}",
                    f"{z['excess_kurtosis']:+.2f}",
                    f"{z['standard_normal_p']:.2f}",
                ]
            )
            self.accuracy[-1] = [cell.replace("+nan", "–").replace("nan", "–") for cell in self.accuracy[-1]]
            own = checks.loc[name] if name in checks.index else checks.iloc[:0]
            if assumptions == HOLD and len(own):
                self.valid.append(own.drop(list(_NOTICES), errors="ignore").mul(count).assign(fits=count))
                self.refusals.append((refused, count))
            elif assumptions != HOLD:
                self.power += [
                    [check, log, *_rates(own.loc[check])] for check in aims_at if check in own.index
                ]
        print(log, flush=True)
        return study

    def write(self, name: str) -> None:
        header = [
            "Log",
            "Estimator",
            "Assumptions",
            "Logs",
            "Refused",
            "Bias",
            "RMSE",
            "Coverage, %",
            "z mean",
            "z sd",
            "z skew",
            "z kurt.",
            "N(0, 1) p",
        ]
        write_table(f"accuracy-{name}", header, self.accuracy)
        alarms = pd.concat(self.valid).groupby("check", sort=False).sum()
        rows = [
            [check, f"valid: {sums['fits']:,.0f} fits", *_rates(sums / sums["fits"])]
            for check, sums in alarms.iterrows()
        ]
        order = list(dict.fromkeys(row[0] for row in rows + self.power))
        total = "In all, {:,} of {:,} fits on valid logs were refused.".format(*np.sum(self.refusals, axis=0))
        write_table(
            f"checks-{name}",
            ["Check", "Log", "Warns", "Fails", "p < 0.05"],
            sorted(rows + self.power, key=lambda row: order.index(row[0])),
            total,
        )


def _rates(rates: pd.Series) -> list[str]:
    return [
        f"{rates['warn']:.2%}",
        f"{rates['fail']:.2%}",
        f"{rates['significant']:.1%}" if rates["significant"] else "–",
    ]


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


def _choice_fit(run: Any) -> Any:
    """One fit serves every view of a run."""
    if "choice" not in vars(run):
        vars(run)["choice"] = sb.ChoiceDebiaser(strict=False).fit(run.slates)
    return run.choice


@dataclass
class _View:
    """Part of a result, shifted so that its error is the part's error."""

    table: pd.DataFrame
    shift: Any

    def __post_init__(self) -> None:
        self.params, self.std_errors = self.table["estimate"] + self.shift, self.table["std_error"]

    def conf_int(self, level: float) -> pd.DataFrame:
        return self.table[["lower", "upper"]].add(self.shift, axis=0)


def _differences(run: Any) -> _View:
    table = _choice_fit(run).differences()
    return _View(table, run.truth[table.index].mean())


def _level(run: Any) -> _View:
    result = _choice_fit(run)
    return _View(
        result.level().to_frame(result.index[0]).T,
        run.truth[result.index[0]] - run.truth[result.index].mean(),
    )


def _naive_differences(run: Any) -> _View:
    table = sb.NaiveMean().fit(run.log).to_frame()
    return _View(table, run.truth[table.index].mean() - table["estimate"].mean())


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


def _fit(name: str, run: Any, **settings: Any) -> Any:
    return getattr(sb, name)(**run.columns, engine="stream", strict=False, **settings).fit(run.log)


def _ols(run: Any) -> Any:
    return sb.ArmOLS(exog=[*run.columns.get("exog", []), *run.columns["endog"]], engine="stream").fit(run.log)


def _published(run: Any) -> Any:
    """The published form's own estimate: joint 2SLS on the rows after its exploration."""
    return sb.Joint2SLS(**run.columns, engine="stream", strict=False).fit(run.log[~run.log["randomized"]])


def _play(scenario: Any, decisions: int, policy: str, seed: int, **settings: Any) -> Any:
    return bandit(scenario, decisions, policy=policy, seed=seed, **settings)


def bandits() -> None:
    section, joint, specific = Section(), partial(_fit, "Joint2SLS"), partial(_fit, "ArmSpecific2SLS")
    default, arms_check = partial(joint, randomized="randomized"), ("arms are as good as random",)
    estimators = {"ArmOLS": (_ols, FAIL), "ArmSpecific2SLS": (specific, FAIL), "Joint2SLS": (joint, HOLD)}
    section.study(
        "two-arm, OLS greedy",
        partial(_play, "two-arm", 20_000, "ols-greedy"),
        estimators,
        (*arms_check, "endogeneity"),
    )
    estimators = {"ArmOLS": (_ols, FAIL), "ArmSpecific2SLS": (specific, HOLD), "Joint2SLS": (joint, FAIL)}
    section.study(
        "two-arm, random arms", partial(_play, "two-arm", 20_000, "random"), estimators, ("joint rank",)
    )
    section.study(
        "two-arm, random arms, T = 500",
        partial(_play, "two-arm", 500, "random"),
        {"ArmSpecific2SLS": (specific, HOLD)},
    )
    estimators = {
        "ArmSpecific2SLS": (specific, FAIL),
        "ArmSpecific2SLS, propensity": (partial(specific, propensity="propensity"), HOLD),
    }
    section.study(
        "two-arm, greedy with 20% random",
        partial(_play, "two-arm", 20_000, "ols-greedy", epsilon=0.2),
        estimators,
        arms_check,
    )
    for arms in (2, 3, 4):
        for single in (False, True):
            log = f"{arms} arms, OLS greedy, {'one instrument' if single else 'nine instruments'}"
            section.study(
                log,
                partial(_play, worlds.many_arms(arms, single), 20_000, "ols-greedy"),
                {"Joint2SLS": (joint, HOLD)},
            )
    for scenario in ("two-arm", "balanced"):
        section.study(
            f"{scenario}, IV-Greedy",
            partial(_play, scenario, 20_000, "iv-greedy"),
            {"IVGreedy": (default, HOLD)},
        )
        section.study(
            f"{scenario}, published IV-Greedy",
            partial(_play, scenario, 20_000, "iv-greedy-published"),
            {"IVGreedy, published": (_published, HOLD)},
        )
    section.study(
        "one arm, 3 instruments", partial(worlds.one_arm, instruments=3), {"Joint2SLS": (joint, HOLD)}
    )
    section.study(
        "one arm, no endogeneity",
        partial(worlds.one_arm, endogeneity=0),
        {"Joint2SLS": (joint, "exogenous"), "ArmOLS": (_ols, HOLD)},
        ("endogeneity",),
    )
    for clusters in (20, 200):
        estimators = {"Joint2SLS, clustered": (partial(joint, cluster="shop"), HOLD)}
        section.study(
            f"one arm, {clusters} clusters",
            partial(worlds.one_arm, instruments=2, f=300, clusters=clusters),
            estimators,
        )
    section.study(
        "one arm, 1 of 3 instruments invalid",
        partial(worlds.one_arm, instruments=3, leak=0.25),
        {"Joint2SLS": (joint, FAIL)},
        ("over-identification",),
    )
    for count in (1, 10):
        section.study(
            f"one arm, F near 2, {count} instrument{'s' * (count > 1)}",
            partial(worlds.one_arm, instruments=count, f=2),
            {"Joint2SLS": (joint, FAIL)},
            ("joint rank", "first-stage F"),
        )
    section.write("bandits")


def weak() -> None:
    rows = []
    for count, f in ((1, 2), (3, 2), (10, 2), (1, 10), (10, 10)):
        outcomes = []
        for seed in range(REPLICATIONS):
            result = _fit("Joint2SLS", worlds.one_arm(seed, count, f))
            pieces, (lower, upper) = result.anderson_rubin().get(("only", "d")), result.conf_int().iloc[1]
            refused = (result.checks["status"] == "fail").any()
            in_set = np.nan if pieces is None else any(low <= 2 <= high for low, high in pieces)
            outcomes.append(
                [
                    refused,
                    pieces is None and not refused,
                    abs(result.params.iloc[1] - 2) < 1.96 * result.std_errors.iloc[1],
                    in_set,
                    lower <= 2 <= upper,
                ]
            )
        rows.append(
            [count, f, *(f"{share:.1%}" for share in np.nanmean(np.array(outcomes, dtype=float), axis=0))]
        )
    header = [
        "Instruments",
        "Expected F",
        "Refused",
        "Shown unwidened",
        "± 1.96 SE covers",
        "Anderson-Rubin set covers",
        "`conf_int` covers",
    ]
    write_table("weak-instruments", header, rows)


def _gain(run: Any) -> _View:
    """The gain from switching arms, in the place of a coefficient that is truly 0."""
    impact = sb.ArmSpecific2SLS(**_IV, strict=False).fit(run.log).decision_impact(run.log)
    return _View(impact.rename({"reward_forgone_per_decision": "estimate"}).to_frame((0, "d")).T, 0)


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


def limit_law() -> None:
    """√(T − T1)(α̂ − α) of the published form on `balanced`, against N(0, σ²Ω*) with σ² = 1."""
    limit = bandit("balanced", 2_000_000, policy="oracle", seed=0).log.assign(const=1.0)
    z = limit[["const", "x", *SCENARIOS["balanced"].instruments]].to_numpy()
    x = np.hstack(
        [limit[["const", "x", "d"]].to_numpy() * (limit[["arm"]] == arm).to_numpy() for arm in "AB"]
    )
    predicted = np.sqrt(len(z) * np.linalg.inv(x.T @ z @ np.linalg.solve(z.T @ z, z.T @ x)).diagonal())
    sizes, explore = [500, 2000, 8000, 32_000], SCENARIOS["balanced"].explore
    study = sb.monte_carlo(
        lambda seed, size: _play("balanced", size, "iv-greedy-published", seed),
        {"published": _published},
        replications=REPLICATIONS,
        sizes=sizes,
        seed=0,
    )
    rows = []
    for size, estimates in study.estimates.groupby("size"):
        scaled = (
            (estimates["estimate"] - estimates["truth"]).to_numpy().reshape(-1, 6)
            * np.sqrt(size - explore)
            / predicted
        )
        scaled = scaled[~np.isnan(scaled).any(axis=1)]
        distance = max(stats.kstest(column, "norm").statistic for column in scaled.T)
        spreads = scaled.std(axis=0)
        rows.append(
            [
                f"{size:,}",
                f"{spreads.min():.2f} to {spreads.max():.2f}",
                f"{np.mean(np.abs(scaled) < 1.96):.1%}",
                f"{distance:.3f}",
            ]
        )
    rate, error = study.convergence.iloc[0]
    below = f"Over these sizes the RMSE falls as T to the power {rate:.2f} ± {error:.2f}."
    write_table(
        "limit-law",
        ["T", "Spread over that of the limit", "Within ± 1.96 limit sd", "Largest Kolmogorov distance"],
        rows,
        below,
    )


if __name__ == "__main__":
    for name in sys.argv[1:] or ["ratings", "choice", "bandits", "weak", "ordinary_logs", "limit_law"]:
        globals()[name]()
