"""What the values of a column mean."""

import datetime

import numpy as np
import pandas as pd
import pytest
from conftest import COLUMNS, assert_same, bandit, impressions, market, shrink
from test_contract import CASES

import selbias as sb
from selbias.logs.reader import read_whole
from selbias.logs.sources import open_log


def ratings(counts, seed=0):
    values = np.random.default_rng(seed).permutation(np.repeat(list(counts), list(counts.values())))
    return pd.DataFrame({"item": np.arange(len(values)) % 5, "rating": values})


STARS = {1: 30, 2: 40, 3: 90, 4: 140, 5: 100}
SMOOTH = dict.fromkeys(np.linspace(1.01, 5, 400).tolist(), 1)


@pytest.mark.parametrize("in_blocks", [False, True])
@pytest.mark.parametrize(
    ("valid", "codes"),
    [
        (STARS, {0: 600}),
        (dict.fromkeys(range(1, 11), 40), {0: 500}),
        (STARS, {-1: 3}),
        (STARS, {9: 2}),
        (STARS, {-1: 20, 98: 1, 99: 1}),
        ({0: 100, 1: 200}, {-999: 1}),
        (SMOOTH, {0: 20}),
        (SMOOTH, {99: 1}),
    ],
)
def test_a_code_for_not_rated_stops_the_fit_until_it_is_declared(valid, codes, in_blocks, monkeypatch):
    log = ratings(valid | codes).sort_values("rating")
    if in_blocks:
        shrink(monkeypatch, rows=50)
    with pytest.raises(sb.LogError, match=rf"'rating'.*missing=\[{','.join(map(str, codes))}\]"):
        sb.NaiveMean().fit(log)
    result = sb.NaiveMean(missing=list(codes)).fit(log)
    assert_same(result, sb.NaiveMean().fit(log[~log["rating"].isin(codes)]))
    assert result.dropped == {"missing rating": sum(codes.values())}
    np.testing.assert_allclose(sb.NaiveMean(missing=[]).fit(log).params, log.groupby("item")["rating"].mean())


def test_ordinary_scales_are_not_taken_for_codes():
    random = np.random.default_rng(0)
    for _ in range(600):
        low, high = [(0, 1), (-1, 1), (-2, 2), (0, 4), (0, 5), (1, 5), (0, 10), (1, 10), (0, 100)][
            random.integers(9)
        ]
        latent = random.normal(
            random.uniform(0.4, 0.8), random.uniform(0.1, 0.3), random.choice([12, 50, 400, 5000])
        )
        log = pd.DataFrame({"item": 0, "rating": np.rint(low + (high - low) * latent.clip(0, 1))})
        assert sb.NaiveMean().fit(log).nobs == len(log)
    for counts in ({0: 900, 1: 60, 2: 25, 3: 10, 4: 5}, {0: 120, 1: 50, 2: 80, 3: 200, 4: 550}):
        assert sb.NaiveMean().fit(ratings(counts)).nobs == 1000


@pytest.mark.parametrize("name", ["naive", "ranks", "relative", "slates", "choice", "crossed"])
def test_every_rating_estimator_takes_codes(name):
    estimator, log = CASES[name][0], CASES[name][1]()
    unrated = log.index % 31 == 0
    coded = log.assign(rating=log["rating"].mask(unrated, -999))
    with pytest.raises(sb.LogError, match="-999"):
        estimator.fit(coded)
    declared = type(estimator)(missing=[-999]).fit(coded)
    assert_same(declared, estimator.fit(log.assign(rating=log["rating"].mask(unrated))))


def test_a_word_can_be_a_code_and_one_code_does_not_excuse_another():
    log = pd.DataFrame({"item": "a", "rating": ["4", "Unrated", "2", "0"]})
    assert sb.NaiveMean(missing=["unrated", 0]).fit(log).params.item() == 3
    with pytest.raises(sb.LogError, match="holds 99"):
        sb.NaiveMean(missing=[0]).fit(ratings(STARS | {0: 500, 99: 1}))


def test_zeros_beside_items_that_were_not_chosen_are_no_code():
    log = impressions().slates
    assert_same(sb.ChoiceDebiaser().fit(log.fillna({"rating": 0})), sb.ChoiceDebiaser().fit(log))


def test_a_flag_left_empty_by_a_join_gets_its_remedy():
    slates, log = market().slates, bandit().log
    with pytest.raises(sb.LogError, match="'chosen'.*never false.*fillna"):
        sb.BernoulliDebiaser().fit(slates.assign(chosen=np.where(slates["chosen"], 1, np.nan)))
    with pytest.raises(sb.LogError, match="'flag'.*never false"):
        sb.Joint2SLS(**COLUMNS, randomized="flag").fit(
            log.assign(flag=np.where(log["randomized"], "yes", ""))
        )


@pytest.mark.parametrize(
    ("name", "cells", "terms"),
    [
        ("gender", ["F"] * 9 + ["M"], ["gender[M]"]),
        ("member", ["y", "N"], ["member"]),
        ("age", ["30", "41.5", "NA"], ["age"]),
        ("area", ["02139", "10001"], ["area[10001]"]),
        ("zip", ["10001", "94110"], ["zip[94110]"]),
        ("stage", ["inf", "7"], None),
        ("shop_id", ["1", "2", "web"], ["shop_id[2]", "shop_id[web]"]),
    ],
)
def test_text_is_a_category_unless_it_is_all_numbers_or_all_flags(name, cells, terms, monkeypatch):
    shrink(monkeypatch)
    log = bandit(policy="random").log.assign(**{name: np.repeat(cells, 3000 // len(cells))})
    if terms is None:
        with pytest.raises(sb.LogError, match="infinite"):
            sb.ArmOLS(exog=[name]).fit(log)
    else:
        assert sb.ArmOLS(exog=[name]).fit(log).params["A"].index.tolist() == ["const", *terms]


def test_a_typing_error_among_numbers_is_named():
    log = bandit().log.astype({"x": str})
    log.loc[2000, "x"] = "1.5o"
    with pytest.raises(sb.LogError, match="column 'x'.*holds '1.5o'"):
        sb.ArmOLS(exog=["x"]).fit(log)


@pytest.mark.parametrize(
    "spelling",
    [
        "%d/%m/%y",
        "%m/%d/%y",
        "%y/%m/%d",
        "%d.%m.%Y",
        "%d-%m-%Y %H:%M",
        "%m/%d/%Y %I:%M %p",
        "%d %b %Y",
        "%d-%b-%y",
        "%Y/%m/%d",
    ],
)
def test_a_column_of_dates_has_one_order(spelling):
    days = pd.date_range("2024-02-01", periods=70, freq="D")
    source = open_log(pd.DataFrame({"time": days.strftime(spelling)}))
    _, rows = read_whole(source, {"time": source.field("time", "time", "time")}, "")
    assert rows.numbers["time"].tolist() == [day.timestamp() for day in days]


@pytest.mark.parametrize(
    "cells", [["13/02/24", "02/14/24"], ["2024-02-13", "1707782400"], ["01/02", "13/02"]]
)
def test_dates_with_no_one_reading_are_refused(cells):
    with pytest.raises(sb.LogError, match="'time' must hold dates"):
        sb.RelativeFeedbackEstimator().fit(market().log.assign(time=cells * 1500))


@pytest.mark.parametrize(
    "ids",
    [
        np.array([2.0**53, 1]),
        np.array([2**24, 1], np.float32),
        ["1.15292E+18", "5"],
        ["1152921504606846976.0", "5"],
    ],
)
def test_ids_that_a_float_has_rounded_are_refused(ids):
    with pytest.raises(sb.LogError, match="'item' holds ids that a float has rounded"):
        sb.NaiveMean().fit(pd.DataFrame({"item": ids, "rating": [1, 2]}))


def test_a_sheet_cannot_hold_long_ids(tmp_path):
    pd.DataFrame({"item": [2**60, 2**60 + 1], "rating": [1, 2]}).to_excel(tmp_path / "log.xlsx", index=False)
    with pytest.raises(sb.LogError, match="rounded"):
        sb.NaiveMean().fit(tmp_path / "log.xlsx")


@pytest.mark.parametrize(
    ("labels", "is_stored_as_text"),
    [
        ([("a", 1), ("b", 2)], False),
        ([" a", "cafe\u0301"], False),
        ([False, True], False),
        ([0.5, 1.0], False),
        ([2**64, 2**64 + 1], False),
        (["1", "2"], False),
        ([datetime.date(2024, 1, 1), datetime.date(2024, 2, 1)], True),
        (list(pd.date_range("2024-01-01", periods=2, unit="ns")), True),
        (list(pd.date_range("2024-01-01", periods=2, tz="Asia/Tokyo")), True),
    ],
)
def test_labels_come_back_as_they_went_in(labels, is_stored_as_text, tmp_path, monkeypatch):
    shrink(monkeypatch)
    log = bandit(policy="random").log
    log = log.assign(arm=pd.Series(labels * 1500), item=pd.Series(labels * 1500), rating=log["reward"])
    log["town"] = pd.Categorical(log["arm"].take(np.arange(3000) // 2).array)
    for estimator in (sb.NaiveMean(), sb.ArmOLS(exog=["town"] * (labels != [0.5, 1.0]))):
        result = estimator.fit(log)
        result.save(tmp_path / "result.json")
        loaded = sb.load_result(tmp_path / "result.json")
        for own, expected in (
            (result, labels),
            (loaded, [*map(str, labels)] if is_stored_as_text else labels),
        ):
            back = own.index.get_level_values(0).unique().tolist()
            assert back == expected and type(back[0]) is type(expected[0])
            assert own.summary().finding
    np.testing.assert_array_equal(loaded.predict(log), result.predict(log))
