"""A log's time, as periods that may share a shock and as the pieces of a slow drift."""

from dataclasses import dataclass

import numpy as np

from selbias.logs.samples import Distribution

_DAY = 86_400
# Numbers in this range, times a power of 1,000, are Unix times: from 1979 to 2096.
_UNIX = 3e8, 4e9
_MOST_LABELLED, _MOST_DAYS, _STRETCHES = 400, 1500, 20
_ROWS_IN_A_PERIOD, _ROWS_IN_A_PIECE = 5, 50
_PERIODS_IN_A_PIECE, _MOST_PIECES = 5, 6


@dataclass(frozen=True)
class Timeline:
    starts: np.ndarray
    """Of the periods. Earlier times belong to the first."""
    unit: str
    """What a period is, in the plural."""
    pieces: np.ndarray
    """Rows of (low, high, centre). The drift is a sum of terms ``clip(time, low, high) − centre``."""
    distribution: Distribution

    @classmethod
    def of(cls, distribution: Distribution, rows: int) -> "Timeline":
        times, counts = distribution.counts.keys, distribution.counts.sums
        starts, unit, most = np.sort(times), "periods", _MOST_LABELLED
        for second in 1000.0 ** np.arange(4):
            if _UNIX[0] < np.median(times) / second < _UNIX[1]:
                starts, unit, most = np.unique(times // (_DAY * second)) * _DAY * second, "days", _MOST_DAYS
        if len(starts) > min(most, rows / _ROWS_IN_A_PERIOD):
            stretches = min(_STRETCHES, max(rows // _ROWS_IN_A_PERIOD, 1))
            starts, unit = np.append(times.min(), distribution.knots(stretches - 1)), "periods"

        # Each piece takes a degree of freedom from the shocks, unless the periods are too few to show any.
        count = 3 if len(starts) < _PERIODS_IN_A_PIECE else len(starts) // _PERIODS_IN_A_PIECE
        count = min(count, _MOST_PIECES, rows // _ROWS_IN_A_PIECE)
        ends = np.unique([times.min(), *distribution.knots(count - 1), times.max()])[: count + 1]
        centres = counts @ times[:, None].clip(ends[:-1], ends[1:]) / counts.sum()
        return cls(starts, unit, np.column_stack([ends[:-1], ends[1:], centres]), distribution)

    def period(self, times: np.ndarray) -> np.ndarray:
        return self.starts[1:].searchsorted(times, side="right")

    @property
    def trend(self) -> np.ndarray:
        """A constant and the drift's terms, by period."""
        low, high, _ = self.pieces.T
        pieces = (self.starts[:, None].clip(low, high) - low) / (high - low)
        return np.column_stack([np.ones(len(self.starts)), pieces])
