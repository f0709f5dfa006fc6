"""Whether outcomes are grades, such as stars, thumbs or clicks, and on what scale."""

import math
from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from selbias.compiled import compiled
from selbias.logs.columns import Field, codes
from selbias.logs.sums import frozen

# 0 to 10 in halves. Grades are multiples of a twentieth, and at most 100 in size.
_MOST_GRADES = 21
_PARTS, _LARGEST = 20, 100
# With fewer outcomes, the ends of the scale may not have turned up.
_ROWS_THAT_SHOW_THE_SCALE = 100
UNBOUNDED = (-math.inf, math.inf)


@dataclass(frozen=True)
class Grades:
    """The values that a column takes, or None if it is not graded. Adds up over blocks of rows."""

    values: frozenset[float] | None
    rows: int
    counts: Counter[float] = field(default_factory=Counter)
    """Of each grade, or else of the values that could be codes."""

    @classmethod
    def of(cls, column: np.ndarray) -> "Grades":
        seen = np.zeros(2 * _PARTS * _LARGEST + 1, dtype=np.intp)
        if not _count(frozen(column.astype(float, copy=False)), seen):
            return cls(None, len(column), codes.landmarks(column))
        places = np.flatnonzero(seen)
        values = (places - _PARTS * _LARGEST) / _PARTS
        counts = Counter(dict(zip(values.tolist(), seen[places].tolist(), strict=True)))
        return cls(_if_few(counts), len(column), counts)

    def __add__(self, other: "Grades") -> "Grades":
        counts = self.counts + other.counts
        return Grades(
            None if None in (self.values, other.values) else _if_few(counts), self.rows + other.rows, counts
        )

    def without_codes(self, rating: Field) -> "Grades":
        """These grades, unless one looks like a code for "not rated"."""
        codes.refuse_codes(rating, self.counts, self.rows, self.values is not None)
        return self

    @property
    def step(self) -> float:
        """The smallest gap between grades, or 0 if there are no grades."""
        if self.values is None:
            return 0.0
        return float(np.diff(sorted(self.values)).min()) if len(self.values) > 1 else 1.0

    @property
    def scale(self) -> tuple[float, float]:
        """The lowest and the highest grade that could have been given."""
        if self.values is None:
            return UNBOUNDED
        for thumbs in ((0.0, 1.0), (-1.0, 1.0)):
            if self.values <= set(thumbs):
                return thumbs
        if self.rows < _ROWS_THAT_SHOW_THE_SCALE:
            return UNBOUNDED
        # People who rate what they chose may never use the lowest grades.
        lowest, highest = min(self.values), max(self.values)
        return min(lowest, 1.0 if highest > 1 else 0.0), highest

    @property
    def is_binary(self) -> bool:
        return self.values is not None and self.values <= set(self.scale)


def _if_few(counts: Counter[float]) -> frozenset[float] | None:
    return frozenset(counts) if len(counts) <= _MOST_GRADES else None


def onto(scale: tuple[float, float], means: np.ndarray) -> np.ndarray:
    """Means of grades, without the rounding error that would leave a rate of 0 at 1e-18 or below 0."""
    return means if scale == UNBOUNDED else means.round(14).clip(*scale) + 0.0


@compiled()
def _count(column: np.ndarray, seen: np.ndarray) -> bool:
    """Count each value at its place on the grid, and stop at the first that has none."""
    for value in column:
        place = np.rint(value * _PARTS)
        if not (abs(value) <= _LARGEST and abs(value * _PARTS - place) < 1e-4):
            return False
        seen[np.uintp(place + _PARTS * _LARGEST)] += 1
    return True
