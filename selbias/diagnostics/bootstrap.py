"""Whether normal intervals suit the one log at hand."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from selbias.diagnostics import shape
from selbias.diagnostics.replicate import run_all, seeds_from
from selbias.diagnostics.resample import Resampler
from selbias.errors import AssumptionError, LogError
from selbias.estimator import Estimator, RatingEstimator
from selbias.logs.rows import distinct_columns
from selbias.logs.sources import Log, open_log
from selbias.results import RatingResult, Result

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from selbias.report.text import Summary

FEWEST_ROWS = 30
CAVEAT = (
    "Resampling treats the log as fixed, so it cannot see non-normality that comes from adaptive collection, "
    "where earlier rewards or ratings decided what was shown later. "
    "Simulate the policy with monte_carlo for that."
)


def normality(
    estimator: Estimator[Any], log: Log, *, replications: int = 500, seed: int | None = None, n_jobs: int = 1
) -> "Normality":
    """Bootstrap the studentised estimates, ``(resampled − original) / resampled standard error``.

    Whole clusters, users or visits are resampled where the estimator has them, and rows otherwise.
    This cannot see non-normality that is caused by adaptive collection.
    """
    if replications < 50:
        raise ValueError("A verdict on normality needs at least 50 replications.")
    source = open_log(log)
    source.require_local("The bootstrap")
    estimator = estimator._for_repeats()
    result = estimator.fit(source)
    resampler = Resampler.of(
        source, distinct_columns(estimator._fields(source)), estimator._resampling_unit(source)
    )
    if isinstance(estimator, RatingEstimator) and "rating" in estimator._fields(source):
        # The fit has found no codes among the ratings, and a resample must not find one by chance.
        estimator = replace(estimator, missing=estimator.missing or [])
    work = partial(_studentised, replace(estimator, strict=False), resampler, result.params)
    draws = run_all(work, [(seed,) for seed in seeds_from(seed, replications)], n_jobs, "Resampling")
    fitted = [draw for draw in draws if draw is not None]
    studentised = pd.DataFrame(np.reshape(fitted, (len(fitted), len(result.estimates))), columns=result.index)
    return Normality(result, studentised, resampler.unit, replications - len(fitted))


def _studentised(
    estimator: Estimator[Any], resampler: Resampler, original: pd.Series, seed: int
) -> np.ndarray | None:
    try:
        result = estimator.fit(resampler.draw(np.random.default_rng(seed)))
    except (AssumptionError, LogError):
        return None
    positions = result.index.get_indexer(original.index)
    params, errors = (np.append(values, np.nan)[positions] for values in (result.estimates, result.errors))
    return shape.studentise(params - original.to_numpy(), errors)


@dataclass(frozen=True, repr=False, eq=False)
class Normality:
    """What `normality` found."""

    result: Result
    studentised: pd.DataFrame
    """A row for each resample, a column for each parameter."""
    unit: str
    """What was resampled."""
    failed: int
    """Resamples that could not be fitted."""
    caveat = CAVEAT

    @cached_property
    def table(self) -> pd.DataFrame:
        """By parameter: its rows, the shape of its studentised estimates, and a verdict."""
        thin = self.result.counts < FEWEST_ROWS
        table = pd.DataFrame([shape.describe(z) for z in self.studentised.to_numpy().T], self.result.index)
        # A departure has to be both significant and large enough to cost the interval some coverage.
        misshapen = (table["jarque_bera_p"] < 0.01) & (
            (table["skewness"].abs() > 0.4) | (table["excess_kurtosis"] > 1.2)
        )
        too_wide = table["sd"] > 1.1 + 2 / np.sqrt(max(len(self.studentised), 1))
        verdicts = {
            "too few ratings" if isinstance(self.result, RatingResult) else "too few rows": thin,
            "not normal": misshapen | too_wide,
            "weak instruments": np.isin(np.arange(len(table)), getattr(self.result, "weak", [])),
            "unknown": table["sd"].isna(),
        }
        return table.assign(
            n=self.result.counts, verdict=np.select(list(verdicts.values()), list(verdicts), "normal")
        )

    def summary(self) -> "Summary":
        """The verdicts in words, and the table: text, and HTML in a notebook."""
        from selbias.report.text import summarise_normality

        return summarise_normality(self)

    def plot(self, parameters: list[Any] | None = None, ax: "Axes | None" = None) -> "Axes":
        """A QQ plot of some `parameters`: by default those furthest from normal among the ones with
        enough rows.
        """
        from selbias.report.study_figures import qq

        if parameters is None:
            ranked = self.table.assign(thin=self.table["n"] < FEWEST_ROWS).sort_values(
                ["thin", "jarque_bera_p"]
            )
            parameters = ranked.index[:6].tolist()
        return qq({parameter: self.studentised[parameter] for parameter in parameters}, ax=ax)
