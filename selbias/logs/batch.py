"""Decisions as arrays, and the same in order of group, where sums over a group vectorise."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from selbias.compiled import compiled

# A chunk stays in the processor's cache.
_CHUNK = 42_040
_FEW_GROUPS = 6


class Chunk(NamedTuple):
    raw: np.ndarray
    """A column for each decision, in order of group: its variables, its reward and its weight."""
    starts: np.ndarray
    """Where each group starts, and last where they end."""
    order: np.ndarray


@dataclass(frozen=True)
class Batch:
    """`group` is the arm, plus the number of arms if the row was randomized."""

    columns: list[np.ndarray]
    """One for each variable, categories as codes, and last the reward."""
    group: np.ndarray
    weight: np.ndarray | None = None
    cluster: np.ndarray | None = None
    _chunks: dict[int, Chunk] = field(default_factory=dict, init=False)

    def __getitem__(self, rows: np.ndarray | slice) -> "Batch":
        weight, cluster = (None if column is None else column[rows] for column in (self.weight, self.cluster))
        return Batch([column[rows] for column in self.columns], self.group[rows], weight, cluster)

    def chunks(self, groups: int) -> Iterator[Chunk]:
        """A batch that is a single chunk is sorted once, however many passes follow."""
        size = max(_CHUNK, 64 * groups)
        if len(self.group) > size:
            for start in range(0, len(self.group), size):
                yield self[start : start + size]._sorted(groups)
        else:
            if groups not in self._chunks:
                self._chunks[groups] = self._sorted(groups)
            yield self._chunks[groups]

    def _sorted(self, groups: int) -> Chunk:
        if groups <= _FEW_GROUPS:
            members = [(self.group == group).nonzero()[0] for group in range(groups)]
            order, sizes = np.concatenate(members), list(map(len, members))
        else:
            order = self.group.astype(np.int16).argsort(kind="stable")
            sizes = np.bincount(self.group, minlength=groups).tolist()
        raw = np.empty((len(self.columns) + 1, len(order)))
        raw[-1] = 1 if self.weight is None else self.weight.take(order)
        for position, column in enumerate(self.columns):
            _gather(column, order, raw, position)
        return Chunk(raw, np.array([0, *accumulate(sizes)]), order)


@compiled()
def _gather(column: np.ndarray, order: np.ndarray, raw: np.ndarray, position: int) -> None:
    for row in range(len(order)):
        raw[position, row] = column[np.uintp(order[row])]
