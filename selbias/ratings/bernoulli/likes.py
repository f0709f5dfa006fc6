"""Who liked what, from the chosen ranks or from whole slates."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from selbias import limits
from selbias.checks import Check, check_converged, note
from selbias.errors import LogError
from selbias.logs.columns import Labels
from selbias.logs.grades import Grades, count_grades
from selbias.logs.moments import group_moments
from selbias.logs.ratings import ItemMoments, sum_by_item
from selbias.logs.reader import Reader
from selbias.logs.rows import Rows
from selbias.logs.slates import Slates
from selbias.logs.sums import Tally
from selbias.ratings.bernoulli.item_p import ItemLaw
from selbias.ratings.bernoulli.rank_gap import Gap
from selbias.ratings.bernoulli.rank_law import (
    RankLaw,
    chance_liked,
    check_ranks,
    error_from_interval,
    rank_chances,
)
from selbias.ratings.bernoulli.reach import check_ties, read_visits

_RANK_ADVICE = (
    "Either tastes are continuous or some items were out of reach. Log whole slates, for ChoiceDebiaser or "
    "this estimator, or ask for relative feedback."
)
_SLATE_ADVICE = "If tastes are continuous, use ChoiceDebiaser."


@dataclass(frozen=True)
class Likes:
    """What the choices say about who liked what."""

    log: ItemMoments
    """`moments[item, at_top]` are those of (rating, chance of a like). `others` counts the grades."""
    loadings: np.ndarray
    """How each item's mean chance moves with the independent errors, a column each, in the estimates of p."""
    top_error: float
    """The standard error that those leave in the mean over top choices."""
    p: np.ndarray
    p_errors: np.ndarray
    rank_counts: tuple[np.ndarray, np.ndarray]
    checks: list[Check]
    advice: str
    caveat: str = ""


def from_ranks(reader: Reader, n_items: int | None, bonus: float | None) -> Likes:
    """The choices are read with `bonus`, before the ratings have had their say."""
    log = sum_by_item(reader, _rank_sums)
    ranks, counts = log.others["ranks"].keys, log.others["ranks"].sums
    n_items = int(ranks.max() if n_items is None else n_items)
    limits.require_within(n_items, limits.ITEMS, "items", "Check n_items.")
    if ranks.max() > n_items:
        raise LogError(
            f"Column {reader.fields['rank'].column!r} holds rank {ranks.max()}, but n_items is {n_items}."
        )

    p, lower, upper = _fit_p(
        bonus, RankLaw.of_ranks(ranks, counts, n_items), log.moments, np.array([n_items])
    )
    at_top = chance_liked(np.array([lower, p, upper]), n_items)
    top_error = float(error_from_interval(*at_top))
    # The chance of a like is one number below the top and another at it.
    moments = np.pad(log.moments, [(0, 0), (0, 0), (0, 1), (0, 1)])
    moments[..., 0, 2] = moments[..., 2, 0] = 1, at_top[1]

    observed = np.bincount(ranks - 1, counts, n_items)
    expected = counts.sum() * rank_chances(p, n_items)
    return Likes(
        _unless_exact(replace(log, moments=moments)),
        top_error * moments[:, 1, 0, :1] / moments[:, :, 0, :1].sum(axis=1),
        top_error,
        np.array([p]),
        np.atleast_1d(error_from_interval(lower, p, upper)),
        (observed, expected),
        [check_ranks(observed, expected, _RANK_ADVICE), *_check_lock_in(observed)],
        _RANK_ADVICE,
    )


def from_slates(slates: Slates, p_by_item: bool, bonus: float | None) -> Likes:
    visits, reach_check = read_visits(slates, bonus)
    rated, rating = slates.rated, slates.rating[slates.rated]
    estimated, item = np.unique(slates.item[slates.chosen[rated]], return_inverse=True)
    at_top = visits.at_top[rated]

    def moments(*others: np.ndarray) -> np.ndarray:
        by_cell = group_moments(2 * item + at_top, 2 * len(estimated), rating, *others)
        return by_cell.reshape(len(estimated), 2, *by_cell.shape[1:])

    # One row for each item's mean over visits, and a last for the mean over top choices.
    averages = sparse.csr_array(
        (
            np.append(1 / np.bincount(item)[item], at_top / max(at_top.sum(), 1)),
            (np.append(item, np.full(len(item), len(estimated))), np.tile(rated, 2)),
        ),
        shape=(len(estimated) + 1, len(slates.chosen)),
    )
    common_p, lower, upper = _fit_p(bonus, visits.law, moments(), visits.reach[visits.at_top])
    observed = visits.observed_ranks(common_p)
    checks = [reach_check, check_ties(visits, p_by_item)]
    if p_by_item:
        limits.require_within(
            len(slates.items), limits.ITEMS_WITH_OWN_P, "items with a p each", "Use ChoiceDebiaser."
        )
        law = ItemLaw.of(visits, common_p)
        p, converged = law.fit()
        checks += check_converged(converged, "The fit of each item's p", "Use one common p.")
        liked = np.ones(len(slates.chosen))
        liked[visits.at_top] = law.liked(p)
        p_errors, loadings = law.errors(p, averages[:, visits.at_top])
        p, p_errors, expected = p[estimated], p_errors[estimated], visits.expected_ranks(p)
    else:
        low, liked, high = (
            chance_liked(x, visits.fallback_reach, visits.tied.clip(1)) for x in (lower, common_p, upper)
        )
        loadings = error_from_interval(averages @ low, averages @ liked, averages @ high)[:, None]
        p, p_errors = np.array([common_p]), np.atleast_1d(error_from_interval(lower, common_p, upper))
        expected = visits.expected_ranks(np.full(len(slates.items), common_p))
        checks.append(visits.check_common_p(common_p))
    checks.append(check_ranks(observed, expected, _SLATE_ADVICE))
    log = ItemMoments(
        slates.items[estimated],
        moments(liked[rated]),
        slates.grades,
        {"grades": count_grades(Labels(item, slates.items[estimated]), at_top, 2, rating)},
        len(slates.item),
        slates.dropped,
    )
    return Likes(
        _unless_exact(log),
        loadings[:-1],
        float(np.linalg.norm(loadings[-1])),
        p,
        p_errors,
        (observed, expected),
        checks,
        _SLATE_ADVICE,
        slates.caveat,
    )


def _fit_p(
    bonus: float | None, law: RankLaw, moments: np.ndarray, reach: np.ndarray
) -> tuple[float, float, float]:
    def evidence_from_ratings(p: float) -> float:
        if bonus is None or not len(reach):
            return 0.0
        expected = bonus * (1 - chance_liked(p, reach).mean())
        return -(Gap.of(moments).surprise(expected, bonus) ** 2) / 2

    return law.fit(evidence_from_ratings)


def _unless_exact(log: ItemMoments) -> ItemMoments:
    """Ratings that take few values only because they have no noise are no grades, and have no scale."""
    below = log.moments[log.moments[:, 0, 0, 0] > 1, 0]
    is_exact = below[:, 0, 0].sum() > len(below) + 30 and below[:, 1, 1].sum() < 1e-9 < np.ptp(below[:, 0, 1])
    return replace(log, grades=Grades(None, log.nobs)) if is_exact else log


def _rank_sums(rows: Rows) -> tuple[np.ndarray, dict[str, Any]]:
    item, rank = rows.labels["item"], rows.numbers["rank"].astype(np.intp, copy=False)
    cell, counts = 2 * item.codes, np.bincount(rank)
    cell += rank == 1
    ranks = np.flatnonzero(counts)
    moments = group_moments(cell, 2 * len(item.values), rows.numbers["rating"])
    by_grade = count_grades(item, rank == 1, 2, rows.numbers["rating"])
    return moments.reshape(-1, 2, 2, 2), {
        "ranks": Tally(ranks, counts[ranks].astype(float)),
        "grades": by_grade,
    }


def _check_lock_in(observed: np.ndarray) -> list[Check]:
    """Ranks cannot tell users who like nothing, or everything, from a top item that nothing else
    can reach.
    """
    share = observed[1:].sum() / observed.sum()
    if not 0 < share < 0.03:
        return []
    message = (
        f"Only {share:.2%} of choices are below rank 1, as when the top item has pulled out of the others' "
        "reach. Log whole slates, or ask for relative feedback."
    )
    return [note("choices below the top", "fail", message, share)]


def check_p(likes: Likes) -> Check:
    name, error = "p is identified", likes.top_error
    if likes.rank_counts[0][1:].sum() == 0:
        message = (
            "Every choice is at rank 1, as it would be if users liked everything "
            "or nothing. Ask for relative feedback."
        )
        return note(name, "fail", message, error)
    if np.isinf(error) or (len(likes.p) > 1 and error > 0.3):
        message = (
            "The order of the items changes too little to give each its own p. Vary it, or use one common p."
        )
        return note(name, "fail", message, error)
    if error > 0.1:
        return note(
            name,
            "warn",
            "The ranks leave p in doubt, and the intervals are wide for it. More visits would help.",
            error,
        )
    return note(name, "pass", "The chosen ranks pin p down.", error)
