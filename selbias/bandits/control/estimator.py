"""Least squares beside a control for the noise (after Heckman and Robb, 1985; Imbens and Newey, 2009)."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NoReturn

import numpy as np

from selbias.bandits.base import InstrumentedEstimator
from selbias.bandits.control import checks
from selbias.bandits.control.controls import Controls
from selbias.bandits.control.first_stage import FirstStage
from selbias.bandits.control.sandwich import Sandwich
from selbias.bandits.iv.by_arm import fit_by_arm
from selbias.bandits.iv.design import Design, Model, distributions
from selbias.bandits.iv.identify import usable_sums
from selbias.bandits.iv.inference import EXCLUSION, controlled_result
from selbias.bandits.iv.sums import Sums
from selbias.bandits.result import BanditResult
from selbias.errors import AssumptionError
from selbias.logs.bandit import BanditLog, Decisions
from selbias.logs.samples import Distribution
from selbias.logs.sources import Log

ASSUMES = (
    "Beyond that, and beyond what 2SLS needs, it assumes that the policy saw nothing that the covariates and "
    "instruments leave out, and that these move only the mean and the spread of each endogenous covariate."
)
_FEWEST_VALUES = 6
# Student's t with F over this many degrees of freedom is close to the tF rule of Lee and others (2022).
_F_PER_DOF = 3.6


@dataclass(frozen=True, kw_only=True)
class ArmControlFunction(InstrumentedEstimator):
    """Fit reward = v′α_arm + g(r) + e by least squares, with one centred spline g for all arms.

    r is the part of each endogenous covariate that the exogenous ones and the instruments leave, over its
    fitted spread. If r and the reward's noise are independent of those columns, g(r) is all that a policy
    which sees them can know of the noise. So one instrument, even a single switch, identifies any number of
    arms, under greedy or random play. That assumes more than `Joint2SLS` does.

    Takes the settings of `~selbias.bandits.base.InstrumentedEstimator`, and:

    Parameters
    ----------
    randomized, propensity
        Columns that mark the exploration, as for the 2SLS estimators. Either lets a check look for what the
        policy saw and did not log. They do not change the estimates.
    """

    randomized: str | None = None
    propensity: str | None = None

    def fit(self, log: Log) -> BanditResult:
        decisions, model = self._read(log)
        _require_quantities(decisions, model)
        knots = decisions.reduce(partial(distributions, model), "Placing knots")
        size = len(model.instrument_names) + 1
        first, controls, rows, sums = self._controlled(decisions, model, knots, size, is_curved=False)
        if first.misses_a_curve(sums):
            size += int(np.clip(np.sqrt(decisions.nobs) / 8, 8, 40))
            first, controls, rows, sums = self._controlled(decisions, model, knots, size, is_curved=True)

        sandwich = Sandwich.of(fit_by_arm(sums, sums.design.covariates), first, controls, rows)
        on_first_stage, f = checks.check_first_stage(sums, first, controls, decisions.sample)
        findings = [
            *on_first_stage,
            checks.check_against_joint(sandwich),
            checks.check_one_control(sandwich),
            *checks.check_exploration(sandwich),
        ]
        description: dict[str, Any] = self._description(decisions.dropped) | {
            "assumes": f"{EXCLUSION} {ASSUMES}",
            "conditional_f": np.append(np.tile(f, len(model.free)), np.full(len(model.shared_terms), np.inf)),
        }
        result = controlled_result(sandwich.fit, sandwich.bias_variances, findings, **description)
        return self._checked(replace(result, dof=np.minimum(result.dof, f.min() / _F_PER_DOF)))

    def _controlled(
        self, log: BanditLog, model: Model, knots: dict[int, Distribution], size: int, is_curved: bool
    ) -> tuple[FirstStage, Controls, BanditLog, Sums]:
        """The second stage's sums hold splines of about `size` columns. So does a curved first stage."""
        one_arm = replace(model, arms=[None], known=np.full(1, np.nan))
        first = FirstStage.of(
            log.as_one_arm(), one_arm, Design.of(one_arm, knots if is_curved else None, size, is_curved)
        )
        log = log.changed(partial(_extended, first, len(model.arms))).as_arms()
        controls = Controls.of(log, model)
        design = Design.of(model, knots, size, is_curved, controls.splines, controls.carried)
        return first, controls, log, usable_sums(log, model, design, self.cov_type, self.engine)

    def _estimate(self, log: BanditLog, model: Model) -> NoReturn:
        raise ValueError("linearmodels has no control function: its errors would leave out the first stage.")


def _extended(first: FirstStage, arms: int, rows: Decisions) -> Decisions:
    """With the first stage's columns, and a mark of exploration in place of any flag or weight."""
    explored = (rows.group >= arms) * 1.0 if rows.weight is None else 1 - 1 / rows.weight
    *columns, reward = first.append(rows).columns
    return replace(rows, columns=[*columns, explored, reward], group=rows.group % arms, weight=None)


def _require_quantities(log: BanditLog, model: Model) -> None:
    if not model.constant:
        raise AssumptionError("ArmControlFunction needs the constant, about which its control is centred.")
    for variable in model.endog:
        if variable.levels is not None or len(np.unique(log.sample[variable.name])) < _FEWEST_VALUES:
            raise AssumptionError(
                f"ArmControlFunction refuses this log. The endogenous covariate {variable.name!r} takes few "
                "values, so its surprise cannot be independent of the instruments. Use 2SLS."
            )
