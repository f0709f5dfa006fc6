"""The leaderboard, and what the report says of it."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from conftest import market
from scipy import stats
from typer.testing import CliRunner

import selbias as sb
from analyses.benchmarks import ordinary
from selbias.cli import app
from selbias.report.labels import labels


def long_tail(seed, items, cuts=ordinary.STARS):
    random = np.random.default_rng(seed)
    quality = random.normal(0.3, 0.45, items)
    item = np.arange(items).repeat(random.zipf(1.5, items).clip(1, 300))
    log = pd.DataFrame({"item": item, "rating": ordinary.graded(random.normal(quality[item]), cuts)})
    return ordinary.Run(log, ordinary.mean_grade(quality, 1, cuts))


@pytest.mark.parametrize(
    ("items", "logs", "cuts"), [(600, 12, ordinary.STARS), (600, 12, None), (6000, 8, ordinary.STARS)]
)
def test_on_a_long_tail_the_top_is_as_good_as_a_bayesian_averages_and_the_chances_are_right(
    items, logs, cuts
):
    boards, gaps, top = [], [], items // 20
    for seed in range(logs):
        log, truth = long_tail(seed, items, cuts)
        board = sb.NaiveMean().fit(log).leaderboard(top).assign(truth=truth, rank=truth.rank(ascending=False))
        sums = log.groupby("item")["rating"].agg(["sum", "count", "mean"])
        average = (sums["sum"] + 5 * sums["mean"].mean()) / (sums["count"] + 5)
        gaps.append(board["truth"][:top].mean() - truth[average.nlargest(top).index].mean())
        assert board["top_chance"].sum() == pytest.approx(top, rel=0.01)
        boards.append(board)
    board = pd.concat(boards)
    assert np.mean(gaps) > -0.01
    assert 0.93 <= board.eval("rank_lower <= rank <= rank_upper").mean() <= 0.97
    assert 0.93 <= board.eval("lower <= truth <= upper").mean() <= 0.97
    bands = board.assign(is_top=board["rank"] <= top).groupby(
        board["top_chance"].to_numpy().round(1).clip(max=0.3)
    )
    np.testing.assert_allclose(bands["top_chance"].mean(), bands["is_top"].mean(), atol=0.07)


@pytest.mark.parametrize("items", [3, 8])
@pytest.mark.parametrize("spread", [0.5, 2])
def test_the_winner_of_a_few_items_loses_its_luck_and_no_more(items, spread):
    # With errors of 1, an item's expected quality is a known share of its estimate. Even quantiles of the
    # estimates' scatter then give the winner's bias with no simulation.
    kept, shape = spread**2 / (1 + spread**2), np.linspace(-1, 1, items)
    fit = sb.NaiveMean().fit(
        pd.DataFrame({"item": np.arange(items).repeat(2), "rating": [0.5, 2.51] * items})
    )
    misses = []
    for scatter in stats.chi.ppf((np.arange(60) + 0.5) / 60, items - 1) * np.hypot(1, spread):
        estimates = scatter * shape / np.linalg.norm(shape)
        board = replace(fit, estimates=estimates, errors=np.ones(items)).leaderboard(1)
        assert board.index[0] == items - 1
        misses.append(np.array([board["estimate"].iloc[0], estimates[-1]]) - kept * estimates[-1])
    ours, naive = np.mean(misses, axis=0)
    assert abs(ours) < naive / 4


@pytest.mark.parametrize("estimator", [sb.NaiveMean(), sb.CrossedEffectsEstimator()])
def test_thin_items_are_not_put_above_a_ceiling_that_the_others_show(estimator):
    misses = []
    for seed in range(6):
        random = np.random.default_rng(seed)
        truth, item = pd.Series(-random.gamma(2, 0.3, 1000)), np.arange(1000).repeat([3, 10, 30, 60] * 250)
        log = pd.DataFrame({"item": item, "user": random.integers(2000, size=len(item))})
        board = estimator.fit(log.assign(rating=random.normal(truth[item]))).leaderboard(20).head(20)
        misses.append((board["estimate"] - truth).mean())
    # A normal prior puts these leaders 0.2 too high.
    assert abs(np.mean(misses)) < 0.06


@pytest.mark.parametrize(("ratings", "noise"), [(1, 0.01), (1, 100), (10, 0.001)])
def test_intervals_hold_for_single_ratings_and_for_precise_items_in_clumps(ratings, noise):
    random, item = np.random.default_rng(0), np.arange(1500).repeat(ratings)
    truth = pd.Series(random.normal(size=1500) if ratings == 1 else random.choice([0.0, 7, 50], 1500))
    log = pd.DataFrame({"item": item, "rating": random.normal(truth[item], noise)})
    board = sb.NaiveMean().fit(log).leaderboard().assign(truth=truth)
    assert 0.93 <= board.eval("lower <= truth <= upper").mean() <= 0.97


def test_intervals_and_ranks_cover_where_items_are_shown_by_their_ratings():
    boards = []
    for seed in range(4):
        quality = np.random.default_rng(seed).random(1000)
        run = sb.simulate.marketplace(quality, 100_000, preferences=sb.simulate.Bernoulli(0.005), seed=seed)
        board = sb.analyze(run.log).leaderboard().assign(truth=run.truth)
        boards.append(board.assign(place=board["truth"].rank(ascending=False)))
    for holds in ("lower <= truth <= upper", "rank_lower <= place <= rank_upper"):
        assert 0.93 <= pd.concat(boards).eval(holds).mean() <= 0.97


def test_thin_items_are_covered_where_they_really_are_worse():
    random, counts = np.random.default_rng(0), np.array([2, 50] * 2000)
    truth = pd.Series(random.normal(counts > 2, 0.4))
    item = np.arange(4000).repeat(counts)
    log = pd.DataFrame({"item": item, "rating": random.normal(truth[item])})
    board = sb.NaiveMean().fit(log).leaderboard().assign(truth=truth)
    # The interval spans two priors, and only one is true, so it has room to spare.
    assert 0.95 <= board.query("n == 2").eval("lower <= truth <= upper").mean() < 0.995


@pytest.mark.parametrize("seed", range(12))
def test_any_catalogue_gets_an_ordered_board_whose_chances_add_up(seed):
    random = np.random.default_rng(seed)
    items, top = random.choice([2, 15, 150, 700, 6000]), random.choice([1, 10, 200])
    item = np.arange(items).repeat(random.integers(1, random.choice([4, 80]), items))
    values = random.normal(random.standard_cauchy(items)[item] * random.choice([0, 0.1, 10]))
    rating = [values + 1e7, values > 2.5, values.round().clip(-2, 2) + 3][seed % 3]
    board = sb.NaiveMean(missing=[]).fit(pd.DataFrame({"item": item, "rating": rating})).leaderboard(top)
    assert board.eval("lower <= estimate <= upper and 1 <= rank_lower <= rank_upper <= @items").all()
    assert board["top_chance"].between(0, 1).all() and np.isfinite(board["upper"]).all()
    assert board["top_chance"].sum() == pytest.approx(min(top, items), rel=0.01)


def test_an_error_that_all_items_share_widens_their_estimates_and_not_their_ranks():
    result = sb.BernoulliDebiaser().fit(market(items=6, visits=20_000).log)
    shared = result.shared + type(result.shared).of(np.full(6, 5.0))
    loose = replace(result, errors=np.hypot(result.errors, 5), shared=shared)
    board, wider = result.leaderboard(2), loose.leaderboard(2)
    np.testing.assert_allclose(wider["top_chance"], board["top_chance"], atol=0.05)
    assert (wider["upper"] - wider["lower"] > 15).all() and board.index.tolist() == list(range(6))


def test_shared_errors_that_follow_the_estimates_do_not_explain_their_spread_away():
    # In one log the shared error may stretch or squeeze the estimates, so shrinking only gains on average.
    squares = []
    for run in (sb.simulate.orders(100, 60_000, seed=seed) for seed in range(20)):
        result = sb.ResponseDebiaser().fit(run.log)
        board = result.leaderboard().assign(truth=run.truth, params=result.params)
        squares.append([board.eval(f"{column} - truth").var() for column in ("estimate", "params")])
        assert board["truth"].iloc[:10].mean() > run.truth.nlargest(10).mean() - 0.1
    shrunk, unshrunk = np.mean(squares, axis=0)
    assert shrunk < unshrunk


def test_changing_a_leaderboard_leaves_the_next_and_the_pickle_alone():
    result = sb.NaiveMean().fit(market().log)
    first = result.leaderboard()
    kept, first.iloc[:] = first.copy(), 0
    for same in (result, pickle.loads(pickle.dumps(result))):
        pd.testing.assert_frame_equal(same.leaderboard(), kept)


def test_one_item_and_items_with_no_spread_have_a_leaderboard():
    for ratings in ({"a": [3, 4]}, {"a": [2.5], "b": [2.5]}, {"a": [1, 1], "b": [1, 1]}):
        result = sb.NaiveMean().fit(
            pd.Series(ratings, name="rating").explode().rename_axis("item").reset_index()
        )
        assert result.leaderboard()["top_chance"].eq(1).all() and "comes out best" not in result.summary()
    with pytest.raises(ValueError, match="top must be"):
        result.leaderboard(0)


def test_shrinkage_is_not_called_selection_and_real_selection_is():
    random = np.random.default_rng(0)
    log = long_tail(0, 800, None).log
    user = random.integers(400, size=len(log))
    generosity = random.normal(0, 0.6, 400)
    fair = sb.CrossedEffectsEstimator().fit(log.assign(user=user, rating=log["rating"] + generosity[user]))
    assert fair.misjudged().empty and "shrinkage and not selection" in fair.summary()
    favourite = log["item"].value_counts().index[0]
    user[log["item"] == favourite] = random.choice(generosity.argsort()[-100:], 300)
    skewed = sb.CrossedEffectsEstimator().fit(log.assign(user=user, rating=log["rating"] + generosity[user]))
    assert skewed.misjudged().index.tolist() == [favourite] and "1 over-rated" in skewed.summary()


def test_the_command_writes_the_leaderboard_with_titles_that_stay_text_and_distinct(tmp_path):
    log = market(items=4).log
    titles = (
        "=The Very Long Saga of <b>the Same</b> Heroes, Part "
        + log["item"].astype(str)
        + " (the director's cut)"
    )
    log.assign(title=titles).to_csv(tmp_path / "log.csv")
    run = CliRunner().invoke(
        app, ["analyze", str(tmp_path / "log.csv"), "--out", str(tmp_path), "--label", "title"]
    )
    board, page = pd.read_csv(tmp_path / "leaderboard.csv"), (tmp_path / "report.html").read_text("utf-8")
    assert (
        board["item"].tolist() == [0, 1, 2, 3]
        and board["label"][3].startswith("'=The")
        and "Part 3" in board["label"][3]
    )
    assert "<b>" not in page and all(
        f"t {item} (the" in text for item in range(4) for text in (page, run.output)
    )
    assert (
        sb.load_result(tmp_path / "result.json").leaderboard()["label"].tolist()
        == board["label"].str[1:].tolist()
    )


def test_labels_that_differ_stay_distinct_at_any_length():
    random = np.random.default_rng(0)
    texts = {"".join(random.choice(list("ab"), 90, p=[0.97, 0.03])) for _ in range(200)}
    assert len(set(labels(texts, 20))) == len(texts)


@pytest.mark.parametrize(
    ("log", "caption"),
    [
        (lambda: sb.simulate.orders(10, 20_000, seed=0).log, "Who bothers to rate."),
        (
            lambda: sb.simulate.impressions(20, 2000, seed=0).log.drop(columns="rating"),
            "How often each position",
        ),
        (lambda: sb.simulate.experiment([0.1, 0.2], 2000, seed=0).log, "rows are worth."),
    ],
)
def test_each_estimator_gets_the_figure_that_explains_it(log, caption):
    assert caption in sb.report.result_page(sb.analyze(log()))


@pytest.mark.parametrize("estimator", [sb.NaiveMean(), sb.CrossedEffectsEstimator()])
@pytest.mark.parametrize("count", [1, 3])
def test_a_few_ratings_at_the_end_of_the_scale_are_not_certain(estimator, count):
    ratings = [4, 5] * 60 + [2, 3] * 60 + [5] * count
    log = pd.DataFrame({"item": ["a"] * 120 + ["b"] * 120 + ["lucky"] * count, "rating": ratings})
    lucky = estimator.fit(log.assign(user=log.index % 203)).leaderboard(1).loc["lucky"]
    assert lucky["rank_upper"] > 1 and lucky["lower"] < 4.5 and lucky["upper"] <= 5
