"""Quality under like-or-not tastes (Schmit and Riquelme)."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from selbias.errors import require_one_of
from selbias.estimator import RatingEstimator
from selbias.linalg import leading_columns
from selbias.logs.columns import Field
from selbias.logs.grades import UNBOUNDED
from selbias.logs.moments import pooled
from selbias.logs.reader import Reader
from selbias.logs.slates import read_slates, slate_fields
from selbias.logs.sources import Log, Source, open_log
from selbias.ratings.bernoulli.likes import Likes, check_p, from_ranks, from_slates
from selbias.ratings.bernoulli.rank_gap import PAPERS_BONUS, Gap
from selbias.ratings.means import item_means
from selbias.ratings.scale import bend, check_bend, on_scale
from selbias.results import BernoulliResult
from selbias.results.shared_errors import SharedErrors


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

    def fit(self, log: Log) -> BernoulliResult:
        likes = self._likes(open_log(log))
        sums, gap = likes.log, Gap.of(likes.log.moments)
        bonus = gap.bonus(self.bonus, sums.grades.scale != UNBOUNDED, likes.top_error, likes.advice)
        moments = pooled(*sums.moments.swapaxes(0, 1))  # of the rating and the chance of a like
        counts, naive, liked = moments[:, 0].T
        quality = item_means(moments, 1, -bonus.value, step=sums.grades.step)

        # All items share three errors: the bonus's, p's, and that of a straight line through grades.
        # An estimated bonus makes each correction gap / (1 − c) less a known share of the gap.
        from_p = (
            np.full((len(counts), 1), likes.top_error / gap.values[1])
            if bonus.is_estimated
            else likes.loadings
        )
        from_correction = (liked * bonus.error) ** 2 + bonus.value**2 * (from_p**2).sum(axis=1)
        below = sums.moments[:, 0, 0]
        by_fans = np.where(below[:, 0] > 0, below[:, 1], naive + bonus.value * (1 - liked))
        shifts = liked * bend(
            sums.grades, counts, by_fans, np.full(len(counts), bonus.value), gap.weights, way=1
        )
        noise = np.sqrt(quality.variances + from_correction)
        quality, bend_checks = quality.widened(from_correction + shifts**2), check_bend(shifts, noise)

        # The ranks that make an item's mean chance of a like also have their share in the estimate of p.
        liked_errors, p_errors = np.sqrt(moments[:, 2, 2]) / counts, np.linalg.norm(likes.loadings, axis=1)
        from_both = 2 * np.sqrt(counts / counts.sum()) * p_errors.clip(max=1) * liked_errors
        result = BernoulliResult(
            estimator="BernoulliDebiaser",
            estimand="Each item's quality: the rating that a user with no special liking for it would give.",
            caveat=" ".join(filter(None, [likes.caveat, *(check.message for check in bend_checks)])),
            assumes="It assumes that whether a user rates does not depend on how they liked the item.",
            items=sums.items,
            estimates=quality.values,
            errors=np.sqrt(quality.variances),
            shared=SharedErrors.of(liked * bonus.error, bonus.value * leading_columns(from_p), shifts),
            dof=quality.dof,
            baseline=naive.copy(),
            bias_errors=np.sqrt(bonus.value**2 * (liked_errors**2 + from_both) + from_correction + shifts**2),
            counts=quality.counts,
            findings=(*likes.checks, bonus.check, check_p(likes), *bend_checks),
            nobs=sums.nobs,
            left_out=sums.dropped,
            p_values=likes.p,
            p_errors=likes.p_errors,
            p_by_item=self.p == "item",
            bonus=float(bonus.value),
            rank_counts=likes.rank_counts[0],
            fitted_rank_counts=likes.rank_counts[1],
        )
        return self._checked(
            on_scale(result, sums.grades, noise, "The bonus is too large for these ratings.")
        )

    def _likes(self, source: Source) -> Likes:
        require_one_of("p", self.p, ("common", "item"))
        bonus = PAPERS_BONUS if self.bonus is None else None if self.bonus == "estimate" else self.bonus
        if bonus is not None and (isinstance(bonus, str) or not 0 < bonus < np.inf):
            raise ValueError(f'bonus must be a positive number or "estimate", not {self.bonus!r}.')
        if "rank" in (fields := self._fields(source)):
            return from_ranks(Reader(source, fields), self.n_items, bonus)
        return from_slates(
            read_slates(source, fields, "BernoulliDebiaser on slates"), self.p == "item", bonus
        )

    def _fields(self, source: Source) -> dict[str, Field]:
        if not self._reads_slates(source):
            return {
                "item": source.field(self.item, "item", "label"),
                "rating": source.field(self.rating, "rating", "rating", self.missing),
                "rank": source.field(self.rank, "rank", "rank"),
            }
        if self.n_items is not None:
            raise ValueError(
                "n_items is for a log of ranks. Slates show how many items there were: leave it out."
            )
        return slate_fields(source, vars(self), {}, self.missing)

    @property
    def needs_slates(self) -> bool:  # type: ignore[override]
        return self.p == "item"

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
