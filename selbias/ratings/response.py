"""Quality when only some buyers leave a rating."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from selbias.checks import check_rated
from selbias.errors import AssumptionError, LogError
from selbias.estimator import RatingEstimator
from selbias.intervals import trials_for
from selbias.logs.columns import Field
from selbias.logs.grades import count_grades, grade_table
from selbias.logs.ratings import ItemMoments, sum_by_item
from selbias.logs.reader import Reader
from selbias.logs.rows import Rows
from selbias.logs.sources import Log, Source, open_log
from selbias.ratings.means import Means
from selbias.ratings.response_weights import fit_weights
from selbias.results import ResponseResult
from selbias.results.shared_errors import SharedErrors

# In ratings: what the mix of grades over all items is worth to the variance of one item.
_BORROWED = 1
_ASSUMES = (
    "It assumes that better items draw more ratings only through the grades that buyers would give them. "
    "No log can test that: see sensitivity()."
)


@dataclass(frozen=True, kw_only=True)
class ResponseDebiaser(RatingEstimator[ResponseResult]):
    """Each item's mean rating with weights w = 1 / r(grade), where r is the chance that a buyer rates.

    The log has a row for every purchase or choice, and most have no rating. The weights are those that make
    each item's ratings add up to its rows, Σ_y w_y n_iy = N_i, over items that differ in quality.

    Parameters
    ----------
    item, rating
        Column names. The ratings are grades, such as stars or thumbs.
    """

    item: str = "item"
    rating: str = "rating"

    def fit(self, log: Log) -> ResponseResult:
        source = open_log(log)
        fields = self._fields(source)
        sums = sum_by_item(Reader(source, fields), _sums)
        grades, counts = _counts(sums)
        weights = fit_weights(counts, grades)

        is_rated = counts[:, :-1].any(axis=1)
        n, w = counts[is_rated, :-1], weights.values
        buyers, ratings = n @ w, n.sum(axis=1)
        quality, naive = n @ (w * grades) / buyers, n @ grades / ratings

        # One rating moves the estimate by w (y − mean) / buyers. Rare grades with large weights carry most
        # of that, so an item that lacks them by chance borrows some from the others.
        mix = n + _BORROWED * n.sum(axis=0) / n.sum()
        own = w * (grades - (mix @ (w * grades) / (mix @ w))[:, None]) / (mix @ w)[:, None]
        noise, of_naive = (mix * own**2).sum(axis=1), (grades - naive[:, None]) / ratings[:, None]
        loadings = n * (grades - quality[:, None]) / buyers[:, None] @ weights.root
        from_weights = (loadings**2).sum(axis=1)
        means = Means(ratings.astype(np.int64), quality, from_weights, np.full(len(n), weights.dof)).widened(
            noise
        )

        result = ResponseResult(
            estimator="ResponseDebiaser",
            estimand="Each item's average rating if everyone who chose it had rated it.",
            assumes=_ASSUMES,
            items=sums.items[is_rated],
            estimates=quality,
            errors=np.sqrt(means.variances),
            shared=SharedErrors.of(loadings),
            dof=means.dof,
            scale=sums.grades.known_scale,
            trials=trials_for(quality, means.variances, means.dof, sums.grades.known_scale),
            baseline=naive,
            bias_errors=np.sqrt((mix * (own - of_naive) ** 2).sum(axis=1) + from_weights),
            counts=means.counts,
            findings=(*weights.checks, *check_rated(len(counts) - len(n))),
            nobs=sums.nobs,
            left_out=sums.dropped,
            response=dict(zip(grades.tolist(), (1 / w).tolist(), strict=True)),
            grade_counts=n,
            columns={"rating": self.rating, "missing": list(fields["rating"].missing or ())},
        )
        return self._checked(result)

    def _fields(self, source: Source) -> dict[str, Field]:
        return {
            "item": source.field(self.item, "item", "label"),
            "rating": source.field(self.rating, "rating", "rating", self.missing)._replace(
                may_be_missing=True
            ),
        }


def _sums(rows: Rows) -> tuple[np.ndarray, dict[str, Any]]:
    item, rating = rows.labels["item"], rows.numbers["rating"]
    rated = np.flatnonzero(~np.isnan(rating))
    sizes = np.bincount(item.codes, minlength=len(item.values)).astype(float)
    return sizes[:, None, None], {"grades": count_grades(item[rated], 0, 1, rating[rated])}


def _counts(sums: ItemMoments) -> tuple[np.ndarray, np.ndarray]:
    """The grades, and each item's rows by grade, with the unrated ones last."""
    if not sums.grades.rows:
        raise LogError("No row of the log has a rating.")
    if sums.grades.values is None or len(sums.grades.values) < 2:
        raise AssumptionError(
            "ResponseDebiaser needs ratings that take 2 to 21 values, such as stars. Round finer ones."
        )
    if sums.grades.rows == sums.nobs:
        raise AssumptionError(
            "Every row has a rating, so the log does not show who leaves none. Add the purchases or choices "
            "that went unrated, or declare their code with missing."
        )
    grades, table = grade_table(sums.others["grades"], sums.items)
    return grades, np.column_stack([table[:, 0], sums.moments[:, 0, 0] - table.sum(axis=(1, 2))])
