"""Counts, means and centred products by group, which stay exact for values far from zero.

A group's moments are one square matrix: the count at [0, 0], the columns' means in the rest of row and
column 0, and elsewhere the sums of products about those means.
"""

import numpy as np

from selbias.compiled import compiled
from selbias.summaries import Tally, frozen


class MomentTally(Tally):
    """Moments by key."""

    @staticmethod
    def _add_into(sums: np.ndarray, targets: np.ndarray, added: np.ndarray) -> None:
        by_key = (-1, int(np.prod(sums.shape[1:-2])), *sums.shape[-2:])
        _pool_into(sums.reshape(by_key), targets, added.reshape(by_key))


def group_moments(codes: np.ndarray, groups: int, *columns: np.ndarray) -> np.ndarray:
    moments = np.zeros((groups, len(columns) + 1, len(columns) + 1))
    numbers = tuple(frozen(column.astype(float, copy=False)) for column in columns)
    _add_rows(frozen(codes.astype(np.intp, copy=False)), numbers, moments)
    return moments


def pooled(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The moments of each group's rows in `first` and in `second` together."""
    moments = first.copy()
    MomentTally._add_into(moments, np.arange(len(moments)), np.ascontiguousarray(second))
    return moments


@compiled()
def _add_rows(codes: np.ndarray, columns: tuple[np.ndarray, ...], moments: np.ndarray) -> None:
    """Sum about each group's first row, which row 0 holds meanwhile, and then move to its mean."""
    # A tuple's length is known when this is compiled, so the inner loops unroll.
    for row in range(len(codes)):
        group = np.uintp(codes[row])
        if moments[group, 0, 0] == 0:
            for i in range(len(columns)):
                moments[group, 0, i + 1] = columns[i][row]
        moments[group, 0, 0] += 1
        for i in range(len(columns)):
            value = columns[i][row] - moments[group, 0, i + 1]
            moments[group, i + 1, 0] += value
            for j in range(i + 1):
                moments[group, i + 1, j + 1] += value * (columns[j][row] - moments[group, 0, j + 1])
    for own in moments:
        count = max(own[0, 0], 1)
        for i in range(len(own) - 1, 0, -1):
            for j in range(1, i + 1):
                own[i, j] = own[j, i] = own[i, j] - own[i, 0] * own[j, 0] / count
            own[i, 0] = own[0, i] = own[0, i] + own[i, 0] / count


@compiled()
def _pool_into(moments: np.ndarray, targets: np.ndarray, added: np.ndarray) -> None:
    """Chan, Golub and LeVeque's update."""
    size = moments.shape[-1]
    for row, target in enumerate(targets):
        for cell in range(moments.shape[1]):
            own, other = moments[target, cell], added[row, cell]
            share = other[0, 0] / max(own[0, 0] + other[0, 0], 1)
            for i in range(1, size):
                for j in range(1, size):
                    between = (other[0, i] - own[0, i]) * (other[0, j] - own[0, j])
                    own[i, j] += other[i, j] + own[0, 0] * share * between
            for i in range(1, size):
                own[i, 0] = own[0, i] = own[0, i] + share * (other[0, i] - own[0, i])
            own[0, 0] += other[0, 0]
