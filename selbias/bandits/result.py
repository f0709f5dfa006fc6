"""The result of a bandit fit: coefficients by arm, and what they imply for decisions."""

import math
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

import selbias
from selbias.bandits import impact
from selbias.bandits.anderson_rubin import Curves, confidence_set
from selbias.errors import listing
from selbias.intervals import critical_value
from selbias.logs.columns import Field
from selbias.logs.columns.labels import to_index
from selbias.logs.reader import Reader, read_whole
from selbias.logs.rows import Rows, require_rows
from selbias.logs.sources import Log, Source, open_log
from selbias.logs.terms import Variable, positions_among, term_names
from selbias.results import Result
from selbias.summaries import add


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class BanditResult(Result):
    """Each arm's coefficients. Where instruments are weak, `conf_int` takes in the Anderson-Rubin set."""

    arms: list[Any]
    known: np.ndarray
    constant: bool
    covariates: list[dict[str, Any]]
    settings: dict[str, Any]
    covariance_root: np.ndarray
    """Lower-triangular blocks L down the diagonal, where L L′ is the estimates' covariance."""
    bias_pvalue: float
    """Of the test that `naive` and `params` differ only by chance."""
    feedback_bias: np.ndarray
    conditional_f: np.ndarray
    weak: np.ndarray
    weak_curves: np.ndarray | Curves

    @property
    def index(self) -> pd.Index:
        terms = term_names(self.constant, [Variable(**covariate) for covariate in self.covariates])
        arms = [arm for arm, known in zip(self.arms, self.known.tolist(), strict=True) if math.isnan(known)]
        # Built from codes: pandas' from_product takes as long as a small fit.
        levels = sorted(set(terms))
        codes = np.arange(len(arms)).repeat(len(terms)), np.array([*map(levels.index, terms)] * len(arms))
        return pd.MultiIndex(
            [pd.Index(arms, tupleize_cols=False), pd.Index(levels)],
            codes,
            names=["arm", "term"],
            verify_integrity=False,
        )

    @property
    def is_corrected(self) -> bool:
        return not np.isnan(self.conditional_f).all()

    @property
    def self_fulfilling_bias(self) -> pd.Series:
        """The part of `bias` that the policy's own choices add to the ordinary bias of OLS."""
        return self._series(self.feedback_bias, "self_fulfilling_bias")

    @property
    def first_stage_f(self) -> pd.Series:
        """Each coefficient's conditional first-stage F. Under 10 is weak."""
        return self._series(self.conditional_f, "first_stage_f")

    def anderson_rubin(self, level: float = 0.95) -> pd.Series:
        """For each weakly identified coefficient, its confidence set as a list of (lower, upper) pieces."""
        return pd.Series(self._weak_sets(level), self.index[self.weak], dtype=object, name="anderson_rubin")

    def predict(self, frame: Log) -> pd.DataFrame:
        """The expected reward of every arm, a column each. Takes a frame or one row; incomplete
        rows give NaN.
        """
        if isinstance(frame, Mapping | pd.Series):
            frame = pd.DataFrame([frame])
        source = open_log(frame)
        fields = self._fields(source)
        block, rows = read_whole(source, fields, "predict")
        for role, levels in self._levels().items():
            if (unseen := positions_among(rows.labels[role], levels) < 0).any():
                problem = f"holds a category that the fit never saw (it knows {listing(levels)})"
                block.reject(fields[role].column, rows.positions(unseen), problem)
        rewards = np.full((len(block.frame), len(self.arms)), np.nan)
        rewards[slice(None) if rows.kept is None else rows.kept] = self._regressors(rows) @ self._by_arm(
            self.estimates
        )
        return pd.DataFrame(
            rewards, block.frame.index if isinstance(frame, pd.DataFrame) else None, self._arm_index()
        )

    def best_arm(self, frame: Log) -> pd.Series:
        """The arm with the highest expected reward for each row."""
        rewards = self.predict(frame)
        best = pd.Series(rewards.columns[rewards.to_numpy().argmax(axis=1)], rewards.index, name="arm")
        incomplete = rewards.iloc[:, 0].isna()
        return best.astype(object).mask(incomplete) if incomplete.any() else best

    def decision_impact(self, log: Log, level: float = 0.95) -> pd.Series:
        """The share of logged decisions that these coefficients would change, and the reward forgone.

        The reward is out of sample: arms are picked and priced by independent estimates, so between equal
        arms it averages 0. ``std_error``, ``lower`` and ``upper`` are per decision. The interval is
        unbounded if instruments are weak.
        """
        source = open_log(log)
        reader = Reader(
            source, {**self._fields(source), "arm": source.field(self.settings["arm"], "arm", "label")}
        )
        root, size = self.covariance_root, len(self.estimates)
        if not root.size:
            message = "This result was stored without its covariance. Fit it again to get the reward forgone."
            warnings.warn(message, stacklevel=2)
        coefficients, known = self._by_arm(self.estimates).T.copy(), self._by_arm(np.zeros(size))
        draws = impact.draws(root if root.size else np.zeros((size, 1, 1)))
        noise = np.array([(self._by_arm(draw) - known).T for draw in draws])
        counts, shifts = reader.reduce(
            partial(_switches, self, coefficients, noise), add, "Comparing decisions"
        )
        decisions, changed = counts.tolist()
        require_rows(decisions, {})

        gain, error, priced = np.nan, np.nan, (self._by_arm(np.ones(size)) != known).T
        if root.size:
            gain, error = impact.gain(shifts / decisions, priced, coefficients, noise, root)
        dof = 0 if len(self.weak) else np.sort(self.dof)[(size - 1) // 2]
        margin = float(critical_value(level, dof)) * error if error else 0.0
        figures = {
            "decisions": decisions,
            "changed_share": changed / decisions,
            "reward_forgone": gain * decisions,
            "reward_forgone_per_decision": gain,
            "std_error": error,
            "lower": gain - margin,
            "upper": gain + margin,
        }
        return pd.Series(figures, name="decision_impact")

    def to_linearmodels(self, log: Log) -> Any:
        """The same model fitted on `log` by linearmodels' ``IV2SLS``, with all arms stacked."""
        return getattr(selbias, self.settings["estimator"])(
            **{k: v for k, v in self.settings.items() if k != "estimator"}
        ).to_linearmodels(log)

    def facts(self) -> dict[str, str]:
        known = [
            f"{arm} pays {reward:g}"
            for arm, reward in zip(self.arms, self.known, strict=True)
            if not np.isnan(reward)
        ]
        return {"Known arms": ", ".join(known)} if known else {}

    def _weak_sets(self, level: float) -> list[list[tuple[float, float]]]:
        critical = float(critical_value(level))
        return [
            confidence_set(curve, self.estimates[i], self.errors[i], critical)
            for i, curve in zip(self.weak, np.asarray(self.weak_curves), strict=True)
        ]

    def _interval(self, level: float) -> tuple[np.ndarray, np.ndarray]:
        lower, upper = super()._interval(level)
        for position, pieces in zip(self.weak, self._weak_sets(level), strict=True):
            if pieces:
                lower[position], upper[position] = (
                    min(lower[position], pieces[0][0]),
                    max(upper[position], pieces[-1][1]),
                )
        return lower, upper

    def _arm_index(self) -> pd.Index:
        return to_index(np.fromiter(self.arms, dtype=object), "arm")

    def _fields(self, source: Source) -> dict[str, Field]:
        names = {str(column): column for column in source.header}
        return {
            f"covariate {position}": source.field(
                names.get(covariate["name"], covariate["name"]),
                "covariate",
                "number" if covariate["levels"] is None else "label",
            )
            for position, covariate in enumerate(self.covariates)
        }

    def _levels(self) -> dict[str, Any]:
        return {
            f"covariate {position}": covariate["levels"]
            for position, covariate in enumerate(self.covariates)
            if covariate["levels"] is not None
        }

    def _regressors(self, rows: Rows) -> np.ndarray:
        """A column of ones, then the covariates' terms."""
        columns = [np.ones((rows.count, 1))]
        for position, covariate in enumerate(self.covariates):
            role, levels = f"covariate {position}", covariate["levels"]
            values = rows.numbers[role] if levels is None else positions_among(rows.labels[role], levels)
            columns.append(Variable(**covariate).columns(values))
        return np.hstack(columns)

    def _by_arm(self, params: np.ndarray) -> np.ndarray:
        free = np.isnan(self.known)
        estimated = params.reshape(free.sum(), -1).T
        coefficients = np.zeros((len(estimated) + (not self.constant), len(free)))
        coefficients[0, ~free] = self.known[~free]
        coefficients[-len(estimated) :, free] = estimated
        return coefficients


def _switches(
    result: BanditResult, coefficients: np.ndarray, noise: np.ndarray, rows: Rows
) -> list[np.ndarray]:
    # An arm or category that appears only in rows which the fit dropped has no estimate to compare with.
    for role, labels in {"arm": result.arms, **result._levels()}.items():
        if (unseen := positions_among(rows.labels[role], labels) < 0).any():
            rows = rows.only(~unseen, "unseen")
    logged = positions_among(rows.labels["arm"], result.arms)
    return impact.switches(np.ascontiguousarray(result._regressors(rows)), logged, coefficients, noise)
