"""What the three bandit estimators share: their settings, and the way from a log to cross-products."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Literal

import numpy as np

from selbias import limits
from selbias.bandits import stacked
from selbias.bandits.covariance import SecondPass, Unadjusted
from selbias.bandits.crossproducts import grams
from selbias.bandits.design import Design, Model, known_rewards
from selbias.bandits.equations import Equations
from selbias.bandits.result import BanditResult
from selbias.bandits.sums import Sums
from selbias.errors import listing, require_one_of
from selbias.estimator import Estimator, as_list
from selbias.logs.bandit import BanditLog
from selbias.logs.batch import Batch
from selbias.logs.columns import Field
from selbias.logs.rows import distinct_columns
from selbias.logs.sources import Log, Source, open_log
from selbias.summaries import Distribution

_LINEARMODELS_ROWS = 50_000
_LINEARMODELS_CELLS = 3_000_000
_BULKY = 1_000_000


@dataclass(frozen=True, kw_only=True)
class BanditEstimator(Estimator[BanditResult]):
    """Settings of every bandit estimator.

    Parameters
    ----------
    exog
        Covariates that are unrelated to the reward's noise. Text and categorical columns are categories.
    categorical
        Columns of numbers to treat as categories.
    arm, reward
        Column names.
    constant
        Whether each arm has a constant, ``const``. Without one, every level of the first category gets a
        coefficient.
    known
        The rewards of arms that need no estimate, such as ``{"safe": 3.0}``.
    cov_type
        "robust" to heteroskedasticity, "unadjusted", or "clustered", which naming a `cluster` implies.
    cluster
        A column that labels groups of rows whose noise may be correlated.
    engine
        "linearmodels" fits with ``IV2SLS``, and "stream" adds up cross-products block by block. They
        agree to 1e-8. "auto" takes linearmodels for frames of up to 50,000 rows.
    """

    exog: Sequence[str] = ()
    categorical: Sequence[str] = ()
    arm: str = "arm"
    reward: str = "reward"
    constant: bool = True
    known: Mapping[Any, float] | None = None
    cov_type: Literal["robust", "unadjusted", "clustered"] = "robust"
    cluster: str | None = None
    engine: Literal["auto", "linearmodels", "stream"] = "auto"
    estimand: ClassVar[str] = (
        "Each arm's coefficients: how its reward changes with each covariate, the noise held fixed."
    )

    def to_linearmodels(self, log: Log) -> Any:
        """This model fitted by linearmodels' ``IV2SLS``, with all arms stacked."""
        bandit_log, model = self._read(open_log(log), "linearmodels")
        sums, equations = self._prepare(bandit_log, model)
        return stacked.in_own_units(sums, equations, bandit_log.reduce(_itself, ""), self.cov_type)

    def _fit(self, source: Source) -> BanditResult:
        log, model = self._read(source, self.engine)
        sums, equations = self._prepare(log, model)
        name = type(self).__name__
        settings = {"estimator": name} | vars(self)
        result = self._infer(
            log,
            sums,
            equations,
            estimator=name,
            estimand=self.estimand,
            left_out=log.dropped,
            settings=_plain(settings),
        )
        cells = log.nobs * len(equations.groups) * equations.instruments.shape[-1]
        is_small = log.whole is not None and log.nobs <= _LINEARMODELS_ROWS and cells <= _LINEARMODELS_CELLS
        identified = not any(
            check.name == "joint rank" and check.status == "fail" for check in result.findings
        )
        wanted = self.engine == "linearmodels" or (self.engine == "auto" and is_small and identified)
        # A single cluster has failed its check, which says more than linearmodels' error would.
        if wanted and log.clusters != 1:
            return stacked.refit(result, sums, equations, log.reduce(_itself, ""), self.cov_type)
        return result

    @abstractmethod
    def _prepare(self, log: BanditLog, model: Model) -> tuple[Sums, Equations]: ...

    @abstractmethod
    def _infer(
        self, log: BanditLog, sums: Sums, equations: Equations, **description: Any
    ) -> BanditResult: ...

    def _instrumented(self) -> tuple[list[str], list[str]]:
        """The instruments and the endogenous covariates."""
        return [], []

    def _other_fields(self, source: Source) -> dict[str, Field]:
        return {}

    def _resampling_unit(self, source: Source) -> tuple[str, ...]:
        return () if self.cluster is None else (self.cluster,)

    def _read(self, source: Source, engine: str) -> tuple[BanditLog, Model]:
        require_one_of("engine", self.engine, ("auto", "linearmodels", "stream"))
        require_one_of("cov_type", self.cov_type, ("robust", "unadjusted", "clustered"))
        if self.cov_type == ("clustered" if self.cluster is None else "unadjusted"):
            raise ValueError(
                'cov_type="clustered" needs a cluster column, and a cluster column needs clustered errors.'
            )
        exog, (instruments, endog), categorical = (
            as_list(self.exog),
            self._instrumented(),
            as_list(self.categorical),
        )
        names = [*exog, *instruments, *endog]
        limits.enforce(len(names), limits.COLUMNS, "columns", "Use fewer covariates or instruments.")
        if unused := [name for name in categorical if name not in names]:
            raise ValueError(
                f"categorical names {listing(unused)}, which is neither a covariate nor an instrument."
            )
        variables = [
            source.field(name, "covariate or instrument", "category" if name in categorical else "covariate")
            for name in names
        ]
        others = {
            "arm": source.field(self.arm, "arm", "label"),
            "reward": source.field(self.reward, "reward", "number"),
        }
        others |= self._other_fields(source)
        if self.cluster is not None:
            others["cluster"] = source.field(self.cluster, "cluster", "label")
        if engine == "linearmodels":
            columns = distinct_columns(
                others | {str(position): field for position, field in enumerate(variables)}
            )
            source = source.holding(source.whole(columns, "The linearmodels engine"))

        log = BanditLog(source, list(zip(map(str, names), variables, strict=True)), others)
        read = log.variables
        first, last = len(exog), len(exog) + len(instruments)
        known = known_rewards(log.arms, self.known)
        model = Model(
            log.arms, known, read[:first], read[first:last], read[last:], self.constant, log.reward_mean
        )
        return log, model.coded_for(log.sample)


@dataclass(frozen=True, kw_only=True)
class InstrumentedEstimator(BanditEstimator):
    """Further settings of the two 2SLS estimators.

    Parameters
    ----------
    endog
        Covariates that may be correlated with the reward's noise.
    instruments
        Columns that move those covariates and are independent of the noise.
    """

    endog: Sequence[str] = ()
    instruments: Sequence[str] = ()

    def _instrumented(self) -> tuple[list[str], list[str]]:
        if not as_list(self.endog) or not as_list(self.instruments):
            raise ValueError(f"{type(self).__name__} needs endog and instruments. Without them, use ArmOLS.")
        return as_list(self.instruments), as_list(self.endog)


def summarise(log: BanditLog, model: Model, design: Design, cov_type: str) -> Sums:
    groups = len(log.group_sizes)
    limits.enforce(
        groups * design.width**2,
        limits.CROSS_PRODUCTS,
        "cross-products (arms × columns²)",
        "Use fewer arms or columns.",
    )
    if groups * design.width**2 > _BULKY:
        log.use_one_thread()
    sums = log.reduce(partial(grams, design, groups, log.weighted), "Summing cross-products")
    plain = np.ascontiguousarray(sums[:, 0])
    spread = Unadjusted(plain, log.group_sizes) if cov_type == "unadjusted" else SecondPass(log, design)
    return Sums(model, design, log.group_sizes, plain, sums[:, 1] if log.weighted else plain, spread)


def distributions(model: Model, batch: Batch) -> dict[int, Distribution]:
    """Those of the numeric exogenous covariates and instruments, by raw column."""
    outside = [*model.exog, *model.instruments]
    return {
        column: Distribution.of(batch.columns[column])
        for column, variable in enumerate(outside)
        if variable.levels is None
    }


def _itself(batch: Batch) -> Batch:
    return batch


def _plain(settings: dict[str, Any]) -> dict[str, Any]:
    """A copy that later changes to the caller's lists cannot reach."""
    lists = {
        name: as_list(settings[name])
        for name in ("exog", "endog", "instruments", "categorical")
        if name in settings
    }
    return settings | lists | {"known": dict(settings["known"] or {})}
