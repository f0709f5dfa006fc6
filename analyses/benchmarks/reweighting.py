"""On Coat: a predictor's error on self-selected ratings, with and without weights, beside that on random
ones.

``python -m analyses.benchmarks.reweighting FOLDER`` takes the folder that holds ``self_selected.csv`` and
``random.csv``, and rewrites the manual's table.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

import selbias as sb
from analyses.output import write_table


def predictions(train: pd.DataFrame, rows: pd.DataFrame) -> dict[str, np.ndarray]:
    def effects(side: str, residuals: pd.Series) -> pd.Series:
        by_side = residuals.groupby(train[side])
        return by_side.sum() / (by_side.size() + 5)

    mean = train["rating"].mean()
    of_item = effects("item", train["rating"] - mean)
    of_user = effects("user", train["rating"] - mean - train["item"].map(of_item))
    item, user = rows["item"].map(of_item).fillna(0), rows["user"].map(of_user).fillna(0)
    return {
        "always 1": 1 + 0 * item,
        "always 4": 4 + 0 * item,
        "item means": mean + item,
        "item and user means": mean + item + user,
    }


def errors(chosen: pd.DataFrame, at_random: pd.DataFrame, splits: int = 50) -> pd.DataFrame:
    """Half of the random ratings go into the weights, and the other half give the true squared error."""
    rows = []
    for seed in range(splits):
        random = np.random.default_rng(seed)
        trains, weighs = random.random(len(chosen)) < 0.5, random.random(len(at_random)) < 0.5
        log = pd.concat([chosen.assign(randomized=False), at_random[weighs].assign(randomized=True)])
        test, truth = chosen[~trains], at_random[~weighs]
        weights = sb.CrossedEffectsEstimator(randomized="randomized").fit(log).weights(test)
        on_test, on_truth = predictions(chosen[trains], test), predictions(chosen[trains], truth)
        for name in on_test:
            squares = (on_test[name] - test["rating"]) ** 2
            true = ((on_truth[name] - truth["rating"]) ** 2).mean()
            rows.append(
                [name, true, abs(squares.mean() - true), abs(np.average(squares, weights=weights) - true)]
            )
    table = pd.DataFrame(rows, columns=["predictor", "error", "plain gap", "reweighted gap"])
    return table.groupby("predictor", sort=False).mean()


if __name__ == "__main__":
    found = errors(*(pd.read_csv(Path(sys.argv[1], f"{name}.csv")) for name in ("self_selected", "random")))
    header = ["Predictor", "Squared error on random ratings", "Missed by plain", "Missed by reweighted"]
    write_table("coat-reweighting", header, found.map("{:.3f}".format).reset_index().to_numpy().tolist())
