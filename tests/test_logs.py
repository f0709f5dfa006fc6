import numpy as np
import pandas as pd
import pytest
from conftest import COLUMNS, assert_same, bandit, market

import selbias as sb

LOG = pd.DataFrame({"item": ["café", "thé", "café", "thé", "eau"], "rating": [4.5, 3.0, 3.5, 1.5, 2.0]})
CSV, EUROPEAN = LOG.to_csv(index=False), LOG.to_csv(index=False, sep=";", decimal=",")


@pytest.mark.parametrize(
    "content",
    [
        CSV.replace(",", "\t").encode(),
        EUROPEAN.replace("\n", "\r\n").encode(),
        CSV.encode("utf-8-sig"),
        CSV.encode("utf-16"),
        ("Ratings, March\n\n" + EUROPEAN).encode(),
        ("Export,\n,\n" + CSV.replace("3.0\n", "3.0\n\n,\n")).encode(),
        CSV.replace("item,rating", " Item ID , RATING").encode(),
    ],
)
def test_text_as_people_save_it_gives_the_clean_result(content, tmp_path):
    (tmp_path / "log.csv").write_bytes(content)
    result = sb.NaiveMean().fit(tmp_path / "log.csv")
    assert_same(result, sb.NaiveMean().fit(LOG))
    assert result.dropped == {}


def test_other_formats_give_the_clean_result(tmp_path):
    LOG.to_csv(tmp_path / "log.csv.gz", index=False)
    LOG.to_json(tmp_path / "log.jsonl", orient="records", lines=True)
    LOG.to_excel(tmp_path / "log.xlsx", index=False, startrow=2)
    LOG.to_parquet(tmp_path / "parts", partition_cols=["item"])
    for path in tmp_path.iterdir():
        assert_same(sb.NaiveMean().fit(path), sb.NaiveMean().fit(LOG))


def test_movielens_files_and_padded_ids(tmp_path):
    (tmp_path / "ratings.dat").write_text("1::10::4.5::978300760\n2::10::3::978300761\n2::11::1::978300762\n")
    assert sb.NaiveMean().fit(tmp_path / "ratings.dat").params.to_dict() == {10: 3.75, 11: 1}
    (tmp_path / "log.csv").write_text("item,rating\n007,1\n7,5\n")
    assert sb.NaiveMean().fit(tmp_path / "log.csv").params.to_dict() == {"007": 1, "7": 5}


@pytest.mark.parametrize("words", [("yes", "no"), ("TRUE", "FALSE"), ("1", "0")])
def test_flags_in_any_spelling(words):
    log, estimator = bandit().log, sb.Joint2SLS(**COLUMNS, randomized="randomized")
    assert_same(estimator.fit(log.assign(randomized=np.where(log["randomized"], *words))), estimator.fit(log))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("1\t2\t3\n4\t5\t6\n", "No header"),
        ("item,rating\na,1\nb,good\n", "'rating' must hold numbers: line 3"),
        ("item,rating\na,1\nb,2\nc,3\nd,4\ne,2,3\n", "Line 6"),
        ('item,rating\na,"1,234"\n', "may group thousands"),
        ("item,rating,rating\na,1,2\n", "More than one column"),
    ],
)
def test_unreadable_files_name_the_cause(content, message, tmp_path):
    (tmp_path / "log.csv").write_text(content)
    with pytest.raises(sb.LogError, match=message):
        sb.NaiveMean().fit(tmp_path / "log.csv")


@pytest.mark.parametrize(
    ("settings", "columns", "message"),
    [
        ({}, {"reward": lambda log: log["reward"].mask(log.index == 3, np.inf)}, "infinite value: row 3"),
        ({"cluster": "shop"}, {"shop": lambda log: log.index % 2}, "only 2 clusters"),
        ({"cluster": "shop"}, {"shop": 1}, "only 1 clusters"),
        ({"instruments": ["z", "x"]}, {}, "given twice"),
        ({}, {"z": 1.0}, "'z' is constant"),
        ({"exog": ["x", "twin"]}, {"twin": lambda log: 2 * log["x"]}, "collinear"),
        ({"exog": ["who"]}, {"who": lambda log: "u" + log.index.astype(str)}, "past the limit"),
        ({"exog": ["user_id"]}, {"user_id": lambda log: log.index}, "identifier"),
        ({}, {"arm": lambda log: log.index // 3}, "too few rows in arm 0"),
        ({}, {"arm": lambda log: log.index}, "3,000 arms are past the limit"),
        ({"propensity": "p"}, {"p": 0.0}, "probability above 0"),
        ({"propensity": "p"}, {"p": 1.5}, "at most 1"),
    ],
)
def test_bad_bandit_logs_name_the_cause(settings, columns, message):
    with pytest.raises((sb.LogError, sb.AssumptionError), match=message):
        sb.ArmSpecific2SLS(**COLUMNS | settings).fit(bandit(policy="random").log.assign(**columns))


def test_a_missing_reward_or_cluster_drops_the_whole_row():
    log = bandit().log.assign(shop=np.arange(3000.0) % 150 / 4)
    estimator = sb.Joint2SLS(**COLUMNS, cluster="shop")
    log.loc[0, "reward"] = log.loc[1, "shop"] = np.nan
    assert estimator.fit(log).dropped == {"missing reward": 1, "missing shop": 1}
    assert_same(estimator.fit(log), estimator.fit(log[2:]))


def test_bad_ranks_and_slates_name_the_cause():
    run = market()
    with pytest.raises(sb.LogError, match="count from 1"):
        sb.BernoulliDebiaser().fit(run.log.assign(rank=run.log["rank"] - 1))
    with pytest.raises(sb.LogError, match="two choices in one visit"):
        sb.BernoulliDebiaser().fit(run.slates.assign(chosen=run.slates["chosen"] | (run.slates.index < 2)))


def test_dates_that_could_be_read_two_ways_are_refused():
    log = market(visits=4).log.assign(time=["01/02/2024", "02/01/2024", "03/01/2024", "01/04/2024"])
    with pytest.raises(sb.LogError, match="day first or month first"):
        sb.RelativeFeedbackEstimator().fit(log)


@pytest.mark.parametrize("ids", [[-(2**63), 2**63 - 1, 0], [2**63 - 1, 2**63 - 3, 2**63 - 2], [-3, 1, 0]])
def test_integer_labels_of_any_size_come_back(ids):
    log = pd.DataFrame({"item": ids * 3, "rating": [1.0, 2.0, 3.0] * 3})
    assert sb.NaiveMean().fit(log).params.to_dict() == dict(zip(ids, [1, 2, 3], strict=True))


def test_text_that_is_all_numbers_reads_as_untidy_text_does(tmp_path):
    results = []
    for gap in ("", " n/a"):
        (tmp_path / "log.csv").write_text(f"item,rating\na,1e1\n,3\na,{gap}\na,-.5\n\nb,2\n")
        results.append(sb.NaiveMean().fit(tmp_path / "log.csv"))
        assert results[-1].params.to_dict() == {"a": 4.75, "b": 2}
        assert results[-1].dropped == {"missing item": 1, "missing rating": 1}
    assert_same(*results, 0)
