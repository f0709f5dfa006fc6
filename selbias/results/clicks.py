"""The result of taking position out of click rates."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from selbias.intervals import critical_value, tail_of
from selbias.logs.columns import Field
from selbias.logs.rows import Rows
from selbias.logs.sources import Log, Source
from selbias.logs.sources.source import Block
from selbias.results.ratings import RatingResult
from selbias.results.reweighting import by_row


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ClickResult(RatingResult):
    """Each item's click rate if it were shown first."""

    kind: ClassVar[str] = "clicks"
    outcome: ClassVar[str] = "click rate"
    positions: np.ndarray
    log_examination: np.ndarray
    log_examination_errors: np.ndarray
    columns: dict[str, Any]

    @property
    def examination(self) -> pd.DataFrame:
        """By position, the chance of being looked at over that at the top: estimate, and its 95% interval."""
        margins = critical_value(tail_of(0.95), self.dof[0]) * self.log_examination_errors
        table = np.exp(self.log_examination[:, None] + np.outer(margins, [0, -1, 1]))
        positions = self.positions if (self.positions % 1).any() else self.positions.astype(np.int64)
        return pd.DataFrame(
            table, pd.Index(positions, name="position", copy=True), ["estimate", "lower", "upper"]
        )

    def weights(self, log: Log) -> pd.Series:
        """For each row of `log`, 1 / examination: what a click there counts for in training a ranker.

        A row with no position gets 0.
        """

        def fields(source: Source) -> dict[str, Field]:
            return {"position": source.field(self.columns["position"], "position", "number")}

        def weigh(block: Block, rows: Rows) -> np.ndarray:
            position, (top, last) = rows.numbers["position"], self.positions[[0, -1]]
            if (beyond := (position < top) | (position > last)).any():
                problem = f"holds a position that the fit never saw (it knows {top:g} to {last:g})"
                block.reject(block.frame.columns[0], rows.positions(beyond), problem)
            return np.exp(-np.interp(position, self.positions, self.log_examination))

        return by_row(log, fields, weigh)

    def _typical_bias(self, at: np.ndarray) -> np.ndarray:
        """Position takes a share of an item's clicks, not a number of them."""
        return self.estimates[at] * (self.baseline[at].sum() / self.estimates[at].sum() - 1)

    def facts(self) -> dict[str, str]:
        curve = self.examination["estimate"]
        shown = curve.iloc[np.unique(np.geomspace(1, len(curve), 6).round().astype(int)) - 1]
        return {"Examination": ", ".join(f"{value:.0%} at {place:g}" for place, value in shown.items())}
