"""The result of `policy_value`."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import pandas as pd

from selbias.bandits.result import BanditResult
from selbias.checks import Check

if TYPE_CHECKING:
    from selbias.report.text import Summary

_FIGURES = ["estimate", "std_error", "lower", "upper"]


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class PolicyValue:
    """A policy's mean reward per decision, and its gain over the policy that made the log."""

    figures: tuple[tuple[float, ...], tuple[float, ...]]
    level: float
    logged: float
    """The mean reward that the same rows really got."""
    nobs: int
    """Rows on which the policy was judged."""
    effective_rows: float
    """How many rows of the policy's own they are worth."""
    dropped: dict[str, int]
    """Rows left out, by reason."""
    caveat: str
    findings: tuple[Check, ...]
    learned: tuple[BanditResult, ...]
    """For an estimator, its fit to the rows before each stretch of the log on which it was judged."""

    @property
    def value(self) -> pd.Series:
        """estimate, std_error, lower and upper."""
        return pd.Series(self.figures[0], _FIGURES, name="value")

    @property
    def gain(self) -> pd.Series:
        """The same for `value` less `logged`."""
        return pd.Series(self.figures[1], _FIGURES, name="gain")

    @property
    def checks(self) -> pd.DataFrame:
        """As on any result."""
        return pd.DataFrame(list(self.findings), columns=list(Check._fields))

    def summary(self) -> "Summary":
        """The finding, the figures and the checks: text, and HTML in a notebook."""
        from selbias.report.text import summarise_value

        return summarise_value(self)

    def __repr__(self) -> str:
        return f"<Policy value {self.figures[0][0]:.4g}, from {self.nobs:,} rows; see .summary()>"

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()
