"""Ratings of items that were assigned at random, which a shuffled order is not."""

from typing import NamedTuple

import numpy as np

from selbias.checks import FAIL_Z
from selbias.errors import AssumptionError
from selbias.logs.columns import Field, Labels
from selbias.logs.rows import Rows

_CORRELATION_THAT_MATTERS = 0.03


class Assigned(NamedTuple):
    item: Labels
    rating: np.ndarray
    cluster: np.ndarray


def require_assigned(rows: Rows, field: Field) -> None:
    """Refuse rows marked as randomized among which the user evidently picked what to rate."""
    is_marked = rows.numbers["randomized"] == 1
    is_rated = ~np.isnan(rows.numbers["rating"])
    item = rows.labels["item"]
    if len(np.unique(is_rated[is_marked])) < 2:
        return
    shown, rated = (
        np.bincount(item.codes[~is_marked], own, len(item.values)) for own in (None, is_rated[~is_marked])
    )
    appeal = (rated + is_rated.mean() * 10) / (shown + 10)
    clues = {
        "the item's popularity": appeal[item.codes],
        "the score": rows.numbers.get("score"),
        "the position": rows.numbers.get("position"),
    }
    for name, clue in clues.items():
        usable = is_marked & ~np.isnan(0.0 if clue is None else clue)
        if clue is None or not usable.any() or np.ptp(clue[usable]) == 0 or np.ptp(is_rated[usable] * 1) == 0:
            continue
        correlation = abs(np.corrcoef(clue[usable], is_rated[usable])[0, 1])
        if correlation > max(_CORRELATION_THAT_MATTERS, FAIL_Z / np.sqrt(usable.sum())):
            raise AssumptionError(
                f"In the rows that column {field.column!r} marks as randomized, which items were rated goes "
                f"with {name}, so users still chose. randomized is for ratings of an item that the user was "
                "ASSIGNED. If only the ORDER was random, the column is shuffled, which corrects clicks and "
                "says nothing of ratings."
            )
