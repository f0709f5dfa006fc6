"""The baseline that the other estimators correct."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from selbias.estimator import RatingEstimator
from selbias.logs.ratings import sum_by_item
from selbias.logs.reader import Reader
from selbias.logs.rows import Rows
from selbias.logs.sources import Source
from selbias.moments import group_moments
from selbias.ratings.means import item_means
from selbias.results import RatingResult


@dataclass(frozen=True, kw_only=True)
class NaiveMean(RatingEstimator[RatingResult]):
    """Each item's average rating, with nothing corrected.

    Parameters
    ----------
    item, rating
        Column names.
    """

    item: str = "item"
    rating: str = "rating"

    def _fit(self, source: Source) -> RatingResult:
        fields = {
            "item": source.field(self.item, "item", "label"),
            "rating": source.field(self.rating, "rating", "rating", self.missing),
        }
        log = sum_by_item(Reader(source, fields), _sums)
        means = item_means(log.moments, 1, step=log.grades.step)
        return RatingResult(
            estimator="NaiveMean",
            estimand="Each item's average rating among the users who chose to rate it, selection included.",
            caveat="Selection bias is not corrected: these are plain averages, and the bias shown is zero by "
            "construction, not by measurement.",
            items=log.items,
            estimates=means.values,
            errors=np.sqrt(means.variances),
            dof=means.dof,
            baseline=means.values,
            bias_errors=np.zeros(len(log.items)),
            counts=means.counts,
            findings=(),
            nobs=log.nobs,
            left_out=log.dropped,
            scale=log.grades.scale,
            trials=means.counts * 1.0 if log.grades.is_binary else np.empty(0),
        )


def _sums(rows: Rows) -> tuple[np.ndarray, dict[str, Any]]:
    item = rows.labels["item"]
    return group_moments(item.codes, len(item.values), rows.numbers["rating"]), {}
