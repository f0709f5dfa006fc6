"""Ordinary bandit logs get intervals that cover, a refusal, or a finding that says what is left."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from conftest import COLUMNS, assert_same, covers, statuses
from linearmodels import IV2SLS
from scipy import stats

import selbias as sb
from analyses.benchmarks import ordinary, worlds
from analyses.benchmarks.ordinary import decisions

QUICK = COLUMNS | {"engine": "stream"}
OLS = partial(sb.ArmOLS, engine="stream")


@pytest.mark.parametrize("engine", ["stream", "linearmodels"])
def test_an_arm_with_no_click_gets_the_interval_that_its_rows_allow(engine):
    log = pd.DataFrame(
        {"arm": np.repeat(["a", "b", "c"], [500, 80, 80]), "reward": [1] * 4 + [0] * 576 + [1] * 80}
    )
    table = sb.ArmOLS(engine=engine).fit(log).to_frame().droplevel("term")
    # The rate at which 80 rows show no click one time in 20 is 0.037.
    assert table.loc["b", ["estimate", "lower", "upper"]].tolist() == pytest.approx(
        [0, 0, 0.037], rel=0.05, abs=0
    )
    assert table.loc["c", ["estimate", "lower", "upper"]].tolist() == pytest.approx([1, 0.963, 1], abs=2e-3)
    assert (table["std_error"] > 1e-3).all()


@pytest.mark.parametrize("rows", [25, 60, 200, 700, 3000])
def test_every_rate_under_one_percent_is_covered_exactly_as_often_as_promised(rows):
    clicks = np.arange(min(rows, 70))
    log = pd.DataFrame({"arm": clicks.repeat(rows), "reward": (np.arange(rows) < clicks[:, None]).ravel()})
    lower, upper = OLS().fit(log).conf_int().to_numpy().T
    rates = np.linspace(0.0003, 0.01, 200)[:, None]
    coverage = (stats.binom.pmf(clicks, rows, rates) * ((lower <= rates) & (rates <= upper))).sum(axis=1)
    # With under a click an arm, no interval can cover much less and still reach 93% at every rate.
    assert coverage.min() >= 0.93 and coverage.mean() <= (0.97 if rows > 1000 else 0.99)


def test_click_rates_cover_under_daily_shocks():
    assert 0.93 <= covers(partial(ordinary.clicks, rows=6000, days=30), OLS(cluster="day"), 40) <= 0.97


@pytest.mark.parametrize("rewards", ["clicks", "revenue", "none at all"])
@pytest.mark.parametrize(
    "estimator",
    [
        sb.ArmOLS(exog=["x", "town"]),
        sb.ArmOLS(exog=["x"], cluster="shop"),
        sb.ArmSpecific2SLS(**COLUMNS),
        sb.Joint2SLS(**COLUMNS, randomized="randomized"),
    ],
)
def test_no_estimator_gives_an_idle_arm_an_interval_of_no_width(estimator, rewards):
    log = decisions(0, shops=50).log.assign(town=lambda log: np.where(log.index < 40, "a", "b"))
    paid = (log["arm"] == 0) & (log.index % 30 == 0) & (log.index >= 40) & (rewards != "none at all")
    interval = estimator.fit(log.assign(reward=paid * (19.99 if rewards == "revenue" else 1))).conf_int()
    assert (interval["upper"] - interval["lower"] > 1e-3).all()


@pytest.mark.parametrize(("rows", "clustered"), [(3, False), (8, False), (50, True)])
def test_a_category_with_a_few_rows_or_clusters_covers(rows, clustered):
    def draw(seed):
        random, shop = np.random.default_rng(seed), np.arange(600) // 10
        reward = random.normal(size=600) + clustered * random.normal(size=60)[shop]
        log = pd.DataFrame({"arm": 0, "shop": shop, "rare": np.arange(600) < rows, "reward": reward})
        return ordinary.Run(log, ordinary.by_arm(np.zeros((1, 2)), "rare"))

    assert 0.93 <= covers(draw, OLS(exog=["rare"], cluster="shop" if clustered else None), 400) <= 0.97


def test_an_arm_that_ran_in_one_cluster_gets_no_bounds():
    log = decisions(0, shops=40).log
    result = OLS(cluster="shop").fit(log.assign(arm=log["shop"] == 0))
    assert np.isinf(result.conf_int().loc[True]).all(axis=None) and np.isfinite(
        result.conf_int().loc[False]
    ).all(axis=None)
    assert "'True: const'" in result.summary()


@pytest.mark.parametrize(
    ("world", "estimator"),
    [
        ({"explore": 0.3, "unlogged": 1}, sb.ArmSpecific2SLS(**QUICK, propensity="propensity")),
        ({"boldness": 1.5}, sb.ArmSpecific2SLS(**QUICK, propensity="propensity", strict=False)),
        ({"shops": 25}, sb.ArmSpecific2SLS(**QUICK, cluster="shop")),
        ({"shops": 200, "explore": 0.2}, sb.Joint2SLS(**QUICK, cluster="shop", randomized="randomized")),
    ],
)
def test_intervals_cover_under_weights_and_clusters(world, estimator):
    assert 0.93 <= covers(partial(decisions, **world), estimator, 250) <= 0.97


def test_rare_exploration_is_not_taken_for_wrong_propensities():
    estimator = sb.ArmSpecific2SLS(**QUICK, propensity="propensity")
    assert 0.93 <= covers(partial(decisions, explore=0.03), estimator, 300) <= 0.97
    with pytest.raises(sb.AssumptionError, match="propensities do not undo"):
        estimator.fit(decisions(0, explore=0.03).log.assign(propensity=0.6))


def test_weights_that_one_row_decides_or_that_leave_rows_out_do_not_pass():
    log, estimator = decisions(0, 20_000).log, sb.ArmSpecific2SLS(**QUICK, propensity="propensity")
    assert statuses(estimator.fit(log))["weights"] == "pass"
    assert "account for 50% of the rows" in estimator.fit(log.assign(propensity=1.0)).summary()
    log.loc[7, "propensity"] = 1e-6
    with pytest.raises(sb.AssumptionError, match="are worth 1\\."):
        estimator.fit(log)


@pytest.mark.parametrize("instruments", [1, 5])
def test_anderson_rubin_sets_cover_under_weak_instruments(instruments):
    held = []
    for run in map(partial(worlds.one_arm, instruments=instruments, f=2), range(400)):
        sets = sb.Joint2SLS(**run.columns, engine="stream", strict=False).fit(run.log).anderson_rubin()
        held += [any(low <= 2 <= high for low, high in sets["only", "d"])] if ("only", "d") in sets else []
    assert len(held) > 380 and 0.93 <= np.mean(held) <= 0.97


@pytest.mark.parametrize(
    ("explore", "estimator"),
    [
        (0.0, sb.Joint2SLS(**QUICK, strict=False)),
        (1.0, sb.ArmSpecific2SLS(**QUICK)),
        (0.4, sb.ArmSpecific2SLS(**QUICK, propensity="propensity")),
    ],
)
def test_the_bias_has_the_standard_error_that_it_reports(explore, estimator):
    log, truth = decisions(1000, 1_000_000, explore=explore)
    true_bias = OLS(exog=["x", "d"]).fit(log).params - truth
    results = [estimator.fit(decisions(seed, explore=explore).log) for seed in range(200)]
    assert (
        0.93
        <= np.mean([np.abs(own.bias - true_bias) < 1.96 * own.bias_std_errors for own in results])
        <= 0.97
    )


@pytest.mark.parametrize(
    ("world", "cluster"), [({"gap": 0}, None), ({"gap": 0, "shops": 60}, "shop"), ({"gap": 0.5}, None)]
)
def test_the_gain_from_switching_is_right_on_average_and_its_interval_covers(world, cluster):
    errors, held = [], []
    for seed in range(300):
        log = decisions(seed, **world).log.drop(columns="propensity")
        result = sb.ArmSpecific2SLS(**QUICK, cluster=cluster).fit(log)
        impact = result.decision_impact(log)
        gain = (world["gap"] * log["d"] * (result.best_arm(log) - log["arm"])).mean()
        errors.append(impact["reward_forgone_per_decision"] - gain)
        held.append(impact["lower"] <= gain <= impact["upper"])
    assert abs(np.mean(errors)) < 3 * stats.sem(errors) and 0.93 <= np.mean(held) <= 0.98


def test_the_gain_ignores_row_order_and_origins_and_comes_back_from_a_file(tmp_path):
    log, estimator = decisions(0, gap=0).log, sb.ArmSpecific2SLS(**COLUMNS)
    result = estimator.fit(log)
    result.save(tmp_path / "result.json")
    moved = log.sample(frac=1, random_state=0)
    for other, rows in ((sb.load_result(tmp_path / "result.json"), log), (estimator.fit(moved), moved)):
        pd.testing.assert_series_equal(other.decision_impact(rows), result.decision_impact(log))
    late = log.assign(x=1.7e9 + 1000 * log["x"])
    assert estimator.fit(late).decision_impact(late)["std_error"] == pytest.approx(
        result.decision_impact(log)["std_error"], rel=0.2
    )
    assert "does not show that choosing" in sb.report.result_page(result, impact=result.decision_impact(log))


def test_an_unlogged_gain_is_refused_given_random_rows_and_named_without():
    log = decisions(0, 20_000, explore=0.15, unlogged=0.7).log
    estimator = sb.Joint2SLS(**QUICK, randomized="randomized")
    with pytest.raises(sb.AssumptionError, match="one noise for all arms.*ArmSpecific2SLS"):
        estimator.fit(log)
    unmarked = sb.Joint2SLS(**QUICK, strict=False).fit(log)
    assert statuses(unmarked)["one noise for all arms"] == "untested"
    assert "one noise for all arms" in unmarked.summary().finding[-1]
    for explore, status in ((0.15, "pass"), (0.005, "untested")):
        assert (
            statuses(estimator.fit(decisions(0, 20_000, explore=explore).log))["one noise for all arms"]
            == status
        )


@pytest.mark.parametrize("estimator", [sb.ArmSpecific2SLS, partial(sb.Joint2SLS, randomized="randomized")])
@pytest.mark.parametrize("copy", ["d", "d.round(1)", "2 * d - x", "exp(d)", "1 / (d - d.min() + 0.1)"])
def test_an_instrument_that_determines_the_covariate_is_refused(estimator, copy):
    log = decisions(0).log
    with pytest.raises(sb.AssumptionError, match="'d' is determined by the instrument"):
        estimator(**COLUMNS).fit(log.assign(z=log.eval(copy, engine="python")))


def test_strong_instruments_and_ones_set_by_day_are_not_taken_for_copies():
    random, log = np.random.default_rng(0), decisions(0).log.sort_values("d")
    z, hidden = random.normal(size=(2, 120))[:, log.index % 120]
    for columns in (
        {"z": log["d"] + random.normal(0, 0.1, 4000)},
        {"z": z, "d": z + 0.3 * hidden},
        {"z": log["z"] > 0},
    ):
        assert "fail" not in statuses(sb.ArmSpecific2SLS(**COLUMNS).fit(log.assign(**columns))).values()


@pytest.mark.parametrize("propensity", [None, "propensity"])
def test_the_finding_and_the_endogeneity_check_agree(propensity):
    verdicts = set()
    for seed in range(80):
        log = decisions(seed, 300).log
        # Leave so little of the hidden cause in the reward that the test often misses it.
        log["reward"] -= 0.55 * (log["d"] - log["z"]) / 0.6
        result = sb.ArmSpecific2SLS(**QUICK, propensity=propensity, strict=False).fit(log)
        check = result.checks.set_index("name").loc["endogeneity"]
        verdicts.add(("no more than chance" in check["message"], "shows no gap" in result.summary()))
        assert check["status"] == "info"
    assert verdicts == {(True, True), (False, False)}


def test_one_instrument_for_each_covariate_is_untested():
    assert statuses(sb.ArmSpecific2SLS(**QUICK).fit(decisions(0).log))["over-identification"] == "untested"


def in_towns(seed=0, rows=4000):
    log = decisions(seed, rows).log.assign(town=np.random.default_rng(seed).integers(3, size=rows))
    return log.assign(reward=log["reward"] + 2 * log["town"], x=log["x"] + 3)


@pytest.mark.parametrize("engine", ["stream", "linearmodels"])
def test_without_a_constant_every_level_gets_a_column(engine):
    log, settings = in_towns(), {"exog": ["x", "town"], "categorical": ["town"], "engine": engine}
    result = sb.ArmSpecific2SLS(**COLUMNS | settings, constant=False).fit(log)
    own = log[log["arm"] == 1].astype({"town": "category"})
    theirs = IV2SLS.from_formula("reward ~ 0 + x + town + [d ~ z]", own).fit()
    assert result.params[1].index.tolist() == ["x", "town[0]", "town[1]", "town[2]", "d"]
    np.testing.assert_allclose(
        np.c_[result.params[1], result.std_errors[1]], np.c_[theirs.params, theirs.std_errors]
    )
    with_constant = sb.ArmSpecific2SLS(**COLUMNS | settings).fit(log)
    pd.testing.assert_frame_equal(result.predict(log), with_constant.predict(log))


def test_only_the_first_category_or_the_users_own_constant_takes_the_constants_place():
    log = in_towns().assign(day=lambda log: log.index % 2, const=1.0)
    plain = partial(sb.ArmOLS, categorical=["town", "day"], constant=False)
    terms = plain(exog=["town", "day"]).fit(log).params[0].index.tolist()
    assert terms == ["town[0]", "town[1]", "town[2]", "day[1]"]
    alternating = plain(exog=["town", "even"], categorical=["town"]).fit(log.assign(even=1 - log["day"]))
    assert alternating.params[0].index.tolist() == ["town[0]", "town[1]", "town[2]", "even"]
    assert_same(
        plain(exog=["const", "town", "day"]).fit(log), plain(exog=["town", "day"], constant=True).fit(log)
    )
    with pytest.raises(sb.LogError, match="called 'const'"):
        sb.ArmOLS(exog=["const"]).fit(log)
    with pytest.raises(sb.LogError, match=r"called 'town\[1\]'"):
        sb.ArmOLS(exog=["town", "town[1]"], categorical=["town"]).fit(log.assign(**{"town[1]": log["x"]}))


def test_categorical_reads_numbers_as_text_would_be_read():
    log = in_towns()
    as_text = sb.ArmOLS(exog=["town"]).fit(log.assign(town=log["town"].map(dict(enumerate("abc")))))
    np.testing.assert_allclose(
        sb.ArmOLS(exog=["town"], categorical=["town"]).fit(log).to_frame(), as_text.to_frame()
    )
    with pytest.raises(ValueError, match="categorical names 'town'"):
        sb.ArmOLS(categorical=["town"]).fit(log)


def test_basis_forbids_or_forces_the_splines():
    log, truth = decisions(0, 20_000, explore=0)
    with pytest.raises(sb.AssumptionError, match="6 coefficients need.*there are 3"):
        sb.Joint2SLS(**QUICK, basis="given").fit(log)
    assert_same(sb.Joint2SLS(**QUICK, basis="splines").fit(log), sb.Joint2SLS(**QUICK).fit(log))
    # Here the instrument moves d mostly through its size, which only splines can see.
    log = log.assign(arm=0, d=log["z"].abs() + 0.1 * log["z"] + log["d"] - log["z"])
    log["reward"] = log["d"] + decisions(0, 20_000, gap=0).log["reward"]
    given, auto, splines = (
        sb.Joint2SLS(**QUICK, basis=basis).fit(log) for basis in ("given", "auto", "splines")
    )
    assert_same(auto, given)
    assert 4 * splines.std_errors[0, "d"] < given.std_errors[0, "d"]
    assert splines.params[0, "d"] == pytest.approx(1, abs=0.04)


@pytest.mark.parametrize("constant", [True, False])
def test_a_policy_with_categories_gives_the_batch_fit_and_resumes(constant, tmp_path):
    log = in_towns(rows=1500)
    settings = COLUMNS | {"exog": ["town", "x"], "constant": constant, "basis": "given"}
    policy = sb.IVGreedy([0, 1], **settings, categories={"town": [0, 1, 2]})
    for row in log.to_dict("records"):
        policy.update(row, row["arm"], row["reward"], randomized=True)
    policy.save(tmp_path / "policy.json")
    batch = sb.Joint2SLS(**settings, categorical=["town"], randomized="randomized").fit(log)
    for own in (policy, sb.IVGreedy.load(tmp_path / "policy.json")):
        assert_same(own.result(), batch, 1e-6)
        assert [own.choose(row) for row in log[:50].to_dict("records")] == batch.best_arm(log[:50]).tolist()
    with pytest.raises(sb.LogError, match="not among its categories"):
        policy.choose({"town": 7, "x": 0, "d": 0, "z": 0})


def test_a_policy_that_saw_no_click_reports_no_certainty():
    policy = sb.IVGreedy([0, 1], **COLUMNS)
    for row in decisions(0, 600).log.to_dict("records"):
        policy.update(row, row["arm"], 0, randomized=True)
    assert (policy.result().std_errors > 1e-3).all()
