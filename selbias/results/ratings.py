"""Results by item."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, lru_cache, partial
from numbers import Integral
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from scipy import special

from selbias import limits
from selbias.errors import listing
from selbias.intervals import blend, tail_of
from selbias.logs.columns.labels import to_index
from selbias.results.base import NO_COVARIANCE, Result
from selbias.results.leaderboard import Evidence, standings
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
    has_graded_prior: ClassVar[bool] = False
    """Whether the estimator fits grades by the graded model, which gives items a prior."""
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
        table = pd.DataFrame(self._standings(top, tail_of(level)) | {"n": self.counts}, self.index)
        if len(self.titles):
            table["label"] = self.titles
        return table.sort_values("estimate", ascending=False, kind="stable")

    def misjudged(self, false_discovery_rate: float = 0.05) -> pd.DataFrame:
        """The items whose bias differs from the typical item's beyond chance, the most over-rated first.

        ``excess`` is that difference. Of the items listed, about `false_discovery_rate` at most are there by
        chance (Benjamini and Hochberg, 1995). An item whose move is largely shrinkage is never listed.
        """
        if not 0 < false_discovery_rate < 1:
            raise ValueError(f"false_discovery_rate must lie between 0 and 1, not {false_discovery_rate!r}.")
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
        return self.has_graded_prior and len(self.trials) >= _ITEMS_THAT_SHRINK

    @property
    def _is_settled(self) -> np.ndarray:
        """The items whose `bias` is selection, with next to no shrinkage in it."""
        if not self._is_shrunk:
            return np.ones(len(self.items), bool)
        variances = self._evidence.variances
        return (variances < _LITTLE_SHRINKAGE * (self.estimates.var() + variances.mean())) & (self.counts > 9)

    @cached_property
    def _evidence(self) -> Evidence:
        variances, factors = (self.shared or SharedErrors.none(len(self.items))).split(self.errors**2)
        return Evidence(
            self.estimates, variances, factors, self.counts, self.trials, self.scale, self._is_shrunk
        )

    @cached_property
    def _standings(self) -> Callable[[int, float], dict[str, np.ndarray]]:
        """A report asks for the same ones several times."""
        return lru_cache(maxsize=2)(partial(standings, self._evidence))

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
