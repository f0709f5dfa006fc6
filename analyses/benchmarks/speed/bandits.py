"""The bandit estimators and the online policy. Peers get ready-made arrays."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

import selbias as sb
from analyses.benchmarks.speed.calls import Calls


def dense(log: pd.DataFrame, instruments: list[str], by_arm: bool) -> list[tuple[np.ndarray, ...]]:
    """The reward, regressors and instruments of each equation."""
    log = log.assign(const=1.0)
    reward, covariates, outside = (
        log[names].to_numpy() for names in ("reward", ["const", "x", "d"], ["const", "x", *instruments])
    )
    arms = [(log["arm"] == arm).to_numpy() for arm in log["arm"].unique()]
    if by_arm:
        return [(reward[rows], covariates[rows], outside[rows]) for rows in arms]
    return [(reward, np.hstack([covariates * rows[:, None] for rows in arms]), outside)]


def by_statsmodels(equations: list[tuple[np.ndarray, ...]]) -> list[np.ndarray]:
    from statsmodels.sandbox.regression import gmm

    return [gmm.IV2SLS(*arrays).fit().bse for arrays in equations]


def two_stage(
    estimator: str,
    rows: int,
    peers: list[str],
    engine: str = "auto",
    world: str = "two-arm",
    clusters: int = 0,
    gaps: bool = False,
) -> Calls:
    from linearmodels import IV2SLS

    by_arm = estimator == "ArmSpecific2SLS"
    run = sb.simulate.bandit(world, rows, policy="random" if by_arm else "oracle", seed=11)
    log, options = run.log, {}
    if clusters:
        log["shop"] = np.random.default_rng(0).integers(clusters, size=rows)
        options = {"cov_type": "clustered", "clusters": log["shop"].to_numpy()}
    if gaps:
        log.loc[::50, "x"] = np.nan
    equations = dense(log.dropna(subset="x"), run.columns["instruments"], by_arm)
    calls = {
        "statsmodels": partial(by_statsmodels, equations),
        "linearmodels": lambda: [IV2SLS(y, None, x, z).fit(**options).std_errors for y, x, z in equations],
    }
    model = getattr(sb, estimator)(**run.columns, engine=engine, cluster="shop" if clusters else None)
    return {"selbias": partial(model.fit, log), **{peer: calls[peer] for peer in peers}}


def splines(rows: int) -> Calls:
    log = sb.simulate.bandit("two-arm", rows, policy="oracle", seed=11).log
    return {"selbias": partial(sb.Joint2SLS(exog=["x"], endog=["d"], instruments=["z"]).fit, log)}


def least_squares(rows: int) -> Calls:
    from statsmodels.api import OLS

    log = sb.simulate.bandit("two-arm", rows, policy="random", seed=11).log
    equations = dense(log, [], by_arm=True)
    return {
        "selbias": partial(sb.ArmOLS(exog=["x", "d"], engine="stream").fit, log),
        "statsmodels": lambda: [OLS(y, x).fit(cov_type="HC0").bse for y, x, _ in equations],
    }


def shared_and_clustered(rows: int) -> Calls:
    from statsmodels.api import OLS

    log, random = sb.simulate.bandit("two-arm", rows, policy="random", seed=11).log, np.random.default_rng(0)
    log = log.assign(shop=random.integers(2000, size=rows), week=random.integers(50, size=rows))
    [(reward, regressors, _)] = dense(log, [], by_arm=False)
    regressors, groups = np.c_[regressors, log["z"]], log[["shop", "week"]].to_numpy()
    return {
        "selbias": partial(sb.ArmOLS(exog=["x", "d"], shared=["z"], cluster=["shop", "week"]).fit, log),
        "statsmodels": lambda: (
            OLS(reward, regressors).fit(cov_type="cluster", cov_kwds={"groups": groups}).bse
        ),
    }


def control_function(rows: int, instruments: list[str] | None = None) -> Calls:
    run = sb.simulate.bandit("balanced", rows, policy="oracle", seed=11)
    columns = run.columns | ({"instruments": instruments} if instruments else {})
    return {
        "selbias": partial(sb.ArmControlFunction(**columns).fit, run.log),
        "Joint2SLS": partial(sb.Joint2SLS(**columns).fit, run.log),
    }


def weighted(rows: int, time: str | None) -> Calls:
    from statsmodels.api import WLS

    log = sb.simulate.experiment(np.linspace(0.01, 0.03, 10), rows, seed=11).log
    arms = [
        (own["reward"].to_numpy(float), 1 / own["propensity"].to_numpy()) for _, own in log.groupby("arm")
    ]
    return {
        "selbias": partial(sb.ArmIPW(time=time).fit, log),
        "statsmodels": lambda: [WLS(y, np.ones(len(y)), w).fit(cov_type="HC0").bse for y, w in arms],
    }


def value(rows: int, time: str | None) -> Calls:
    from estimators.bandits import gaussian, snips

    log = sb.simulate.experiment(np.linspace(0.01, 0.03, 10), rows, seed=11).log
    pairs = log["propensity"].tolist(), log["reward"].tolist()

    def by_vw() -> Any:
        estimate, interval = snips.Estimator(), gaussian.Interval()
        for propensity, reward in zip(*pairs, strict=True):
            estimate.add_example(propensity, reward, 0.1)
            interval.add_example(propensity, reward, 0.1)
        return estimate.get(), interval.get()

    uniform = dict.fromkeys(range(10), 0.1)
    return {"selbias": partial(sb.policy_value, log, uniform, time=time), "vw-estimators": by_vw}


def aged_policy(age: int, learner: str = "joint") -> tuple[sb.IVGreedy, pd.DataFrame]:
    run = sb.simulate.bandit("two-arm", age, seed=11)
    policy = sb.IVGreedy([1, 2], **run.columns, learner=learner, explore=50, seed=0)
    policy.update_many(run.log)
    return policy, run.log


def online_steps(age: int, learner: str = "joint") -> Calls:
    from mabwiser.mab import MAB, LearningPolicy

    policy, log = aged_policy(age, learner)
    rows, contexts = log.head(1000).to_dict("records"), log.assign(const=1.0)[["const", "x", "d"]].to_numpy()
    peer = MAB([1, 2], LearningPolicy.LinGreedy(epsilon=0))
    peer.fit(log["arm"], log["reward"], contexts)

    def ours() -> None:
        for row in rows:
            policy.update(row, policy.choose(row), row["reward"])

    def theirs() -> None:
        for step, row in enumerate(rows):
            context = contexts[step : step + 1]
            peer.partial_fit([peer.predict(context)], [row["reward"]], context)

    return {"selbias": ours, "MABWiser": theirs}


def online_history(rows: int, instruments: list[str] | None = None) -> Calls:
    from mabwiser.mab import MAB, LearningPolicy

    run = sb.simulate.bandit("two-arm", rows, policy="oracle", epsilon=0.1, seed=11)
    log, columns = run.log, run.columns | ({"instruments": instruments} if instruments else {})
    arrays = (
        log["arm"].to_numpy(),
        log["reward"].to_numpy(),
        log.assign(const=1.0)[["const", "x", "d"]].to_numpy(),
    )
    return {
        "selbias": lambda: sb.IVGreedy([1, 2], **columns).update_many(log),
        "MABWiser": lambda: MAB([1, 2], LearningPolicy.LinGreedy(epsilon=0)).fit(*arrays),
    }


def online_result(age: int) -> Calls:
    policy, log = aged_policy(age)
    equations = dense(log, list(sb.simulate.SCENARIOS["two-arm"].instruments), by_arm=False)
    return {"selbias": policy.result, "statsmodels": partial(by_statsmodels, equations)}


def online_file(age: int) -> Calls:
    policy, _ = aged_policy(age)
    return {"selbias": lambda: (policy.save("policy.json"), sb.IVGreedy.load("policy.json"))}


_TWO_STAGE: dict[str, dict[str, Any]] = {
    "2,000 rows, stream": {"rows": 2000, "peers": ["statsmodels"], "engine": "stream"},
    "2,000 rows, stream, balanced": {
        "rows": 2000,
        "peers": ["statsmodels"],
        "engine": "stream",
        "world": "balanced",
    },
    "2,000 rows, default": {"rows": 2000, "peers": ["linearmodels"]},
    "1M rows": {"rows": 10**6, "peers": ["statsmodels", "linearmodels"]},
    "1M rows, balanced": {"rows": 10**6, "peers": ["statsmodels", "linearmodels"], "world": "balanced"},
    "1M rows, 2% incomplete": {"rows": 10**6, "peers": ["statsmodels"], "gaps": True},
    "20M rows, 2% incomplete": {"rows": 2 * 10**7, "peers": ["statsmodels"], "gaps": True},
    "20M rows": {"rows": 2 * 10**7, "peers": ["statsmodels"]},
}
CASES = {
    **{
        f"{estimator}, {label}": partial(two_stage, estimator, **options)
        for estimator in ("Joint2SLS", "ArmSpecific2SLS")
        for label, options in _TWO_STAGE.items()
    },
    "Joint2SLS, 1M rows in 100,000 clusters": partial(
        two_stage, "Joint2SLS", 10**6, ["linearmodels"], clusters=10**5
    ),
    "Joint2SLS, 1M rows, one instrument in splines": partial(splines, 10**6),
    "ArmOLS, 1M rows, a shared covariate and clusters in two ways": partial(shared_and_clustered, 10**6),
    "ArmOLS, 2,000 rows, stream": partial(least_squares, 2000),
    "ArmOLS, 1M rows": partial(least_squares, 10**6),
    "ArmControlFunction, 20,000 rows, one instrument": partial(control_function, 20_000, ["z"]),
    "ArmControlFunction, 1M rows, one instrument": partial(control_function, 10**6, ["z"]),
    "ArmControlFunction, 1M rows": partial(control_function, 10**6),
    "ArmIPW, 10,000 clicks": partial(weighted, 10**4, None),
    "ArmIPW, 1M clicks": partial(weighted, 10**6, None),
    "ArmIPW, 1M clicks over 20 days": partial(weighted, 10**6, "time"),
    "ArmIPW, 20M clicks": partial(weighted, 2 * 10**7, None),
    "policy_value, 10,000 clicks": partial(value, 10**4, None),
    "policy_value, 1M clicks": partial(value, 10**6, None),
    "policy_value, 1M clicks over 20 days": partial(value, 10**6, "time"),
    "IVGreedy, 1,000 steps at age 1,000": partial(online_steps, 1_000),
    "IVGreedy, 1,000 steps at age 200,000": partial(online_steps, 200_000),
    "IVGreedy, control function, 1,000 steps": partial(online_steps, 1_000, "control-function"),
    "IVGreedy.update_many, 10,000 rows": partial(online_history, 10**4),
    "IVGreedy.update_many, 1M rows": partial(online_history, 10**6),
    "IVGreedy.update_many, 1M rows, one instrument": partial(online_history, 10**6, ["z"]),
    "IVGreedy.result at age 200,000": partial(online_result, 200_000),
    "IVGreedy.save and load at age 200,000": partial(online_file, 200_000),
}
