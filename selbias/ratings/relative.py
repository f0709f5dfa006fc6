"""Quality from feedback given against the user's own expectation (Schmit and Riquelme)."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from selbias.checks import FAIL_Z, Check, has_power, judge, note, two_sided
from selbias.estimator import RatingEstimator
from selbias.logs.columns import Field, Labels
from selbias.logs.moments import group_moments
from selbias.logs.ratings import sum_by_item
from selbias.logs.reader import Reader
from selbias.logs.rows import Rows
from selbias.logs.samples import in_sample
from selbias.logs.sources import Log, Source, open_log
from selbias.logs.sums import add
from selbias.ratings.histories import Histories
from selbias.ratings.means import item_means
from selbias.ratings.scale import on_scale
from selbias.results import RatingResult
from selbias.results.shared_errors import SharedErrors

_TIMED_ROWS = 100_000
_SLOPE_THAT_MATTERS = 0.1
# Users who ignore the score give a slope of 1.
_GROSS_SLOPE = 0.5
_CHECK = "feedback is relative"
_FINE = "Within an item, feedback + score shows no sign of moving with the score."
_DOUBT = "Feedback may not have been given against the score, and if so the bias is not corrected."
_NO_RATINGS = "The log has no ratings, so there is no naive mean to compare with."


@dataclass(frozen=True, kw_only=True)
class RelativeFeedbackEstimator(RatingEstimator[RatingResult]):
    """Each item's mean of ``feedback + score``.

    A user who sees score s and has taste θ expects s + θ. Asked how the item compared with that, they
    report W = V − (s + θ), where V = Q + θ + ε. So W + s = Q + ε, whatever the tastes are.

    Parameters
    ----------
    item, feedback, score
        Column names. Feedback and score must be in the same units.
    rating
        Used, if it is there, for the naive baseline.
    time
        Used, if it is there, to test that users answer against their expectation. Without it that
        check can only warn.
    """

    item: str = "item"
    feedback: str = "feedback"
    score: str = "score"
    rating: str | None = "rating"
    time: str | None = "time"

    def fit(self, log: Log) -> RatingResult:
        source = open_log(log)
        fields = self._fields(source)
        reader = Reader(source, fields)
        sums = sum_by_item(reader, _sums)
        moments = sums.moments[:, :3, :3]
        quality = item_means(moments, 1, 1)

        naive = bias_variances = np.full(len(sums.items), np.nan)
        if "rating" in fields:
            naive = sums.moments[:, 0, 3]
            bias_variances = item_means(sums.moments, -1, -1, 1).variances
        check = ("time" in fields and _timed_check(reader, sums.nobs)) or _untimed_check(moments)
        caveats = [_DOUBT] * (check.status == "warn") + [_NO_RATINGS] * ("rating" not in fields)
        result = RatingResult(
            estimator="RelativeFeedbackEstimator",
            estimand="Each item's quality: its rating with the rater's personal taste taken out.",
            caveat=" ".join(caveats),
            assumes="It assumes that users answered against what they expected, their own taste included.",
            items=sums.items,
            estimates=quality.values,
            errors=np.sqrt(quality.variances),
            dof=quality.dof,
            baseline=naive,
            bias_errors=np.sqrt(bias_variances),
            counts=quality.counts,
            findings=(check, *_check_against_ratings(sums.moments)),
            nobs=sums.nobs,
            left_out=sums.dropped,
            shared=SharedErrors.none(len(sums.items)),
        )
        advice = "Check that feedback and score are in the ratings' units."
        return self._checked(on_scale(result, sums.grades, result.errors, advice))

    def _fields(self, source: Source) -> dict[str, Field]:
        fields = {
            "item": source.field(self.item, "item", "label"),
            "feedback": source.field(self.feedback, "feedback", "number"),
            "score": source.field(self.score, "score", "number"),
        }
        fields |= source.optional(self.rating, "rating", "rating", fields, missing=self.missing)
        fields |= source.optional(self.time, "time", "time", fields)
        if self.missing is not None and "rating" not in fields:
            raise ValueError("missing holds codes for the rating column, and there is none. Leave it out.")
        return fields


def _sums(rows: Rows) -> tuple[np.ndarray, dict[str, Any]]:
    item = rows.labels["item"]
    columns = [rows.numbers[role] for role in ("feedback", "score", "rating") if role in rows.numbers]
    return group_moments(item.codes, len(item.values), *columns), {}


def _untimed_check(moments: np.ndarray) -> Check:
    """The within-item slope. Scores that average past noise tilt it in valid logs too (Nickell bias)."""
    within = moments.sum(axis=0)
    if within[2, 2] <= 1e-20 * moments[:, 0, 0] @ moments[:, 0, 2] ** 2:
        return note(_CHECK, "untested", "No item's score ever changes, so the log cannot test this.")
    slope = 1 + within[1, 2] / within[2, 2]
    residual = (within[1, 1] - within[1, 2] ** 2 / within[2, 2]) / max(within[0, 0] - len(moments), 1)
    pvalue = two_sided(slope / np.sqrt(max(residual, 1e-30) / within[2, 2]))
    problem = (
        f"Within an item, feedback + score moves with the score (slope {slope:.2f}). Scores that average "
        "past feedback can do this in a valid log. A time column that orders each item's ratings would "
        "settle it."
    )
    # Nickell's bias hides a slope as readily as it makes one, so this test clears no log.
    matters = abs(slope) > _SLOPE_THAT_MATTERS
    check = judge(_CHECK, slope, pvalue, matters, _FINE, problem, powered=False, at_worst="warn")
    if check.status == "untested":
        return check._replace(message=f"{_FINE} It takes a time column that orders the ratings to test that.")
    return check


def _check_against_ratings(moments: np.ndarray) -> list[Check]:
    """W + s and the rating share the noise ε, so within an item the rating rises one for one with it."""
    within, dof = moments[:, 1:, 1:].sum(axis=0), moments[:, 0, 0].sum() - len(moments) - 1
    if len(within) < 3 or dof < 30 or (squares := within[:2, :2].sum()) <= 1e-10 * within[0, 0]:
        return []
    slope = within[2, :2].sum() / squares
    error = np.sqrt(max(within[2, 2] / squares - slope**2, 1e-30) / dof)
    message = (
        f"Within an item, ratings hardly follow feedback + score (slope {slope:.2f}, where 1 is expected). "
        "Those columns are about something else, or in other units. Estimate from the ratings instead."
    )
    # A second question has noise of its own, which flattens the slope.
    is_unrelated = slope + FAIL_Z * error < 0.25
    return [note("feedback follows ratings", "fail", message, slope)] if is_unrelated else []


def _timed_check(reader: Reader, nobs: int) -> Check | None:
    """The slope of forward-demeaned W + s on the score, instrumented by the backward-demeaned score."""
    parts = reader.reduce(partial(_timed_sample, min(1, _TIMED_ROWS / nobs)), add, "Checking feedback")
    labels, time, score, feedback = (np.concatenate(column) for column in zip(*parts, strict=True))
    if not len(labels):
        return None
    items = Labels(*pd.factorize(labels))
    # Two stable sorts, each quick: logs mostly come in order of time, and small codes sort by counting.
    order = time.argsort(kind="stable")
    order = order[items.codes[order].astype(np.min_scalar_type(len(items.values))).argsort(kind="stable")]
    item, time, score, value = items.codes[order], time[order], score[order], (feedback + score)[order]
    histories = Histories(item)
    sizes, before, after = histories.sizes, histories.before, histories.after

    def demeaned(values: np.ndarray) -> np.ndarray:
        return values - (np.bincount(item, values) / sizes)[item]

    # A score that shares its time with another rating of the item may already hold that rating's noise.
    same_time = (item[1:] == item[:-1]) & (time[1:] == time[:-1])
    usable = (before > 0) & (after > 0) & ~np.append(same_time, False) & ~np.append(False, same_time)
    score, value = demeaned(score), demeaned(value)
    weights = histories.weights(score, usable)
    noise = (np.bincount(item, value**2) / np.maximum(sizes - 1, 1))[item]
    variance = max(weights**2 @ noise, weights**2 @ value**2)
    if usable.mean() < 0.25 or variance == 0 or abs(weights @ score) < 1e-12:
        return None
    slope = weights @ value / (weights @ score)
    problem = (
        f"Within an item, feedback + score moves with the score (slope {slope:.2f}), so users are not "
        "answering against what they expected, or the two columns are in different units. Estimate from the "
        "ratings instead: ChoiceDebiaser with slates, BernoulliDebiaser with ranks, or "
        "CrossedEffectsEstimator."
    )
    pvalue = two_sided(weights @ value / np.sqrt(variance))
    powered = has_power((_GROSS_SLOPE * weights @ score) ** 2 / variance)
    return judge(_CHECK, slope, pvalue, abs(slope) > _SLOPE_THAT_MATTERS, _FINE, problem, powered=powered)


def _timed_sample(share: float, rows: Rows) -> tuple[tuple[np.ndarray, ...], ...]:
    picked = in_sample(rows.numbers["time"], share)
    item = rows.labels["item"]
    return (
        (
            item.values[item.codes[picked]],
            *(rows.numbers[role][picked] for role in ("time", "score", "feedback")),
        ),
    )
