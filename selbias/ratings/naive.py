"""The baseline that the other estimators correct."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from selbias.estimator import RatingEstimator
from selbias.logs.columns import Field
from selbias.logs.moments import group_moments
from selbias.logs.ratings import sum_by_item
from selbias.logs.reader import Reader
from selbias.logs.rows import Rows
from selbias.logs.sources import Log, Source, open_log
from selbias.ratings.means import item_means
from selbias.results import RatingResult
from selbias.results.shared_errors import SharedErrors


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

    def fit(self, log: Log) -> RatingResult:
        source = open_log(log)
        sums = sum_by_item(Reader(source, self._fields(source)), _sums)
        means = item_means(sums.moments, 1, step=sums.grades.step)
        result = RatingResult(
            estimator="NaiveMean",
            estimand="Each item's average rating among the users who chose to rate it, selection included.",
            caveat="Selection bias is not corrected: these are plain averages, and the bias shown is zero by "
            "construction, not by measurement.",
            items=sums.items,
            estimates=means.values,
            errors=np.sqrt(means.variances),
            dof=means.dof,
            baseline=means.values,
            bias_errors=np.zeros(len(sums.items)),
            counts=means.counts,
            findings=(),
            nobs=sums.nobs,
            left_out=sums.dropped,
            scale=sums.grades.scale,
            trials=means.counts * 1.0 if sums.grades.is_binary else np.empty(0),
            shared=SharedErrors.none(len(sums.items)),
        )
        return self._checked(result)

    def _fields(self, source: Source) -> dict[str, Field]:
        return {
            "item": source.field(self.item, "item", "label"),
            "rating": source.field(self.rating, "rating", "rating", self.missing),
        }


def _sums(rows: Rows) -> tuple[np.ndarray, dict[str, Any]]:
    item = rows.labels["item"]
    return group_moments(item.codes, len(item.values), rows.numbers["rating"]), {}
