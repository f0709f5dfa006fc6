"""The columns that the second stage makes of each surprise r: its spline, and those that test it."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import linalg, special

from selbias.bandits.control.first_stage import DERIVED
from selbias.bandits.iv.basis import Atom
from selbias.bandits.iv.design import Model
from selbias.logs.bandit import BanditLog, Decisions

# The histogram of r is over r / (1 + |r|).
_BINS = 400
_ROWS_PAST_A_KNOT = 60
_SHAPE_CUTS = np.array([0.01, 0.12, 0.5, 0.88, 0.99])
Column = tuple[Atom, ...]


@dataclass(frozen=True)
class Controls:
    start: int
    """Among the raw columns, of those of the first stage. The mark of exploration follows them."""
    knots: list[np.ndarray]
    ramps: list[Column]
    shapes: np.ndarray
    """Mixes of the `ramps` whose means a small error in r's mean or spread does not move."""

    @classmethod
    def of(cls, log: BanditLog, model: Model) -> "Controls":
        # Even on a normal scale, since a long tail needs knots where rows are few.
        reach = special.ndtri(np.clip(_ROWS_PAST_A_KNOT / log.nobs, 0.001, 0.4))
        shares = special.ndtr(np.linspace(reach, -reach, int(np.clip(1.2 * log.nobs**0.2, 2, 11))))
        knots, shapes, ramps = [], [], list[Column]()
        for column in range(model.raw_columns, model.raw_columns + len(model.endog)):
            histogram = log.reduce(partial(_Histogram.of, column), "Placing knots")
            edges, *below = histogram.cuts(_SHAPE_CUTS)
            knots.append(histogram.cuts(shares)[0])
            ramps += [(Atom(column, low, high, 0.0),) for low, high in zip(edges, edges[1:], strict=False)]
            shapes.append(linalg.null_space(np.diff(below)))
        return cls(model.raw_columns, knots, ramps, linalg.block_diag(*shapes))

    @property
    def splines(self) -> list[Column]:
        """r, r² and each (r − knot)₊², for one covariate after another."""
        columns: list[Column] = []
        for column, knots in enumerate(self.knots, self.start):
            plain = Atom(column, -np.inf, np.inf, 0.0)
            columns += [
                (plain,),
                (plain, plain),
                *((Atom(column, knot, np.inf, knot),) * 2 for knot in knots),
            ]
        return columns

    @property
    def firsts(self) -> np.ndarray:
        """Where each covariate's `splines` start."""
        return np.cumsum([0, *(2 + len(own) for own in self.knots[:-1])])

    @property
    def carried(self) -> list[Column]:
        """Each η, |η| − σ and η b′π; the `ramps`; and the mark of exploration."""
        raw = range(self.start + len(self.knots), self.start + DERIVED * len(self.knots) + 1)
        *derived, mark = ((Atom(column, -np.inf, np.inf, 0.0),) for column in raw)
        return [*derived, *self.ramps, mark]

    def rise(self, position: int, slopes: np.ndarray, r: np.ndarray) -> np.ndarray:
        """g′(r) for one covariate, from the `slopes` on all `splines`."""
        linear, square, *bends = np.split(slopes, self.firsts[1:])[position]
        bent = sum(own * (r - knot).clip(0) for own, knot in zip(bends, self.knots[position], strict=True))
        return linear + 2 * (square * r + bent)


@dataclass(frozen=True)
class _Histogram:
    """Of one covariate's r. Its bins are fixed, so row order and rounding move nothing."""

    counts: np.ndarray
    sums: np.ndarray

    @classmethod
    def of(cls, column: int, rows: Decisions) -> "_Histogram":
        values = rows.columns[column]
        bins = ((values / (1 + np.abs(values)) + 1) * (_BINS / 2)).astype(np.intp).clip(max=_BINS - 1)
        return cls(np.bincount(bins, None, _BINS), np.bincount(bins, values, _BINS))

    def __add__(self, other: "_Histogram") -> "_Histogram":
        return _Histogram(self.counts + other.counts, self.sums + other.sums)

    def cuts(self, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The edges of bins near these quantiles; and the count and the sum of r below each."""
        below = self.counts.cumsum()
        bins = np.unique(below.searchsorted(shares * below[-1]).clip(max=_BINS - 2))
        squeezed = 2 * (bins + 1) / _BINS - 1
        return squeezed / (1 - np.abs(squeezed)), below[bins], self.sums.cumsum()[bins]
