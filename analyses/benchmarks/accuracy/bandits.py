"""The 2SLS estimators, weak instruments, and the limit law of published IV-Greedy."""

from functools import partial
from typing import Any

import numpy as np
from scipy import stats

import selbias as sb
from analyses.benchmarks import worlds
from analyses.benchmarks.accuracy.section import FAIL, HOLD, REPLICATIONS, Section
from analyses.output import write_table
from selbias.simulate import SCENARIOS, bandit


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
