"""What every estimator promises."""

import dataclasses
import pickle
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from conftest import COLUMNS, assert_same, bandit, impressions, market, shrink

import selbias as sb

CASES = {
    "naive": (sb.NaiveMean(), lambda: market().log),
    "ranks": (sb.BernoulliDebiaser(), lambda: market().log),
    "relative": (sb.RelativeFeedbackEstimator(), lambda: market().log),
    "ols": (sb.ArmOLS(exog=["x", "d"]), lambda: bandit().log),
    "specific": (sb.ArmSpecific2SLS(**COLUMNS, propensity="propensity"), lambda: bandit(epsilon=0.4).log),
    "joint": (sb.Joint2SLS(**COLUMNS, randomized="randomized"), lambda: bandit().log),
    "clustered": (
        sb.Joint2SLS(**COLUMNS, cluster="shop"),
        lambda: bandit().log.assign(shop=np.arange(3000) % 200),
    ),
    "weighted": (
        sb.ArmIPW(),
        lambda: sb.simulate.experiment([0, 0.1, 0.2], 3000, rewards="normal", seed=0).log.replace(
            {"arm": dict(enumerate("ABC"))}
        ),
    ),
    "control": (sb.ArmControlFunction(**COLUMNS, randomized="randomized"), lambda: bandit().log),
    "shared, timed": (
        sb.Joint2SLS(**COLUMNS, shared=["slot"], categorical=["slot"], cluster=["shop", "user"]),
        lambda: bandit().log.assign(
            **dict(
                zip(
                    ["slot", "shop", "user", "time"],
                    np.random.default_rng(0).integers([[3], [300], [400], [12]], size=(4, 3000)),
                    strict=True,
                )
            )
        ),
    ),
    "stars": (sb.BernoulliDebiaser(), lambda: market(cuts=sb.simulate.STARS).log),
    "response": (sb.ResponseDebiaser(), lambda: sb.simulate.orders(20, 20_000, seed=0).log),
    "slates": (sb.BernoulliDebiaser(), lambda: market().slates),
    "item p": (sb.BernoulliDebiaser(p="item"), lambda: market().slates),
    "choice": (sb.ChoiceDebiaser(), lambda: impressions().slates),
    "graded choice": (
        sb.ChoiceDebiaser(),
        lambda: impressions(cuts=(0, 1, 2, 3), response=(0.3, 0.2, 0.3, 0.5, 0.8)).slates,
    ),
    "clicks": (
        sb.PositionDebiaser(),
        lambda: sb.simulate.impressions(20, 2000, shuffled=0.2, seed=0).log.drop(columns="rating"),
    ),
    "crossed": (sb.CrossedEffectsEstimator(), lambda: sb.simulate.panel(seed=0).log),
}
MERGEABLE = list(CASES)[:12]
GRADED = ("stars", "response", "graded choice")


@pytest.fixture(params=CASES)
def case(request):
    estimator, draw = CASES[request.param]
    log = draw()
    return estimator, log, estimator.fit(log)


def test_row_order_index_and_other_columns_change_nothing(case):
    estimator, log, result = case
    shuffled = log.sample(frac=1, random_state=0).set_axis(np.arange(len(log)) % 7).assign(notes=np.nan)
    before = shuffled.copy()
    assert_same(estimator.fit(shuffled), result, 1e-6)
    pd.testing.assert_frame_equal(shuffled, before)


def test_every_kind_of_frame_gives_the_plain_result(case):
    estimator, log, result = case
    label = "item" if "item" in log else "arm"
    as_text = log.astype({name: "string" for name in log if name not in ("item", "event", "user", "shop")})
    for frame in (
        log.convert_dtypes(),
        log.convert_dtypes(dtype_backend="pyarrow"),
        log.astype({label: "category"}),
        as_text,
        pa.Table.from_pandas(log),
        pl.from_pandas(log),
    ):
        assert_same(estimator.fit(frame), result, 1e-6)


def test_results_are_frozen_and_come_back_whole(case, tmp_path):
    _, _, result = case
    with pytest.raises(dataclasses.FrozenInstanceError):
        result.nobs = 0
    for copy in (result, pickle.loads(pickle.dumps(result))):
        arrays = [value for value in vars(copy).values() if isinstance(value, np.ndarray)]
        assert len(arrays) >= 7 and not any(array.flags.writeable for array in arrays)
    np.testing.assert_array_equal(result.bias, result.naive - result.params)
    result.save(tmp_path / "result.json")
    for copy in (pickle.loads(pickle.dumps(result)), sb.load_result(tmp_path / "result.json")):
        assert_same(copy, result, 0)
        assert str(copy.summary()) == str(result.summary())
        pd.testing.assert_frame_equal(copy.checks, result.checks)


@pytest.mark.parametrize("case", [name for name in CASES if name not in GRADED], indirect=True)
def test_outcomes_far_from_zero_keep_their_errors(case):
    estimator, log, result = case
    shifted = {name: log[name] + 1e9 for name in ("rating", "feedback", "reward") if name in log}
    far = estimator.fit(log.assign(**shifted))
    np.testing.assert_allclose(far.std_errors, result.std_errors, rtol=1e-4)
    assert far.checks["status"].tolist() == result.checks["status"].tolist()


@pytest.mark.parametrize(
    "case", [name for name in CASES if name not in (*GRADED[1:], "clicks")], indirect=True
)
def test_a_finding_opens_with_what_is_not_corrected(case):
    estimator, log, _ = case
    outcome = "rating" if "rating" in log else "reward"
    result = estimator.fit(log.assign(**{outcome: log[outcome].mask(np.arange(len(log)) % 7 < 2)}))
    assert re.search(r"is not corrected: [23]\d% of (rows|choices)", result.summary().finding[0])


def test_incomplete_rows_are_dropped_and_counted(case):
    estimator, log, _ = case
    label = "item" if "item" in log else "arm"
    result = estimator.fit(log.assign(**{label: log[label].mask(log.index == 5)}))
    assert result.dropped[f"missing {label}"] == 1
    assert result.nobs + sum(result.dropped.values()) == len(log)
    with pytest.raises(sb.LogError, match="empty"):
        estimator.fit(log.iloc[:0])


def test_files_read_in_blocks_give_the_frames_result(case, tmp_path, monkeypatch):
    estimator, log, result = case
    shrink(monkeypatch, rows=700)
    log.to_csv(tmp_path / "log.csv", index=False)
    (tmp_path / "parts").mkdir()
    for part, rows in enumerate((log[:1000], log[1000:])):
        rows.to_parquet(tmp_path / "parts" / f"{part}.parquet")
    for path in ("log.csv", "parts"):
        assert_same(estimator.fit(tmp_path / path), result)


def test_a_result_predicts_in_another_process(tmp_path):
    result = sb.Joint2SLS(**COLUMNS).fit(bandit().log)
    (tmp_path / "result").write_bytes(pickle.dumps(result))
    script = (
        "import pickle, sys; print(pickle.load(open(sys.argv[1], 'rb')).best_arm({'x': 0, 'd': 3}).item())"
    )
    assert (
        subprocess.check_output([sys.executable, "-c", script, tmp_path / "result"], text=True).strip() == "A"
    )


def _lose_a_worker_once(frame, marker):
    import os

    if frame.index[0] > 0 and not marker.exists():
        marker.touch()
        os._exit(1)
    return frame


def test_a_dask_cluster_that_loses_a_worker_gives_the_frames_result(tmp_path):
    import cloudpickle
    import dask.dataframe as dd
    from distributed import Client, LocalCluster

    cloudpickle.register_pickle_by_value(sys.modules[__name__])
    marker = tmp_path / "lost"
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster,
        Client(cluster),
    ):
        for name in MERGEABLE:
            estimator, log = CASES[name][0], CASES[name][1]()
            frame = dd.from_pandas(log, npartitions=4)
            assert_same(
                estimator.fit(frame.map_partitions(_lose_a_worker_once, marker, meta=frame._meta)),
                estimator.fit(log),
            )
    assert marker.exists()
    for name in ("slates", "choice", "crossed"):
        with pytest.raises(sb.LogError, match="needs the log in memory"):
            CASES[name][0].fit(dd.from_pandas(CASES[name][1](), npartitions=2))
