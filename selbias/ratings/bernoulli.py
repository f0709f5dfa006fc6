"""Quality under like-or-not tastes (Schmit and Riquelme)."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from scipy import sparse

from selbias import limits
from selbias.checks import Check, check_converged, note
from selbias.errors import LogError, require_one_of
from selbias.estimator import RatingEstimator
from selbias.logs.grades import UNBOUNDED
from selbias.logs.ratings import ItemSums, sum_by_item
from selbias.logs.reader import Reader
from selbias.logs.rows import Rows
from selbias.logs.slates import read_slates
from selbias.logs.sources import Source
from selbias.moments import group_moments, pooled
from selbias.ratings.item_p import ItemLaw
from selbias.ratings.means import item_means
from selbias.ratings.rank_gap import PAPERS_BONUS, Gap
from selbias.ratings.rank_law import RankLaw, chance_liked, check_ranks, error_from_interval, rank_chances
from selbias.ratings.reach import check_ties, read_visits
from selbias.ratings.scale import bend, check_bend, on_scale
from selbias.results import BernoulliResult
from selbias.summaries import Tally

_RANK_ADVICE = (
    "Either tastes are continuous or some items were out of reach. Log "
    "whole slates, for ChoiceDebiaser or this "
    "estimator, or ask for relative feedback."
)
_SLATE_ADVICE = "If tastes are continuous, use ChoiceDebiaser."


@dataclass(frozen=True)
class _Likes:
    """What the choices say about who liked what."""

    log: ItemSums
    """`moments[item, at_top]` are those of (rating, chance that the choice was liked)."""
    item_errors: np.ndarray
    """The error that the estimate of p leaves in each item's mean chance."""
    top_error: float
    """The same, in the mean over top choices."""
    p: np.ndarray
    p_errors: np.ndarray
    rank_counts: tuple[np.ndarray, np.ndarray]
    checks: list[Check]
    advice: str
    caveat: str = ""


@dataclass(frozen=True, kw_only=True)
class BernoulliDebiaser(RatingEstimator[BernoulliResult]):
    """Each item's mean of ``rating − bonus × chance that the rater liked it``.

    A user likes each item with probability p, and a liked item is rated `bonus` higher. Whoever chose
    below rank 1 liked their choice. At rank 1 the chance is p / (p + (1 − p)^K), since a user who likes
    none of the K items takes the top one. p comes from the chosen ranks, by maximum likelihood.

    Parameters
    ----------
    n_items
        K, for a log of ranks. By default, the largest rank chosen. Slates give their own K.
    p
        "common" to all items, or one for each "item", which needs slates.
    bonus
        In rating points, or "estimate" to take it from the ratings. By default it is the paper's 1 if the
        ratings bear that out, and estimated if they are grades or measure it loosely. A log that cannot
        tell it from 0 is refused unless you state it.
    item, rating, rank
        Column names of a rating log. Rank 1 is the top.
    event, score, chosen, position
        Further column names of a slate log, which is used if `event`, `score` and `chosen` are there,
        unless `rank` is set.
    """

    n_items: int | None = None
    p: Literal["common", "item"] = "common"
    bonus: float | Literal["estimate"] | None = None
    item: str = "item"
    rating: str = "rating"
    rank: str = "rank"
    event: str = "event"
    score: str = "score"
    chosen: str = "chosen"
    position: str | None = "position"

    @property
    def needs_slates(self) -> bool:  # type: ignore[override]
        return self.p == "item"

    def _fit(self, source: Source) -> BernoulliResult:
        require_one_of("p", self.p, ("common", "item"))
        if (stated := self._stated_bonus) is not None and (
            isinstance(stated, str) or not 0 < stated < np.inf
        ):
            raise ValueError(f'bonus must be a positive number or "estimate", not {self.bonus!r}.')
        likes = self._from_slates(source) if self._reads_slates(source) else self._from_ranks(source)
        log, gap = likes.log, Gap.of(likes.log.moments)
        moments = pooled(*log.moments.swapaxes(0, 1))
        bonus = gap.bonus(self.bonus, log.grades.scale != UNBOUNDED, likes.top_error, likes.advice)
        counts, naive, liked = moments[:, 0].T

        # An estimated bonus makes each correction gap / (1 − c) less a known share of the gap.
        p_errors = likes.top_error / gap.values[1] if bonus.is_estimated else likes.item_errors
        correction_variances = (liked * bonus.error) ** 2 + (bonus.value * p_errors) ** 2
        quality = item_means(moments, 1, -bonus.value, step=log.grades.step).widened(correction_variances)
        noise = np.sqrt(quality.variances)
        below = log.moments[:, 0, 0]
        by_fans = np.where(below[:, 0] > 0, below[:, 1], naive + bonus.value * (1 - liked))
        shifts = liked * bend(
            log.grades, counts, by_fans, np.full(len(counts), bonus.value), gap.weights, way=1
        )
        quality, bend_checks = quality.widened(shifts**2), check_bend(shifts, noise)
        # The ranks that make an item's mean chance of a like also have their share in the estimate of p.
        liked_errors = bonus.value * np.sqrt(moments[:, 2, 2]) / counts
        shared = (
            2 * np.sqrt(counts / counts.sum()) * bonus.value * likes.item_errors.clip(max=1) * liked_errors
        )

        result = BernoulliResult(
            estimator="BernoulliDebiaser",
            estimand="Each item's quality: the rating that a user with no special liking for it would give.",
            caveat=" ".join(filter(None, [likes.caveat, *(check.message for check in bend_checks)])),
            assumes="It assumes that whether a user rates does not depend on how they liked the item.",
            items=log.items,
            estimates=quality.values,
            errors=np.sqrt(quality.variances),
            dof=quality.dof,
            baseline=naive.copy(),
            bias_errors=np.sqrt(liked_errors**2 + correction_variances + shared + shifts**2),
            counts=quality.counts,
            findings=(*likes.checks, bonus.check, _check_identified(likes), *bend_checks),
            nobs=log.nobs,
            left_out=log.dropped,
            p_values=likes.p,
            p_errors=likes.p_errors,
            p_by_item=self.p == "item",
            bonus=float(bonus.value),
            rank_counts=likes.rank_counts[0],
            fitted_rank_counts=likes.rank_counts[1],
        )
        return on_scale(result, log.grades, noise, "The bonus is too large for these ratings.")

    @property
    def _stated_bonus(self) -> float | None:
        return None if self.bonus == "estimate" else self.bonus

    @property
    def _working_bonus(self) -> float | None:
        """What the choices are read with, before the ratings have had their say."""
        return PAPERS_BONUS if self.bonus is None else self._stated_bonus

    def _reads_slates(self, source: Source) -> bool:
        for_slates = [
            role
            for role in ("event", "score", "chosen", "position")
            if getattr(self, role) not in (role, None)
        ] + ["p"] * self.needs_slates
        if self.rank != "rank":
            if for_slates:
                raise ValueError(
                    f"rank is for a log of ranks, and {for_slates[0]} for slates. Leave one out."
                )
            return False
        return bool(for_slates) or all(
            source.has(name, besides=(self.item, self.rating))
            for name in (self.event, self.chosen, self.score)
        )

    def _resampling_unit(self, source: Source) -> tuple[str, ...]:
        return (self.event,) if self._reads_slates(source) else ()

    def _fit_p(self, law: RankLaw, moments: np.ndarray, reach: np.ndarray) -> tuple[float, float, float]:
        def evidence_from_ratings(p: float) -> float:
            if (bonus := self._working_bonus) is None or not len(reach):
                return 0.0
            expected = bonus * (1 - chance_liked(p, reach).mean())
            return -(Gap.of(moments).surprise(expected, bonus) ** 2) / 2

        return law.fit(evidence_from_ratings)

    def _from_ranks(self, source: Source) -> _Likes:
        fields = {
            "item": source.field(self.item, "item", "label"),
            "rating": source.field(self.rating, "rating", "rating", self.missing),
            "rank": source.field(self.rank, "rank", "rank"),
        }
        log = sum_by_item(Reader(source, fields), _rank_sums)
        ranks, counts = log.others["ranks"].keys, log.others["ranks"].sums
        n_items = int(ranks.max() if self.n_items is None else self.n_items)
        limits.enforce(n_items, limits.ITEMS, "items", "Check n_items.")
        if ranks.max() > n_items:
            raise LogError(
                f"Column {fields['rank'].column!r} holds rank {ranks.max()}, but n_items is {n_items}."
            )

        p, lower, upper = self._fit_p(
            RankLaw.of_ranks(ranks, counts, n_items), log.moments, np.array([n_items])
        )
        at_top = chance_liked(np.array([lower, p, upper]), n_items)
        top_error = float(error_from_interval(*at_top))
        # The chance of a like is one number below the top and another at it.
        moments = np.pad(log.moments, [(0, 0), (0, 0), (0, 1), (0, 1)])
        moments[..., 0, 2] = moments[..., 2, 0] = 1, at_top[1]

        observed = np.bincount(ranks - 1, counts, n_items)
        expected = counts.sum() * rank_chances(p, n_items)
        return _Likes(
            replace(log, moments=moments),
            top_error * moments[:, 1, 0, 0] / moments[:, :, 0, 0].sum(axis=1),
            top_error,
            np.array([p]),
            np.atleast_1d(error_from_interval(lower, p, upper)),
            (observed, expected),
            [check_ranks(observed, expected, _RANK_ADVICE), *_check_lock_in(observed)],
            _RANK_ADVICE,
        )

    def _from_slates(self, source: Source) -> _Likes:
        if self.n_items is not None:
            raise ValueError(
                "n_items is for a log of ranks. Slates show how many items there were: leave it out."
            )
        columns = {
            role: getattr(self, role) for role in ("event", "item", "score", "chosen", "rating", "position")
        }
        slates = read_slates(source, columns, {}, "BernoulliDebiaser on slates", self.missing)
        visits, reach_check = read_visits(slates, self._working_bonus)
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
        common_p, lower, upper = self._fit_p(visits.law, moments(), visits.reach[visits.at_top])
        observed = visits.observed_ranks(common_p)
        checks = [reach_check, check_ties(visits, self.p == "item")]
        if self.p == "item":
            limits.enforce(
                len(slates.items), limits.ITEMS_WITH_OWN_P, "items with a p each", "Use ChoiceDebiaser."
            )
            law = ItemLaw.of(visits, common_p)
            p, converged = law.fit()
            checks += check_converged(converged, "The fit of each item's p", "Use one common p.")
            liked = np.ones(len(slates.chosen))
            liked[visits.at_top] = law.liked(p)
            p_errors, errors = law.errors(p, averages[:, visits.at_top])
            p, p_errors, expected = p[estimated], p_errors[estimated], visits.expected_ranks(p)
        else:
            low, liked, high = (
                chance_liked(x, visits.fallback_reach, visits.tied.clip(1)) for x in (lower, common_p, upper)
            )
            errors = error_from_interval(averages @ low, averages @ liked, averages @ high)
            p, p_errors = np.array([common_p]), np.atleast_1d(error_from_interval(lower, common_p, upper))
            expected = visits.expected_ranks(np.full(len(slates.items), common_p))
            checks.append(visits.check_common_p(common_p))
        checks.append(check_ranks(observed, expected, _SLATE_ADVICE))
        log = ItemSums(
            slates.items[estimated],
            moments(liked[rated]),
            slates.grades,
            {},
            len(slates.item),
            slates.dropped,
        )
        return _Likes(
            log,
            errors[:-1],
            errors[-1],
            p,
            p_errors,
            (observed, expected),
            checks,
            _SLATE_ADVICE,
            slates.caveat,
        )


def _rank_sums(rows: Rows) -> tuple[np.ndarray, dict[str, Any]]:
    item, rank = rows.labels["item"], rows.numbers["rank"].astype(np.intp, copy=False)
    cell, counts = 2 * item.codes, np.bincount(rank)
    cell += rank == 1
    ranks = np.flatnonzero(counts)
    moments = group_moments(cell, 2 * len(item.values), rows.numbers["rating"])
    return moments.reshape(-1, 2, 2, 2), {"ranks": Tally(ranks, counts[ranks].astype(float))}


def _check_lock_in(observed: np.ndarray) -> list[Check]:
    """Ranks cannot tell users who like nothing, or everything, from a top item that nothing else
    can reach.
    """
    share = observed[1:].sum() / observed.sum()
    if not 0 < share < 0.03:
        return []
    message = (
        f"Only {share:.2%} of choices are below rank 1, as when the top "
        "item has pulled out of the others' reach. "
        "Log whole slates, or ask for relative feedback."
    )
    return [note("choices below the top", "fail", message, share)]


def _check_identified(likes: _Likes) -> Check:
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
