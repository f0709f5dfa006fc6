"""ArmIPW and policy_value."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from conftest import COLUMNS, covers, shrink, statuses

import selbias as sb
from analyses.benchmarks import ordinary
from analyses.benchmarks.services import targeted

IPW = partial(sb.ArmIPW, engine="stream")
UNIFORM = dict.fromkeys(range(3), 1 / 3)


def holds(interval, truth):
    return interval["lower"] <= truth <= interval["upper"]


@pytest.mark.parametrize("engine", ["stream", "linearmodels"])
@pytest.mark.parametrize("shared", [False, True])
def test_ipw_is_statsmodels_weighted_least_squares(engine, shared):
    log = targeted(0, 3000, clicks=False).log
    result = sb.ArmIPW(**{"shared" if shared else "exog": ["x"]}, engine=engine).fit(log)
    arms = [(log["arm"] == arm) * 1.0 for arm in range(3)]
    columns = [*arms, log["x"]] if shared else [own * term for own in arms for term in (1, log["x"])]
    theirs = sm.WLS(log["reward"], np.column_stack(columns), 1 / log["propensity"]).fit(cov_type="HC0")
    np.testing.assert_allclose(np.c_[result.params, result.std_errors], np.c_[theirs.params, theirs.bse])
    np.testing.assert_allclose(result.naive, sm.OLS(log["reward"], np.column_stack(columns)).fit().params)


@pytest.mark.parametrize(
    "draw",
    [
        partial(targeted, rows=6000),
        lambda seed: sb.simulate.experiment(np.linspace(0.02, 0.04, 4), 8000, drift=0.6, seed=seed),
    ],
)
def test_ipw_covers_for_rare_clicks_under_targeting_and_drift(draw):
    assert 0.93 <= covers(draw, IPW(), 600) <= 0.97


def test_analyze_weights_a_log_with_propensities_and_names_the_right_winner():
    result = sb.analyze(targeted(0, 5000, clicks=False).log)
    assert result.estimator == "ArmIPW" and result.naive.idxmax() == (2, "const")
    assert "Arm 0 comes out best, beyond chance. Plain averages would pick arm 2" in result.summary()
    assert "by the propensities" in result.summary() and result.analysis["lower"] > 0


def test_weights_that_leave_rows_out_open_the_finding_and_one_tiny_propensity_widens_its_arm():
    log = targeted(0).log
    assert IPW().fit(log.assign(propensity=1.0)).summary().finding[0].startswith("Selection is not corrected")
    row = log.index[(log["arm"] == 1) & (log["reward"] == 1)][0]
    log.loc[row, "propensity"] = 1e-6
    result = IPW().fit(log)
    assert statuses(result)["weights"] == "warn" and np.ptp(result.conf_int().loc[1].to_numpy()) > 0.5
    assert np.ptp(result.conf_int().loc[0].to_numpy()) < 0.02


def test_an_arm_that_joins_late_is_cleared_of_the_drift():
    random, day = np.random.default_rng(0), np.arange(20_000) // 1000
    arm = random.integers(2, size=20_000) * (day >= 10)
    log = pd.DataFrame({"time": day, "arm": arm, "propensity": np.where(day >= 10, 0.5, 1)})
    result = IPW().fit(log.assign(reward=random.normal(0.1 * day)))
    assert holds(result.compare(1, 0), 0) and result.compare(1, 0)["std_error"] < 0.03


def test_the_value_is_the_doubly_robust_mean_with_each_row_left_out_of_its_own_fit():
    log = targeted(0, 150, clicks=False, explore=0.9).log
    v, y = np.c_[np.ones(150), log["x"] - log["x"].mean()], (log["reward"] - log["reward"].mean()).to_numpy()
    w, arm, chances = 1 / (3 * log["propensity"].to_numpy()), log["arm"].to_numpy(), np.array([0.5, 0.2, 0.3])
    prior = 20 * np.diag(w @ v**2 / w.sum())

    def line(rows, toward):
        return np.linalg.solve((w * rows * v.T) @ v + prior, (w * rows * y) @ v + prior @ toward)

    common, scores = line(np.ones(150), np.zeros(2)), []
    for row in range(150):
        q = np.array([v[row] @ line((arm == own) & (np.arange(150) != row), common) for own in range(3)])
        scores.append(chances @ q + chances[arm[row]] * 3 * w[row] * (y[row] - q[arm[row]]))
    value = sb.policy_value(log, dict(enumerate(chances)), exog=["x"])
    expected = [np.mean(scores) + log["reward"].mean(), np.std(scores) / 150**0.5]
    np.testing.assert_allclose(value.value[:2], expected)
    np.testing.assert_allclose(value.gain[:2], [np.mean(scores), np.std(scores - y) / 150**0.5])


def test_every_way_to_give_a_policy_and_every_source_give_one_value(tmp_path, monkeypatch):
    import dask.dataframe as dd

    log = targeted(1, 4000).log.assign(pick=lambda log: (log["x"] > 0) * 1)
    value = partial(sb.policy_value, exog=["x"])
    forms = ["pick", lambda rows: (rows["x"] > 0) * 1, lambda rows: pd.get_dummies(rows["pick"])[[1, 0]]]
    groups = [forms, [UNIFORM, lambda rows: pd.DataFrame(UNIFORM, rows.index)], [IPW(exog=["x"])]]
    expected = [value(log, group[0]).figures for group in groups]
    shrink(monkeypatch)
    log.to_csv(tmp_path / "log.csv", index=False)
    for source in (
        log.sample(frac=1, random_state=0),
        tmp_path / "log.csv",
        dd.from_pandas(log, npartitions=3),
    ):
        for group, figures in zip(groups, expected, strict=True):
            for policy in group:
                np.testing.assert_allclose(value(source, policy).figures, figures, rtol=1e-7)


@pytest.mark.parametrize("clicks", [True, False])
def test_the_value_and_the_gain_of_a_fixed_policy_cover(clicks):
    logged = targeted(10**6, 2_000_000, clicks=False).log["reward"].mean()
    logs = (targeted(seed, 6000, clicks).log for seed in range(700))
    values = [sb.policy_value(log, {0: 1}, exog=["x"], strict=False) for log in logs]
    assert sum("fail" in statuses(own).values() for own in values) <= 1
    assert 0.93 <= np.mean([holds(own.value, 0.03) for own in values]) <= 0.97
    assert 0.93 <= np.mean([holds(own.gain, 0.03 - logged) for own in values]) <= 0.97


def test_a_policy_learned_among_equal_arms_shows_no_gain():
    # The rows repeat, and must not take their copies with them into a stage.
    gains = []
    for seed in range(300):
        log = sb.simulate.experiment([0.2] * 4, 1500, policy="random", seed=seed).log.drop(columns="time")
        gains.append(sb.policy_value(log, IPW()).gain)
    gains = pd.DataFrame(gains)
    assert abs(gains["estimate"].mean()) < 3 * gains["estimate"].sem()
    assert 0.93 <= np.mean([holds(gain, 0) for _, gain in gains.iterrows()]) <= 0.97


def test_a_learned_policy_sees_only_earlier_rows():
    log = sb.simulate.experiment([0, 1], 2000, policy="random", rewards="normal", seed=0).log
    value = sb.policy_value(log.sample(frac=1, random_state=0), IPW())
    for fit in value.learned:
        np.testing.assert_allclose(fit.params, IPW().fit(log[: fit.nobs]).params)
    assert len(value.learned) == 4 and value.nobs + value.learned[0].nobs == 2000


@pytest.mark.parametrize("settings", [{"time": "shop"}, {"cluster": "shop"}])
def test_the_value_covers_when_rows_share_shocks(settings):
    logs = (ordinary.decisions(seed, 2000, gap=0, shops=40).log for seed in range(400))
    assert 0.93 <= np.mean([holds(sb.policy_value(log, {1: 1}, **settings).value, 1) for log in logs]) <= 0.97


def test_a_policy_that_the_log_cannot_speak_for_is_refused():
    log = targeted(0).log
    for rows, policy, message in [
        (log, {7: 1}, "plays 7, which the log never did"),
        (targeted(0, explore=0).log, UNIFORM, "an arm that had no chance"),
        (log[(log["arm"] != 0) | (log["x"] < 0)], {0: 1}, "arms that had no chance"),
        (targeted(0, 3000, explore=0.004).log, {2: 1}, "too seldom played|worth"),
        (log.assign(same=log["arm"]), "same", "saw the logged arm"),
    ]:
        with pytest.raises(sb.AssumptionError, match=message):
            sb.policy_value(rows, policy)
    for policy, message in [
        ({0: 0.5}, "add up to 1"),
        (lambda rows: [0], "an arm for each"),
        (3, "must be a"),
    ]:
        with pytest.raises(ValueError, match=message):
            sb.policy_value(log, policy)


def test_decision_impact_is_the_policys_gain_where_the_propensities_allow():
    log, estimator = ordinary.decisions(0).log, sb.ArmSpecific2SLS(**COLUMNS)
    impact = estimator.fit(log).decision_impact(log, 0.9)
    gain = sb.policy_value(log, estimator, level=0.9).gain
    np.testing.assert_allclose(impact[["reward_forgone_per_decision", "std_error", "lower", "upper"]], gain)
    by_model = estimator.fit(log).decision_impact(log.assign(propensity=1.0))
    assert np.isnan(by_model["effective_rows"]) and holds(gain, by_model["reward_forgone_per_decision"])


def test_the_experiments_propensities_are_its_chances():
    run = sb.simulate.experiment([0.1, 0.2, 0.3], 200_000, drift=0.5, floor=0.3, seed=0)
    np.testing.assert_allclose((1 / run.log["propensity"]).groupby(run.log["arm"]).sum(), 200_000, rtol=0.02)
    assert run.log["reward"].mean() == pytest.approx(0.3 - run.regret[-1] / 200_000, abs=0.003)
