"""What every estimator shares: keyword settings, and a `fit` that refuses when a check fails."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Generic, Self, TypeVar

from selbias.checks import incomplete_caveat, refuse_failures
from selbias.logs.columns import Field
from selbias.logs.sources import Log, Source
from selbias.results import Result

Fitted = TypeVar("Fitted", bound=Result)


@dataclass(frozen=True, kw_only=True)
class Estimator(ABC, Generic[Fitted]):
    strict: bool = True
    needs_slates: ClassVar[bool] = False

    @abstractmethod
    def fit(self, log: Log) -> Fitted:
        """Estimate from a pandas, Polars or Dask frame, an Arrow table, a file or a Parquet folder.

        Raises `LogError` if the log cannot be read, and `AssumptionError` if a check fails. With
        ``strict=False`` the numbers come back with the failure recorded in ``checks``.
        """

    @abstractmethod
    def _fields(self, source: Source) -> dict[str, Field]:
        """The columns that a fit reads, by role."""

    def _checked(self, result: Fitted) -> Fitted:
        """The last step of every fit."""
        if caveat := incomplete_caveat(result.dropped_share):
            result = replace(result, caveat=f"{result.caveat} {caveat}".strip())
        if self.strict:
            refuse_failures(result.findings, result.estimator)
        return result

    def _resampling_unit(self, source: Source) -> tuple[str, ...]:
        """The columns that name a group of dependent rows, outermost first, for the bootstrap."""
        return ()

    def _for_repeats(self) -> Self:
        """The same estimator, set for many quick fits."""
        return self


@dataclass(frozen=True, kw_only=True)
class RatingEstimator(Estimator[Fitted]):
    """Settings of every rating estimator.

    Parameters
    ----------
    missing
        Codes that mean "not rated", such as ``[0]``. By default a rating that looks like such a code stops
        the fit. ``[]`` says that every value is a rating.
    """

    missing: Sequence[Any] | None = None


def as_list(names: str | Iterable[str] | None) -> list[str]:
    """One column name stands for a list of one."""
    return [names] if isinstance(names, str) else [] if names is None else list(names)
