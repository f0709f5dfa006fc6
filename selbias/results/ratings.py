"""Results by item."""

from dataclasses import dataclass, field
from numbers import Integral
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from scipy import special

from selbias import limits
from selbias.errors import AssumptionError, listing
from selbias.intervals import blend, critical_value, tail_of
from selbias.logs.columns.labels import to_index
from selbias.logs.sources import Log
from selbias.results.base import NO_COVARIANCE, Result
from selbias.results.leaderboard import Evidence, standings
from selbias.results.reweighting import Reweighting
from selbias.results.shared_errors import SharedErrors

# With fewer items, the graded model's prior is so wide that it shrinks next to nothing.
_ITEMS_THAT_SHRINK = 30
# An error variance this share of the items' own moves an estimate as large a share of the way to the others.
_LITTLE_SHRINKAGE = 0.1


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class RatingResult(Result):
    """Item qualities."""

    kind: ClassVar[str] = "rating"
    outcome: ClassVar[str] = "quality"
    items: np.ndarray
    shared: SharedErrors | None
    titles: np.ndarray = field(default_factory=lambda: np.empty(0, object))
    """What to call each item, if `analyze` was given a `label`."""

    @property
    def index(self) -> pd.Index:
        return to_index(self.items.copy(), "item")

    @property
    def cov(self) -> pd.DataFrame:
        """The covariance of `params`. It is kept in a compact form, and written out only here."""
        advice = "Use compare or differences, which need no such table."
        limits.require_within(len(self.items), limits.ITEMS_IN_COV, "items in a covariance table", advice)
        covariance = self._shared.between(slice(None), slice(None))
        np.fill_diagonal(covariance, self.errors**2)
        return pd.DataFrame(covariance, self.index, self.index, copy=False)

    def compare(self, first: Any, second: Any, level: float = 0.95) -> pd.Series:
        """The `first` item less the `second`: estimate, std_error, lower, upper and pvalue."""
        at, base = np.array([self._position(first)]), self._position(second)
        [gap], [error] = self._gaps(at, base)
        return self._comparison(gap, error, lambda tail: self._gap_reach(tail, at, base), level)

    def differences(self, level: float = 0.95, reference: Any = None) -> pd.DataFrame:
        """Each estimate less the mean over the items, or less that of the `reference` item."""
        at, tail = np.arange(len(self.items)), tail_of(level)
        if reference is not None:
            base = self._position(reference)
            return self._differences(*self._gaps(at, base), self._gap_reach(tail, at, base)).set_axis(
                self.index
            )
        variances, errors, own = self.errors**2, self._errors_about_mean()[:-1], self._reach(tail, at)
        with np.errstate(invalid="ignore"):
            typical = np.sqrt((own**2 * variances).sum(axis=1, keepdims=True) / variances.sum())
        reach = blend(own, variances, np.where(np.isnan(typical), own, typical), variances.mean() / len(at))
        return self._differences(self.estimates - self.estimates.mean(), errors, reach).set_axis(self.index)

    def leaderboard(self, top: int = 10, level: float = 0.95) -> pd.DataFrame:
        """Every item, best first, with the winner's luck taken out.

        ``estimate``, ``lower`` and ``upper`` are shrunk toward the other items. ``rank_lower`` and
        ``rank_upper`` bound the item's true place, and ``top_chance`` is its chance of being among the `top`.
        """
        if not isinstance(top, Integral) or top < 1:
            raise ValueError(f"top must be a whole number of at least 1, not {top!r}.")
        table = pd.DataFrame(
            standings(self._evidence(), top, tail_of(level)) | {"n": self.counts}, self.index
        )
        if len(self.titles):
            table["label"] = self.titles
        return table.sort_values("estimate", ascending=False, kind="stable")

    def misjudged(self, false_discovery_rate: float = 0.05) -> pd.DataFrame:
        """The items whose bias differs from the typical item's beyond chance, the most over-rated first.

        ``excess`` is that difference. Of the items listed, about `false_discovery_rate` at most are there by
        chance (Benjamini and Hochberg, 1995). An item whose move is largely shrinkage is never listed.
        """
        tail_of(false_discovery_rate)
        at, bias = np.flatnonzero(self._is_settled), self.baseline - self.estimates
        at = at[(self.bias_errors[at] > 0) & np.isfinite(bias[at])]
        excess = bias[at] - (self._typical_bias(at) if len(at) else 0)
        errors = np.sqrt(self.bias_errors[at] ** 2 + (self.bias_errors[at] ** 2).sum() / max(len(at), 1) ** 2)
        pvalues = 2 * special.stdtr(self.dof[at].clip(1e-9, 1e9), -np.abs(excess) / errors)
        in_order = np.sort(pvalues)
        bar = in_order[in_order <= false_discovery_rate * np.arange(1, len(at) + 1) / len(at)].max(initial=-1)
        table = pd.DataFrame({"excess": excess, "std_error": errors, "pvalue": pvalues}, self.index[at])
        return table[pvalues <= bar].sort_values("excess", ascending=False, kind="stable")

    def rank_movement(self) -> pd.DataFrame:
        """Each item's rank before and after the correction (1 is best), the largest moves first."""
        before, after = (
            values.round(10).rank(ascending=False, method="min") for values in (self.naive, self.params)
        )
        table = (
            pd.DataFrame({"naive_rank": before, "rank": after, "moved": before - after}).dropna().astype(int)
        )
        return table.sort_values("moved", key=abs, ascending=False, kind="stable")

    @property
    def _is_shrunk(self) -> bool:
        """Whether the estimator has already drawn thin items toward the others."""
        return False

    @property
    def _is_settled(self) -> np.ndarray:
        """The items whose `bias` is selection, with next to no shrinkage in it."""
        if not self._is_shrunk:
            return np.ones(len(self.items), bool)
        variances = self._evidence().variances
        return (variances < _LITTLE_SHRINKAGE * (self.estimates.var() + variances.mean())) & (self.counts > 9)

    def _evidence(self) -> Evidence:
        variances, factors = (self.shared or SharedErrors.none(len(self.items))).split(self.errors**2)
        return Evidence(
            self.estimates, variances, factors, self.counts, self.trials, self.scale, self._is_shrunk
        )

    def _typical_bias(self, at: np.ndarray) -> np.ndarray | float:
        return float((self.baseline - self.estimates)[at].mean())

    @property
    def _shared(self) -> SharedErrors:
        if self.shared is None:
            raise ValueError(f"{NO_COVARIANCE} to compare its items.")
        return self.shared

    def _position(self, item: Any) -> int:
        [position] = self.index.get_indexer(to_index(np.fromiter([item], object)))
        if position < 0:
            raise ValueError(f"There is no item {item!r}. The items are {listing(self.items.tolist())}.")
        return int(position)

    def _errors_about_mean(self) -> np.ndarray:
        """Of each estimate less the mean over the items, and last of that mean."""
        with_mean = (self.errors**2 + self._shared.sums()) / len(self.items)
        with np.errstate(invalid="ignore"):
            return _root(np.append(self.errors**2 - 2 * with_mean, 0) + with_mean.mean())

    def _gaps(self, at: np.ndarray, base: int) -> tuple[np.ndarray, np.ndarray]:
        variances = self.errors[at] ** 2 + self.errors[base] ** 2 - 2 * self._shared.between(at, base)
        return self.estimates[at] - self.estimates[base], _root(np.where(at == base, 0, variances))

    def _gap_reach(self, tail: float, at: np.ndarray, base: int) -> np.ndarray:
        of_base = self._reach(tail, np.array([base]))
        return blend(self._reach(tail, at), self.errors[at] ** 2, of_base, self.errors[base] ** 2)


def by_grade(rates: dict[float, float]) -> pd.Series:
    return pd.Series(rates, name="response_rate", dtype=float).rename_axis("rating")


def in_words(rates: dict[float, float]) -> dict[str, str]:
    return (
        {"Who rates": ", ".join(f"{rate:.0%} at {grade:g}" for grade, rate in rates.items())} if rates else {}
    )


def _root(variances: np.ndarray) -> np.ndarray:
    return np.sqrt(np.where(np.isnan(variances), np.inf, variances).clip(0))


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class BernoulliResult(RatingResult):
    """Item qualities under like-or-not tastes."""

    kind: ClassVar[str] = "bernoulli"
    p_values: np.ndarray
    p_errors: np.ndarray
    p_by_item: bool
    bonus: float
    """What liking an item adds to its rating, as set or as estimated."""
    rank_counts: np.ndarray
    fitted_rank_counts: np.ndarray

    @property
    def _is_shrunk(self) -> bool:
        return len(self.trials) >= _ITEMS_THAT_SHRINK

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

    kind: ClassVar[str] = "crossed"
    has_level: bool
    """Whether randomized ratings fix the level that all items share."""
    variances: dict[str, float]
    coefficients: dict[str, float]
    reweighting: Reweighting | None = None

    def weights(self, log: Log) -> pd.Series:
        """Weights that make the self-selected rows of `log` stand for randomly assigned ones. They average 1.

        They go by the rating and the item's popularity. Randomized rows get 1, and incomplete ones 0.
        """
        if not self.has_level:
            raise AssumptionError(
                "Weights take some randomly assigned ratings. Mark them with randomized, and fit again."
            )
        if self.reweighting is None:
            raise ValueError(
                "This result has no weights: all its ratings were random, or it was stored without them."
            )
        return self.reweighting.weights(log, self.items)

    @property
    def _is_shrunk(self) -> bool:
        return True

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

    kind: ClassVar[str] = "choice"
    family: str
    """The family of tastes in use: "gumbel" or "normal"."""
    slope: float
    """Rating points per unit of taste."""
    family_doubt: float
    """The part of every standard error that stands for doubt about the family."""
    choice_coefficients: dict[str, float]
    log_likelihoods: dict[str, float]
    """The choice log-likelihood of each family."""
    like_or_not_gain: float
    """How much better like-or-not tastes would fit, in log-likelihood. Below 0 they fit worse."""
    response: dict[float, float]
    stored_errors: np.ndarray = field(default_factory=lambda: np.empty(0))
    """Those about the mean, if a file gave them in place of a covariance."""

    @property
    def _is_shrunk(self) -> bool:
        return len(self.trials) >= _ITEMS_THAT_SHRINK

    @property
    def choice_params(self) -> pd.Series:
        """How the score and the other columns move the choice, per unit of each column."""
        return pd.Series(self.choice_coefficients, name="estimate")

    @property
    def response_rates(self) -> pd.Series:
        """The chance that a choice of a typical item is rated, by grade. Empty unless it was estimated."""
        return by_grade(self.response)

    def level(self, level: float = 0.95) -> pd.Series:
        """The mean quality over the items, which is what a wrong family of tastes gets wrong."""
        mean, error = self.estimates.mean(), self._errors_about_mean()[-1]
        margin = float(critical_value(tail_of(level))) * error
        figures = {
            "estimate": mean,
            "std_error": error,
            "lower": max(mean - margin, self.scale[0]),
            "upper": min(mean + margin, self.scale[1]),
        }
        return pd.Series(figures, name="level")

    def _errors_about_mean(self) -> np.ndarray:
        return self.stored_errors if len(self.stored_errors) else super()._errors_about_mean()

    def facts(self) -> dict[str, str]:
        level, typical = self.level(), self.differences()["std_error"].median()
        return {
            "Tastes": f"{self.family}, worth {self.slope:.3g} rating points a unit",
            "Mean quality": (
                f"{level['estimate']:.3g} (95% interval {level['lower']:.3g} to {level['upper']:.3g})"
            ),
            "Typical standard error of a difference from the mean": f"{typical:.2g}",
            **in_words(self.response),
        }
