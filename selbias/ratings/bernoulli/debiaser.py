"""Quality under like-or-not tastes (Schmit and Riquelme)."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from selbias.errors import require_one_of
from selbias.estimator import RatingEstimator
from selbias.logs.columns import Field
from selbias.logs.reader import Reader
from selbias.logs.slates import read_slates, slate_fields
from selbias.logs.sources import Log, Source, open_log
from selbias.ratings.bernoulli.corrections import by_grades, by_line
from selbias.ratings.bernoulli.likes import Likes, check_p, from_ranks, from_slates
from selbias.ratings.bernoulli.rank_gap import PAPERS_BONUS, Gap
from selbias.ratings.scale import on_scale
from selbias.results import BernoulliResult


@dataclass(frozen=True, kw_only=True)
class BernoulliDebiaser(RatingEstimator[BernoulliResult]):
    """Each item's mean of ``rating − bonus × chance that the rater liked it``.

    A user likes each item with probability p, and a liked item is rated `bonus` higher. Whoever chose
    below rank 1 liked their choice. At rank 1 the chance is p / (p + (1 − p)^K), since a user who likes
    none of the K items takes the top one. p comes from the chosen ranks, by maximum likelihood.

    On stars or thumbs the top grade swallows part of the bonus, so the same chances enter an ordered probit,
    and the estimate is the expected grade from a user who does not like the item.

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
    scale
        "auto" fits the graded model to stars or thumbs, unless you state the `bonus`. "graded" and
        "continuous" force the choice.
    item, rating, rank
        Column names of a rating log. Rank 1 is the top.
    event, score, chosen, position
        Further column names of a slate log, which is used if `event`, `score` and `chosen` are there,
        unless `rank` is set.
    """

    n_items: int | None = None
    p: Literal["common", "item"] = "common"
    bonus: float | Literal["estimate"] | None = None
    scale: Literal["auto", "graded", "continuous"] = "auto"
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
        bonus = gap.bonus(
            self.bonus,
            sums.grades.are_modelled("graded" if self.scale == "graded" else "auto"),
            likes.top_error,
            likes.advice,
        )
        # A bonus that is stated, or that the ratings cannot measure, is in rating points.
        is_graded = sums.grades.are_modelled(self.scale) and bonus.is_estimated
        corrected = by_grades(likes) if is_graded else by_line(likes, gap, bonus)

        quality, warnings = corrected.quality, [own for own in corrected.checks if own.status == "warn"]
        result = BernoulliResult(
            estimator="BernoulliDebiaser",
            estimand="Each item's quality: the rating that a user with no special liking for it would give.",
            caveat=" ".join(filter(None, [likes.caveat, *(check.message for check in warnings)])),
            assumes="It assumes that whether a user rates does not depend on how they liked the item.",
            items=sums.items,
            estimates=quality.values,
            errors=np.sqrt(quality.variances),
            shared=corrected.shared,
            trials=corrected.trials,
            dof=quality.dof,
            baseline=corrected.naive,
            bias_errors=np.sqrt(corrected.bias_variances),
            counts=quality.counts,
            findings=(*likes.checks, bonus.check, check_p(likes), *corrected.checks),
            nobs=sums.nobs,
            left_out=sums.dropped,
            p_values=likes.p,
            p_errors=likes.p_errors,
            p_by_item=self.p == "item",
            bonus=corrected.bonus,
            rank_counts=likes.rank_counts[0],
            fitted_rank_counts=likes.rank_counts[1],
        )
        return self._checked(
            on_scale(result, sums.grades, corrected.noise, "The bonus is too large for these ratings.")
        )

    def _likes(self, source: Source) -> Likes:
        require_one_of("p", self.p, ("common", "item"))
        bonus = PAPERS_BONUS if self.bonus is None else None if self.bonus == "estimate" else self.bonus
        if bonus is not None and (isinstance(bonus, str) or not 0 < bonus < np.inf):
            raise ValueError(f'bonus must be a positive number or "estimate", not {self.bonus!r}.')
        if self.scale == "graded" and self.bonus not in (None, "estimate"):
            raise ValueError('scale="graded" estimates the bonus, on a latent scale. Leave bonus out.')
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
