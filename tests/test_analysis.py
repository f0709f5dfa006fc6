"""Which estimator `selbias analyze` takes, and what it does with each option."""

import numpy as np
import pytest
from conftest import COLUMNS, assert_same, impressions, market

import selbias as sb
from analyses.benchmarks import ordinary

LOGS = {
    "panel": lambda: sb.simulate.panel(seed=0).log.drop(columns="randomized"),
    "ranks": lambda: market().log,
    "slates": lambda: impressions(users=500).slates.assign(mixed=lambda log: log["event"] % 9 == 0),
    "bandit": lambda: ordinary.decisions(0).log,
}


@pytest.mark.parametrize(
    ("log", "settings", "message"),
    [
        ("panel", {"cluster": "nope"}, "no column 'nope'"),
        ("panel", {"cluster": "user"}, "does not use --cluster"),
        ("panel", {"bonus": 1.0, "n_items": 5}, "does not use --bonus or --n-items"),
        ("panel", {"estimator": "naive", "user": "user"}, "does not use --user"),
        ("ranks", {"choice_only": ["time"]}, "does not use --choice-only"),
        ("slates", {"shuffled": "mixed"}, "ChoiceDebiaser does not use --shuffled"),
        ("slates", {"n_items": 12}, "does not use --n-items"),
        ("bandit", {"propensity": "propensity", "estimator": "ols"}, "does not use --propensity"),
        ("bandit", {"randomized": "randomized"}, "does not use --randomized"),
        ("bandit", {**COLUMNS, "estimator": "ols"}, "does not use --instrument"),
        ("bandit", {**COLUMNS, "propensity": "propensity", "basis": "splines"}, "does not use --basis"),
    ],
)
def test_an_option_that_nothing_would_use_is_refused_by_name(log, settings, message):
    with pytest.raises(ValueError, match=message):
        sb.analyze(LOGS[log](), **settings)


def test_an_option_picks_the_estimator_that_uses_it_and_a_spare_column_is_named():
    log = market(users=500).log.rename(columns={"score": "shown", "rank": "place"})
    analysis = sb.analyze(log, bonus=1.0, score="shown", rank="place", user="user")
    assert analysis.estimator == "BernoulliDebiaser"
    assert analysis.reasons[-1].endswith("It does not use: score, user.")


def test_columns_about_something_else_change_nothing():
    for log in (LOGS["panel"](), impressions().slates.drop(columns="time")):
        stray = {"action": "buy", "treatment": 1, "outcome": 0, "date": "2026-01-05", "timestamp": 1.7e9}
        assert_same(sb.analyze(log.assign(**stray)), sb.analyze(log))


def test_a_column_that_was_given_one_role_is_not_found_for_another():
    log = market().log.drop(columns=["rating", "rank"])
    assert sb.analyze(log, rating="score").estimator == "NaiveMean"


@pytest.mark.parametrize("users", [False, True])
def test_a_fallback_opens_its_finding_with_what_it_leaves(users):
    log = ordinary.scrolling(0).log
    opening = sb.analyze(log.assign(user=log.index % 900) if users else log).summary().finding[0]
    assert "is not corrected" in opening.split(":")[0]
    assert opening.endswith("BernoulliDebiaser corrects more, but refused this log.")


def test_logged_propensities_come_before_taking_the_arms_as_random():
    random, run = np.random.default_rng(0), ordinary.decisions(0, 20_000, gap=0)
    # The policy favours arm 1 for users who pay more anyway, and the covariates do not show them.
    rich = random.random(20_000) < 0.5
    favoured = random.random(20_000) < 0.9
    log = run.log.drop(columns="randomized").assign(
        arm=(rich == favoured) * 1,
        reward=run.log["reward"] + rich - 0.5,
        propensity=np.where(favoured, 0.9, 0.1),
    )
    assert np.abs(sb.analyze(log, **COLUMNS).params - run.truth).max() < 0.07
    unweighted = sb.analyze(log.drop(columns="propensity"), **COLUMNS)
    assert "did not log is not corrected" in unweighted.summary().finding[0]


def test_analyze_keeps_its_reasons_and_its_impact_in_the_result_and_its_file(tmp_path):
    log = LOGS["bandit"]()
    result = sb.analyze(log, exog="x", endog="d", instrument="z", cluster=None)
    assert result.reasons[-1].startswith(f"Using {result.estimator}") and "out of sample" in result.summary()
    result.save(tmp_path / "result.json")
    copy = sb.load_result(tmp_path / "result.json")
    assert copy.reasons == result.reasons and str(copy.summary()) == str(result.summary())
    assert sb.NaiveMean().fit(LOGS["ranks"]()).reasons == []


def test_analyze_takes_none_for_a_column_that_must_not_be_used_and_refuses_a_misspelt_setting():
    assert sb.analyze(LOGS["panel"](), user=None).estimator == "NaiveMean"
    with pytest.raises(ValueError, match=r"does not use --bonnus \(bonnus=\)"):
        sb.analyze(LOGS["ranks"](), bonnus=1)
    with pytest.raises(ValueError, match="needs an estimator"):
        sb.analyze(LOGS["ranks"](), strict=False)
