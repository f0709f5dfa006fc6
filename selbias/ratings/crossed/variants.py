"""Items that share their reviews, as the sizes and colours of one product do in a shop.

Counted once for each variant, a review makes its author look perfectly consistent. The noise then seems
to vanish, and one rating seems to pin an item down.
"""

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse import csgraph

from selbias.checks import Check, note
from selbias.compiled import compiled
from selbias.errors import listing
from selbias.logs.grades import Grades
from selbias.ratings.crossed.mixed_model import CrossedFit

# A round finds two variants if two reviews drawn from theirs are both shared (Broder's min-hash).
_ROUNDS = 3
_MIXERS = np.random.default_rng(0).integers(2**63, size=2 * _ROUNDS, dtype=np.uint64) * 2 + 1
_OVERWHELMING = 4
# Where this many pairs are beyond doubt, the log is known to hold copies.
_FEWEST_SURE = 3


def find_products(table: sparse.csr_array) -> np.ndarray:
    """Number the products behind a table of users by items, in the order of their first variants.

    Variants have most of their raters in common, who gave both the same rating more often than chance allows.
    """
    items = table.shape[1]
    pairs = _candidates(table)
    involved, positions = np.unique(pairs, return_inverse=True)
    by_item = table[:, involved].T.tocsr()
    sizes, sides = np.diff(by_item.indptr), positions.reshape(2, -1)
    common, agreeing, surprise = _compare(
        by_item.indptr, by_item.indices, by_item.data, _surprise(by_item), *sides
    )
    overlaps = 2 * common > sizes[sides].min(axis=0)
    alike = overlaps & (common - agreeing <= surprise / 100)
    # One user's ratings of different items are alike anyway, so each agreement counts for half.
    evidence = overlaps * surprise / 2 / np.log(20 * items)
    is_copy = alike & (evidence > 1)
    if (~alike & (evidence > 1)).sum() > is_copy.sum():
        # Near misses abound, so some items will agree in full by chance.
        is_copy &= evidence > _OVERWHELMING
    elif is_copy.sum() >= _FEWEST_SURE:
        # Items with the same few reviews are then taken as one too. A wrong guess only widens intervals.
        is_copy = alike & (common >= np.minimum(sizes[sides].max(axis=0), 2))
    links = sparse.coo_array((np.ones(is_copy.sum()), tuple(pairs[:, is_copy])), (items, items))
    return csgraph.connected_components(links, directed=False)[1]


def check_variants(items: np.ndarray, product: np.ndarray, copies: int) -> list[Check]:
    variants = np.flatnonzero(np.bincount(product)[product] > 1)
    if not len(variants):
        return []
    message = (
        f"{len(variants):,} items carry copies of each other's reviews, as variants of a product do: "
        f"{listing(items[variants].tolist(), 3)}. Each product was fitted as one item, and {copies:,} copies "
        "were not counted again."
    )
    return [note("copied reviews", "warn", message, copies)]


def check_noise(fit: CrossedFit, grades: Grades) -> list[Check]:
    """Rounding to grades alone gives a variance of a twelfth of the squared step."""
    if (
        fit.residual_variance > min(grades.step**2 / 12, fit.variances[0] / 10)
        or not fit.variances[0] > 1e-12
    ):
        return []
    message = (
        "Each user gives nearly every item the same rating, as when reviews are copied across a product's "
        "variants. Keep one row for each review, or use NaiveMean."
    )
    return [note("copied reviews", "fail", message, fit.residual_variance)]


def _surprise(by_item: sparse.csr_array) -> np.ndarray:
    """Minus the log of each rating's share among those of its item."""
    sizes = np.diff(by_item.indptr)
    grade, grades = pd.factorize(by_item.data)
    cell, _ = pd.factorize(np.arange(len(sizes)).repeat(sizes) * len(grades) + grade)
    return np.log(sizes.repeat(sizes) / np.bincount(cell)[cell])


def _candidates(table: sparse.csr_array) -> np.ndarray:
    """Pairs of items that may share reviews, as two rows."""
    least = np.full((table.shape[1], len(_MIXERS)), np.iinfo(np.uint64).max)
    _least_hashes(table.indptr, table.indices, table.data.view(np.uint64), _MIXERS, least)
    rated, pairs = np.flatnonzero(np.bincount(table.indices)), []
    for signature in (least[rated, :_ROUNDS] ^ least[rated, _ROUNDS:]).T:
        _, firsts, group = np.unique(signature, return_index=True, return_inverse=True)
        pairs.append(np.array([rated[firsts[group]], rated]))
    first, second = found = np.hstack(pairs)
    return np.unique(found[:, first != second], axis=1)


@compiled()
def _least_hashes(
    starts: np.ndarray, items: np.ndarray, rating_bits: np.ndarray, mixers: np.ndarray, least: np.ndarray
) -> None:
    for user in range(len(starts) - 1):
        for slot in range(starts[user], starts[user + 1]):
            review = (np.uint64(user) ^ rating_bits[slot]) * mixers[0]
            review ^= review >> np.uint64(31)
            for order in range(len(mixers)):
                least[items[slot], order] = min(least[items[slot], order], review * mixers[order])


@compiled()
def _compare(
    starts: np.ndarray,
    users: np.ndarray,
    ratings: np.ndarray,
    surprise: np.ndarray,
    firsts: np.ndarray,
    seconds: np.ndarray,
) -> np.ndarray:
    """For each pair of items: their common raters, how many of those agree, and how surprising that is."""
    totals = np.zeros((3, len(firsts)))
    for pair, first in enumerate(firsts):
        other, end = starts[seconds[pair]], starts[seconds[pair] + 1]
        for slot in range(starts[first], starts[first + 1]):
            while other < end and users[other] < users[slot]:
                other += 1
            if other < end and users[other] == users[slot]:
                totals[0, pair] += 1
                if ratings[other] == ratings[slot]:
                    totals[1, pair] += 1
                    totals[2, pair] += surprise[slot]
    return totals
