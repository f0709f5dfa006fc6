"""What the bandit estimators share: their settings, and the way from those to a log and a model."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal, Self

from selbias.bandits.iv.design import Model, known_rewards
from selbias.bandits.iv.two_stage import Fit, in_own_units
from selbias.bandits.result import BanditResult
from selbias.bandits.value import PolicyValue, policy_value
from selbias.errors import AssumptionError, LogError, require_one_of
from selbias.estimator import Estimator, as_list
from selbias.logs.bandit import BanditLog, bandit_fields
from selbias.logs.columns import Field
from selbias.logs.reader import Excerpt, Reader
from selbias.logs.sources import Log, Source, open_log

_LISTS = ("exog", "endog", "instruments", "categorical", "shared")
_ONE_EQUATION = "The coefficients of the reward on the covariates, over all rows."


@dataclass(frozen=True, kw_only=True)
class BanditEstimator(Estimator[BanditResult]):
    """Settings of every bandit estimator.

    Parameters
    ----------
    exog
        Covariates that are unrelated to the reward's noise. Text and categorical columns are categories.
    shared
        Such covariates with one coefficient for all arms, as a weekday or a slot on the page may have.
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
        A column that labels groups of rows whose noise may be correlated, or a list of two.
    time
        Dates, timestamps or numbered periods, used if the log has the column. The estimates then allow for a
        drift that all arms share, and the errors for daily shocks. None leaves it out.
    engine
        "linearmodels" fits with ``IV2SLS``, and "stream" adds up cross-products block by block. They
        agree to 1e-8. "auto" takes linearmodels for logs of up to 50,000 rows, unless the model is very wide,
        the estimator is `ArmIPW`, or the fit is one of many in a study or a bootstrap.
    """

    exog: Sequence[str] = ()
    shared: Sequence[str] = ()
    categorical: Sequence[str] = ()
    arm: str | None = "arm"
    reward: str = "reward"
    constant: bool = True
    known: Mapping[Any, float] | None = None
    cov_type: Literal["robust", "unadjusted", "clustered"] = "robust"
    cluster: str | Sequence[str] | None = None
    time: str | None = "time"
    engine: Literal["auto", "linearmodels", "stream"] = "auto"
    estimand: ClassVar[str] = (
        "Each arm's coefficients: how its reward changes with each covariate, the noise held fixed."
    )

    def to_linearmodels(self, log: Log) -> Any:
        """This model fitted by linearmodels' ``IV2SLS``, with all arms stacked, in the log's own units."""
        stacked = replace(self, engine="linearmodels")
        return in_own_units(stacked._estimate(*stacked._read(log)))

    @abstractmethod
    def _estimate(self, log: BanditLog, model: Model) -> Fit: ...

    @property
    def _variables(self) -> tuple[list[str], list[str], list[str]]:
        """The exogenous covariates, the instruments and the endogenous covariates."""
        return as_list(self.exog), [], []

    @property
    def _names(self) -> list[str]:
        """Those of all variables, in the order of their raw columns."""
        exog, instruments, endog = self._variables
        shared = as_list(self.shared)
        return (
            [*exog, *shared, *instruments, *endog]
            if self.arm is None
            else [*exog, *instruments, *endog, *shared]
        )

    @property
    def _covariates(self) -> list[str]:
        """In the order of a result's."""
        exog, _, endog = self._variables
        return [*exog, *endog, *as_list(self.shared)]

    def _fields(self, source: Source) -> dict[str, Field]:
        return bandit_fields(
            source,
            self._names,
            as_list(self.categorical),
            as_list(self.cluster),
            arm=self.arm,
            reward=self.reward,
            time=self.time,
            **self._extras,
        )

    @property
    def _extras(self) -> dict[str, Any]:
        """The columns that the settings name for the propensity and the randomized flag."""
        return {role: getattr(self, role, None) for role in ("propensity", "randomized")}

    def _read(self, log: Log | Excerpt) -> tuple[BanditLog, Model]:
        require_one_of("engine", self.engine, ("auto", "linearmodels", "stream"))
        require_one_of("cov_type", self.cov_type, ("robust", "unadjusted", "clustered"))
        if self.cov_type == ("unadjusted" if as_list(self.cluster) else "clustered"):
            raise ValueError(
                'cov_type="clustered" needs a cluster column, and a cluster column needs clustered errors.'
            )
        if self.arm is None and (self.known or any(self._extras.values())):
            raise ValueError(
                "known, propensity and randomized are about arms. With arm=None, leave them out."
            )
        if isinstance(log, Excerpt):
            reader: Reader | Excerpt = log
        else:
            source = open_log(log)
            reader = Reader(source, self._fields(source))
            if self.engine == "linearmodels":
                source.require_local("The linearmodels engine")
        decisions = BanditLog(reader, [*map(str, self._names)])
        exog, instruments, endog = map(len, self._variables)
        # With no arms, there is nothing to tell shared covariates from the others.
        exog += len(as_list(self.shared)) * (self.arm is None)
        read, first, last = decisions.variables, exog + instruments, exog + instruments + endog
        model = Model(
            decisions.arms,
            known_rewards(decisions.arms, self.known),
            read[:exog],
            read[exog:first],
            read[first:last],
            self.constant,
            decisions.reward_mean,
            read[last:],
            decisions.timeline.pieces if decisions.timeline else None,
        )
        return decisions, model.coded_for(decisions.sample)

    def _description(self, left_out: dict[str, int]) -> dict[str, Any]:
        """What a result keeps of the estimator, in copies that later changes to the caller's lists miss."""
        lists = {name: as_list(own) for name, own in vars(self).items() if name in _LISTS}
        if not isinstance(self.cluster, str | None):
            lists["cluster"] = as_list(self.cluster)
        settings: dict[str, Any] = vars(self) | lists | {"known": dict(self.known or {})}
        return {
            "estimator": type(self).__name__,
            "estimand": self.estimand if self.arm is not None else _ONE_EQUATION,
            "left_out": left_out,
            "settings": {"estimator": type(self).__name__} | settings,
            **type(self)(**settings)._refits(),
        }

    def _refits(self) -> dict[str, Any]:
        return {"refit": self.to_linearmodels, "revalue": self._value_if_weighted}

    def _value_if_weighted(self, source: Source, level: float) -> PolicyValue | None:
        named = self._extras["propensity"] or "propensity"
        if source.has(named, besides=self._names):
            with suppress(AssumptionError, LogError):
                return policy_value(source, self, propensity=named, level=level)
        return None

    def _resampling_unit(self, source: Source) -> tuple[str, ...]:
        if len(clusters := as_list(self.cluster)) > 1:
            raise ValueError("The bootstrap resamples clusters in one way. Name the coarser of the two.")
        return tuple(clusters)

    def _for_repeats(self) -> Self:
        return replace(self, engine="stream") if self.engine == "auto" else self


@dataclass(frozen=True, kw_only=True)
class InstrumentedEstimator(BanditEstimator):
    """Further settings of the estimators that use instruments.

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
