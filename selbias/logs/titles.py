"""What to call each item, from a column of the log."""

from typing import Any

import numpy as np
import pandas as pd

from selbias.logs.columns.labels import spelling
from selbias.logs.reader import Reader
from selbias.logs.rows import Rows
from selbias.logs.sources import Source


def read_titles(source: Source, item: str, title: str, items: np.ndarray) -> np.ndarray:
    """An item with several takes the first in alphabetical order, and one with none keeps its id."""
    fields = {"item": source.field(item, "item", "label"), "title": source.field(title, "label", "label")}
    if fields["item"].column == fields["title"].column:
        return np.empty(0, object)
    titles = Reader(source, fields).reduce(_by_item, _merge, "Reading titles")
    return np.array([titles.get(own, spelling(own)) for own in items.tolist()], dtype=object)


def _by_item(rows: Rows) -> dict[Any, str]:
    item, title = rows.labels["item"], rows.labels["title"]
    texts = np.array([*map(spelling, title.values.tolist())], dtype=object)
    order = texts.argsort()
    first = pd.Series(order.argsort()[title.codes]).groupby(item.codes).min()
    return dict(zip(item.values[first.index].tolist(), texts[order[first]], strict=True))


def _merge(first: dict[Any, str], second: dict[Any, str]) -> dict[Any, str]:
    return first | {item: min(title, first.get(item, title)) for item, title in second.items()}
