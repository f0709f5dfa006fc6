"""The result of a bandit fit: coefficients by arm, and what they imply for decisions."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from scipy import linalg

from selbias import limits
from selbias.bandits import impact
from selbias.bandits.arm_rewards import ArmRewards, moves_along
from selbias.errors import AssumptionError, listing
from selbias.intervals import agree, blend, confidence_set, critical_value, tail_of
from selbias.logs.columns.labels import to_index
from selbias.logs.reader import Reader, read_whole
from selbias.logs.rows import require_rows
from selbias.logs.sources import Log, Source, open_log
from selbias.logs.sums import add
from selbias.logs.terms import Variable, distinct_names, positions_among, term_names
from selbias.results.base import NO_COVARIANCE, Result

SHARED = "(shared)"


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class BanditResult(Result):
    """Each arm's coefficients. Where instruments are weak, `conf_int` takes in the Anderson-Rubin set.

    Shared coefficients come last, under the arm ``"(shared)"``. One that the log does not identify is NaN.
    """

    kind: ClassVar[str] = "bandit"
    arms: list[Any]
    known: np.ndarray
    constant: bool
    covariates: list[dict[str, Any]]
    shared_covariates: int
    """So many of the last `covariates` have one coefficient for all arms."""
    settings: dict[str, Any]
    refit: Callable[[Log], Any]
    revalue: Callable[[Source, float], Any]
    """The `policy_value` of choosing by this estimator, or None if the log's propensities cannot give it."""
    is_online: bool = False
    covariance_root: np.ndarray
    """Lower-triangular blocks L down the diagonal, where L L′ is the estimates' covariance."""
    open_directions: np.ndarray
    """In the same blocks, columns along which the log cannot tell the coefficients."""
    stand_ins: np.ndarray
    """For the estimates that are NaN, values that fit the log as well as any."""
    weighted_rows: np.ndarray = field(default_factory=lambda: np.empty(0))
    bias_pvalue: float
    """Of the test that `naive` and `params` differ only by chance."""
    feedback_bias: np.ndarray
    conditional_f: np.ndarray
    weak: np.ndarray
    weak_curves: np.ndarray

    @property
    def index(self) -> pd.Index:
        terms = pd.Index(term_names(self.constant, self._rewards.variables), name="term")
        if self.arms == [None]:
            return terms
        # Arms keep their order, which MultiIndex.from_product would sort or refuse.
        arms, (codes, levels) = self._arm_index()[np.isnan(self.known)], terms.factorize(sort=True)
        own, shared = np.split(codes, [self._rewards.own_terms])
        of_arm = np.append(np.arange(len(arms)).repeat(len(own)), np.full(len(shared), len(arms)))
        of_term = np.append(np.tile(own, len(arms)), shared)
        if len(shared):
            arms = arms.astype(object).append(pd.Index(distinct_names([SHARED], arms), dtype=object))
        return pd.MultiIndex([arms, levels], [of_arm, of_term], names=["arm", "term"])

    @property
    def cov(self) -> pd.DataFrame:
        """The covariance of `params`."""
        advice = "Use compare, which needs no such table."
        limits.require_within(
            len(self.estimates), limits.ITEMS_IN_COV, "coefficients in a covariance table", advice
        )
        cov, is_open = linalg.block_diag(*self._root @ self._root.mT), np.isnan(self.estimates)
        cov[is_open] = cov[:, is_open] = np.nan
        return pd.DataFrame(cov, self.index, self.index)

    @property
    def is_corrected(self) -> bool:
        return not np.isnan(self.feedback_bias).all()

    @property
    def self_fulfilling_bias(self) -> pd.Series:
        """The part of `bias` that the policy's own choices add to the ordinary bias of OLS."""
        return self._series(self.feedback_bias, "self_fulfilling_bias")

    @property
    def first_stage_f(self) -> pd.Series:
        """Each coefficient's conditional first-stage F. Under 10 is weak."""
        return self._series(self.conditional_f, "first_stage_f")

    @property
    def effective_rows(self) -> pd.Series:
        """Under propensity weights, how many rows each arm's are worth. Otherwise empty."""
        arms = self._arm_index()[np.isnan(self.known)][: len(self.weighted_rows)]
        return pd.Series(self.weighted_rows, arms, name="effective_rows", copy=True)

    def compare(
        self, first: Any, second: Any, level: float = 0.95, *, at: Mapping[str, Any] | None = None
    ) -> pd.Series:
        """The `first` arm's expected reward less the other's: estimate, std_error, lower, upper and pvalue.

        `at` gives the covariates' values, and those that it leaves out are at their means over the log.
        Two keys of `params`, such as ``("A", "age")`` and ``("B", "age")``, compare coefficients instead.
        """
        root = self._root
        (weights, known), (others, other_known) = (self._side(side, at) for side in (first, second))

        contrast = (weights - others).reshape(len(root), 1, -1)
        if moves_along(contrast, self.open_directions).any():
            raise AssumptionError(
                f"The log cannot compare {first!r} with {second!r} there: see the check on unidentified "
                "coefficients. Give categories that both arms met in at."
            )

        def variance(contrast: np.ndarray) -> float:
            return float(((contrast.reshape(len(root), 1, -1) @ root) ** 2).sum())

        def reach(tail: float, side: np.ndarray) -> np.ndarray:
            """A sum of coefficients is taken to reach as many errors as the furthest of them."""
            own = self._reach(tail, np.flatnonzero(side))
            return np.where(side[side != 0] > 0, own, own[::-1]).max(axis=1, keepdims=True, initial=0)

        first_variance, second_variance = variance(weights), variance(others)
        return self._comparison(
            (weights - others) @ self._rewards.solution + known - other_known,
            np.sqrt(variance(weights - others)),
            lambda tail: blend(reach(tail, weights), first_variance, reach(tail, others), second_variance),
            level,
        )

    def anderson_rubin(self, level: float = 0.95) -> pd.Series:
        """For each weakly identified coefficient, its confidence set as a list of (lower, upper) pieces."""
        sets = [self._weak_set(position, tail_of(level)) for position in self.weak]
        return pd.Series(sets, self.index[self.weak], dtype=object, name="anderson_rubin")

    def predict(self, frame: Log) -> pd.DataFrame:
        """The expected reward of every arm, a column each. Takes a frame or one row.

        It is NaN in incomplete rows, and where the log does not identify it.
        """
        if isinstance(frame, Mapping | pd.Series):
            frame = pd.DataFrame([frame])
        source = open_log(frame)
        model = self._rewards
        fields = model.fields(source)
        block, rows = read_whole(source, fields, "predict")
        for role, levels in model.levels.items():
            if (unseen := positions_among(rows.labels[role], levels) < 0).any():
                problem = f"holds a category that the fit never saw (it knows {listing(levels)})"
                block.reject(fields[role].column, rows.positions(unseen), problem)
        rewards = np.full((len(block.frame), len(self.arms)), np.nan)
        rewards[slice(None) if rows.kept is None else rows.kept] = model.expected(rows)
        return pd.DataFrame(
            rewards, block.frame.index if isinstance(frame, pd.DataFrame) else None, self._arm_index()
        )

    def best_arm(self, frame: Log) -> pd.Series:
        """The arm with the highest expected reward for each row, of those that the log identifies."""
        self._require_arms()
        rewards = self.predict(frame)
        best = pd.Series(
            rewards.columns[rewards.fillna(-np.inf).to_numpy().argmax(axis=1)], rewards.index, name="arm"
        )
        incomplete = rewards.isna().all(axis=1)
        return best.astype(object).mask(incomplete) if incomplete.any() else best

    def decision_impact(self, log: Log, level: float = 0.95) -> pd.Series:
        """The share of logged decisions that these coefficients would change, and the reward forgone.

        The reward is out of sample, so between equal arms it averages 0. Where the log's propensities allow,
        it is the gain of `policy_value`, which learns the best arm anew on other rows, and
        ``effective_rows`` is given. Otherwise it trusts the model, and its interval is unbounded if
        instruments are weak. ``std_error``, ``lower`` and ``upper`` are per decision.
        """
        self._require_arms()
        source, model = open_log(log), self._rewards
        reader = Reader(
            source, model.fields(source) | {"arm": source.field(self.settings["arm"], "arm", "label")}
        )
        root, size = self.covariance_root, len(self.estimates)
        coefficients, known = model.by_arm(model.solution).T, model.by_arm(np.zeros(size))
        draws = impact.draws(root if root.size else np.zeros((size, 1, 1)))
        noise = np.array([(model.by_arm(draw) - known).T for draw in draws])
        counts, shifts = reader.reduce(partial(model.switches, noise), add, "Comparing decisions")
        decisions, changed = counts.tolist()
        require_rows(decisions, {})

        gain = error = lower = upper = effective_rows = np.nan
        if (value := self.revalue(source, level)) is not None:
            (gain, error, lower, upper), effective_rows = value.gain, value.effective_rows
        elif self.settings.get("propensity") and not self.settings.get("instruments"):
            pass  # The weights were all that this fit had to go by.
        elif root.size:
            gain, error = impact.gain(shifts / decisions, model.places.T, coefficients, noise, root)
            dof = 0 if len(self.weak) else np.sort(self.dof)[(size - 1) // 2]
            margin = float(critical_value(tail_of(level), dof)) * error if error else 0.0
            lower, upper = gain - margin, gain + margin
        else:
            warnings.warn(f"{NO_COVARIANCE} to get the reward forgone.", stacklevel=2)
        figures = {
            "decisions": decisions,
            "changed_share": changed / decisions,
            "reward_forgone": gain * decisions,
            "reward_forgone_per_decision": gain,
            "std_error": error,
            "lower": lower,
            "upper": upper,
            "effective_rows": effective_rows,
        }
        return pd.Series(figures, name="decision_impact")

    def to_linearmodels(self, log: Log) -> Any:
        """The same model fitted on `log` by linearmodels' ``IV2SLS``, with all arms stacked."""
        fitted = self.refit(log)
        if self.is_online and not agree(fitted.params, self.estimates, self.errors):
            raise AssumptionError(
                "Joint 2SLS on this log does not give the policy's estimates. The log has other rows, or the "
                "policy left its exploration out or fixed its splines on its first rows. For the fit to the "
                "log itself, use Joint2SLS.to_linearmodels."
            )
        return fitted

    def facts(self) -> dict[str, str]:
        known = [
            f"{arm} pays {reward:g}"
            for arm, reward in zip(self.arms, self.known, strict=True)
            if not np.isnan(reward)
        ]
        return {"Known arms": ", ".join(known)} if known else {}

    @property
    def _root(self) -> np.ndarray:
        if not self.covariance_root.size:
            raise ValueError(f"{NO_COVARIANCE} to compare its arms.")
        return self.covariance_root

    @property
    def _rewards(self) -> ArmRewards:
        variables = [
            Variable(own["name"], 0.0, own["levels"], own.get("has_base", True)) for own in self.covariates
        ]
        own_terms = len(term_names(self.constant, variables[: len(variables) - self.shared_covariates]))
        solution = self.estimates.copy()
        solution[np.isnan(solution)] = self.stand_ins
        return ArmRewards(
            self.arms, self.known, self.constant, variables, own_terms, solution, self.open_directions
        )

    def _require_arms(self) -> None:
        if self.arms == [None]:
            raise ValueError("This fit has no arms to choose between: it was made with arm=None.")

    def _side(self, key: Any, at: Mapping[str, Any] | None) -> tuple[np.ndarray, float]:
        """An arm's expected reward, or one coefficient, as weights on the estimates plus a known part."""
        if key not in self.arms and at is None and key in (keys := self.index.tolist()):
            return np.eye(1, len(keys), keys.index(key)).ravel(), 0.0
        self._require_arms()
        if key not in self.arms:
            raise ValueError(f"There is no arm {key!r}. The arms are {listing(self.arms)}.")
        arm, weights = self.arms.index(key), np.zeros(len(self.estimates) + 1)
        weights[self._rewards.places[not self.constant :, arm]] = self._terms_at(at or {})
        return weights[:-1], np.nan_to_num(self.known[arm])

    def _terms_at(self, at: Mapping[str, Any]) -> np.ndarray:
        values, variables = dict(at), self._rewards.variables
        if unknown := values.keys() - {variable.name for variable in variables}:
            names = listing([variable.name for variable in variables], 20) or "none"
            raise ValueError(
                f"at names {listing(unknown)}, which is no covariate of this fit. Those are: {names}."
            )
        terms = [1.0] * self.constant
        for variable, covariate in zip(variables, self.covariates, strict=True):
            own = variable.row(values[variable.name]) if variable.name in values else covariate["means"]
            if len(own) < len(variable.terms) or np.isnan(own).any():
                raise ValueError(
                    f"This result does not hold the mean of {variable.name!r}. Give its value in at."
                )
            terms += own
        return np.array(terms)

    def _weak_set(self, position: int, tail: float) -> list[tuple[float, float]]:
        curve = self.weak_curves[self.weak.searchsorted(position)]
        return confidence_set(
            curve, self.estimates[position], self.errors[position], float(critical_value(tail))
        )

    def _margins(self, tail: float, at: np.ndarray) -> np.ndarray:
        margins = super()._margins(tail, at)
        for column in np.flatnonzero(np.isin(at, self.weak)):
            if pieces := self._weak_set(at[column], tail):
                hull = self.estimates[at[column]] - pieces[0][0], pieces[-1][1] - self.estimates[at[column]]
                margins[:, column] = np.maximum(margins[:, column], hull)
        return margins

    def _rows_behind_trials(self, at: np.ndarray) -> np.ndarray | None:
        return self.counts[at] if self.settings.get("propensity") else None

    def _arm_index(self) -> pd.Index:
        return to_index(np.fromiter(["reward"] if self.arms == [None] else self.arms, dtype=object), "arm")
