"""The rating log: a row is a rating."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from selbias import limits
from selbias.logs.columns.labels import order_of
from selbias.logs.grades import Grades
from selbias.logs.moments import MomentTally
from selbias.logs.reader import Reader
from selbias.logs.rows import Rows, require_rows
from selbias.logs.sums import add


@dataclass(frozen=True)
class ItemMoments:
    """Moments by item over a whole log, in the order of the items, and any sums that are not by item."""

    items: np.ndarray
    moments: np.ndarray
    grades: Grades
    others: Mapping[str, Any]
    nobs: int
    dropped: dict[str, int]


def sum_by_item(reader: Reader, sum_up: Callable[[Rows], tuple[np.ndarray, dict[str, Any]]]) -> ItemMoments:
    """`sum_up` gives a block's moments, one entry an item code, and its other mergeable summaries."""
    tally, grades, others, nobs, dropped = reader.reduce(
        partial(_sum_block, sum_up), _merge, "Summing by item"
    )
    require_rows(nobs, dropped)
    if "rating" in reader.fields:
        grades = grades.without_codes(reader.fields["rating"])
    order = order_of(tally.keys)
    return ItemMoments(tally.keys[order], tally.sums[order], grades, others, nobs, dict(dropped))


def require_item_limit(count: int) -> None:
    limits.require_within(count, limits.ITEMS, "items", "Check that the item column names items, not rows.")


def _sum_block(sum_up: Callable[[Rows], tuple[np.ndarray, dict[str, Any]]], rows: Rows) -> list[Any]:
    items = rows.labels["item"].values
    require_item_limit(len(items))
    moments, others = sum_up(rows)
    grades = Grades(None, rows.count)
    if (rating := rows.numbers.get("rating")) is not None:
        grades = Grades.of(rating[~np.isnan(rating)] if np.isnan(rating.sum()) else rating)
    return [MomentTally(items, moments), grades, others, rows.count, rows.dropped]


def _merge(first: list[Any], second: list[Any]) -> list[Any]:
    merged = add(first, second)
    require_item_limit(len(merged[0].keys))
    return merged
