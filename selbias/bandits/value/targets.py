"""The policy to be valued, as each row's arm or each row's chances."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from selbias.bandits.result import BanditResult
from selbias.errors import AssumptionError, LogError, listing
from selbias.logs.columns import Labels
from selbias.logs.reader import Excerpt, Reader
from selbias.logs.rows import Rows
from selbias.logs.terms import positions_among

UNANSWERED, TRAINING = "with no arm from the policy", "used only to learn the policy"


class Target(NamedTuple):
    """Row i draws its arm by ``chances[picks[i]]``, or takes arm ``picks[i]`` if there are no `chances`.

    A pick of -1 leaves the row out.
    """

    picks: np.ndarray
    chances: np.ndarray | None = None


def from_column(arms: Sequence[Any], role: str, rows: Rows) -> Target:
    return Target(_positions(rows.labels[role], arms))


def from_function(policy: Callable[..., Any], arms: Sequence[Any], frame: pd.DataFrame, rows: Rows) -> Target:
    answer = policy(frame)
    if np.ndim(answer) != 1 + isinstance(answer, pd.DataFrame) or len(answer) != len(frame):
        raise ValueError(
            f"The policy must give an arm for each of the {len(frame):,} rows that it gets, or a DataFrame "
            f"of probabilities with a column for each arm. It gave shape {np.shape(answer)}."
        )
    # An answer in another order is put back, unless its index only counts its rows.
    has_labels = isinstance(answer, pd.Series | pd.DataFrame) and not isinstance(answer.index, pd.RangeIndex)
    if has_labels and not answer.index.equals(frame.index):
        answer = answer.reindex(frame.index)
    kept = slice(None) if rows.kept is None else rows.kept
    if isinstance(answer, pd.DataFrame):
        values = answer.to_numpy(float, na_value=np.nan)[kept]
        is_given = ~np.isnan(values.sum(axis=1))
        table = chances_by_arm(answer.columns, values if is_given.all() else values[is_given], arms)
        return Target(np.where(is_given, is_given.cumsum() - 1, -1), table)
    codes, values = pd.Series(answer).iloc[kept].factorize()
    positions = _positions(Labels(np.arange(len(values)), np.asarray(values, object)), arms)
    return Target(np.append(positions, -1)[codes])


def chances_by_arm(labels: Any, values: np.ndarray, arms: Sequence[Any]) -> np.ndarray:
    """Rows of probabilities for these `labels`, with a column for each of the log's `arms` instead."""
    totals = values @ np.ones(values.shape[1])
    if not (values.min(initial=0) >= 0 and (np.abs(totals - 1) < 1e-3).all()):
        worst = totals[np.abs(totals - 1).argmax()]
        raise ValueError(f"The policy's probabilities must be 0 or more and add up to 1, not to {worst:.4g}.")
    if list(labels) == list(arms):
        return values
    used = np.flatnonzero(values.any(axis=0))
    places = _positions(Labels(np.arange(len(used)), np.fromiter(labels, object)[used]), arms)
    return values[:, used] @ np.eye(len(arms))[places]


def _positions(labels: Labels, arms: Sequence[Any]) -> np.ndarray:
    positions = positions_among(labels, arms)
    if (positions < 0).any():
        strangers = labels.values[np.unique(labels.codes[positions < 0])].tolist()
        raise AssumptionError(
            f"The policy plays {listing(strangers)}, which the log never did, so the log cannot say what it "
            f"would earn. The log's arms are {listing(arms)}."
        )
    return positions


def learn(
    estimator: Any,
    reader: Reader,
    roles: Mapping[str, str],
    stages: int,
    stage_of: Callable[[Rows], np.ndarray],
) -> dict[int, BanditResult]:
    """For each stage, the fit to those before it. A fit that fails a check still makes a policy."""
    fits, lenient, problem = {}, replace(estimator, strict=False), None
    for stage in range(1, stages):
        try:
            fits[stage] = lenient.fit(Excerpt(reader, roles, partial(_is_before, stage_of, stage)))
        except (AssumptionError, LogError) as refusal:
            problem = refusal
    if not fits:
        raise AssumptionError(f"No policy can be learned from a part of this log. {problem}")
    return fits


def _is_before(stage_of: Callable[[Rows], np.ndarray], stage: int, rows: Rows) -> np.ndarray:
    return stage_of(rows) < stage


def from_fits(
    fits: Mapping[int, BanditResult],
    roles: Mapping[str, str],
    arms: Sequence[Any],
    stage_of: Callable[[Rows], np.ndarray],
    rows: Rows,
) -> Target:
    """`roles` say where the fits' covariates are."""
    index, stages, covariates = np.full(rows.count, -1), stage_of(rows), rows.named(roles)
    for stage, fit in fits.items():
        places = _positions(Labels(np.arange(len(fit.arms)), np.fromiter(fit.arms, object)), arms)
        rewards = fit._rewards.expected(covariates.only(stages == stage, ""), if_open=-np.inf)
        index[stages == stage] = places[rewards.argmax(axis=1)]
    return Target(index)
