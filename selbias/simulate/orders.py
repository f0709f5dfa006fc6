"""A shop's orders, of which only some are rated."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from selbias.simulate.grading import DELIGHTED, STARS, Grading


@dataclass(frozen=True, repr=False, eq=False)
class OrdersRun:
    log: pd.DataFrame
    """A row an order: the item, and a rating that is often missing."""
    truth: pd.Series
    """Each item's mean grade if every buyer rated."""


def orders(
    items: int = 100,
    rows: int = 100_000,
    *,
    cuts: ArrayLike = STARS,
    response: ArrayLike | None = DELIGHTED,
    wobble: float = 0.15,
    popularity: float = 0.0,
    seed: int | None = None,
) -> OrdersRun:
    """Simulate orders of items that differ in quality and in sales. Better items sell somewhat more.

    Parameters
    ----------
    cuts
        The values at which one grade gives way to the next. Values are N(quality, 0.8²), and qualities
        N(0.7, 0.45²).
    response
        The chance of rating, by grade.
    wobble
        The standard deviation of an item's log response for other reasons.
    popularity
        Response also grows as sales to this power, which breaks `ResponseDebiaser`'s assumption.
    """
    if items < 1 or rows < 1 or wobble < 0:
        raise ValueError("items and rows must be at least 1, and wobble at least 0.")
    grading, random = Grading.of(cuts, response), np.random.default_rng(seed)
    quality = random.normal(0.7, 0.45, items)
    sales = random.lognormal(0.5 * (quality - 0.7), 0.7)
    item = random.choice(items, rows, p=sales / sales.sum())
    eagerness = random.lognormal(0, wobble, items) * sales**popularity
    rating = grading.rate(random.normal(quality[item], 0.8), random, eagerness[item])
    truth = pd.Series(grading.expected(quality, 0.8), pd.RangeIndex(items, name="item"), name="truth")
    return OrdersRun(pd.DataFrame({"item": item, "rating": rating}), truth)
