"""From beliefs about the qualities to each item's range of places, and its chance of a place at the top."""

from typing import NamedTuple

import numpy as np
from scipy import special

from selbias.intervals import critical_value
from selbias.results.leaderboard.evidence import Beliefs

# Draws are as many as give this many numbers. With few draws, the items are so many that ranks are smooth.
_NUMBERS, _FEWEST_DRAWS, _MOST_DRAWS, _ENOUGH_TO_COUNT = 2_000_000, 6, 8000, 400
_SCORES = np.linspace(-4.5, 4.5, 7)


class Ranks(NamedTuple):
    rank_lower: np.ndarray
    rank_upper: np.ndarray
    top_chance: np.ndarray


def draws_for(items: int) -> int:
    return min(_NUMBERS // items, _MOST_DRAWS) if _NUMBERS // items >= _ENOUGH_TO_COUNT else _FEWEST_DRAWS


def ranks_of(
    beliefs: Beliefs, factors: np.ndarray, top: int, tail: float, random: np.random.Generator
) -> Ranks:
    """`factors` are the errors that items share."""
    size = draws_for(len(factors))
    draws = beliefs.draws(random.standard_normal((size, len(factors))))
    if size >= _ENOUGH_TO_COUNT:
        return _counted(draws + random.standard_normal((size, factors.shape[1])) @ factors.T, top, tail)
    uneven = np.linalg.norm(factors - factors.mean(axis=0), axis=1)
    in_order = np.sort(
        draws + uneven * random.standard_normal(draws.shape) if uneven.any() else draws, axis=1
    )
    best, worst = _places(beliefs, uneven, in_order, tail)
    return Ranks(best, worst, _top_chances(beliefs, uneven, top))


def _counted(draws: np.ndarray, top: int, tail: float) -> Ranks:
    ranks = np.empty(draws.shape, np.int32)
    np.put_along_axis(ranks, np.argsort(-draws, axis=1), np.arange(1, draws.shape[1] + 1), axis=1)
    ranks, beyond = np.sort(ranks.T, axis=1), int(tail / 2 * len(draws))
    best, worst = ranks[:, [beyond, -1 - beyond]].T.astype(np.int64)
    return Ranks(best, worst, (ranks <= top).mean(axis=1))


def _places(beliefs: Beliefs, uneven: np.ndarray, in_order: np.ndarray, tail: float) -> np.ndarray:
    """Only an item's rivals are drawn. Its own high, middle and low values are placed among them."""
    count, z = in_order.shape[1], float(critical_value(tail))
    marks = beliefs.widened(np.array([z, -z, 0]), uneven)
    *ends, middle = count + 0.5 - in_order.mean(axis=0).searchsorted(marks)
    # The number of rivals above a value varies by no more than a Poisson count.
    up, down = (np.hypot(end - middle, z * np.sqrt(np.minimum(end, count + 1 - end))) for end in ends)
    return np.array([np.floor(middle - up), np.ceil(middle + down)]).clip(1, count).astype(np.int64)


def _top_chances(beliefs: Beliefs, uneven: np.ndarray, top: int) -> np.ndarray:
    """The chance of passing the bar that `top` items are expected to pass, which bisection finds."""
    count, table = len(uneven), beliefs.widened(_SCORES, uneven)
    if top >= count:
        return np.ones(count)
    # Twice as many medians lie above `low`, so at least `top` items are expected to.
    low = np.partition(table[len(table) // 2], -2 * top)[-2 * top] if 2 * top < count else table.min()
    high = table.max()
    rivals = np.arange(count)
    starts = table[:-1]
    rises = np.diff(table, axis=0).clip(1e-300)
    for _ in range(40):
        bar = (low + high) / 2
        found = special.ndtr(-_SCORES[0] - np.diff(_SCORES) @ ((bar - starts).clip(0, rises) / rises))
        if abs(found.sum() / top - 1) < 1e-3:
            break
        if found.sum() < top:
            high = bar
        else:
            low, stays = bar, found > 1e-5
            rivals, starts, rises, found = rivals[stays], starts[:, stays], rises[:, stays], found[stays]
    # Ties can leave no such bar.
    return np.bincount(rivals, (found * top / found.sum()).clip(max=1), count)
