"""Counts, means and centred products by group, which stay exact for values far from zero.

A group's moments are one square matrix: the count at [0, 0], the columns' means in the rest of row and
column 0, and elsewhere the sums of products about those means.
"""

import numpy as np

from selbias.compiled import compiled
from selbias.logs.sums import Tally, frozen


class MomentTally(Tally):
    """Moments by key."""

    @staticmethod
    def _combine(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return pooled(first, second)


def group_moments(codes: np.ndarray, groups: int, *columns: np.ndarray) -> np.ndarray:
    moments = np.zeros((groups, len(columns) + 1, len(columns) + 1))
    numbers = tuple(frozen(column.astype(float, copy=False)) for column in columns)
    _add_rows(frozen(codes.astype(np.intp, copy=False)), numbers, moments)
    return moments


def pooled(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The moments of both sets of rows together, by Chan, Golub and LeVeque's update."""
    moments = first + second
    share = second[..., 0, :1] / np.maximum(moments[..., 0, :1], 1)
    gaps = second[..., 0, 1:] - first[..., 0, 1:]
    moments[..., 1:, 1:] += (first[..., 0, :1] * share * gaps)[..., None] * gaps[..., None, :]
    moments[..., 0, 1:] = moments[..., 1:, 0] = first[..., 0, 1:] + share * gaps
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
