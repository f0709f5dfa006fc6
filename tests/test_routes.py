"""One log, one answer: whatever holds it, however it is cut into blocks, and in any order of rows."""

import csv
import json

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from conftest import impressions, shrink
from pyarrow import parquet

import selbias as sb

ROWS = 240

# Each style writes a column awkwardly. It returns the cells, and what they mean or the refusal to expect.


def spelt(*spellings):
    """Pairs of a cell and its meaning, drawn at random."""

    def style(random, rows):
        drawn = random.permutation(rows) % len(spellings)
        return tuple([spellings[which][side] for which in drawn] for side in (0, 1))

    return style


def refused(cause, *cells):
    return lambda random, rows: ([cells[which] for which in random.permutation(rows) % len(cells)], cause)


def same(*cells):
    return [(cell, cell) for cell in cells]


def decimals(write):
    def style(random, rows):
        values = np.round(random.normal(1500, 900, rows) * 4) / 4
        values[random.random(rows) < 0.5] //= 1
        return [write(value) for value in values.tolist()], values.tolist()

    return style


LABELS = [
    spelt(*same(1, 2, 30)),
    spelt(*same(2**60, 2**60 + 1, 2**60 + 2, None)),
    spelt(*same("007", "7", "8")),
    spelt(*same("NA", "none", "12", "Namibia"), ("", None)),
    spelt(("1", 1), ("2", 2), ("NA", None), ("null", None)),
    spelt((7, 7), ("7", 7), ("7.0", 7), (8, 8), (9.0, 9)),
    spelt(*same("caf\xe9", "tea"), ("cafe\u0301", "caf\xe9"), ("tea ", "tea")),
    spelt(*same('5" disk', "a,b", "two\nlines", "2024-01-31")),
    refused("rounded", 2.0**60, 3.0, None),
]
OUTCOMES = [
    decimals(float),
    decimals(lambda value: f"{value:,.2f}".removesuffix(".00")),
    decimals(lambda value: f"{value:_.2f}".removesuffix(".00").replace(".", ",").replace("_", ".")),
    spelt(*same(1.0, 2.5, 4.0, None), ("n/a", None), (" 5", 5.0)),
    spelt(("up", 1.0), ("Down", 0.0), ("1", 1.0), ("", None)),
    refused("must hold numbers", "1", "4", "up"),
    refused("mixes decimal", "1.5", "2,5", "3"),
]
COVARIATES = [
    decimals(float),
    decimals(repr),
    spelt(*same("F", "M")),
    spelt(("F", 0.0), ("T", 1.0), ("NA", None)),
    spelt(("02139", "a"), ("10001", "b"), ("94110", "c")),
    spelt(("1", "a"), ("2", "b"), ("3+", "c")),
]


def rating_log(random):
    return sb.NaiveMean(), {"item": LABELS, "rating": OUTCOMES}, {}


def bandit_log(random):
    estimator = sb.ArmOLS(exog=["x"], cluster="shop", engine="stream", strict=False)
    shops = spelt(*((write(shop), shop) for shop in range(40) for write in (int, str)))
    return estimator, {"arm": LABELS, "reward": OUTCOMES, "x": COVARIATES, "shop": [shops]}, {}


def slate_log(random):
    log = impressions(int(random.integers(100)), 120).slates[["event", "item", "score", "chosen", "rating"]]
    log = log.assign(score=log["score"].mask(random.random(len(log)) < 0.02))
    clean = {name: [None if pd.isna(cell) else cell for cell in log[name].tolist()] for name in log}
    written = clean | {
        "event": [(cell, str(cell), f"{cell}.0")[random.integers(3)] for cell in clean["event"]],
        "chosen": [("no", "FALSE", "yes", "1")[2 * cell + random.integers(2)] for cell in clean["chosen"]],
        "rating": [repr(cell).replace(".", ",") for cell in clean["rating"]],
    }
    return sb.ChoiceDebiaser(strict=False), {}, {name: (written[name], clean[name]) for name in log}


def typed(cells):
    """In Arrow, with a type that holds all the cells exactly."""
    if len({type(cell) for cell in cells if cell is not None}) > 1:
        cells = [None if cell is None else str(cell) for cell in cells]
    return pa.array(cells)


def routes(columns, folder):
    rows = list(zip(*columns.values(), strict=True))
    frame = pd.DataFrame(columns, dtype=object)
    table = pa.table({name: typed(own) for name, own in columns.items()})
    with open(folder / "log.csv", "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([list(columns), *rows])
    (folder / "log.jsonl").write_text(
        "".join(json.dumps(dict(zip(columns, row, strict=True))) + "\n" for row in rows)
    )
    (folder / "parts").mkdir(exist_ok=True)
    for start in range(0, len(rows), 50):
        part = pa.table({name: typed(own[start : start + 50]) for name, own in columns.items()})
        parquet.write_table(part, folder / "parts" / f"{start}.parquet")
    on_dask = dd.from_pandas(table.to_pandas(types_mapper=pd.ArrowDtype), npartitions=6)
    files = {name: folder / name for name in ("log.csv", "log.jsonl", "parts")}
    return {"pandas": frame, "Arrow": table, "Polars": pl.from_arrow(table), "Dask": on_dask, **files}


@pytest.mark.parametrize(
    ("shape", "seed"),
    [
        (shape, seed)
        for shape, count in ((rating_log, 27), (bandit_log, 18), (slate_log, 2))
        for seed in range(count)
    ],
)
def test_every_route_gives_one_result_or_one_refusal(shape, seed, monkeypatch, tmp_path):
    random = np.random.default_rng(seed)
    estimator, styles, columns = shape(random)
    columns |= {name: own[seed % len(own)](random, ROWS) for name, own in styles.items()}
    causes = [meaning for _, meaning in columns.values() if isinstance(meaning, str)]
    written = {name: cells for name, (cells, _) in columns.items()}
    count = len(next(iter(written.values())))
    written["note"] = ['said "no", twice\nand left' if row % 97 == 5 else "fine" for row in range(count)]
    if not causes:
        expected = estimator.fit(pa.table({name: meaning for name, (_, meaning) in columns.items()}))

    for is_sorted in (False, True):
        if is_sorted:
            # Sorted by a column, most blocks hold only one of its spellings.
            key = written[random.choice(list(columns))]
            order = sorted(range(count), key=lambda row: repr(key[row]))
            written = {name: [cells[row] for row in order] for name, cells in written.items()}
            shrink(monkeypatch, kept=seed % 2 * 10**6, rows=30, chunk=500)
        for route, log in routes(written, tmp_path).items():
            if route == "Dask" and estimator.needs_slates:
                continue
            if causes:
                with pytest.raises(sb.LogError, match="|".join(causes)):
                    estimator.fit(log)
                continue
            result = estimator.fit(log)
            assert result.nobs + sum(result.dropped.values()) == count, route
            assert result.dropped == expected.dropped, route
            labels = [[*map(str, own.index.get_level_values(0))] for own in (result, expected)]
            assert labels[0] == labels[1], route
            np.testing.assert_allclose(result.to_frame(), expected.to_frame(), 1e-6, 1e-8, err_msg=route)
