"""Long logs are read in parts. Shrinking the parts tests that on short ones."""

import subprocess
import sys
from collections import Counter

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from conftest import COLUMNS, assert_same, bandit, market, shrink
from test_contract import CASES, MERGEABLE

import selbias as sb
from selbias.logs import reader
from selbias.logs.sums import Tally, add, merge_all


@pytest.mark.parametrize("name", MERGEABLE)
@pytest.mark.parametrize("kept", [0, 5000, 10**9])
def test_parts_give_the_whole_frames_result(name, kept, monkeypatch):
    estimator, log = CASES[name][0], CASES[name][1]()
    label, outcome = ("item", "rating") if "item" in log else ("arm", "reward")
    # Sorted, most parts lack some label. One part has no complete row at all.
    log = log.sort_values(label, ignore_index=True)
    log.loc[(log.index % 17 == 0) | log.index.isin(range(350, 800)), outcome] = np.nan
    whole = estimator.fit(log)
    shrink(monkeypatch, kept)
    for frame in (log, pa.table(log), pl.from_pandas(log)):
        result = estimator.fit(frame)
        assert_same(result, whole)
        pd.testing.assert_frame_equal(result.checks, whole.checks, rtol=1e-6)
        assert (result.nobs, result.dropped) == (whole.nobs, whole.dropped)


@pytest.mark.parametrize("exog", [["x"], ["x", "town"]])
@pytest.mark.parametrize("engine", ["stream", "linearmodels"])
def test_incomplete_rows_leave_no_trace_in_a_subsample_or_a_spline(exog, engine, monkeypatch):
    monkeypatch.setattr("selbias.bandits.iv.sums._SAMPLE", 1000)
    log = bandit(decisions=6000).log.assign(town=["a", "b", "c"] * 2000)
    log.loc[::7, ["x", "reward"]] = np.nan, 1e9
    estimator = sb.Joint2SLS(**COLUMNS | {"exog": exog}, randomized="randomized", engine=engine, strict=False)
    expected = estimator.fit(log.dropna())
    shrink(monkeypatch)
    result = estimator.fit(log)
    assert_same(result, expected)
    pd.testing.assert_frame_equal(result.checks, expected.checks, rtol=1e-6)


def test_the_number_of_threads_changes_no_digit(monkeypatch):
    shrink(monkeypatch)
    log, results = bandit().log, []
    for threads in (1, 3):
        monkeypatch.setattr(reader, "THREADS", threads)
        results.append(sb.Joint2SLS(**COLUMNS).fit(log))
    assert_same(*results, 0)


def test_a_message_gives_a_bad_rows_place_in_the_whole_log(monkeypatch, tmp_path):
    shrink(monkeypatch)
    log = bandit().log
    log.loc[2500:2504, "x"] = np.inf
    log.to_csv(tmp_path / "log.csv", index=False)
    for source, place in (
        (log, "row 2500"),
        (pl.from_pandas(log), "row 2500"),
        (tmp_path / "log.csv", "line 2502"),
    ):
        with pytest.raises(sb.LogError, match=f"infinite value: {place} .* and more"):
            sb.Joint2SLS(**COLUMNS).fit(source)


@pytest.mark.parametrize("spelling", ["%d/%m/%Y %H:%M", "%m/%d/%Y %H:%M"])
def test_dates_that_only_another_part_settles_are_read_rightly(spelling, monkeypatch, tmp_path):
    estimator, times = sb.RelativeFeedbackEstimator(), pd.date_range("2024-01-25", periods=3000, freq="15min")
    expected = estimator.fit(market().log.assign(time=times)).checks
    log = market().log.assign(time=times.strftime(spelling))
    log.to_csv(tmp_path / "log.csv", index=False)
    shrink(monkeypatch)
    for source in (log, tmp_path / "log.csv", dd.from_pandas(log, npartitions=8)):
        pd.testing.assert_frame_equal(estimator.fit(source).checks, expected)


def test_dates_that_no_part_settles_are_refused(monkeypatch, tmp_path):
    market().log.assign(time=np.repeat(["01/02/2024", "02/01/2024"], 1500)).to_parquet(
        tmp_path / "log.parquet"
    )
    shrink(monkeypatch)
    with pytest.raises(sb.LogError, match="day first or month first.*01/02/2024"):
        sb.RelativeFeedbackEstimator().fit(tmp_path / "log.parquet")


def test_the_progress_bar_is_gone_before_an_error_is_shown(monkeypatch, tmp_path, capsys):
    log = market().log
    log.assign(rating=log["rating"].mask(log.index == 0, np.inf)).to_parquet(tmp_path / "log.parquet")
    shrink(monkeypatch)
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    with pytest.raises(sb.LogError) as held:
        sb.NaiveMean().fit(tmp_path / "log.parquet")
    shown = capsys.readouterr()
    hide_cursor, show_cursor = "\x1b[?25l", "\x1b[?25h"
    assert shown.err.count(hide_cursor) == shown.err.count(show_cursor) == 1
    assert "infinite" in str(held.value) and not shown.out


def test_a_second_run_compiles_nothing():
    script = """
import selbias as sb
from numba.core import event

with event.install_recorder("numba:compile") as compiled:
    run = sb.simulate.bandit("balanced", 3000, seed=0)
    log = run.log.assign(shop=run.log.index % 200)
    sb.Joint2SLS(**run.columns, cluster="shop", engine="stream", strict=False).fit(log)
    market = sb.simulate.marketplace([0.9, 0.5, 0.1], 1000, seed=0)
    sb.RelativeFeedbackEstimator(strict=False).fit(market.log)
    sb.BernoulliDebiaser(strict=False).fit(market.slates)
    sb.ChoiceDebiaser(strict=False).fit(market.slates)
    sb.CrossedEffectsEstimator().fit(sb.simulate.panel(seed=0).log)
print(len(compiled.buffer))
"""
    _, second = (subprocess.check_output([sys.executable, "-c", script], text=True) for _ in range(2))
    assert second.strip() == "0"


def test_a_long_column_of_lists_is_refused_by_name(monkeypatch):
    shrink(monkeypatch)
    with pytest.raises(sb.LogError, match="'item' must hold one plain label"):
        sb.NaiveMean().fit(market().log.assign(item=[[1]] * 3000))


@pytest.mark.parametrize("seed", range(5))
def test_merging_by_size_keeps_the_order_and_the_sums(seed):
    random = np.random.default_rng(seed)
    keys = [random.choice(500, random.integers(1, 300) // random.integers(1, 30), False) for _ in range(40)]
    tally, order = merge_all(([Tally(own, np.ones(len(own))), (i,)] for i, own in enumerate(keys)), add)
    assert order == tuple(range(40))
    assert dict(zip(tally.keys, tally.sums, strict=True)) == Counter(np.concatenate(keys))
