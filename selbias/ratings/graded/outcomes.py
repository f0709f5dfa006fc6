"""The rows that the graded model reads."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np


class Mixture(NamedTuple):
    """The law of θ: arrays by component and row."""

    weights: np.ndarray
    means: np.ndarray
    variances: np.ndarray


@dataclass(frozen=True)
class Outcomes:
    """Rows in order of item. `grade` counts from 0, and one past the top grade stands for unrated."""

    item: np.ndarray
    grade: np.ndarray
    count: np.ndarray
    tastes: Mixture
    surprise: np.ndarray
    """x, which the score knows of the user."""
    blur: np.ndarray | None = None
    """What each row adds to its item's own parameters."""

    def __getitem__(self, rows: slice | np.ndarray) -> "Outcomes":
        tastes = Mixture(*(part if part.shape[1] == 1 else part[:, rows] for part in self.tastes))
        return Outcomes(
            self.item[rows],
            self.grade[rows],
            self.count[rows],
            tastes,
            self.surprise[rows],
            None if self.blur is None else self.blur[rows],
        )

    def typical(self) -> dict[str, Any]:
        (weights, means, variances), item, count = self.tastes, self.item, self.count
        mean = (weights * means).sum(axis=0)
        centres = np.array([np.bincount(item, count * own) for own in (mean, self.surprise)]) / np.bincount(
            item, count
        )
        variance = np.average((weights * (variances + (means - mean) ** 2)).sum(axis=0), weights=count)
        return {"outcomes": self, "centres": centres, "taste_variance": max(float(variance), 1e-9)}


def firsts_of(item: np.ndarray) -> np.ndarray:
    """Where each item's rows start."""
    return np.flatnonzero(np.diff(item, prepend=-1))
