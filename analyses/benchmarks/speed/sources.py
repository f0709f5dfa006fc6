"""Fits from files, Polars and Dask. The peers' times include reading."""

import os
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import selbias as sb
from analyses.benchmarks.speed.bandits import by_statsmodels, dense
from analyses.benchmarks.speed.calls import Calls

INSTRUMENTS = list(sb.simulate.SCENARIOS["two-arm"].instruments)
_ROWS_A_FILE, _DISTINCT_FILES = 10**6, 10


def draw(kind: str, rows: int, seed: int = 0) -> pd.DataFrame:
    if kind == "bandit":
        log = sb.simulate.bandit("two-arm", rows, policy="oracle", seed=seed).log
        return log.drop(columns=["randomized", "propensity"])
    if kind == "stars":
        random = np.random.default_rng(seed)
        return pd.DataFrame(
            {
                "user": random.integers(1, 160_000, rows),
                "item": random.zipf(1.2, rows) % 20_000,
                "rating": random.integers(1, 11, rows) / 2,
                "timestamp": random.integers(8e8, 16e8, rows),
            }
        )
    return sb.simulate.marketplace(np.linspace(0, 1, 50), rows, seed=seed).log[["item", "rating", "rank"]]


def csv_file(kind: str, rows: int) -> Path:
    path = Path(f"{kind}-{rows}.csv")
    if not path.exists():
        draw(kind, rows).to_csv(path, index=False)
    return path


def parquet_folder(kind: str, rows: int) -> Path:
    """To spare the disk, the files repeat."""
    folder = Path(f"{kind}-{rows}")
    if not folder.exists():
        folder.mkdir()
        for part in range(rows // _ROWS_A_FILE):
            if part < _DISTINCT_FILES:
                draw(kind, _ROWS_A_FILE, part).to_parquet(folder / f"{part}.parquet")
            else:
                os.link(folder / f"{part % _DISTINCT_FILES}.parquet", folder / f"{part}.parquet")
    return folder


def from_file(kind: str, rows: int, is_csv: bool) -> Calls:
    path = (csv_file if is_csv else parquet_folder)(kind, rows)
    read = partial(pd.read_csv if is_csv else pd.read_parquet, path)
    if kind == "bandit":
        model = sb.Joint2SLS(exog=["x"], endog=["d"], instruments=INSTRUMENTS, engine="stream")
        return {
            "selbias": partial(model.fit, path),
            "pandas and statsmodels": lambda: by_statsmodels(dense(read(), INSTRUMENTS, by_arm=False)),
        }
    return {
        "selbias": partial((sb.NaiveMean if kind == "stars" else sb.BernoulliDebiaser)().fit, path),
        "pandas": lambda: read().groupby("item")["rating"].agg(["mean", "sem"]),
    }


def from_polars(rows: int) -> Calls:
    import polars as pl

    log, rating = pl.from_pandas(draw("ranks", rows)), pl.col("rating")
    return {
        "selbias": partial(sb.BernoulliDebiaser().fit, log),
        "Polars": lambda: log.group_by("item").agg(mean=rating.mean(), sem=rating.std() / pl.len().sqrt()),
    }


def from_dask(rows: int) -> Calls:
    import dask.dataframe as dd
    from distributed import Client

    Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
    log = dd.read_parquet(parquet_folder("ranks", rows))
    return {
        "selbias": partial(sb.BernoulliDebiaser().fit, log),
        "Dask": lambda: log.groupby("item")["rating"].agg(["mean", "std", "count"]).compute(),
    }


CASES = {
    "NaiveMean, CSV of 2M star ratings": partial(from_file, "stars", 2 * 10**6, True),
    **{
        f"{estimator}, {label}": partial(from_file, kind, rows, is_csv)
        for estimator, kind in (("BernoulliDebiaser", "ranks"), ("Joint2SLS", "bandit"))
        for label, rows, is_csv in (
            ("CSV of 20,000 rows", 20_000, True),
            ("CSV of 1M rows", 10**6, True),
            ("Parquet of 10M rows", 10**7, False),
        )
    },
    "BernoulliDebiaser, Polars frame of 10,000 rows": partial(from_polars, 10**4),
    "BernoulliDebiaser, Polars frame of 10M rows": partial(from_polars, 10**7),
    "BernoulliDebiaser, Dask frame of 100M rows, two workers": partial(from_dask, 10**8),
}
