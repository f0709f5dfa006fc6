"""Monte Carlo studies: any estimators on any generator of logs."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from selbias.checks import Check
from selbias.diagnostics import performance, shape
from selbias.diagnostics.replicate import run_all, seeds_from
from selbias.errors import AssumptionError
from selbias.estimator import Estimator

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from selbias.report.text import Summary

OVERALL = "(overall)"


def monte_carlo(
    draw: Callable[..., Any],
    estimators: Mapping[str, Any],
    *,
    replications: int = 1000,
    sizes: Sequence[int] | None = None,
    level: float = 0.95,
    seed: int | None = None,
    n_jobs: int = -1,
) -> "Study":
    """Fit each estimator to many simulated logs, and compare with the truth.

    Parameters
    ----------
    draw
        ``draw(seed)`` gives a run: anything with a ``log``, and a ``truth`` indexed like ``params``.
    estimators
        By name. Each has ``fit(log)``, or is a function from the run to a result. An estimator that
        needs slates gets ``run.slates``.
    sizes
        A grid of log sizes, for the convergence rate. The call is then ``draw(seed, size)``.
    level
        The level of the intervals whose coverage is measured.
    n_jobs
        Worker processes; -1 is one for each core. The seed fixes the study whatever their number.
    """
    if not estimators:
        raise ValueError("estimators must name at least one estimator.")
    grid: list[int | None] = [None] if sizes is None else list(dict.fromkeys(sizes))
    seeds = iter(seeds_from(seed, max(replications, 0) * len(grid) if replications > 1 else replications))
    jobs = [(replication, size, next(seeds)) for replication in range(replications) for size in grid]
    outcomes = run_all(partial(_replicate, draw, dict(estimators), level), jobs, n_jobs, "Replicating")
    return Study(draw, dict(estimators), level, [fit for fits in outcomes for fit in fits])


class _Outcome(NamedTuple):
    estimator: str
    size: int | None
    replication: int
    seed: int
    status: str
    message: str
    checks: tuple[Check, ...]
    parameters: list[Any]
    values: np.ndarray
    """By parameter: truth, estimate, standard error, lower and upper end."""


def _fit(estimator: Any, run: Any) -> Any:
    if not hasattr(estimator, "fit"):
        return estimator(run)
    if isinstance(estimator, Estimator):
        estimator = estimator._for_repeats()
    return estimator.fit(
        run.slates if getattr(estimator, "needs_slates", False) and hasattr(run, "slates") else run.log
    )


def _draw(draw: Callable[..., Any], size: int | None, seed: int) -> Any:
    return draw(seed) if size is None else draw(seed, size)


def _replicate(
    draw: Callable[..., Any],
    estimators: dict[str, Any],
    level: float,
    replication: int,
    size: int | None,
    seed: int,
) -> list[_Outcome]:
    run, fits = _draw(draw, size, seed), []
    parameters = run.truth.index.tolist()
    for name, estimator in estimators.items():
        values = np.full((len(parameters), 5), np.nan)
        values[:, 0], status, message, checks = run.truth, "fitted", "", ()
        try:
            result = _fit(estimator, run)
            params = result.params
            table = np.column_stack([params, result.std_errors, result.conf_int(level)[["lower", "upper"]]])
            rows = {parameter: row for row, parameter in enumerate(params.index.tolist())}
            found = [position for position, parameter in enumerate(parameters) if parameter in rows]
            if not found:
                raise ValueError("The result and the truth have no parameter in common.")
            values[found, 1:] = table[[rows[parameters[position]] for position in found]]
            checks = getattr(result, "findings", ())
            message = ", ".join(check.name for check in checks if check.status == "fail")
        except AssumptionError as error:
            status, message = "refused", str(error)
        except Exception as error:  # counted and shown, so that one bad log cannot end a long study
            status, message = "failed", f"{type(error).__name__}: {error}"
        fits.append(_Outcome(name, size, replication, seed, status, message, checks, parameters, values))
    return fits


@dataclass(frozen=True, repr=False, eq=False)
class Study:
    """What `monte_carlo` found. Tables by parameter also have a row named ``(overall)``."""

    _draw: Callable[..., Any]
    _estimators: dict[str, Any]
    level: float
    _fits: list[_Outcome]

    @cached_property
    def fits(self) -> pd.DataFrame:
        """A row for each fit: its seed, its status (fitted, refused or failed) and why.

        With ``strict=False``, the message of a fitted row names any checks that failed.
        """
        table = pd.DataFrame([fit[:6] for fit in self._fits], columns=list(_Outcome._fields[:6]))
        return table if "size" in self._keys else table.drop(columns="size")

    @cached_property
    def estimates(self) -> pd.DataFrame:
        """A row for each estimate, beside its truth. It is NaN where a fit gave none."""
        rows = np.repeat(np.arange(len(self._fits)), [len(fit.parameters) for fit in self._fits])
        table = self.fits[[*self._keys, "replication"]].iloc[rows].reset_index(drop=True)
        table["parameter"] = np.fromiter(
            (name for fit in self._fits for name in fit.parameters), dtype=object
        )
        truth, estimate, error, lower, upper = np.concatenate([fit.values for fit in self._fits]).T
        covered = np.where(np.isnan(estimate), np.nan, (lower <= truth) & (truth <= upper))
        z = shape.studentise(estimate - truth, error)
        return table.assign(
            truth=truth, estimate=estimate, std_error=error, lower=lower, upper=upper, z=z, covered=covered
        )

    @cached_property
    def performance(self) -> pd.DataFrame:
        """Bias, RMSE, spread, mean standard error over spread, and coverage, with Monte Carlo
        errors (``_mcse``).
        """
        estimates = self.estimates.assign(error=lambda table: table["estimate"] - table["truth"])
        table = self._by_parameter(estimates, ["error", "std_error", "covered"], performance.measure)
        statuses = self.fits.assign(
            **{status: self.fits["status"] == status for status in ("refused", "failed")}
        )
        return table.join(
            statuses.groupby(self._keys, sort=False)[["refused", "failed"]].sum(), on=self._keys
        )

    @cached_property
    def normality(self) -> pd.DataFrame:
        """Moments of the studentised estimates, and p-values. Overall tests take one parameter from
        each replication.
        """

        def describe(z: np.ndarray) -> dict[str, float]:
            return shape.describe(z.ravel(), z[np.arange(len(z)), np.arange(len(z)) % z.shape[1]])

        return self._by_parameter(self.estimates, ["z"], describe)

    @property
    def overall(self) -> pd.DataFrame:
        """The overall rows of `performance`."""
        return self.performance.xs(OVERALL, level="parameter")

    @property
    def checks(self) -> pd.DataFrame:
        """How often each check warned, failed, and had p under 0.05. Failures show only with
        ``strict=False``.
        """
        rows = [
            (
                fit.estimator,
                fit.size,
                check.name,
                check.status == "warn",
                check.status == "fail",
                check.pvalue < 0.05,
            )
            for fit in self._fits
            for check in fit.checks
        ]
        table = pd.DataFrame(rows, columns=["estimator", "size", "check", "warn", "fail", "significant"])
        counts = table.groupby([*self._keys, "check"], sort=False)[["warn", "fail", "significant"]].sum()
        return counts.div(
            self.overall["replications"].reindex(counts.index.droplevel("check")).to_numpy(), axis=0
        )

    @property
    def convergence(self) -> pd.DataFrame:
        """The power of T at which each estimator's RMSE falls: −0.5 is 1/√T, and 0 is a bias that stays."""
        if "size" not in self._keys or self.fits["size"].nunique() < 2:
            raise ValueError(
                "The convergence rate needs monte_carlo(..., sizes=[...]) with two or more sizes."
            )
        rates = {
            name: performance.convergence_rate(
                *(rows[column].to_numpy(float) for column in ("size", "rmse", "rmse_mcse"))
            )
            for name, rows in self.overall.reset_index().groupby("estimator", sort=False)
        }
        return pd.DataFrame(rates, ["rate", "rate_mcse"]).T.rename_axis("estimator")

    def rerun(self, replication: int, estimator: str | None = None, size: int | None = None) -> Any:
        """One replication's run or, given an estimator's name, its result. Errors are raised."""
        seeds = [fit.seed for fit in self._fits if (fit.replication, fit.size) == (replication, size)]
        if not seeds:
            raise ValueError(f"The study has no replication {replication!r} with size {size!r}.")
        run = _draw(self._draw, size, seeds[0])
        return run if estimator is None else _fit(self._estimators[estimator], run)

    def summary(self) -> "Summary":
        """The finding and the overall table: text, and HTML in a notebook."""
        from selbias.report.text import summarise_study

        return summarise_study(self)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """The studentised estimates against N(0, 1)."""
        from selbias.report.study_figures import qq

        return qq(self, ax=ax)

    @property
    def _keys(self) -> list[str]:
        return ["estimator"] if self._fits[0].size is None else ["estimator", "size"]

    def _by_parameter(
        self, estimates: pd.DataFrame, columns: list[str], measure: Callable[..., dict[str, float]]
    ) -> pd.DataFrame:
        def rows() -> Iterator[dict[str, Any]]:
            for key, part in estimates.groupby(self._keys, sort=False):
                codes, parameters = pd.factorize(part["parameter"].to_numpy())
                arrays = np.full((len(columns), part["replication"].max() + 1, len(parameters)), np.nan)
                arrays[:, part["replication"], codes] = part[columns].to_numpy().T
                labels = dict(zip(self._keys, key, strict=True))
                yield {**labels, "parameter": OVERALL, **measure(*arrays)}
                for code, parameter in enumerate(parameters):
                    yield {**labels, "parameter": parameter, **measure(*arrays[:, :, [code]])}

        return pd.DataFrame(rows()).set_index([*self._keys, "parameter"])
