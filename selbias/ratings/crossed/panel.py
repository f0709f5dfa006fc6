"""A rating log as tables of users by items."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from selbias.errors import AssumptionError
from selbias.logs.columns import Field, Labels
from selbias.logs.grades import Grades
from selbias.logs.ratings import require_item_limit
from selbias.logs.reader import read_whole
from selbias.logs.rows import require_rows
from selbias.logs.sources import Source
from selbias.logs.terms import Features, read_features
from selbias.ratings.crossed.variants import find_products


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

    @property
    def randomized(self) -> int:
        return int(self.at_random.sum())

    @property
    def distinct(self) -> int:
        return sum(table.nnz for table in self.tables)


def read_panel(source: Source, fields: Mapping[str, Field]) -> Panel:
    block, rows = read_whole(source, fields, "CrossedEffectsEstimator")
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

    def tabulate(column: np.ndarray) -> list[sparse.csr_array]:
        shape, centred = (len(user.values), column.max() + 1), rating - rating.mean()
        return [_rating_table(user.codes[part], column[part], centred[part], shape) for part in parts]

    tables = tabulate(item.codes)
    repeats, product = rows.count - sum(table.nnz for table in tables), find_products(tables[0])
    if product.max() + 1 < len(product):
        tables = tabulate(product[item.codes])
        of_item = replace(of_item, values=of_item.values[np.unique(product, return_index=True)[1]])
    return Panel(
        item,
        rating,
        grades,
        tables,
        product,
        of_user,
        of_item,
        at_random,
        repeats,
        dict(rows.dropped),
    )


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
