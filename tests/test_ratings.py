from functools import partial

import numpy as np
import pandas as pd
import pytest
from conftest import assert_same, impressions, market, overall
from scipy import integrate, stats
from statsmodels.discrete.conditional_models import ConditionalLogit

import selbias as sb
from selbias.ratings.choice.families import evaluate
from selbias.ratings.crossed import mixed_model
from selbias.simulate import Bernoulli, Gumbel, Normal, panel


def rmse(estimates, truth):
    return np.sqrt(((estimates - truth) ** 2).mean())


def test_the_naive_mean_is_pandas_own_and_a_lone_rating_borrows_its_error():
    log = market().log
    result, expected = sb.NaiveMean().fit(log), log.groupby("item")["rating"].agg(["mean", "sem"])
    np.testing.assert_allclose(np.c_[result.params, result.std_errors], expected)
    lone = sb.NaiveMean().fit(pd.DataFrame({"item": ["a", "a", "b"], "rating": [1, 3, 4.5]}))
    assert lone.std_errors["b"] == pytest.approx(np.sqrt(2))


def test_a_lone_rating_never_gets_an_error_of_zero_from_rounding():
    score = np.random.default_rng(0).random(500) + 1
    lone = pd.DataFrame({"item": np.arange(500) + 100, "score": score, "feedback": 1e-3 - score})
    result = sb.RelativeFeedbackEstimator(rating=None, time=None).fit(pd.concat([market().log, lone]))
    assert result.std_errors.loc[100:].min() > 0.4


@pytest.mark.parametrize("estimator", [sb.BernoulliDebiaser(n_items=50), sb.RelativeFeedbackEstimator()])
def test_the_papers_estimators_are_twenty_times_closer_and_cover(estimator):
    draw = partial(market, items=50, visits=20_000)
    row = overall(draw, estimator, 60)
    assert 20 * row["rmse"] < overall(draw, sb.NaiveMean(), 3)["rmse"]
    assert 0.93 <= row["coverage"] <= 0.97


def test_the_correction_is_the_papers_formula_from_ranks_and_from_slates():
    run = market()
    result = sb.BernoulliDebiaser().fit(run.log)
    liked = np.where(run.log["rank"] == 1, result.p / (result.p + (1 - result.p) ** 10), 1)
    np.testing.assert_allclose(result.params, (run.log["rating"] - liked).groupby(run.log["item"]).mean())
    assert_same(sb.BernoulliDebiaser().fit(run.slates), result, 1e-6)


@pytest.mark.parametrize("p", [0.2, 0.8])
def test_ratings_pick_between_the_two_modes_of_two_items(p):
    run = sb.simulate.marketplace([0.1, 0], 20_000, preferences=Bernoulli(p), server="thompson", seed=0)
    assert sb.BernoulliDebiaser(bonus=1).fit(run.log).p == pytest.approx(p, abs=0.03)


def test_without_the_floor_slates_are_right_and_ranks_are_refused():
    run = market(items=50, visits=20_000, floor=False)
    assert sb.BernoulliDebiaser().fit(run.slates).p == pytest.approx(np.log(50) / 100, rel=0.05)
    with pytest.raises(sb.AssumptionError):
        sb.BernoulliDebiaser(n_items=50).fit(run.log)
    with pytest.raises(sb.AssumptionError, match="below rank 1"):
        sb.BernoulliDebiaser().fit(
            pd.DataFrame({"item": 0, "rating": np.arange(1000.0) % 2, "rank": [5] + [1] * 999})
        )


def test_normal_tastes_are_refused_unless_asked():
    run = market(preferences=Normal())
    for log in (run.log, run.slates):
        with pytest.raises(sb.AssumptionError, match="ChoiceDebiaser"):
            sb.BernoulliDebiaser().fit(log)
    assert "fail" in sb.BernoulliDebiaser(strict=False).fit(run.log).checks["status"].tolist()


def test_another_scale_needs_its_bonus():
    log = market(visits=20_000).log.assign(rating=lambda log: 3 * log["rating"])
    with pytest.raises(sb.AssumptionError, match="set bonus"):
        sb.BernoulliDebiaser().fit(log)
    assert sb.BernoulliDebiaser(bonus="estimate").fit(log).bonus == pytest.approx(3, rel=0.1)


def test_a_p_for_each_item_covers_where_a_common_p_is_refused():
    draw = partial(market, visits=5000, preferences=Bernoulli(np.geomspace(0.03, 0.3, 10)))
    assert 0.93 <= overall(draw, sb.BernoulliDebiaser(p="item"), 150)["coverage"] <= 0.97
    with pytest.raises(sb.AssumptionError, match='p="item"'):
        sb.BernoulliDebiaser().fit(draw(0).slates)


def test_feedback_that_ignores_the_score_fails_with_times_and_warns_without():
    log = market(score_noise=0.2).log.assign(feedback=lambda log: log["feedback"] + log["score"])
    with pytest.raises(sb.AssumptionError, match="moves with the score"):
        sb.RelativeFeedbackEstimator().fit(log)
    assert sb.RelativeFeedbackEstimator(time=None).fit(log).checks["status"].tolist() == ["warn"]


def test_coat(coat):
    chosen, assigned = coat
    truth = assigned.groupby("item")["rating"].mean()
    assert rmse(sb.CrossedEffectsEstimator().fit(chosen).params, truth) < 0.49
    assert (
        rmse(
            sb.CrossedEffectsEstimator(user_features=["user_gender"], item_features=["item_gender"])
            .fit(chosen)
            .params,
            truth,
        )
        < 0.385
    )
    # statsmodels' MixedLM on the same rows.
    assert sb.CrossedEffectsEstimator(popularity=False).fit(
        chosen
    ).variance_components.tolist() == pytest.approx([0.337, 0.255, 1.116], abs=1e-3)


def test_random_ratings_recover_the_level():
    row = overall(
        lambda seed: panel(selection_bias=0.3, random_ratings=2, seed=seed),
        sb.CrossedEffectsEstimator(randomized="randomized"),
        60,
    )
    assert abs(row["bias"]) < 0.03 and 0.93 <= row["coverage"] <= 0.97


@pytest.mark.parametrize("by_item", [{"bias_spread": 0.3}, {"bias_spread": 0.1, "bias_slope": -0.4}])
def test_random_ratings_correct_a_bias_that_differs_by_item(by_item):
    row = overall(
        lambda seed: panel(3000, selection_bias=0.3, random_ratings=2, seed=seed, **by_item),
        sb.CrossedEffectsEstimator(randomized="randomized"),
        20,
    )
    # One bias for all items would leave an error of over 0.2.
    assert row["rmse"] < 0.13 and 0.93 <= row["coverage"] <= 0.97


def test_few_ratings_of_either_kind_fix_the_level_alone_and_say_so():
    log = panel(random_ratings=2, seed=1).log
    for rare in (True, False):
        few = log[(log["randomized"] != rare) | (log["user"] < 1 + 15 * rare)]
        result = sb.CrossedEffectsEstimator(randomized="randomized").fit(few)
        assert result.checks.set_index("name")["status"]["bias by item"] == "warn"
        assert np.isfinite(result.std_errors).all()


@pytest.mark.parametrize("randomized", [None, "randomized"])
def test_the_solver_for_large_logs_agrees_with_the_exact_one(monkeypatch, randomized):
    log = panel(random_ratings=5 * bool(randomized), bias_spread=0.3 * bool(randomized), seed=1).log
    estimator = sb.CrossedEffectsEstimator(randomized=randomized)
    exact = estimator.fit(log)
    monkeypatch.setattr(mixed_model, "_EXACT_SIDE", 0)
    assert_same(estimator.fit(log), exact, 5e-3)


def test_a_bias_by_item_is_the_dense_mixed_models_own():
    log = panel(60, 20, 8, random_ratings=4, bias_spread=0.5, seed=2).log
    result = sb.CrossedEffectsEstimator(randomized="randomized", popularity=False).fit(log)
    at_random, rating = log["randomized"].to_numpy(), log["rating"].to_numpy()
    chosen = sb.CrossedEffectsEstimator(popularity=False).fit(log[~at_random])
    effects, noise = (chosen.params - chosen.fixed_effects["mean"]).to_numpy(), chosen.variances["residual"]
    within = (rating - log.groupby(["randomized", "item"])["rating"].transform("mean")) ** 2
    spreads = within.groupby(at_random).sum() / (np.bincount(at_random) - 20) + noise / 100
    weights = np.where(at_random, spreads[False] / spreads[True], 1)

    users, items = np.eye(60)[log["user"]], np.eye(20)[log["item"]]
    fixed = np.c_[np.ones(len(log)), ~at_random, at_random * (items @ effects)]
    design = np.c_[fixed, users, items, items * at_random[:, None]]
    user, item, residual = result.variance_components
    by_item = result.checks.set_index("name")["statistic"]["bias by item"] ** 2
    ridge = np.r_[0, 0, noise, residual / np.repeat([user, item, by_item], [60, 20, 20])]
    inverse = np.linalg.inv(design.T * weights @ design + np.diag(ridge))
    quality = np.c_[np.ones(20), np.zeros(20), effects, np.zeros((20, 60)), np.eye(20), np.eye(20)]
    np.testing.assert_allclose(result.params, quality @ inverse @ design.T @ (weights * rating), 1e-6)
    np.testing.assert_allclose(result.std_errors**2, residual * np.diag(quality @ inverse @ quality.T), 1e-5)


def test_a_repeated_rating_counts_once():
    log = panel(seed=1).log
    once, twice = (sb.CrossedEffectsEstimator().fit(rows) for rows in (log, pd.concat([log, log])))
    np.testing.assert_allclose(twice.std_errors, once.std_errors)
    assert "repeat ratings" in twice.checks["name"].tolist()


def test_the_gumbel_choice_step_is_conditional_logit():
    slates = impressions(visits=400, preferences=Gumbel()).slates
    columns = np.column_stack([slates["score"], np.eye(12)[slates["item"], 1:]])
    expected = ConditionalLogit(
        slates["chosen"].to_numpy(int), columns, groups=slates["event"].to_numpy()
    ).fit(method="bfgs", gtol=1e-8, maxiter=500)
    result = sb.ChoiceDebiaser(family="gumbel", penalty=0, position=None, strict=False).fit(slates)
    assert result.choice_params["score"] == pytest.approx(expected.params[0], abs=1e-3)
    assert result.log_likelihoods["gumbel"] == pytest.approx(expected.llf, abs=1e-3)


@pytest.mark.parametrize("rivals", [1, 4, 40])
def test_normal_quadrature_matches_adaptive_integration(rivals):
    index = np.random.default_rng(rivals).normal(size=rivals + 1)
    at = evaluate("normal", index, np.array([0, rivals + 1]), np.array([0]))
    chance, moment = (
        integrate.quad(
            lambda x, k=k: x**k * stats.norm.pdf(x) * stats.norm.cdf(x + index[0] - index[1:]).prod(),
            -10,
            10,
            epsabs=1e-14,
        )[0]
        for k in (0, 1)
    )
    assert (at.log_chance[0], at.taste[0]) == pytest.approx((np.log(chance), moment / chance), abs=1e-3)


@pytest.mark.parametrize(
    ("family", "settings"),
    [("normal", {}), ("gumbel", {"preferences": Gumbel(0.78), "position_effect": 0.5, "rated": 0.8})],
)
def test_continuous_tastes_are_recognised_and_removed(family, settings):
    run = impressions(visits=60_000, **settings)
    result = sb.ChoiceDebiaser().fit(run.slates)
    assert result.family == family
    assert 15 * rmse(result.params, run.truth) < rmse(result.naive, run.truth)
    assert_same(
        sb.ChoiceDebiaser().fit(run.slates.assign(score=1e6 * run.slates["score"] + 1e8)), result, 1e-3
    )


def test_times_logged_only_for_choices_drop_no_visit():
    slates = impressions().slates
    partly = slates.assign(time=slates["time"].where(slates["chosen"]))
    assert_same(sb.ChoiceDebiaser().fit(partly), sb.ChoiceDebiaser().fit(slates))


@pytest.mark.parametrize("dropped", [[], ["time"]])
def test_a_spell_out_of_favour_does_not_pass_for_personalisation(dropped):
    errors = []
    for seed in range(12):
        run = impressions(seed, 20_000, score_noise=0, personalisation=0.5, outside=3.0)
        result = sb.ChoiceDebiaser().fit(run.slates.drop(columns=dropped))
        table, truth = result.differences(), run.truth[result.index]
        errors.append(((table["estimate"] - truth + truth.mean()) / table["std_error"])[result.counts > 20])
    assert np.abs(np.concatenate(errors)).max() < 4.5


def test_personalised_scores_that_follow_the_seasons_leave_the_qualities_alone():
    random, visits = np.random.default_rng(0), 60_000
    quality, item = np.linspace(0, 1, 12), random.random((visits, 12)).argsort(axis=1)[:, :4]
    known, taste = random.normal(0, 0.5, item.shape), random.normal(size=item.shape)
    score = np.sin(np.arange(visits)[:, None] / 3000 + item) + known
    chosen = (score + taste).argmax(axis=1)[:, None] == np.arange(4)
    rating = np.where(chosen, quality[item] + known + taste + random.normal(0, 0.5, item.shape), np.nan)
    columns = {"item": item, "score": score, "chosen": chosen, "rating": rating}
    log = pd.DataFrame({name: values.ravel() for name, values in columns.items()})
    log = log.assign(time=log.index // 4, event=random.permutation(visits).repeat(4))
    result = sb.ChoiceDebiaser().fit(log)
    assert rmse(result.params, quality) < 0.05
    assert_same(sb.ChoiceDebiaser().fit(log.assign(event=log["time"]).drop(columns="time")), result, 1e-4)
    unordered = sb.ChoiceDebiaser().fit(log.drop(columns="time")).checks.set_index("name")
    assert unordered["status"]["personalised scores"] == "warn"


def test_thinly_rated_items_add_their_noise_to_every_difference_from_the_mean():
    slates = impressions().slates
    late = (slates["item"] == 0) & (slates["rating"].notna().groupby(slates["item"]).cumsum() > 2)
    result = sb.ChoiceDebiaser().fit(slates.assign(rating=slates["rating"].mask(late)))
    centring = np.eye(12) - 1 / 12
    errors = result.differences()["std_error"]
    assert result.counts.min() < 5
    np.testing.assert_allclose((centring @ result.cov.to_numpy() @ centring).diagonal(), errors**2)
    assert (errors > result.std_errors[0] / 12).all()


def test_differences_cover_under_tastes_of_neither_family():
    held = []
    for seed in range(200):
        run = impressions(seed, preferences=stats.expon())
        table = sb.ChoiceDebiaser().fit(run.slates).differences(reference=5).drop(5)
        held.append((run.truth - run.truth[5]).drop(5).between(table["lower"], table["upper"]).mean())
    assert 0.93 <= np.mean(held) <= 0.97


def test_one_unchanging_slate_is_refused_unless_scores_are_in_rating_units():
    run = impressions(visits=20_000, slate="top", server="oracle", score_noise=0)
    with pytest.raises(sb.AssumptionError, match="score_units"):
        sb.ChoiceDebiaser().fit(run.slates)
    result = sb.ChoiceDebiaser(score_units="rating", family="normal", position=None).fit(run.slates)
    assert rmse(result.params, run.truth) < 0.2
