import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest
from conftest import COLUMNS, assert_same, bandit, overall
from ivmodels.confidence_set import ConfidenceSet
from ivmodels.tests import inverse_anderson_rubin_test, rank_test
from linearmodels import IV2SLS
from linearmodels.datasets import card, mroz

import selbias as sb

CARD = [
    "exper",
    "expersq",
    "black",
    "smsa",
    "south",
    "smsa66",
    *(f"reg66{region}" for region in range(2, 10)),
]
SCHOOLING = {"reward": "lwage", "endog": ["educ"]}


@pytest.mark.parametrize("estimator", [sb.Joint2SLS, sb.ArmSpecific2SLS])
def test_one_arm_gives_the_textbook_results(estimator):
    result = estimator(**SCHOOLING, exog=CARD, instruments=["nearc4"]).fit(card.load().assign(arm=0))
    assert result.params[0, "educ"] == pytest.approx(0.1315, abs=5e-5)
    result = estimator(**SCHOOLING, exog=["exper", "expersq"], instruments=["motheduc", "fatheduc"]).fit(
        mroz.load().assign(arm=0)
    )
    assert result.params[0, "educ"] == pytest.approx(0.0614, abs=5e-5)


@pytest.mark.parametrize("cov_type", ["robust", "unadjusted", "clustered"])
def test_errors_and_checks_are_those_of_linearmodels_and_ivmodels(cov_type):
    log, instruments = card.load().assign(arm=0, group=lambda log: log.index % 300), ["nearc2", "nearc4"]
    cluster = "group" if cov_type == "clustered" else None
    result = sb.Joint2SLS(
        **SCHOOLING, exog=CARD, instruments=instruments, cov_type=cov_type, cluster=cluster, engine="stream"
    ).fit(log)
    model = IV2SLS(log["lwage"], log.assign(const=1)[["const", *CARD]], log["educ"], log[instruments])
    theirs = model.fit(cov_type=cov_type, **({"clusters": log["group"]} if cluster else {}))
    np.testing.assert_allclose(result.std_errors, theirs.std_errors, rtol=1e-8)
    ours, f = result.checks.set_index("name")["statistic"], theirs.first_stage.diagnostics["f.stat"].item()
    if cov_type == "robust":
        assert ours.iloc[1:4].tolist() == pytest.approx(
            [f / 2, theirs.wooldridge_overid.stat, theirs.wooldridge_score.stat]
        )
    elif cov_type == "unadjusted":
        assert ours.iloc[1:4].tolist() == pytest.approx([f, theirs.sargan.stat, theirs.durbin().stat])
        z, x, y, others = (log[names].to_numpy(float) for names in (instruments, ["educ"], "lwage", CARD))
        assert ours["joint rank"] == pytest.approx(rank_test(z, x, C=others)[0], rel=0.01)
        expected = ConfidenceSet.from_quadric(inverse_anderson_rubin_test(z, x, y, C=others)).boundaries[0]
        assert result.anderson_rubin()[0, "educ"][0] == pytest.approx(tuple(expected), abs=1e-3)


@pytest.mark.parametrize("seed", range(9))
def test_the_engines_agree_on_any_model(seed):
    random = np.random.default_rng(seed)
    log = bandit(seed, policy="random").log.assign(
        town=random.choice(list("abc"), 3000), shop=random.integers(150, size=3000)
    )
    settings = {"exog": ["x", "town"], "known": [None, {"B": 1.0}][seed % 2], "strict": False}
    settings |= [{}, {"cov_type": "unadjusted"}, {"cluster": "shop"}][seed // 3]
    make = [
        sb.ArmOLS,
        partial(sb.ArmSpecific2SLS, **COLUMNS),
        partial(sb.Joint2SLS, **COLUMNS, randomized="randomized"),
    ][seed % 3]
    result = make(**settings, engine="stream").fit(log)
    assert_same(make(**settings, engine="linearmodels").fit(log), result)
    theirs = result.to_linearmodels(log)
    np.testing.assert_allclose(
        np.c_[theirs.params, theirs.std_errors], np.c_[result.params, result.std_errors], rtol=1e-7
    )


def test_joint_2sls_is_the_stacked_fit_even_with_timestamps():
    run = bandit(decisions=30_000)
    log = run.log.assign(const=1.0)
    stacked = np.hstack(
        [log[["const", "x", "d"]].to_numpy() * (log[["arm"]] == arm).to_numpy() for arm in "AB"]
    )
    theirs = IV2SLS(log["reward"], None, stacked, log[["const", "x", *run.columns["instruments"]]]).fit()
    estimator = sb.Joint2SLS(**run.columns, engine="stream")
    result = estimator.fit(log)
    np.testing.assert_allclose(
        np.c_[result.params, result.std_errors], np.c_[theirs.params, theirs.std_errors], rtol=1e-8
    )
    shifted = estimator.fit(log.assign(x=1.7e9 + 1000 * log["x"]))
    np.testing.assert_allclose(1000 * shifted.params[:, "x"], result.params[:, "x"], rtol=1e-8)


@pytest.mark.parametrize(
    ("estimator", "policy"), [(sb.Joint2SLS, "ols-greedy"), (sb.ArmSpecific2SLS, "random")]
)
def test_intervals_cover(estimator, policy):
    assert (
        0.93
        <= overall(partial(bandit, policy=policy), estimator(**COLUMNS, engine="stream"), 300)["coverage"]
        <= 0.97
    )


def test_each_estimator_refuses_the_others_log():
    with pytest.raises(sb.AssumptionError, match="predicts arm"):
        sb.ArmSpecific2SLS(**COLUMNS).fit(bandit().log)
    with pytest.raises(sb.AssumptionError, match="not identified.*ArmSpecific2SLS"):
        sb.Joint2SLS(**COLUMNS).fit(bandit(policy="random").log)


def test_a_policy_that_is_curved_in_the_exogenous_columns_is_not_accused():
    log = bandit(decisions=20_000, policy="random").log
    log = log.assign(
        arm=log["x"].abs() > 1,
        d=log["d"] + log["x"] ** 2,
        reward=np.random.default_rng(1).normal(size=len(log)),
    )
    assert sb.ArmSpecific2SLS(**COLUMNS, strict=False).fit(log).checks["status"][0] != "fail"


def test_an_invalid_instrument_is_refused_and_a_weak_one_gives_no_narrow_interval():
    log = bandit().log
    with pytest.raises(sb.AssumptionError, match="disagree"):
        sb.Joint2SLS(**COLUMNS).fit(log.assign(reward=log["reward"] + log["z"] * log["x"]))
    result = sb.Joint2SLS(**COLUMNS, strict=False).fit(
        log.assign(arm=0, z=np.random.default_rng(9).normal(size=3000))
    )
    assert np.isinf(result.conf_int().loc[0, "d"]).all()


def test_anderson_rubin_sets_are_the_same_from_either_engine_and_from_a_file(tmp_path):
    run = sb.simulate.bandit("two-arm", 2000, policy="oracle", seed=11)
    result = sb.Joint2SLS(**run.columns).fit(run.log)
    result.save(tmp_path / "result.json")
    assert len(sets := result.anderson_rubin())
    assert sb.load_result(tmp_path / "result.json").anderson_rubin().to_dict() == sets.to_dict()
    streamed = sb.Joint2SLS(**run.columns, engine="stream").fit(run.log).anderson_rubin()
    np.testing.assert_allclose(np.concatenate(streamed.tolist()), np.concatenate(sets.tolist()))


@pytest.mark.parametrize("engine", ["stream", "linearmodels"])
def test_many_arms_give_each_arms_own_fit_and_ols_shows_no_bias(engine):
    log = bandit().log.assign(arm=np.arange(3000) % 9, shop=np.arange(3000) // 20)
    result = sb.ArmOLS(exog=["x"], cluster="shop", engine=engine).fit(log)
    own = log[log["arm"] == 7].assign(const=1)
    theirs = IV2SLS(own["reward"], own[["const", "x"]], None, None).fit(
        cov_type="clustered", clusters=own["shop"]
    )
    np.testing.assert_allclose(
        np.c_[result.params[7], result.std_errors[7]], np.c_[theirs.params, theirs.std_errors]
    )
    assert not result.bias.any() and not result.bias_std_errors.any()


def test_self_fulfilling_bias_and_decision_impact_follow_their_definitions():
    log = bandit().log
    result = sb.Joint2SLS(**COLUMNS).fit(log)
    predicted = result.predict(log)
    played = predicted["A"].where(log["arm"] == "A", predicted["B"])
    v, residual, in_a = log.assign(const=1.0)[["const", "x", "d"]], log["reward"] - played, log["arm"] == "A"
    expected = np.linalg.lstsq(v[in_a], residual[in_a])[0] - np.linalg.lstsq(v, residual)[0]
    np.testing.assert_allclose(result.self_fulfilling_bias["A"], expected)
    impact = result.decision_impact(log)
    assert impact["changed_share"] == pytest.approx((result.best_arm(log) != log["arm"]).mean())
    in_sample = (predicted.max(axis=1) - played).sum()
    assert 0.8 * in_sample < impact["reward_forgone"] < in_sample


def test_decision_impact_skips_an_arm_that_only_dropped_rows_have():
    log = bandit().log
    log.loc[0, ["arm", "reward"]] = "C", np.nan
    assert sb.Joint2SLS(**COLUMNS).fit(log).decision_impact(log)["decisions"] == 2999


def test_predict_takes_one_row_in_any_order_and_names_an_unseen_category():
    log = bandit().log.assign(town=["a", "b", "c"] * 1000)
    result = sb.ArmOLS(exog=["x", "town"]).fit(log)
    pd.testing.assert_frame_equal(result.predict(log.loc[[5], ["town", "x"]]), result.predict(log).loc[[5]])
    with pytest.raises(sb.LogError, match="never saw.*'z'"):
        result.predict({"x": 0, "town": "z"})


@pytest.mark.parametrize(("policy", "freeze_until"), [("iv-greedy", None), ("iv-greedy-published", 100)])
def test_the_online_policy_makes_the_simulators_decisions_and_the_batch_estimates(policy, freeze_until):
    run = sb.simulate.bandit("two-arm", 3000, policy=policy, seed=1)
    online = sb.IVGreedy([1, 2], **run.columns, explore=50, freeze_until=freeze_until)
    for row in run.log.to_dict("records"):
        assert row["randomized"] or online.choose(row) == row["arm"]
        online.update(row, row["arm"], row["reward"], row["randomized"])
    batch = sb.Joint2SLS(**run.columns, randomized="randomized", strict=False).fit(
        run.log[50 if freeze_until else 0 :]
    )
    result = online.result(strict=False)
    np.testing.assert_allclose(
        np.c_[result.params, result.std_errors], np.c_[batch.params, batch.std_errors], rtol=1e-6
    )
    np.testing.assert_allclose(run.beliefs.iloc[-1], batch.params, rtol=1e-6)


@pytest.mark.parametrize("stop", [30, 700])
def test_a_policy_with_late_rewards_resumes_with_identical_decisions(stop, tmp_path):
    rows = bandit().log.to_dict("records")

    def play(policy, rows):
        arms = []
        for start in range(0, len(rows), 25):
            chosen = [(row, policy.choose(row)) for row in rows[start : start + 25]]
            for row, arm in reversed(chosen):
                policy.update(row, arm, row["x"] + 2 * row["d"] * (arm == "A") + row["d"] - row["z"])
            arms += [arm for _, arm in chosen]
        return arms

    policy = sb.IVGreedy(["A", "B"], **COLUMNS, seed=0)
    play(policy, rows[:stop])
    policy.choose(rows[-1])
    policy.save(tmp_path / "policy.json")
    copies = [sb.IVGreedy.load(tmp_path / "policy.json"), pickle.loads(pickle.dumps(policy))]
    expected = play(policy, rows[stop:])
    assert [play(copy, rows[stop:]) for copy in copies] == [expected] * 2
    assert policy.result().params["A", "d"] == pytest.approx(2, abs=0.15)
    assert policy.choose({"x": 0, "z": 3, "d": 3}, available=["B"]) == "B"
    with pytest.raises(sb.LogError, match="finite"):
        policy.update(rows[0], "A", np.nan)
    assert policy.result().nobs == 3000


@pytest.mark.parametrize("shift", [1e2, 1e4, 1e6, 1e9])
def test_to_linearmodels_gives_the_same_estimates_or_refuses(shift):
    log = bandit().log.eval("x = x + @shift")
    result = sb.Joint2SLS(**COLUMNS).fit(log)
    try:
        gaps = result.to_linearmodels(log).params.to_numpy() - result.params
    except sb.AssumptionError as refusal:
        assert shift > 100 and "Centre and scale" in str(refusal)
    else:
        assert shift < 1e6 and (gaps.abs() < 1e-3 * result.std_errors).all()


@pytest.mark.parametrize("freeze_until", [None, 100])
def test_a_policys_result_goes_to_linearmodels_only_if_the_estimates_are_the_same(freeze_until):
    run = sb.simulate.bandit("two-arm", 2000, seed=1)
    policy = sb.IVGreedy([1, 2], **run.columns, explore=50, freeze_until=freeze_until)
    for row in run.log.to_dict("records"):
        policy.update(row, row["arm"], row["reward"], row["randomized"])
    result = policy.result(strict=False)
    if freeze_until:
        with pytest.raises(sb.AssumptionError, match="does not give the policy's estimates"):
            result.to_linearmodels(run.log)
    else:
        np.testing.assert_allclose(result.to_linearmodels(run.log).params, result.params)
