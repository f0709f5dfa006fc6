"""Results: small, frozen and picklable, and spelled as in linearmodels."""

import os
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from selbias.checks import Check
from selbias.intervals import critical_value, rate_interval
from selbias.logs.columns.labels import to_index
from selbias.logs.grades import UNBOUNDED

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from selbias.report.text import Summary


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Result(ABC):
    """What every fit returns. Its arrays are read-only, and each Series and table is a fresh copy."""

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

    def __post_init__(self) -> None:
        for value in vars(self).values():
            if isinstance(value, np.ndarray):
                value.setflags(write=False)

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
        from selbias.result_file import save_result

        save_result(self, path)

    def facts(self) -> dict[str, str]:
        """What else was estimated, in words, for the summary and the report."""
        return {}

    def __repr__(self) -> str:
        return (
            f"<{self.estimator} result: {len(self.estimates):,} estimates "
            f"from {self.nobs:,} rows; see .summary()>"
        )

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    def _series(self, values: np.ndarray, name: str) -> pd.Series:
        return pd.Series(values, self.index, name=name, copy=True)

    def _interval(self, level: float) -> tuple[np.ndarray, np.ndarray]:
        margin, (lowest, highest) = critical_value(level, self.dof) * self.errors, self.scale
        if len(self.trials):
            rates = (self.estimates - lowest) / (highest - lowest)
            lower, upper = rate_interval(rates, self.trials, level)
            return lowest + (highest - lowest) * lower, lowest + (highest - lowest) * upper
        return (self.estimates - margin).clip(lowest), (self.estimates + margin).clip(max=highest)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class RatingResult(Result):
    """Item qualities."""

    items: np.ndarray

    @property
    def index(self) -> pd.Index:
        return to_index(self.items.copy(), "item")

    def rank_movement(self) -> pd.DataFrame:
        """Each item's rank before and after the correction (1 is best), the largest moves first."""
        before, after = (
            values.round(10).rank(ascending=False, method="min") for values in (self.naive, self.params)
        )
        table = (
            pd.DataFrame({"naive_rank": before, "rank": after, "moved": before - after}).dropna().astype(int)
        )
        return table.sort_values("moved", key=abs, ascending=False, kind="stable")


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class BernoulliResult(RatingResult):
    """Item qualities under like-or-not tastes."""

    p_values: np.ndarray
    p_errors: np.ndarray
    p_by_item: bool
    bonus: float
    """What liking an item adds to its rating, as set or as estimated."""
    rank_counts: np.ndarray
    fitted_rank_counts: np.ndarray

    @property
    def p(self) -> float | pd.Series:
        """The chance that a user likes an item: a number, or a Series under ``p="item"``."""
        return self._series(self.p_values, "p") if self.p_by_item else float(self.p_values[0])

    @property
    def p_std_error(self) -> float | pd.Series:
        """Standard error of `p`."""
        return self._series(self.p_errors, "p_std_error") if self.p_by_item else float(self.p_errors[0])

    def facts(self) -> dict[str, str]:
        p = f"{self.p_values[0]:.4g} (standard error {self.p_errors[0]:.2g})"
        if self.p_by_item:
            p = f"{self.p_values.min():.3g} to {self.p_values.max():.3g}, by item"
        return {"Chance of liking an item": p, "Rating bonus for a liked item": f"{self.bonus:.3g}"}


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class CrossedEffectsResult(RatingResult):
    """Item qualities from crossed user and item effects."""

    variances: dict[str, float]
    coefficients: dict[str, float]

    @property
    def variance_components(self) -> pd.Series:
        """Variances of the ``user`` effects, the ``item`` effects and the ``residual``."""
        return pd.Series(self.variances, name="variance")

    @property
    def fixed_effects(self) -> pd.Series:
        """The mean, and the coefficients of popularity, features and self-selection."""
        return pd.Series(self.coefficients, name="estimate")

    def facts(self) -> dict[str, str]:
        return {"Variances": ", ".join(f"{name} {value:.3g}" for name, value in self.variances.items())}


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ChoiceResult(RatingResult):
    """Item qualities under continuous tastes, with their level and their differences apart."""

    family: str
    """The family of tastes in use: "gumbel" or "normal"."""
    slope: float
    """Rating points per unit of taste."""
    level_error: float
    family_doubt: float
    """The part of every standard error that stands for doubt about the family."""
    difference_errors: np.ndarray
    difference_covariance: np.ndarray
    choice_coefficients: dict[str, float]
    log_likelihoods: dict[str, float]
    """The choice log-likelihood of each family."""

    @property
    def choice_params(self) -> pd.Series:
        """How the score and the other columns move the choice, per unit of each column."""
        return pd.Series(self.choice_coefficients, name="estimate")

    def level(self, level: float = 0.95) -> pd.Series:
        """The mean quality over the items, which is what a wrong family of tastes gets wrong."""
        return (
            _with_interval(self.estimates.mean(keepdims=True), self.level_error, level)
            .iloc[0]
            .rename("level")
        )

    def differences(self, level: float = 0.95, reference: object = None) -> pd.DataFrame:
        """Each quality less the mean quality, or less that of the `reference` item."""
        if reference is None:
            gaps, errors, dof = self.estimates - self.estimates.mean(), self.difference_errors, self.dof
        else:
            base = self.index.get_loc(reference)
            # Large catalogues keep no covariance: two of their items share too few visits for it to count.
            shared = self.difference_covariance[base] if self.difference_covariance.size else 0.0
            variances = self.difference_errors**2 + self.difference_errors[base] ** 2 - 2 * shared
            variances[base] = 0
            gaps, errors = self.estimates - self.estimates[base], np.sqrt(variances.clip(0))
            dof = np.minimum(self.dof, self.dof[base])
        return _with_interval(gaps, errors, level, dof).set_axis(self.index)

    def facts(self) -> dict[str, str]:
        level = self.level()
        return {
            "Tastes": f"{self.family}, worth {self.slope:.3g} rating points a unit",
            "Mean quality": (
                f"{level['estimate']:.3g} (95% interval {level['lower']:.3g} to {level['upper']:.3g})"
            ),
            (
                "Typical standard error of a difference from the mean"
            ): f"{np.median(self.difference_errors):.2g}",
        }


def _with_interval(
    estimates: np.ndarray, errors: np.ndarray | float, level: float, dof: np.ndarray | float = np.inf
) -> pd.DataFrame:
    margin = critical_value(level, dof) * errors
    return pd.DataFrame(
        {"estimate": estimates, "std_error": errors, "lower": estimates - margin, "upper": estimates + margin}
    )
