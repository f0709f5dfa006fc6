"""Clicks and position, ratings among many clicks, and choices by people who skim or disagree."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from conftest import assert_same, overall, statuses
from scipy import integrate, stats

import selbias as sb
from analyses.benchmarks import worlds
from analyses.benchmarks.services import browsing
from selbias.ratings.choice.families import evaluate

CLICKS = partial(sb.simulate.impressions, 30, 6000)


@pytest.mark.parametrize(
    ("world", "settings"),
    [
        ({}, {}),
        ({"shuffled": 0.2}, {"score": None}),
        ({"shuffled": 0.2, "unlogged": 1}, {}),
        ({"shuffled": 1}, {"score": None}),
    ],
)
def test_rates_and_the_curve_cover(world, settings):
    runs = [CLICKS(**world, seed=seed) for seed in range(70)]
    results = [sb.PositionDebiaser(**settings).fit(run.log) for run in runs]
    rates = pd.concat(own.to_frame().assign(truth=run.truth) for own, run in zip(results, runs, strict=True))
    curves = pd.concat(own.examination.assign(truth=runs[0].examination)[1:] for own in results)
    assert 0.93 <= rates.eval("lower <= truth <= upper").mean() <= 0.97
    assert curves.eval("lower <= truth <= upper").mean() >= 0.9
    assert (rates["estimate"] - rates["truth"]).std() < (rates["naive"] - rates["truth"]).abs().mean() / 2


def test_a_curve_with_a_fold_is_not_smoothed_away_and_the_scores_scale_hardly_matters():
    run = sb.simulate.impressions(30, 60_000, seed=0)
    kept = (run.log["position"] < 4) | (np.random.default_rng(9).random(len(run.log)) < 0.5)
    log = run.log.assign(chosen=run.log["chosen"] & kept)
    result = sb.PositionDebiaser().fit(log)
    np.testing.assert_allclose(
        result.examination["estimate"], run.examination * np.repeat([1, 0.5], 3), rtol=0.08
    )
    other = sb.PositionDebiaser().fit(log.assign(score=-np.exp(log["score"]), position=log["position"] - 1))
    np.testing.assert_allclose(other.params, result.params, atol=0.003)


def test_weights_undo_the_curve_and_survive_a_file(tmp_path):
    log = CLICKS(shuffled=0.2, seed=0).log
    result = sb.PositionDebiaser(score=None).fit(log)
    result.save(tmp_path / "result.json")
    weights = sb.load_result(tmp_path / "result.json").weights(log)
    np.testing.assert_allclose(weights, 1 / result.examination["estimate"][log["position"]])
    np.testing.assert_allclose((weights * log["chosen"]).groupby(log["item"]).mean(), result.params)
    with pytest.raises(sb.LogError, match="position that the fit never saw"):
        result.weights(log.assign(position=7))


def test_a_log_that_cannot_tell_position_from_item_is_refused():
    log = CLICKS(seed=0).log
    for position in (log["item"] % 6, 1):
        with pytest.raises(sb.AssumptionError, match="keep their places"):
            sb.PositionDebiaser().fit(log.assign(position=position))
    with pytest.raises(sb.AssumptionError, match="cannot tell position from item"):
        sb.PositionDebiaser().fit(log[:150])
    assert sb.analyze(log.drop(columns="rating").assign(position=1)).caveat.startswith(
        "Position is not corrected"
    )


@pytest.mark.parametrize(
    ("log", "opening"),
    [
        (lambda: CLICKS(seed=0).log.drop(columns="score"), "A ranker that puts"),
        (lambda: CLICKS(unlogged=1, seed=0).log, "Whatever set the order"),
        (lambda: browsing(0, skim=0.2).log.assign(shuffled=True), "That a click makes"),
    ],
)
def test_what_the_model_leaves_opens_the_finding(log, opening):
    first = sb.PositionDebiaser().fit(log()).summary().finding[0]
    assert first.startswith(opening) and "is not corrected" in first


def test_errors_count_a_user_who_repeats_themselves_once():
    log = CLICKS(seed=0).log
    once, twice = (
        sb.PositionDebiaser().fit(own) for own in (log, pd.concat([log, log.assign(event=-1 - log["event"])]))
    )
    assert (twice.std_errors / once.std_errors).mean() == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize(
    "log", [lambda: CLICKS(seed=0).log.assign(rating=np.nan), lambda: browsing(0, 2000).log]
)
def test_exact_duplicates_are_dropped_and_counted(log):
    log = log()
    result = sb.analyze(pd.concat([log, log[::5]]))
    assert_same(result, sb.analyze(log))
    assert result.dropped == {"exact duplicates": len(log[::5])} and "incomplete" not in result.caveat


def test_analyze_rates_a_log_with_many_clicks_and_says_what_it_leaves():
    run = CLICKS(seed=0)
    for absent in ([], ["score"], ["user"]):
        result = sb.analyze(run.log.drop(columns=absent))
        assert result.estimator == "CrossedEffectsEstimator" and len(result.reasons) == 2
        assert "is not corrected" in result.caveat and "--estimator position" in result.caveat
        assert ("score" in result.fixed_effects) == ("score" not in absent)
    assert (sb.analyze(run.log).params - run.quality).mean() < (result.naive - run.quality).mean() - 0.05


def test_a_shuffled_order_is_not_taken_for_assigned_ratings():
    slates = browsing(0).log
    for estimator, log in (
        (sb.CrossedEffectsEstimator(randomized="shuffled", score="score"), CLICKS(shuffled=0.2, seed=0).log),
        (sb.ChoiceDebiaser(randomized="shuffled"), slates.assign(shuffled=slates["event"] % 10 == 0)),
    ):
        with pytest.raises(sb.AssumptionError, match="ASSIGNED.*ORDER"):
            estimator.fit(log)


def test_assigned_ratings_fix_a_level_that_the_model_gets_wrong():
    levels = []
    for seed in range(40):
        log, truth = browsing(seed, 3000, assigned=500)
        # Those who chose an item rate it higher for having chosen it, which no taste explains.
        log = log.assign(
            rating=log["rating"] + 0.5 * ~log["randomized"], score=log["score"].mask(log["randomized"])
        )
        result = sb.analyze(log)
        levels.append((result.level()["estimate"] - truth.mean()) / result.level()["std_error"])
    assert result.estimator == "ChoiceDebiaser" and result.nobs == len(log)
    assert abs(np.mean(levels)) < 0.5 and 0.75 < np.std(levels) < 1.25


def test_the_chance_of_a_choice_under_skimming_and_uneven_spreads_is_its_integral():
    index = np.array([0.3, -0.2, 0.8, 0.1])
    spreads = np.array([1.3, 0.8, 1.0, 0.7])
    stops = np.array([0.3, 0.2, 0.4, 0.5])
    depths, ends = np.array([2, 1, 0, 3], np.int32), np.array([0.3, 0.7 * 0.2, 0.56 * 0.4, 0.56 * 0.6])

    def density(x, power):
        beaten = stats.norm.cdf((spreads[1] * x + index[1] - index) / spreads)
        beaten[1] = 1
        return (
            (spreads[1] * x) ** power
            * stats.norm.pdf(x)
            * sum(ends[d] * beaten[depths <= d].prod() for d in (1, 2, 3))
        )

    def at(index=index, spreads=spreads):
        return evaluate("normal", index, np.array([0, 4]), np.array([1]), spreads, depths, stops)

    chance, taste = (integrate.quad(density, -8, 8, (power,))[0] for power in (0, 1))
    np.testing.assert_allclose(
        [at().log_chance[0], at().taste[0]], [np.log(chance), taste / chance], atol=2e-3
    )
    for slot, step in enumerate(0.05 * np.eye(4)):
        by_index = at(index + step).log_chance - at(index - step).log_chance
        by_spread = (
            at(spreads=spreads * np.exp(step)).log_chance - at(spreads=spreads * np.exp(-step)).log_chance
        )
        np.testing.assert_allclose(
            np.r_[by_index, by_spread] / 0.1, [at().gradient[slot], at().by_spread[slot]], atol=5e-3
        )


@pytest.mark.parametrize(
    "world", [{"divisive": 0.25}, {"skim": 0.3}, {"skim": 0.2, "divisive": 0.2, "stars": True}]
)
def test_skimming_and_divisive_items_are_corrected(world):
    row = overall(partial(browsing, **world), sb.ChoiceDebiaser(), 10)
    assert row["coverage"] >= 0.9 and row["rmse"] < (0.045 if world == {"skim": 0.3} else 0.09)


def test_the_likelihood_tells_skimming_from_a_shift_and_strong_users_are_named():
    skims, shifts = (
        sb.ChoiceDebiaser().fit(browsing(0, **world).log) for world in ({"skim": 0.3}, {"shift": 0.3})
    )
    assert skims.checks.set_index("name")["statistic"]["skimming"] == pytest.approx(0.3, abs=0.04)
    assert "skimming" not in statuses(shifts) and statuses(shifts)["users' tastes spread alike"] == "pass"
    assert (
        "stronger tastes than others is not corrected"
        in sb.ChoiceDebiaser().fit(browsing(0, strong_users=0.4).log).caveat
    )


def test_users_who_are_alike_get_no_small_p_value_for_their_spread():
    world = {"score_noise": 0, "personalisation": 0.5, "users": 2000, "generosity": 0.5, "rated": 0.6}
    for seed in range(3):
        run = worlds.impressions(seed, preferences=sb.simulate.Normal(), **world)
        checks = sb.ChoiceDebiaser().fit(run.slates).checks.set_index("name")
        assert checks["pvalue"]["users' tastes spread alike"] > 0.05


def test_without_a_score_choices_are_corrected_unless_position_may_stand_for_it():
    log, truth = browsing(0, 20_000)
    result = sb.analyze(log.drop(columns="score"))
    assert (
        result.estimator == "ChoiceDebiaser" and (np.abs(result.params - truth) < 3 * result.std_errors).all()
    )
    ranked = log.assign(position=log.groupby("event")["score"].rank(ascending=False)).drop(columns="score")
    with pytest.raises(sb.AssumptionError, match="no score to show what the ranker knew"):
        sb.ChoiceDebiaser().fit(ranked)


def test_a_log_that_is_all_shuffled_assumes_nothing_of_the_score():
    shuffled, ranked = (sb.PositionDebiaser().fit(CLICKS(shuffled=share, seed=0).log) for share in (1, 0))
    assert "the score holds" in ranked.assumes and "the score holds" not in shuffled.assumes


def test_the_ratings_spread_helps_to_find_items_that_divide_opinion():
    runs = (browsing(seed, 4000, divisive=0.15) for seed in range(20))
    found = [statuses(sb.ChoiceDebiaser().fit(run.log))["tastes spread alike"] == "info" for run in runs]
    assert sum(found) >= 17
