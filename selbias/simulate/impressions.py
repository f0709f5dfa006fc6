"""A ranked list with any number of clicks, of which some are rated."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from selbias.simulate.grading import STARS, Grading


@dataclass(frozen=True, repr=False, eq=False)
class ImpressionsRun:
    log: pd.DataFrame
    """A row an impression: event, user, item, position, score, shuffled, chosen and rating."""
    truth: pd.Series
    """Each item's click rate had it been shown first, to the users to whom it was shown."""
    examination: pd.Series
    """By position, the chance of being looked at."""
    quality: pd.Series
    """Each item's mean grade, were it assigned to users at random."""


def impressions(
    items: int = 100,
    visits: int = 20_000,
    *,
    shown: int = 6,
    patience: float = 3.0,
    shuffled: float = 0.0,
    unlogged: float = 0.0,
    seed: int | None = None,
) -> ImpressionsRun:
    """Simulate a personalised ranker that shows the best of twice as many candidates.

    Parameters
    ----------
    patience
        Position k is looked at with the chance 1 / (1 + (k − 1) / patience).
    shuffled
        The share of visits whose order is random.
    unlogged
        How much the ranker also knows of each user that the logged score leaves out.
    """
    if not 1 <= 2 * shown <= items or visits < 1 or patience <= 0 or not 0 <= shuffled <= 1:
        raise ValueError(
            "items must be at least twice shown, visits and patience positive, and shuffled a share."
        )
    random, shape = np.random.default_rng(seed), (visits, 2 * shown)
    quality = random.normal(0.5, 0.45, items)
    appeal, users = 0.7 * (quality - 0.5) + random.normal(0, 0.4, items), max(visits // 10, 1)
    # Steps of this size cannot come round to the first candidate again.
    item = (
        random.integers(items, size=(visits, 1))
        + random.integers(1, items // shape[1] + 1, shape).cumsum(axis=1)
    ) % items
    match, hunch = random.normal(0, 0.7, (2, *shape))
    score = appeal[item] + match + random.normal(0, 0.3, shape)
    order = np.argsort(-score - unlogged * hunch, axis=1)[:, :shown]
    is_shuffled = random.random(visits) < shuffled
    order[is_shuffled] = random.permuted(order[is_shuffled], axis=1)
    item, score, taste = (
        np.take_along_axis(own, order, axis=1).ravel() for own in (item, score, match + hunch)
    )

    user = random.integers(users, size=visits).repeat(shown)
    position = np.tile(np.arange(1, shown + 1), visits)
    examination = 1 / (1 + np.arange(shown) / patience)
    if_first = special.expit(appeal[item] + taste + random.normal(-2.5, 0.4, users)[user])
    clicked = random.random(len(item)) < examination[position - 1] * if_first
    grading = Grading.of(STARS, None)
    stars = grading.rate(random.normal(quality[item] + 0.6 * taste, 0.6), random)
    log = {
        "event": np.arange(visits).repeat(shown),
        "user": user,
        "item": item,
        "position": position,
        "score": score,
        "shuffled": is_shuffled.repeat(shown),
        "chosen": clicked,
        "rating": np.where(clicked & (random.random(len(item)) < 0.4), stars, np.nan),
    }
    return ImpressionsRun(
        pd.DataFrame(log),
        pd.Series(if_first, name="truth").groupby(item).mean().rename_axis("item"),
        pd.Series(examination, pd.RangeIndex(1, shown + 1, name="position"), name="examination"),
        pd.Series(
            grading.expected(quality, 0.6 * np.sqrt(1 + 2 * 0.7**2)),
            pd.RangeIndex(items, name="item"),
            name="quality",
        ),
    )
