"""The impression log: a row is an item shown at a position, and a visit may have any number of clicks."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from selbias import limits
from selbias.logs.columns import Field
from selbias.logs.ratings import require_item_limit
from selbias.logs.reader import read_whole
from selbias.logs.rows import require_rows
from selbias.logs.sources import Source
from selbias.logs.visits import without_duplicates


@dataclass(frozen=True)
class Impressions:
    items: np.ndarray
    positions: np.ndarray
    """In order, from the top."""
    item: np.ndarray
    place: np.ndarray
    """Each row's place among the `positions`."""
    clicked: np.ndarray
    score: np.ndarray | None
    shuffled: np.ndarray | None
    visit: np.ndarray
    cluster: np.ndarray
    """The user, or else the visit."""
    dropped: dict[str, int]

    @cached_property
    def clusters(self) -> int:
        return int(np.count_nonzero(np.bincount(self.cluster)))

    @property
    def is_all_shuffled(self) -> bool:
        return self.shuffled is not None and bool(self.shuffled.all())

    def only(self, rows: np.ndarray) -> "Impressions":
        """With all the items and positions."""
        names = "item", "place", "clicked", "score", "shuffled", "visit", "cluster"
        return replace(
            self, **{name: own[rows] for name in names if (own := getattr(self, name)) is not None}
        )


def read_impressions(source: Source, fields: Mapping[str, Field]) -> Impressions:
    _, rows = read_whole(source, fields, "PositionDebiaser")
    rows = without_duplicates(rows)
    require_rows(rows.count, rows.dropped)
    item, visit = rows.labels["item"].sorted(), rows.labels["event"].codes
    require_item_limit(len(item.values))
    place, positions = pd.factorize(rows.numbers["position"], sort=True)
    advice = "Check that the position column counts places on the page."
    limits.require_within(len(positions), limits.POSITIONS, "positions", advice)
    return Impressions(
        item.values,
        positions,
        item.codes.astype(np.int32),
        place.astype(np.int16),
        rows.numbers["chosen"] == 1,
        rows.numbers.get("score"),
        rows.numbers["shuffled"] == 1 if "shuffled" in rows.numbers else None,
        visit,
        rows.labels["user"].codes if "user" in rows.labels else visit,
        dict(rows.dropped),
    )
