"""Weights for the rows of a log, from what a fit learned."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from selbias.logs.columns import Field
from selbias.logs.reader import read_whole
from selbias.logs.rows import Rows
from selbias.logs.sources import Log, Source, open_log
from selbias.logs.sources.source import Block
from selbias.logs.terms import positions_among


def by_row(
    log: Log, fields: Callable[[Source], dict[str, Field]], weigh: Callable[[Block, Rows], np.ndarray]
) -> pd.Series:
    """`weigh` takes the complete rows, and the others get 0."""
    source = open_log(log)
    block, rows = read_whole(source, fields(source), "weights")
    weights = np.zeros(len(block.frame))
    weights[slice(None) if rows.kept is None else rows.kept] = weigh(block, rows)
    return pd.Series(weights, log.index if isinstance(log, pd.DataFrame) else None, name="weight")


class Reweighting(NamedTuple):
    """A factor for each band of ratings, times one for each item."""

    columns: dict[str, Any]
    edges: np.ndarray
    by_rating: np.ndarray
    by_item: np.ndarray

    def weights(self, log: Log, items: np.ndarray) -> pd.Series:
        def fields(source: Source) -> dict[str, Field]:
            names = self.columns
            marked = names["randomized"] if source.has(names["randomized"]) else None
            return {
                "item": source.field(names["item"], "item", "label"),
                "rating": source.field(names["rating"], "rating", "rating", names["missing"]),
                **source.named(marked, "randomized", "flag"),
            }

        def weigh(_: Block, rows: Rows) -> np.ndarray:
            by_item = np.append(self.by_item, 1)[positions_among(rows.labels["item"], items.tolist())]
            weights = self.by_rating[self.edges.searchsorted(rows.numbers["rating"])] * by_item
            return np.where(rows.numbers.get("randomized", 0) == 1, 1, weights)

        return by_row(log, fields, weigh)
