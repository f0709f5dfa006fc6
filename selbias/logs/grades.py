"""Whether outcomes are grades, such as stars, thumbs or clicks, and on what scale."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from selbias.compiled import compiled
from selbias.errors import LogError, require_one_of
from selbias.logs.columns import Field, Labels, codes
from selbias.logs.columns.labels import to_index
from selbias.logs.sums import Tally, frozen

# 0 to 10 in halves. Grades are multiples of a twentieth, and at most 100 in size.
_MOST_GRADES = 21
_PARTS, _LARGEST = 20, 100
# With fewer outcomes, the ends of the scale may not have turned up.
_ROWS_THAT_SHOW_THE_SCALE = 100
_THUMBS = (0.0, 1.0), (-1.0, 1.0)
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
        return self.known_scale if self._thumbs or self.rows >= _ROWS_THAT_SHOW_THE_SCALE else UNBOUNDED

    @property
    def known_scale(self) -> tuple[float, float]:
        """The same however few the rows, for a model that takes them as grades."""
        if self.values is None:
            return UNBOUNDED
        if thumbs := self._thumbs:
            return thumbs
        # People who rate what they chose may never use the lowest grades.
        lowest, highest = min(self.values), max(self.values)
        return min(lowest, 1.0 if highest > 1 else 0.0), highest

    @property
    def _thumbs(self) -> tuple[float, float] | None:
        return next((ends for ends in _THUMBS if self.values is not None and self.values <= set(ends)), None)

    def are_modelled(self, setting: str) -> bool:
        """Whether a debiaser with this `scale` setting takes the ratings as grades."""
        require_one_of("scale", setting, ("auto", "graded", "continuous"))
        has_grades = self.values is not None and len(self.values) > 1
        if setting == "graded" and not has_grades:
            raise LogError(
                f'scale="graded" needs ratings that take 2 to {_MOST_GRADES} values, in steps of 0.05.'
            )
        return has_grades and (setting == "graded" or (setting == "auto" and self.scale != UNBOUNDED))

    @property
    def is_binary(self) -> bool:
        return self.values is not None and self.values <= set(self.scale)


def _if_few(counts: Counter[float]) -> frozenset[float] | None:
    return frozenset(counts) if len(counts) <= _MOST_GRADES else None


def midpoints(grades: np.ndarray) -> np.ndarray:
    return (grades[1:] + grades[:-1]) / 2


def nearest(grades: np.ndarray, ratings: np.ndarray) -> np.ndarray:
    """Each rating's position among the `grades`, and one past the last where there is none."""
    return np.where(np.isnan(ratings), len(grades), midpoints(grades).searchsorted(ratings))


def count_grades(item: Labels, cell: np.ndarray | int, cells: int, ratings: np.ndarray) -> dict[float, Tally]:
    """For each grade, its ratings by item and by some `cell` within it. Nothing unless they are grades."""
    values = Grades.of(ratings).values
    if not values:
        return {}
    grades = np.array(sorted(values))
    # Looking a rating's place on the grid up is several times quicker than searching for it.
    on_grid = nearest(grades, np.arange(-_PARTS * _LARGEST, _PARTS * _LARGEST + 1) / _PARTS)
    places = on_grid.take((ratings * _PARTS + (_PARTS * _LARGEST + 0.5)).astype(np.intp))
    places += (item.codes * cells + cell) * len(grades)
    counts = np.bincount(places, minlength=len(item.values) * cells * len(grades)).reshape(
        -1, cells, len(grades)
    )
    return {
        grade: Tally(item.values, counts[..., position]) for position, grade in enumerate(grades.tolist())
    }


def grade_table(counts: Mapping[float, Tally], items: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The grades, and their counts by item, cell and grade."""
    grades, index = sorted(counts), to_index(items)
    table = np.zeros((len(items), counts[grades[0]].sums.shape[1], len(grades)))
    for position, grade in enumerate(grades):
        table[index.get_indexer(to_index(counts[grade].keys)), :, position] = counts[grade].sums
    return np.array(grades), table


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
