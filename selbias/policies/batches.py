"""A whole log into a policy's memory, or nothing of it."""

from collections import Counter
from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from selbias.checks import chi2_tail
from selbias.linalg import whitening
from selbias.logs.bandit import Decisions
from selbias.logs.reader import Reader
from selbias.logs.rows import Rows
from selbias.logs.sources import Log, open_log
from selbias.logs.sums import add
from selbias.policies.memory import BUFFER, Memory
from selbias.policies.outliers import range_of_rows
from selbias.policies.rows import LARGEST, RowCoder

_SAMPLE = 4096
_LOOKS_CHOSEN = 1e-3


def with_log(memory: Memory, coder: RowCoder, log: Log, all_random: bool) -> tuple[Memory, Counter[str]]:
    """With the rows that were left out. If the policy is `all_random`, unmarked rows may be too."""
    source = open_log(log)
    reader: Any = Reader(source, coder.fields(source))
    count, sample, extremes, dropped = reader.reduce(
        partial(_survey, coder.decisions), _merge, "Surveying the log"
    )
    memory, arms = deepcopy(memory), len(coder.arms)
    if not count:
        return memory, dropped
    known = np.array(memory.credible) if memory.credible else None
    credible = range_of_rows(np.array(sample.columns)) if known is None else known
    memory.refuse_absurd(extremes, credible.clip(-LARGEST, LARGEST))
    is_random = all_random and "randomized" not in reader.fields and not _follows_rows(sample, arms)

    if memory.learner is None and count + len(memory.recent) < BUFFER:
        for *values, group in np.column_stack([*sample.columns, sample.group + arms * is_random]).tolist():
            memory.add(values, int(group))
        return memory, dropped
    if memory.learner is None:
        waiting, memory.recent = memory.recent_batch(), []
        memory.refuse_absurd(_extremes(waiting + sample), credible)
        memory.sizes, memory.totals, memory.unlike = [0] * 2 * arms, [0.0] * 2 * arms, [0, 0]
        memory.prepare(waiting + sample)
        memory.add_sums(*memory.summed(waiting))
    summed = partial(_summed, memory.summed, coder.decisions, arms * is_random)
    memory.add_sums(*reader.reduce(summed, add, "Learning"))
    return memory, dropped


def _extremes(rows: Decisions) -> np.ndarray:
    return np.array([(own.min(initial=np.inf), own.max(initial=-np.inf)) for own in rows.columns])


def _survey(decode: Callable[[Rows], Decisions], rows: Rows) -> list[Any]:
    decisions = decode(rows)
    some = np.sort(np.random.default_rng(0).choice(rows.count, min(rows.count, _SAMPLE), replace=False))
    return [rows.count, decisions[some], _extremes(decisions), rows.dropped]


def _merge(first: list[Any], second: list[Any]) -> list[Any]:
    sample, (lowest, highest) = first[1] + second[1], np.array([first[2], second[2]]).T
    extremes = np.column_stack([lowest.min(axis=1), highest.max(axis=1)])
    return [
        first[0] + second[0],
        sample[:: len(sample.group) // (2 * _SAMPLE) + 1],
        extremes,
        first[3] + second[3],
    ]


def _follows_rows(rows: Decisions, arms: int) -> bool:
    """Whether the variables predict the arm, as they cannot where it was random."""
    values = np.array(rows.columns[:-1]).T
    values = values - values.mean(axis=0)
    values, sizes = values @ whitening(values.T @ values), np.bincount(rows.group, minlength=arms)
    between = sum((np.bincount(rows.group, own, arms) ** 2 / sizes.clip(1)).sum() for own in values.T)
    return chi2_tail(len(values) * between, (np.count_nonzero(sizes) - 1) * values.shape[1]) < _LOOKS_CHOSEN


def _summed(summed: Callable[..., Any], decode: Callable[[Rows], Decisions], shift: int, rows: Rows) -> Any:
    decisions = decode(rows)
    return summed(replace(decisions, group=decisions.group + shift) if shift else decisions)
