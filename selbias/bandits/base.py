"""What the bandit estimators share: their settings, and the way from those to a log and a model."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal, Self

from selbias import limits
from selbias.bandits.iv.design import Model, known_rewards
from selbias.bandits.iv.two_stage import Fit, in_own_units
from selbias.bandits.result import BanditResult
from selbias.errors import listing, require_one_of
from selbias.estimator import Estimator, as_list
from selbias.logs.bandit import BanditLog
from selbias.logs.columns import Field
from selbias.logs.sources import Log, Source, open_log

_LISTS = ("exog", "endog", "instruments", "categorical")
_ONE_EQUATION = "The coefficients of the reward on the covariates, over all rows."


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
        Column names. With ``arm=None`` all rows form one equation, as in ordinary IV, indexed by term.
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
        agree to 1e-8. "auto" takes linearmodels for logs of up to 50,000 rows, unless the model is very wide
        or the fit is one of many in a study or a bootstrap.
    """

    exog: Sequence[str] = ()
    categorical: Sequence[str] = ()
    arm: str | None = "arm"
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
        """This model fitted by linearmodels' ``IV2SLS``, with all arms stacked, in the log's own units."""
        return in_own_units(replace(self, engine="linearmodels")._estimate(open_log(log))[1])

    @abstractmethod
    def _estimate(self, source: Source) -> tuple[BanditLog, Fit]: ...

    @property
    def _variables(self) -> tuple[list[str], list[str], list[str]]:
        """The exogenous covariates, the instruments and the endogenous covariates."""
        return as_list(self.exog), [], []

    def _fields(self, source: Source) -> dict[str, Field]:
        names, categorical = [name for own in self._variables for name in own], as_list(self.categorical)
        limits.require_within(len(names), limits.COLUMNS, "columns", "Use fewer covariates or instruments.")
        if unused := [name for name in categorical if name not in names]:
            raise ValueError(
                f"categorical names {listing(unused)}, which is neither a covariate nor an instrument."
            )
        variables = {
            f"variable {position}": source.field(
                name, "covariate or instrument", "category" if name in categorical else "covariate"
            )
            for position, name in enumerate(names)
        }
        fields = source.named(self.arm, "arm", "label")
        fields["reward"] = source.field(self.reward, "reward", "number")
        return fields | source.named(self.cluster, "cluster", "label") | variables

    def _read(self, source: Source, fields: Mapping[str, Field]) -> tuple[BanditLog, Model]:
        require_one_of("engine", self.engine, ("auto", "linearmodels", "stream"))
        require_one_of("cov_type", self.cov_type, ("robust", "unadjusted", "clustered"))
        if self.cov_type == ("clustered" if self.cluster is None else "unadjusted"):
            raise ValueError(
                'cov_type="clustered" needs a cluster column, and a cluster column needs clustered errors.'
            )
        if self.arm is None and (self.known or fields.keys() & {"propensity", "randomized"}):
            raise ValueError(
                "known, propensity and randomized are about arms. With arm=None, leave them out."
            )
        if self.engine == "linearmodels":
            source.require_local("The linearmodels engine")
        exog, instruments, endog = self._variables
        log = BanditLog(source, fields, [*map(str, exog + instruments + endog)])
        read, first, last = log.variables, len(exog), len(exog) + len(instruments)
        known = known_rewards(log.arms, self.known)
        model = Model(
            log.arms, known, read[:first], read[first:last], read[last:], self.constant, log.reward_mean
        )
        return log, model.coded_for(log.sample)

    def _description(self, left_out: dict[str, int]) -> dict[str, Any]:
        """What a result keeps of the estimator, in copies that later changes to the caller's lists miss."""
        lists = {name: as_list(own) for name, own in vars(self).items() if name in _LISTS}
        settings: dict[str, Any] = vars(self) | lists | {"known": dict(self.known or {})}
        return {
            "estimator": type(self).__name__,
            "estimand": self.estimand if self.arm is not None else _ONE_EQUATION,
            "left_out": left_out,
            "settings": {"estimator": type(self).__name__} | settings,
            "refit": type(self)(**settings).to_linearmodels,
        }

    def _resampling_unit(self, source: Source) -> tuple[str, ...]:
        return () if self.cluster is None else (self.cluster,)

    def _for_repeats(self) -> Self:
        return replace(self, engine="stream") if self.engine == "auto" else self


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

    @property
    def _variables(self) -> tuple[list[str], list[str], list[str]]:
        if not as_list(self.endog) or not as_list(self.instruments):
            raise ValueError(f"{type(self).__name__} needs endog and instruments. Without them, use ArmOLS.")
        return as_list(self.exog), as_list(self.instruments), as_list(self.endog)
