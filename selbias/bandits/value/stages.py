"""The log in stages. Whatever is learned for one stage comes from the stages before it.

Learning from all other folds would tie every fold's errors to the others'. Between equal arms that nearly
doubles the variance of a learned policy's value, and no sandwich sees it.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd

from selbias.logs.bandit import BanditLog, Decisions
from selbias.logs.samples import scramble

_STAGES_TO_LEARN, _STAGES_TO_PREDICT = 5, 10
_FEW_REPEATS = 0.01


def staging(log: BanditLog, learns: bool) -> tuple[int, Callable[[Decisions], np.ndarray]]:
    """The number of stages and each row's: by time, by cluster, or at random. One, if any order will do."""
    count = _STAGES_TO_LEARN if learns else _STAGES_TO_PREDICT
    if (timeline := log.timeline) is not None:
        edges = timeline.distribution.knots(count - 1)
        firsts = np.setdiff1d(timeline.period(edges), 0)
        if len(timeline.starts) >= count and len(firsts) > 1:
            return len(firsts) + 1, partial(
                _by_period, firsts.searchsorted(range(len(timeline.starts)), "right")
            )
        if len(edges) > 1:
            return len(edges) + 1, partial(_by_time, edges)
    if log.clusters:
        return count, partial(_by_cluster, count, log.cluster_counts.index(log.clusters))
    return (count, partial(_at_random, count)) if learns else (1, _all_in_one)


def _by_period(stages: np.ndarray, rows: Decisions) -> np.ndarray:
    return stages[rows.period]


def _by_time(edges: np.ndarray, rows: Decisions) -> np.ndarray:
    return edges.searchsorted(rows.columns[-2], side="right")


def _by_cluster(count: int, way: int, rows: Decisions) -> np.ndarray:
    return np.asarray((rows.cluster, rows.other_cluster)[way]) % count


def _all_in_one(rows: Decisions) -> np.ndarray:
    return np.zeros(len(rows.group), np.intp)


def _at_random(count: int, rows: Decisions) -> np.ndarray:
    """By a hash of each row's values and its turn among its copies, so that their order changes nothing."""
    keys = scramble(rows.group) * 1.0
    for column in (*rows.columns, np.asarray(rows.weight)):
        # Text keeps 15 digits of a number, or fewer.
        keys = scramble(keys + scramble(column.astype(np.float32)) / 2**32) + keys / 2**32
    codes, distinct = pd.factorize(keys)
    turns = 0
    if len(distinct) < len(keys):
        turns = pd.Series(codes).groupby(codes).cumcount().to_numpy()
    if len(distinct) < (1 - _FEW_REPEATS) * len(keys):
        # Otherwise a row's first copy would fall in the same stage in every block.
        turns = turns + len(keys) * int(scramble(keys).sum() % 2**20)
    return ((scramble(keys) ^ scramble(turns + keys % 1)) % count).astype(np.intp)
