"""A rating log as tables of users by items."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from selbias.errors import AssumptionError
from selbias.logs.assigned import require_assigned
from selbias.logs.columns import Field, Labels
from selbias.logs.grades import Grades
from selbias.logs.ratings import require_item_limit
from selbias.logs.reader import read_whole
from selbias.logs.rows import Rows, require_rows
from selbias.logs.sources import Source
from selbias.logs.terms import Features, read_features
from selbias.ratings.crossed.variants import find_products


class ScoreEffect(NamedTuple):
    """The slope of ratings on the score within items, which is taken out of the tables."""

    slope: float
    moves: np.ndarray
    """How far each item's mean falls as the slope rises by its standard error."""

    @classmethod
    def of(
        cls, item: np.ndarray, rating: np.ndarray, match: np.ndarray | None, chosen: np.ndarray
    ) -> "ScoreEffect":
        if match is None:
            return cls(0.0, np.zeros(item.max() + 1))
        weights = np.broadcast_to(chosen, len(item)) * 1.0
        x, y = (
            weights * (own - (np.bincount(item, weights * own) / np.bincount(item, weights).clip(1))[item])
            for own in (match, rating)
        )
        squares = x @ x if x @ x > 1e-12 * match @ match else np.inf
        slope = x @ y / squares
        error = np.linalg.norm(x * (y - slope * x)) / squares
        return cls(float(slope), error * np.bincount(item, match) / np.bincount(item))


@dataclass(frozen=True)
class Panel:
    item: Labels
    rating: np.ndarray
    grades: Grades
    tables: list[sparse.csr_array]
    """Users by products, less the mean rating: one table, or one of chosen and one of random ratings."""
    product: np.ndarray
    """Each item's column. Variants that carry copies of the same reviews share one."""
    of_user: Features
    of_product: Features
    at_random: np.ndarray
    repeats: int
    dropped: dict[str, int]
    by_score: ScoreEffect
    nobs: int

    @property
    def randomized(self) -> int:
        return int(self.at_random.sum())

    @property
    def distinct(self) -> int:
        return sum(table.nnz for table in self.tables)


def read_panel(source: Source, fields: Mapping[str, Field]) -> Panel:
    block, rows = read_whole(source, fields, "CrossedEffectsEstimator")
    require_rows(rows.count, rows.dropped)
    if "randomized" in fields:
        require_assigned(rows, fields["randomized"])
    shown, match = rows.count * ("score" in fields), None
    if shown:
        rows, match = _rated_impressions(rows)
    elif (unrated := np.isnan(rows.numbers["rating"])).any():
        rows = rows.only(~unrated, f"missing {fields['rating'].column}")
    require_rows(rows.count, rows.dropped)
    user, item = (rows.labels[side].sorted() for side in ("user", "item"))
    require_item_limit(len(item.values))
    of_user, of_item = (
        read_features(
            block, rows, {r: f for r, f in fields.items() if r.startswith(f"{side} ")}, owner.codes, side
        )
        for side, owner in (("user", user), ("item", item))
    )
    rating = rows.numbers["rating"]
    grades = Grades.of(rating).without_codes(fields["rating"])
    if np.ptp(rating) == 0:
        raise AssumptionError(f"Every rating is {rating[0]:g}, so no user or item differs. Use NaiveMean.")

    at_random = rows.numbers.get("randomized", np.zeros(1)) == 1
    parts = [~at_random, at_random] if at_random.any() and not at_random.all() else [slice(None)]

    by_score = ScoreEffect.of(item.codes, rating, match, ~at_random)
    centred = rating - rating.mean() - (0 if match is None else by_score.slope * match)

    def tabulate(column: np.ndarray) -> list[sparse.csr_array]:
        shape = len(user.values), column.max() + 1
        return [_rating_table(user.codes[part], column[part], centred[part], shape) for part in parts]

    tables = tabulate(item.codes)
    repeats, product = rows.count - sum(table.nnz for table in tables), find_products(tables[0])
    if product.max() + 1 < len(product):
        tables = tabulate(product[item.codes])
        of_item = replace(of_item, values=of_item.values[np.unique(product, return_index=True)[1]])
    return Panel(
        item=item,
        rating=rating,
        grades=grades,
        tables=tables,
        product=product,
        of_user=of_user,
        of_product=of_item,
        at_random=at_random,
        repeats=repeats,
        dropped=dict(rows.dropped),
        by_score=by_score,
        nobs=shown or rows.count,
    )


def _rated_impressions(rows: Rows) -> tuple[Rows, np.ndarray]:
    """With each rating's score less the mean of its item's over all who were shown it."""
    item = rows.labels["item"].codes
    score = rows.numbers["score"]
    is_rated = ~np.isnan(rows.numbers["rating"])
    is_scored = ~np.isnan(score)
    means = np.bincount(item, np.where(is_scored, score, 0)) / np.bincount(item, is_scored).clip(1)
    match = np.where(is_scored & (rows.numbers.get("randomized", 0) == 0), score - means[item], 0)
    return replace(rows.only(is_rated, ""), dropped=rows.dropped), match[is_rated]


def _rating_table(
    user: np.ndarray, item: np.ndarray, rating: np.ndarray, shape: tuple[int, int]
) -> sparse.csr_array:
    """Users by items. Repeats share the user's taste for the item, so they count as one rating,
    their mean.
    """
    cells = user.astype(np.int32), item.astype(np.int32)
    table = sparse.csr_array((rating, cells), shape)
    if table.nnz < len(rating):
        table.data /= sparse.csr_array((np.ones(len(rating)), cells), shape).data
    return table
