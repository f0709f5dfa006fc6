"""IV-Greedy as it is deployed."""

import multiprocessing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from conftest import COLUMNS, assert_same, bandit, shrink, statuses

import selbias as sb
from analyses.benchmarks.services import switched

LEARNERS = pytest.mark.parametrize("learner", ["joint", "control-function"])


def visitors(seed, count):
    x, z, mood, noise = np.random.default_rng(seed).normal(size=(4, count))
    return pd.DataFrame({"x": x, "z": z, "d": z + 0.5 * mood, "noise": 0.8 * mood + 0.6 * noise})


def pays(row, arm):
    return row["x"] + row["noise"] + {"A": 2 * row["d"], "B": 0, "C": 1 - 2 * row["d"]}[arm]


def serve(policy, rows, learns=False):
    log = []
    for row in rows.to_dict("records"):
        decision = policy.decide(row)
        log.append(row | decision._asdict() | {"reward": pays(row, decision.arm)})
        if learns:
            policy.update(row, decision.arm, log[-1]["reward"], decision.randomized)
    return pd.DataFrame(log)


def work(folder, night, worker):
    policy = sb.IVGreedy.load(folder / "policy.json", seed=10 * night + worker)
    serve(policy, visitors(100 + 10 * night + worker, 400)).round(2).to_csv(folder / f"{worker}.csv")


def test_two_workers_with_a_nightly_copy_and_rounded_logs_end_on_the_best_arm(tmp_path):
    learner = sb.IVGreedy(["A", "B"], **COLUMNS, seed=0)
    with multiprocessing.get_context("spawn").Pool(2) as workers:
        for night in range(4):
            learner.save(tmp_path / "policy.json")
            workers.starmap(work, [(tmp_path, night, 0), (tmp_path, night, 1)])
            logs = [pd.read_csv(tmp_path / f"{worker}.csv") for worker in range(2)]
            assert night or (logs[0]["arm"] != logs[1]["arm"]).mean() > 0.4
            for worker in range(2):
                learner.update_many(tmp_path / f"{worker}.csv")
    assert all(((log["arm"] == "A") == (log["d"] > 0)).mean() > 0.9 for log in logs)


@pytest.mark.parametrize("in_batches", [False, True])
def test_rows_that_are_not_recognised_or_marked_still_end_the_exploration(in_batches):
    policy = sb.IVGreedy(["A", "B"], **COLUMNS, seed=0)
    for day in range(3):
        log = serve(policy, visitors(day, 400)).round(2).drop(columns="randomized")
        if in_batches:
            policy.update_many(log)
        for row in [] if in_batches else log.to_dict("records"):
            policy.update(row, row["arm"], row["reward"])
    assert ((log["arm"] == "A") == (log["d"] > 0)).mean() > 0.9


def test_a_greedy_history_with_no_marks_is_not_taken_for_random():
    log, policy = bandit().log, sb.IVGreedy(["A", "B"], **COLUMNS)
    policy.update_many(log.drop(columns="randomized"))
    assert_same(policy.result(), sb.Joint2SLS(**COLUMNS).fit(log), 1e-6)


def test_rewards_that_never_come_leave_the_file_small(tmp_path):
    policy = sb.IVGreedy(["A", "B"], **COLUMNS)
    for row in visitors(0, 20_000).to_dict("records"):
        policy.choose(row)
    policy.save(tmp_path / "policy.json")
    assert (tmp_path / "policy.json").stat().st_size < 50_000


@pytest.mark.parametrize("epsilon", [None, 0, 0.3])
@pytest.mark.parametrize(
    "reward", [pays, lambda row, arm: 0, lambda row, arm: row["noise"] + 0.1 * (arm == "A")]
)
def test_the_propensity_is_the_chance_of_the_arm(reward, epsilon):
    policy, rows = sb.IVGreedy(list("ABC"), **COLUMNS, epsilon=epsilon, seed=0), visitors(0, 600)
    arms = np.resize(list("ABC"), 600)
    rewards = [*map(reward, rows.to_dict("records"), arms)]
    policy.update_many(rows.assign(arm=arms, reward=rewards, randomized=True))
    for available in (None, ["A", "C"]):
        drawn = pd.DataFrame(policy.decide({"x": 0, "z": 1, "d": 1}, available) for _ in range(4000))
        shares = drawn["arm"].value_counts(normalize=True)
        np.testing.assert_allclose(drawn["propensity"], shares[drawn["arm"]], atol=0.03)
        # With no click at all, every arm ties.
        assert any(rewards) or len(shares) == len(available or "ABC")


def test_a_log_of_its_decisions_goes_into_analyze_and_policy_value():
    log = serve(sb.IVGreedy(["A", "B"], **COLUMNS, epsilon=0.2, seed=0), visitors(0, 5000), learns=True)
    assert sb.analyze(log, **COLUMNS).params["A", "d"] == pytest.approx(2, abs=0.1)
    assert sb.policy_value(log, {"B": 1}, exog=["x"]).value["estimate"] == pytest.approx(0, abs=0.15)


@LEARNERS
def test_update_many_is_update_row_by_row(learner, monkeypatch, tmp_path):
    run = sb.simulate.bandit("two-arm", 2000, epsilon=0.1, seed=0)
    one, many = (sb.IVGreedy([1, 2], **run.columns, learner=learner) for _ in range(2))
    for row in run.log.to_dict("records"):
        one.update(row, row["arm"], row["reward"], row["randomized"])
    shrink(monkeypatch)
    run.log[700:].to_parquet(tmp_path / "rest.parquet")
    for part in (run.log[:10], run.log[10:700], tmp_path / "rest.parquet"):
        many.update_many(part)
    assert_same(many.result(), one.result(), 1e-6)
    assert many.update_many(run.log[:3].assign(reward=np.nan)) == {"missing reward": 3}
    with pytest.raises(sb.LogError, match="holds 3.*add_arm"):
        many.update_many(run.log.assign(arm=np.where(run.log.index == 1999, 3, 1)))
    assert many.result().nobs == 2000


@LEARNERS
@pytest.mark.parametrize("age", [30, 1000])
def test_a_new_arm_is_explored_and_then_played_where_it_is_best(learner, age, tmp_path):
    policy = sb.IVGreedy(["A", "B"], **COLUMNS, learner=learner, seed=0)
    serve(policy, visitors(0, age), learns=True)
    policy.add_arm("C")
    serve(policy, visitors(1, 40), learns=True)
    policy.save(tmp_path / "policy.json")
    log, again = (
        serve(own, visitors(2, 1000), learns=True)
        for own in (policy, sb.IVGreedy.load(tmp_path / "policy.json"))
    )
    pd.testing.assert_frame_equal(log, again)
    assert ((log["arm"] == "C") == (log["d"] < 0.25))[500:].mean() > 0.9


@pytest.mark.parametrize("column", ["reward", "d"])
def test_one_absurd_row_is_refused_or_left_out(column):
    log = serve(sb.IVGreedy(["A", "B"], **COLUMNS, seed=0), visitors(0, 600))
    spoilt = log.assign(**{column: log[column].mask(log.index == 0, 1e12)})
    policy = sb.IVGreedy(["A", "B"], **COLUMNS)
    with pytest.raises(sb.LogError, match=f"'{column}' is 1e\\+12"):
        policy.update_many(spoilt)
    with pytest.warns(UserWarning, match="left out 1 of its first rows"):
        for row in spoilt.to_dict("records"):
            policy.update(row, row["arm"], row["reward"], True)
    before = policy.result()
    for value in (1e12, -1e200):
        row = log.iloc[0].to_dict() | {column: value}
        with pytest.raises(sb.LogError, match="outweigh|finite"):
            policy.update(row, "A", row["reward"])
    assert_same(policy.result(), before, 0)
    assert before.nobs == 599 and before.params["A", "d"] == pytest.approx(2, abs=0.2)


def test_on_rare_clicks_it_leaves_a_dead_arm_and_shows_no_warning():
    rates, regrets = np.array([0, 0.015, 0.02, 0.025, 0.03]), []
    for seed in range(6):
        policy = sb.IVGreedy(range(5), **COLUMNS, seed=seed)
        random = np.random.default_rng(seed + 50)
        arms = []
        for row in visitors(seed, 8000).to_dict("records"):
            arms.append(policy.choose(row))
            policy.update(row, arms[-1], random.random() < rates[arms[-1]])
        regrets.append((0.03 - rates[arms]).sum())
        assert arms[-1000:].count(0) < 30 and "warn" not in statuses(policy.result()).values()
    # Random play loses 96.
    assert np.mean(regrets) < 35


@pytest.mark.parametrize("epsilon", [0.0, None])
def test_the_control_function_decides_as_in_the_simulator_and_is_least_squares_on_the_surprise(epsilon):
    run = sb.simulate.bandit("balanced", 1500, policy="control-function", epsilon=epsilon, seed=0)
    policy = sb.IVGreedy(["A", "B"], **run.columns, learner="control-function", explore=100, epsilon=epsilon)
    for row in run.log.to_dict("records"):
        assert row["randomized"] or policy.choose(row) == row["arm"]
        policy.update(row, row["arm"], row["reward"], row["randomized"])
    log = run.log.assign(const=1.0)
    z, v = log[["const", "x", *run.columns["instruments"]]].to_numpy(), log[["const", "x", "d"]].to_numpy()
    surprise = log["d"] - z @ np.linalg.lstsq(z, log["d"])[0]
    x = np.column_stack([*(v * (log[["arm"]] == arm).to_numpy() for arm in "AB"), surprise])
    for ours in (policy.result().params, run.beliefs.iloc[-1]):
        np.testing.assert_allclose(ours, np.linalg.lstsq(x, log["reward"])[0][:6], atol=1e-8)


def test_the_control_function_has_a_fraction_of_the_regret_and_covers():
    regrets, held, biases = [], [], []
    for seed in range(200):
        run = sb.simulate.bandit("balanced", 2000, policy="control-function", explore=50, seed=seed)
        policy = sb.IVGreedy(["A", "B"], **run.columns, learner="control-function")
        policy.update_many(run.log)
        result = policy.result(strict=False)
        held.append(result.conf_int().assign(truth=run.truth).eval("lower <= truth <= upper"))
        biases.append([result.bias, result.bias_errors])
        runs = [run, sb.simulate.bandit("balanced", 2000, explore=50, seed=seed)] if seed < 40 else []
        regrets += [own.regret[-1] - own.regret[49] for own in runs]
    assert 0.93 <= np.mean(held) <= 0.97 and 3 * np.mean(regrets[::2]) < np.mean(regrets[1::2])
    assert np.mean(np.std(biases, axis=0)[0] / np.mean(biases, axis=0)[1]) == pytest.approx(1, abs=0.12)


def test_a_curved_control_is_refused_and_twenty_arms_with_six_covariates_are_taken():
    log = switched(0, 20_000, tails=0.3).log
    policy = sb.IVGreedy(range(8), **COLUMNS, learner="control-function")
    policy.update_many(
        log.assign(reward=log["reward"] + 0.1 * (log["d"] - 1.5 * log["z"] + 0.4 * log["x"]) ** 2)
    )
    with pytest.raises(sb.AssumptionError, match="the control is linear"):
        policy.result()
    rows = visitors(0, 6000).join(
        pd.DataFrame(np.random.default_rng(1).normal(size=(6000, 4)), columns=list("abce"))
    )
    policy = sb.IVGreedy(range(20), **COLUMNS | {"exog": list("xabce")}, learner="control-function")
    policy.update_many(rows.assign(arm=rows.index % 20, reward=rows["noise"] + rows.index % 20 * rows["a"]))
    assert policy.choose(rows.iloc[0].to_dict() | {"a": 3}) == 19 and len(policy.result().params) == 140


@pytest.mark.parametrize("stage", ["exploring", "greedy"])
def test_a_policy_saved_by_the_first_release_resumes_with_its_decisions(stage):
    stored = Path(__file__).parent / "stored"
    policy, arms = sb.IVGreedy.load(stored / f"policy-1-{stage}.json"), ""
    for row in visitors(7, 300).to_dict("records"):
        arms += policy.choose(row)
        policy.update(row, arms[-1], pays(row, arms[-1]))
    assert arms == (stored / f"policy-1-{stage}.txt").read_text().strip()
