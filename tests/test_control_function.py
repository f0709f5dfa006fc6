from functools import partial

import numpy as np
import pytest
from conftest import COLUMNS, overall
from linearmodels import IV2SLS

import selbias as sb
from analyses.benchmarks.services import switched

CONTROL = partial(sb.ArmControlFunction, **COLUMNS, engine="stream")


@pytest.mark.parametrize(
    "world", [{}, {"uneven": 0.7, "curve": 0.3}, {"tails": 0.2, "shocks": 0.3, "drift": 0.5}]
)
def test_one_switch_identifies_many_arms_and_the_intervals_cover(world):
    row = overall(partial(switched, **world), CONTROL(), 50)
    assert 0.93 <= row["coverage"] <= 0.97
    assert (
        row["rmse"]
        < overall(partial(switched, **world), sb.ArmOLS(exog=["x", "d"], engine="stream"), 3)["rmse"] / 4
    )


def test_with_one_arm_it_has_the_estimate_and_the_error_of_2sls():
    random = np.random.default_rng(0)
    log = switched(0, 40_000, arms=1).log.drop(columns="time").assign(const=1.0)
    log["reward"] = 2 * (log["d"] - 1.5 * log["z"] + 0.4 * log["x"]) + 0.3 * random.normal(size=40_000)
    theirs, result = IV2SLS(log["reward"], log[["const", "x"]], log["d"], log["z"]).fit(), CONTROL().fit(log)
    # Nearly all of this error comes from the first stage and the centring.
    np.testing.assert_allclose(result.std_errors, theirs.std_errors, rtol=0.03)
    np.testing.assert_allclose(result.params, theirs.params, atol=0.1 * theirs.std_errors.min())


def test_the_bias_has_the_standard_error_that_it_reports():
    results = [CONTROL(strict=False).fit(switched(seed, 2000, arms=2).log) for seed in range(150)]
    ratios = np.std([own.bias for own in results], axis=0) / np.mean(
        [own.bias_errors for own in results], axis=0
    )
    assert 0.92 < ratios.mean() < 1.08


@pytest.mark.parametrize(
    ("world", "settings", "check"),
    [
        ({"skew": 0.15}, {}, "the surprise is independent"),
        ({"leak": 0.4}, {}, "agrees with joint 2SLS"),
        ({"bend": 0.15}, {}, "one control for all rows"),
        ({"unlogged": 0.3}, {"propensity": "chance"}, "nothing unlogged"),
        ({"strength": 0.005}, {}, "first-stage F"),
    ],
)
def test_a_log_that_breaks_an_assumption_is_refused(world, settings, check):
    assert "fail" not in CONTROL(**settings).fit(switched(0, 15_000).log).checks["status"].tolist()
    with pytest.raises(sb.AssumptionError, match=check):
        CONTROL(**settings).fit(switched(0, 15_000, **world).log)


def test_a_covariate_with_few_values_or_none_of_its_own_is_refused():
    log = switched(0).log
    for d, message in ((log["d"] > 0, "takes few values"), (log["x"] + log["z"], "is determined")):
        with pytest.raises(sb.AssumptionError, match=message):
            CONTROL().fit(log.assign(d=d))


def test_two_endogenous_covariates_and_a_known_arm():
    random, run = np.random.default_rng(2), switched(1, 20_000, arms=3)
    w, cause = random.normal(size=(2, 20_000))
    log = run.log.assign(w=w, e=w + cause + 0.3 * run.log["d"], reward=run.log["reward"] + cause)
    own = log["arm"] == 2
    log.loc[own, "reward"] -= log.assign(const=1)[["const", "x", "d"]][own] @ run.truth[2]
    result = CONTROL(endog=["d", "e"], instruments=["z", "w"], known={2: 0}).fit(log)
    truth = run.truth.reindex(result.params.index, fill_value=0)
    assert (np.abs(result.params - truth) < 3 * result.std_errors).all() and result.naive[0, "e"] > 0.3


def test_analyze_takes_it_when_joint_2sls_cannot_answer_and_says_what_it_assumes():
    result = sb.analyze(switched(0).log, **COLUMNS)
    assert result.estimator == "ArmControlFunction" and result.reasons[0].startswith("Joint2SLS")
    assert "beyond what 2SLS needs" in result.summary().finding[-1]
    weak = sb.simulate.bandit("two-arm", 2000, policy="oracle", seed=11)
    assert "only weakly" in sb.analyze(weak.log, **weak.columns).reasons[0]
    strong = sb.simulate.bandit("balanced", 5000, seed=0)
    assert sb.analyze(strong.log, **strong.columns).estimator == "Joint2SLS"
