"""What every result has."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd

from selbias.checks import Check
from selbias.intervals import critical_value, rate_interval, tail_of
from selbias.logs.grades import UNBOUNDED
from selbias.logs.visits import DUPLICATES
from selbias.results import schema

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from selbias.report.text import Summary

NO_COVARIANCE = "This result was stored without its covariance. Fit it again"
# A p-value under 1e-100 is given as 0.
_LEAST_LOG_TAIL = -230.0


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Result(ABC):
    """What every fit returns. Its arrays are read-only, and each Series and table is a fresh copy."""

    kind: ClassVar[str]
    estimator: str
    estimand: str
    """One sentence: what these numbers estimate."""
    nobs: int
    """Rows used."""
    caveat: str = ""
    """What is not corrected, if anything. The finding opens with it, and it is shown wherever the bias is."""
    assumes: str = ""
    """What the correction rests on that no check can establish. The finding ends with it."""
    findings: tuple[Check, ...]
    left_out: dict[str, int]
    estimates: np.ndarray
    errors: np.ndarray
    dof: np.ndarray
    baseline: np.ndarray
    bias_errors: np.ndarray
    counts: np.ndarray
    scale: tuple[float, float] = UNBOUNDED
    """The range that no estimate or interval leaves, where outcomes are grades."""
    trials: np.ndarray = field(default_factory=lambda: np.empty(0))
    """Where estimates are rates, how many independent rows each is worth."""
    analysis: dict[str, Any] = field(default_factory=dict)
    """What `analyze` adds: its reasons and, for a bandit log, the `decision_impact`."""

    def __post_init__(self) -> None:
        for value in vars(self).values():
            if isinstance(value, np.ndarray):
                value.setflags(write=False)

    def __getstate__(self) -> dict[str, Any]:
        """Without what is only cached."""
        return {own.name: getattr(self, own.name) for own in fields(self)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.__post_init__()

    @property
    @abstractmethod
    def index(self) -> pd.Index:
        """Items, or pairs of arm and term."""

    @property
    def params(self) -> pd.Series:
        """The corrected estimates."""
        return self._series(self.estimates, "estimate")

    @property
    def std_errors(self) -> pd.Series:
        """Standard errors of `params`."""
        return self._series(self.errors, "std_error")

    @property
    @abstractmethod
    def cov(self) -> pd.DataFrame:
        """The covariance of `params`."""

    @property
    def reasons(self) -> list[str]:
        """After `analyze`, why each better estimator was passed over, and last why this one was taken."""
        return list(self.analysis.get("reasons", ()))

    @property
    def naive(self) -> pd.Series:
        """The uncorrected baseline on the same rows."""
        return self._series(self.baseline, "naive")

    @property
    def bias(self) -> pd.Series:
        """``naive - params``."""
        return self._series(self.baseline - self.estimates, "bias")

    @property
    def bias_std_errors(self) -> pd.Series:
        """Standard errors of `bias`, which allow for the rows that the two estimates share."""
        return self._series(self.bias_errors, "bias_std_error")

    @property
    def dropped(self) -> dict[str, int]:
        """Rows left out, by reason."""
        return dict(self.left_out)

    @property
    def dropped_share(self) -> float:
        """Of the rows, not counting exact duplicates."""
        lost = sum(self.left_out.values()) - self.left_out.get(DUPLICATES, 0)
        return lost / (self.nobs + lost)

    @property
    def checks(self) -> pd.DataFrame:
        """A row a check: name, status, statistic, pvalue and message.

        The status is pass, warn or fail; "untested" where the log could not have failed the check; or
        "info" for a fact that tests nothing.
        """
        return pd.DataFrame(list(self.findings), columns=list(Check._fields))

    def conf_int(self, level: float = 0.95) -> pd.DataFrame:
        """Confidence intervals, in columns ``lower`` and ``upper``."""
        lower, upper = self._interval(level)
        return pd.DataFrame({"lower": lower, "upper": upper}, index=self.index)

    def to_frame(self, level: float = 0.95) -> pd.DataFrame:
        """The table that ``estimates.csv`` holds."""
        lower, upper = self._interval(level)
        columns = {"estimate": self.estimates, "std_error": self.errors, "lower": lower, "upper": upper}
        columns |= {"naive": self.baseline, "bias": self.baseline - self.estimates, "n": self.counts}
        return pd.DataFrame(columns, index=self.index)

    def summary(self) -> "Summary":
        """The finding, the table and the checks: text, and HTML in a notebook."""
        from selbias.report.text import summarise

        return summarise(self)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Naive against corrected estimates, with intervals."""
        from selbias.report.figures import estimates

        return estimates(self, ax=ax)

    def save(self, path: str | os.PathLike) -> None:
        """Write ``result.json``, which `load_result` opens in this and every later release."""
        schema.write(self, path)

    def facts(self) -> dict[str, str]:
        """What else was estimated, in words, for the summary and the report."""
        return {}

    def __repr__(self) -> str:
        return (
            f"<{self.estimator} result: {len(self.estimates):,} estimates from {self.nobs:,} rows; see "
            ".summary()>"
        )

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    def _series(self, values: np.ndarray, name: str) -> pd.Series:
        return pd.Series(values, self.index, name=name, copy=True)

    def _interval(self, level: float) -> tuple[np.ndarray, np.ndarray]:
        down, up = self._margins(tail_of(level), np.arange(len(self.estimates)))
        return (self.estimates - down).clip(self.scale[0]), (self.estimates + up).clip(max=self.scale[1])

    def _margins(self, tail: float, at: np.ndarray) -> np.ndarray:
        """How far the intervals of some estimates reach down, and up."""
        if not len(self.trials):
            return np.tile(critical_value(tail, self.dof[at]) * self.errors[at], (2, 1))
        span = np.ptp(self.scale)
        rates = (self.estimates[at] - self.scale[0]) / span
        return span * np.abs(
            np.array(rate_interval(rates, self.trials[at], tail, self._rows_behind_trials(at))) - rates
        )

    def _rows_behind_trials(self, at: np.ndarray) -> np.ndarray | None:
        return None

    def _reach(self, tail: float, at: np.ndarray) -> np.ndarray:
        """The same in standard errors."""
        errors, plain = self.errors[at], np.full((2, len(at)), critical_value(tail))
        return np.divide(self._margins(tail, at), errors, out=plain, where=(errors > 0) & (errors < np.inf))

    def _differences(self, gaps: np.ndarray, errors: np.ndarray, reach: np.ndarray) -> pd.DataFrame:
        (down, up), span = np.where(errors > 0, reach, 0) * errors, np.ptp(self.scale)
        ends = {"lower": (gaps - down).clip(-span), "upper": (gaps + up).clip(max=span)}
        return pd.DataFrame({"estimate": gaps, "std_error": errors, **ends})

    def _comparison(
        self, gap: float, error: float, reach: Callable[[float], np.ndarray], level: float
    ) -> pd.Series:
        """The p-value is the tail at which the interval touches 0, so the two always agree."""
        from scipy.optimize import bisect

        def overshoot(log_tail: float) -> float:
            return reach(np.exp(log_tail))[int(gap < 0)].item() * error - abs(gap)

        if gap == 0 or error == 0:
            pvalue = float(gap == 0)
        elif overshoot(-1e-9) >= 0 or overshoot(_LEAST_LOG_TAIL) <= 0:
            pvalue = float(overshoot(-1e-9) >= 0)
        else:
            pvalue = float(np.exp(bisect(overshoot, _LEAST_LOG_TAIL, -1e-9, xtol=1e-10)))
        table = self._differences(np.array([gap]), np.array([error]), reach(tail_of(level)))
        return table.assign(pvalue=pvalue).iloc[0].rename("difference")
