import os
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
import pytest

import selbias as sb

matplotlib.use("agg")
COLUMNS = {"exog": ["x"], "endog": ["d"], "instruments": ["z"]}


def market(seed=0, items=10, visits=3000, **settings):
    return sb.simulate.marketplace(np.linspace(1, 0, items), visits, seed=seed, **settings)


def impressions(seed=0, visits=3000, **settings):
    defaults = {
        "preferences": sb.simulate.Normal(),
        "shown": 5,
        "slate": "random",
        "score_noise": 0.5,
        "floor": False,
    }
    return market(seed, 12, visits, **defaults | settings)


def bandit(seed=0, decisions=3000, policy="ols-greedy", **settings):
    return sb.simulate.bandit("balanced", decisions, policy=policy, seed=seed, **settings)


def shrink(monkeypatch, kept=5000, rows=400, chunk=60_000):
    """Small blocks, so that short logs are read as long ones are."""
    for name, value in {
        "logs.sources.source.CELLS": 0,
        "logs.sources.source.FEWEST_ROWS": rows,
        "logs.sources.text.CHUNK_BYTES": chunk,
        "logs.reader.CELLS_KEPT": kept,
        "bandits.iv.sweep._CHUNK": 300,
    }.items():
        monkeypatch.setattr(f"selbias.{name}", value)


def overall(draw, estimator, replications):
    row = sb.monte_carlo(draw, {"it": estimator}, replications=replications, seed=0, n_jobs=1).overall.loc[
        "it"
    ]
    assert row["failed"] == 0 and row["refused"] <= 1
    return row


def covers(draw, estimator, replications):
    return overall(draw, estimator, replications)["coverage"]


def statuses(result):
    return dict(zip(result.checks["name"], result.checks["status"], strict=True))


def assert_same(first, second, tolerance=1e-8):
    pd.testing.assert_frame_equal(first.to_frame(), second.to_frame(), rtol=tolerance, atol=tolerance)


@pytest.fixture
def coat():
    folder = Path(os.environ.get("SELBIAS_DATA", Path(__file__).parents[2] / "shared" / "data"), "coat")
    if not folder.exists():
        pytest.skip("the Coat data is absent: set SELBIAS_DATA to the folder that holds coat/")
    return pd.read_csv(folder / "self_selected.csv"), pd.read_csv(folder / "random.csv")
