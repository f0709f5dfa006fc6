"""Shared covariates, two ways of clustering, time, and coefficients that a log cannot identify."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from conftest import COLUMNS, assert_same, bandit, covers, statuses
from linearmodels import IV2SLS

import selbias as sb
from analyses.benchmarks.ordinary import Run, by_arm, decisions
from analyses.benchmarks.services import switched

ENGINES = pytest.mark.parametrize("engine", ["stream", "linearmodels"])
ESTIMATORS = [
    partial(sb.ArmOLS, exog=["x", "d"]),
    partial(sb.ArmIPW, exog=["x", "d"]),
    partial(sb.ArmSpecific2SLS, **COLUMNS),
    partial(sb.Joint2SLS, **COLUMNS, randomized="randomized"),
    partial(sb.ArmControlFunction, **COLUMNS),
]


@ENGINES
@pytest.mark.parametrize("estimator", [sb.ArmOLS, sb.ArmSpecific2SLS, sb.Joint2SLS])
def test_shared_covariates_and_two_ways_of_clustering_are_the_stacked_fit(estimator, engine):
    random, is_joint = np.random.default_rng(5), estimator is sb.Joint2SLS
    run = bandit(policy="ols-greedy" if is_joint else "random")
    log = run.log.assign(const=1.0, w=random.normal(5, 1, 3000), shop=random.integers(80, size=3000))
    log = log.assign(
        day=log.index // 50, reward=log["reward"] + log["w"] + random.normal(size=80)[log["shop"]]
    )
    columns = {"exog": ["x", "d"]} if estimator is sb.ArmOLS else run.columns
    result = estimator(**columns, shared=["w"], cluster=["shop", "day"], engine=engine, strict=False).fit(log)

    def stacked(names, arms=("A", "B")):
        return np.hstack(
            [*(log[names].to_numpy() * log[["arm"]].isin([*own]).to_numpy() for own in arms), log[["w"]]]
        )

    x, outside = stacked(["const", "x", "d"]), ["const", "x", *run.columns["instruments"]]
    z = x if estimator is sb.ArmOLS else stacked(outside, ["AB"]) if is_joint else stacked(outside)
    theirs = IV2SLS(log["reward"], None, x, z).fit(cov_type="clustered", clusters=log[["shop", "day"]])
    np.testing.assert_allclose(
        np.c_[result.params, result.std_errors], np.c_[theirs.params, theirs.std_errors]
    )
    assert result.params.index[-1] == ("(shared)", "w")
    np.testing.assert_allclose(result.to_linearmodels(log).params, result.params)
    np.testing.assert_allclose(
        result.predict(log)["A"].where(log["arm"] == "A").dropna(), (x @ theirs.params)[log["arm"] == "A"]
    )


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_every_estimator_finds_a_shared_category_and_keeps_it_in_its_file(estimator, tmp_path):
    log = decisions(0).log.assign(slot=["top", "side"] * 2000)
    result = estimator(shared=["slot"]).fit(log.assign(reward=log["reward"] + 2 * (log["slot"] == "top")))
    assert result.params["(shared)", "slot[top]"] == pytest.approx(2, abs=0.1)
    result.save(tmp_path / "result.json")
    pd.testing.assert_frame_equal(sb.load_result(tmp_path / "result.json").predict(log), result.predict(log))
    assert result.compare(1, 0, at={"slot": "top"}).tolist() == pytest.approx(result.compare(1, 0).tolist())


@pytest.mark.parametrize("world", [{"shocks": 0.4, "days": 7}, {"arm_shocks": 0.3}, {"days": 7}])
def test_constants_cover_under_daily_shocks_and_without(world):
    def draw(seed):
        run = switched(seed, 2000, arms=4, explore=1, **world)
        return Run(run.log, run.truth.xs("const", level=1, drop_level=False))

    # Under a common shock, a log's four intervals stand or fall together.
    replications = 800 if "shocks" in world else 200
    assert 0.93 <= covers(draw, sb.ArmSpecific2SLS(**COLUMNS, engine="stream"), replications) <= 0.97


def rotation(seed, arms, rows):
    """Equal arms come and go, while rewards rise."""
    random, day = np.random.default_rng(seed), np.arange(rows) * 40 // rows
    arm = (day / 40 * arms / 2 + random.uniform(0, arms / 2, rows)).astype(int)
    log = pd.DataFrame({"time": day, "arm": arm, "reward": random.normal((day - day.mean()) / 15)})
    return Run(log, by_arm(np.zeros((arms, 1))))


@pytest.mark.parametrize(("arms", "rows", "replications"), [(10, 2000, 200), (320, 16_000, 12)])
def test_a_common_drift_is_taken_out_however_many_the_arms(arms, rows, replications):
    draw = partial(rotation, arms=arms, rows=rows)
    assert 0.93 <= covers(draw, sb.ArmOLS(engine="stream"), replications) <= 0.97
    assert covers(draw, sb.ArmOLS(engine="stream", time=None), 2) < 0.5


def test_days_are_the_same_as_numbers_dates_text_or_unix_times():
    log = switched(0, 3000, arms=3, shocks=0.5, drift=1).log
    dates, estimator = pd.Timestamp("2025-03-01") + pd.to_timedelta(log["time"], "D"), sb.ArmOLS(exog=["x"])
    unix = (dates - pd.Timestamp(0)).dt.total_seconds()
    for column in (dates, dates.dt.strftime("%d/%m/%Y"), unix, 1000 * unix):
        assert_same(
            estimator.fit(log.drop(columns="time").assign(timestamp=column)), estimator.fit(log), 1e-6
        )
    hours = estimator.fit(log.assign(time=unix + np.arange(3000) % 80_000))
    assert "Over 25 days" in hours.summary()


def test_shocks_count_once_beside_clusters_and_a_few_days_are_not_refused():
    log = switched(0, arms=2, shocks=0.5).log.assign(visit=lambda log: log.index // 2)
    plain, by_visit, by_day = (sb.ArmOLS(cluster=own).fit(log) for own in (None, "visit", "time"))
    np.testing.assert_allclose(by_visit.std_errors, plain.std_errors, rtol=0.05)
    np.testing.assert_allclose(by_day.std_errors, by_day.to_linearmodels(log).std_errors[:2])
    assert statuses(sb.ArmOLS().fit(log[log["time"] < 3]))["time"] == "untested"


@pytest.mark.parametrize("clusters", [3, 8, 12])
def test_too_few_clusters_are_not_blamed_on_the_instrument(clusters):
    log = bandit(decisions=10_000).log.assign(day=lambda log: log.index % clusters)
    text = sb.Joint2SLS(**COLUMNS, cluster="day", strict=False).fit(log).summary()
    assert "too few clusters" in text and "instruments are" not in text and "tronger instrument" not in text


@ENGINES
@pytest.mark.parametrize("absent", ["a", "c"])
@pytest.mark.parametrize("make", ESTIMATORS)
def test_a_category_that_an_arm_never_met_costs_only_its_coefficients(make, absent, engine, tmp_path):
    log = decisions(0).log.assign(town=np.random.default_rng(0).choice(list("abc"), 4000))
    log = log[(log["arm"] == 0) | (log["town"] != absent)]
    result = make(exog=[*make.keywords["exog"], "town"], engine=engine).fit(log)
    lost = ["town[c]"] if absent == "c" else ["const", "town[b]", "town[c]"]
    assert result.params.index[result.params.isna()].tolist() == [(1, term) for term in lost]
    assert f"Category '{absent}' of 'town' is absent from arm 1" in result.summary()
    if make.func in (sb.ArmOLS, sb.ArmSpecific2SLS):
        alone = make(exog=[*make.keywords["exog"], "town"]).fit(log[log["arm"] == 1])
        assert_close = partial(np.testing.assert_allclose, rtol=1e-7)
        assert_close(
            result.to_frame().loc[(1, "d"), :"std_error"], alone.to_frame().loc[(1, "d"), :"std_error"]
        )
    result.save(tmp_path / "result.json")
    for own in (result, sb.load_result(tmp_path / "result.json")):
        assert own.predict(log)[1].isna().tolist() == (log["town"] == absent).tolist()
        assert (own.best_arm(log)[log["town"] == absent] == 0).all()
        assert abs(own.compare(1, 0, at={"town": "b", "d": 1})["estimate"] - 1) < 0.2
        assert np.isfinite(own.decision_impact(log.drop(columns="propensity"))["changed_share"])
        with pytest.raises(sb.AssumptionError, match="cannot compare"):
            own.compare(1, 0, at={"town": absent})


@ENGINES
@pytest.mark.parametrize("make", ESTIMATORS)
def test_a_new_arm_with_three_rows_costs_only_its_own_coefficients(make, engine):
    log = decisions(0).log
    result = make(engine=engine).fit(pd.concat([log, log[:3].assign(arm=2)]))
    assert result.params[2].isna().all() and "Arm 2 has too few rows" in result.summary()
    np.testing.assert_allclose(
        result.to_frame().iloc[:6, :4], make().fit(log).to_frame().iloc[:, :4], atol=2e-3
    )
    assert result.nobs == 4003 and "too few rows" in sb.report.result_page(result)


def test_a_small_arm_whose_instrument_never_moved_does_not_refuse_the_log():
    log = decisions(0).log
    result = sb.ArmSpecific2SLS(**COLUMNS).fit(pd.concat([log, log[:12].assign(arm=2, z=1.0)]))
    assert result.params[2].isna().all() and result.params[[0, 1]].notna().all()
