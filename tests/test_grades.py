"""Stars, thumbs, and who bothers to rate."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest
from conftest import assert_same, impressions, market, overall, statuses
from scipy import special
from statsmodels.miscmodels.ordinal_model import OrderedModel
from typer.testing import CliRunner

import selbias as sb
from analyses.benchmarks import ordinary
from analyses.benchmarks.ordinary import KEEN, STARS, THUMBS
from selbias.cli import app
from selbias.ratings.graded import fitting
from selbias.ratings.graded.outcomes import Mixture, Outcomes


def test_with_known_tastes_the_graded_model_is_statsmodels_ordered_probit(monkeypatch):
    monkeypatch.setattr(fitting, "_FIRST_SPREADS", np.array([300.0]))
    random = np.random.default_rng(0)
    item, taste = np.sort(random.integers(6, size=4000)), random.normal(size=4000)
    grade = np.searchsorted([-1, 0, 0.7, 1.5], random.normal(item / 5 + 0.8 * taste))
    known = Mixture(np.ones((1, 1)), taste[None], np.zeros((1, 1)))
    fit = fitting.fit_graded(
        Outcomes(item, grade, np.ones(4000), known, 0 * taste), np.arange(5.0), tolerance=1e-9
    )
    theirs = OrderedModel(grade, np.c_[taste, np.eye(6)[item, 1:]]).fit(method="newton", disp=False)
    assert fit.totals.log_likelihood == pytest.approx(theirs.llf, abs=1e-4)
    assert fit.slopes[0] == pytest.approx(theirs.params[0], rel=1e-4)
    assert np.sqrt(fit.shared_covariance[0, 0]) == pytest.approx(theirs.bse[0], rel=0.02)
    at_zero = theirs.predict(np.c_[np.zeros(6), np.eye(6)[:, 1:]]) @ np.arange(5)
    np.testing.assert_allclose(
        fit.expected(known._replace(means=np.zeros((1, 1)))).values, at_zero, atol=1e-4
    )


@pytest.mark.parametrize("seed", range(4))
def test_the_scores_are_the_log_likelihoods_derivatives(seed):
    random, outcomes = np.random.default_rng(seed), 4 + seed % 2
    tastes = Mixture(np.array([[0.3], [0.7]]), random.normal(size=(2, 300)), random.random((2, 300)))
    rows = Outcomes(
        np.arange(300) // 100,
        random.integers(outcomes, size=300),
        np.ones(300),
        tastes,
        random.normal(size=300),
    )
    fit = fitting._start(rows, np.arange(4.0))
    fit = replace(fit, own=fit.own + random.normal(0, 0.3, fit.own.shape), shared=fit.shared + 0.2)
    own, shared = 1e-6 * random.normal(size=fit.own.shape), 1e-6 * random.normal(size=fit.shared.shape)
    up, down = (
        replace(fit, own=fit.own + way * own, shared=fit.shared + way * shared).totals for way in (1, -1)
    )
    slope = (fit.totals.own[..., -1] * own).sum() + fit.totals.shared[:, -1] @ shared
    assert (up.log_likelihood - down.log_likelihood) / 2 == pytest.approx(slope, rel=1e-5)
    np.testing.assert_allclose(fit.chances(rows)[0].sum(axis=0), 1)


@pytest.mark.parametrize(
    ("draw", "estimator", "replications", "gain"),
    [
        (partial(ordinary.fans, cuts=STARS), sb.BernoulliDebiaser(), 200, 12),
        (partial(ordinary.fans, cuts=THUMBS), sb.BernoulliDebiaser(), 200, 10),
        (partial(ordinary.shelves, cuts=STARS), sb.ChoiceDebiaser(), 100, 7),
        (ordinary.purchases, sb.ResponseDebiaser(), 100, 3),
        (partial(ordinary.purchases, response=(0.1, 0.3)), sb.ResponseDebiaser(), 100, 4),
    ],
)
def test_graded_estimates_remove_the_bias_and_cover(draw, estimator, replications, gain):
    found, run = overall(draw, estimator, replications), draw(0)
    assert 0.93 <= found["coverage"] <= 0.97
    assert gain * found["rmse"] < np.sqrt(((estimator.fit(run.log).naive - run.truth) ** 2).mean())


@pytest.mark.parametrize("settings", [{"items": 500, "tail": 1}, {"items": 150, "response": KEEN}])
def test_many_thin_items_do_not_flatten_the_correction(settings):
    found = overall(partial(ordinary.shelves, cuts=STARS, visits=20_000, **settings), sb.ChoiceDebiaser(), 6)
    assert abs(found["bias"]) < 0.2 and found["coverage"] > 0.9


def test_a_few_items_with_unrated_choices_are_not_corrected_too_far():
    runs = [ordinary.shelves(seed, STARS, items=25, visits=8000, response=KEEN) for seed in range(30)]
    results = [sb.ChoiceDebiaser(strict=False).fit(run.log) for run in runs]
    misses = [(result.params - run.truth).mean() for result, run in zip(results, runs, strict=True)]
    assert abs(np.mean(misses)) < 0.07
    np.testing.assert_allclose(
        np.median([result.response_rates for result in results], axis=0), KEEN, rtol=0.3
    )


def test_slates_correct_for_who_rates_and_say_what_that_assumes():
    run = ordinary.shelves(0, STARS, visits=30_000, response=KEEN)
    result = sb.ChoiceDebiaser().fit(run.log)
    assert abs((result.params - run.truth).mean()) < 0.2 < 1 < (result.naive - run.truth).mean()
    # One log holds too few of the lowest grade to show its rate. The test above takes thirty.
    np.testing.assert_allclose(result.response_rates.iloc[1:], KEEN[1:], rtol=0.3)
    assert "bothers" not in result.caveat and "depend on their grade" in result.assumes
    assert "bothers to rate is not corrected" in sb.ChoiceDebiaser(scale="continuous").fit(run.log).caveat


def test_estimates_are_on_the_users_own_scale_whatever_its_numbers():
    log = ordinary.fans(0, STARS).log
    stars, halves = (sb.BernoulliDebiaser().fit(log.assign(rating=log["rating"] * unit)) for unit in (1, 0.5))
    np.testing.assert_allclose(stars.params, 2 * halves.params)
    assert stars.scale == (1, 5) and halves.scale == (0.5, 2.5)


def test_an_item_with_only_top_grades_stays_inside_the_scale():
    log = ordinary.fans(0, THUMBS).log
    extra = pd.DataFrame({"item": [8] + [9] * 40, "rank": 2, "rating": 1})
    table = sb.BernoulliDebiaser(strict=False).fit(pd.concat([log, extra])).to_frame().loc[[8, 9]]
    assert (table["estimate"] < 0.99).all() and (table["upper"] <= 1).all() and (table["lower"] < 0.7).all()


def test_ratings_that_all_agree_leave_an_interval():
    log = ordinary.shelves(0, STARS).log
    table = sb.ChoiceDebiaser().fit(log.assign(rating=0 * log["rating"] + log["item"] % 5 + 1)).to_frame()
    assert (table["upper"] - table["lower"] > 2 / table["n"]).all()


@pytest.mark.parametrize("table", ["log", "slates"])
def test_ratings_with_no_noise_are_not_taken_for_grades(table):
    run = sb.simulate.marketplace([0.9, 0.5, 0.1], 5000, noise=0, seed=0)
    result = sb.BernoulliDebiaser().fit(getattr(run, table))
    np.testing.assert_allclose(result.params, run.truth, atol=0.04)


def test_scores_that_know_the_user_are_allowed_for_and_if_they_drift_the_line_is_kept():
    known = partial(impressions, visits=10_000, score_noise=0, personalisation=0.5, cuts=(0, 1, 2, 3))
    steady, drifting = known(server="oracle"), known()
    result = sb.ChoiceDebiaser().fit(steady.slates)
    assert abs((result.params - steady.truth).mean()) < 0.12 and "grades fit" in statuses(result)
    assert_same(*(sb.ChoiceDebiaser(scale=scale).fit(drifting.slates) for scale in ("auto", "continuous")))
    with pytest.raises(sb.AssumptionError, match="also drift"):
        sb.ChoiceDebiaser(scale="graded").fit(drifting.slates)


def test_items_that_divide_opinion_show_in_their_grades():
    result = sb.ChoiceDebiaser(family="gumbel").fit(
        ordinary.shelves(0, STARS, visits=30_000, divisive=0.3).log
    )
    assert statuses(result)["grades fit"] == "warn" and "cut points" in result.caveat


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (sb.BernoulliDebiaser(scale="graded"), "needs ratings that take 2 to 21 values"),
        (sb.BernoulliDebiaser(scale="stars"), "scale must be one of"),
        (sb.BernoulliDebiaser(scale="graded", bonus=1), "Leave bonus out"),
        (sb.ChoiceDebiaser(scale="graded", score_units="rating"), "Leave one out"),
        (sb.ResponseDebiaser(), "needs ratings that take 2 to 21 values"),
    ],
)
def test_a_scale_that_cannot_be_used_is_refused(estimator, message):
    with pytest.raises(ValueError, match=message):
        estimator.fit(market().slates if estimator.needs_slates else market().log)


@pytest.mark.parametrize("rate", [0.02, 0.98])
def test_thumbs_near_an_end_stay_on_the_scale_and_cover(rate):
    held = []
    for seed in range(150):
        random = np.random.default_rng(seed)
        truth = special.expit(random.normal(special.logit(rate), 0.5, 30))
        item = random.random((1000, 30)).argsort()[:, :10]
        log = pd.DataFrame({"user": np.arange(10_000) // 10, "item": item.ravel()})
        log["rating"] = random.binomial(1, truth[log["item"]])
        tables = [
            estimator.fit(log).to_frame() for estimator in (sb.NaiveMean(), sb.CrossedEffectsEstimator())
        ]
        assert all(table["lower"].min() >= 0 and table["upper"].max() <= 1 for table in tables)
        held.append([((table["lower"] <= truth) & (truth <= table["upper"])).mean() for table in tables])
    np.testing.assert_allclose(np.mean(held, axis=0), 0.95, atol=0.02)


def test_response_weights_give_the_estimates_and_stand_for_all_buyers(tmp_path):
    log = ordinary.purchases(0).log
    log.index = log.index[::-1] * 2
    result = sb.ResponseDebiaser().fit(log)
    weights = result.weights(log)
    means = (weights * log["rating"]).groupby(log["item"]).sum() / weights.groupby(log["item"]).sum()
    np.testing.assert_allclose(means, result.params)
    assert weights.index.equals(log.index) and weights.mean() == pytest.approx(1, abs=0.05)
    np.testing.assert_allclose(result.response_rates, KEEN, rtol=0.25)
    coded = log.fillna(0)
    sb.ResponseDebiaser(missing=[0]).fit(coded).save(tmp_path / "result.json")
    pd.testing.assert_series_equal(sb.load_result(tmp_path / "result.json").weights(coded), weights)
    with pytest.raises(sb.LogError, match="grade that the fit never saw"):
        result.weights(pd.DataFrame({"rating": [4.5]}))


def test_sensitivity_undoes_a_tie_between_quality_and_response_that_no_check_can_see():
    run = ordinary.purchases(0, rows=600_000, wobble=0)
    kept = np.random.default_rng(1).random(600_000) < 4 ** ((run.truth - 5) / 4)[run.log["item"]].to_numpy()
    result = sb.ResponseDebiaser().fit(run.log.assign(rating=run.log["rating"].where(kept)))
    table = result.sensitivity()
    assert table.loc[1].tolist() == pytest.approx([result.params.mean(), 0, 1, 1])
    assert table.loc[1, "level"] < run.truth.mean() - 0.3 and "sensitivity()" in result.assumes
    assert table.loc[4, "level"] == pytest.approx(run.truth.mean(), abs=0.1)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"fame": -0.4}, "Popularity drives who rates"),
        ({"wobble": 0.7}, "something other than the rating"),
        ({"spread": 0}, "items that differ in quality"),
        ({"items": 4}, "at least 8"),
        ({"response": (1,) * 5, "wobble": 0}, "Every row has a rating"),
    ],
)
def test_response_that_the_grades_cannot_explain_is_refused(settings, message):
    with pytest.raises(sb.AssumptionError, match=message):
        sb.ResponseDebiaser().fit(ordinary.purchases(0, **settings).log)


def test_analyze_corrects_for_response_when_many_ratings_are_missing_and_else_says_that_it_did_not():
    log = ordinary.purchases(0).log
    assert sb.analyze(log).estimator == sb.analyze(log.fillna(0), missing=[0]).estimator == "ResponseDebiaser"
    assert sb.analyze(log.dropna()).estimator == "NaiveMean"
    assert sb.analyze(log.assign(clicked=log["rating"].notna())).estimator == "NaiveMean"
    refused = sb.analyze(ordinary.purchases(0, fame=-0.4).log)
    assert (
        refused.estimator == "NaiveMean" and "ResponseDebiaser corrects more" in refused.summary().finding[0]
    )


def test_crossed_weights_give_chosen_ratings_the_mix_of_random_ones(tmp_path):
    log = sb.simulate.panel(1000, selection_bias=0.6, random_ratings=3, seed=0).log
    log["rating"] = log["rating"].round().clip(1, 5)
    sb.CrossedEffectsEstimator(randomized="randomized").fit(log).save(tmp_path / "result.json")
    weights, is_random = sb.load_result(tmp_path / "result.json").weights(log), log["randomized"]
    mix = weights[~is_random].groupby(log["rating"]).sum() / (~is_random).sum()
    np.testing.assert_allclose(
        mix, log["rating"][is_random].value_counts(normalize=True).sort_index(), atol=1e-3
    )
    assert (weights[is_random] == 1).all()
    with pytest.raises(sb.AssumptionError, match="randomly assigned"):
        sb.CrossedEffectsEstimator().fit(log).weights(log)


def test_on_coat_a_reweighted_error_is_closer_to_that_on_random_ratings(coat):
    from analyses.benchmarks.reweighting import errors

    table = errors(*coat, splits=5)
    assert (table["reweighted gap"] < table["plain gap"]).mean() >= 0.75


@pytest.mark.parametrize(
    ("scenario", "estimator"),
    [
        ("orders", "ResponseDebiaser"),
        ("marketplace --grades thumbs", "BernoulliDebiaser"),
        ("impressions --grades stars --response delighted", "ChoiceDebiaser"),
    ],
)
def test_simulated_grades_are_analysed_back_to_their_truth(scenario, estimator, tmp_path):
    log, truth = tmp_path / "log.csv", tmp_path / "truth.csv"
    assert CliRunner().invoke(app, f"simulate {scenario} --out {log} --truth {truth}").exit_code == 0
    assert CliRunner().invoke(app, f"analyze {log} --out {tmp_path}").exit_code == 0
    result, true = sb.load_result(tmp_path / "result.json"), pd.read_csv(truth, index_col="item")["truth"]
    assert result.estimator == estimator
    assert (result.params - true).abs().mean() < (result.naive - true).abs().mean() / 3
