"""Weights that give self-selected ratings the randomized ones' mix of grades and of popularity.

By grade alone they are the naive Bayes propensities of Schnabel and others (2016). Raking adds popularity.
"""

from typing import Any

import numpy as np

from selbias.logs.grades import midpoints
from selbias.ratings.crossed.panel import Panel
from selbias.results.reweighting import Reweighting

_RATING_BANDS, _POPULARITY_BANDS = 10, 5
# A band of popularity takes this many random ratings, and so does one of ratings that are not grades.
_FEWEST = 50
_ROUNDS = 50


def rake(panel: Panel, columns: dict[str, Any]) -> Reweighting | None:
    """None unless there are ratings of both kinds."""
    if len(panel.tables) < 2:
        return None
    at_random, item, most = panel.at_random, panel.item.codes, panel.randomized // _FEWEST
    popularity = np.bincount(item, ~at_random)
    if panel.grades.values is None:
        edges = _edges(panel.rating[~at_random], min(_RATING_BANDS, max(most, 2)))
    else:
        edges = midpoints(np.array(sorted(panel.grades.values)))
    of_item = _edges(popularity[item[at_random]], min(_POPULARITY_BANDS, most)).searchsorted(popularity)
    shape = 2, len(edges) + 1, of_item.max() + 1
    cells = np.ravel_multi_index((at_random, edges.searchsorted(panel.rating), of_item[item]), shape)
    chosen, random = np.bincount(cells, minlength=np.prod(shape)).reshape(shape)
    # One more random rating, spread as the chosen ones are, keeps every weight above 0.
    wanted = (random + chosen / chosen.sum()) / (random.sum() + 1) * chosen.sum()

    by_band = np.ones(shape[2])
    for _ in range(_ROUNDS):
        by_rating = _ratio(wanted.sum(axis=1), chosen @ by_band)
        by_band = _ratio(wanted.sum(axis=0), by_rating @ chosen)
    by_band /= chosen.sum(axis=0) @ by_band / chosen.sum()
    return Reweighting(
        columns, edges, by_rating * chosen.sum() / (by_rating @ chosen @ by_band), by_band[of_item]
    )


def _edges(values: np.ndarray, bands: int) -> np.ndarray:
    return np.unique(np.quantile(values, np.arange(1, bands) / max(bands, 1)))


def _ratio(wanted: np.ndarray, present: np.ndarray) -> np.ndarray:
    return np.divide(wanted, present, out=np.ones(len(wanted)), where=present > 0)
