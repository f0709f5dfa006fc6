"""The choice among the items shown, with index u = item constant + γ · score + choice-only columns.

Newton's method with conjugate gradients needs only products with the Hessian, so time and memory
grow with the slots shown, not with the square of the catalogue.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse, special
from scipy.sparse.linalg import LinearOperator, cg

from selbias.logs.columns import Labels
from selbias.logs.slates import Slates
from selbias.logs.terms import Variable, distinct_names
from selbias.ratings.choice.families import (
    STANDARD_DEVIATION,
    Evaluation,
    Habits,
    evaluate,
    information_times,
)

# Penalties are precisions on the Gumbel scale. The slight one only keeps collinear columns solvable.
_SLIGHT = 1e-4
PENALTY_RANGE = (0.05, 200.0)
FIXED_AT_ZERO = 1e10
_OWN_POSITIONS = 12
_POSITION_LEVEL = 1e-3
_MOST_STEPS = 60
_MOST_INNER_STEPS = 300
_PLAIN = Habits()


@dataclass(frozen=True)
class Alternatives:
    """The slates as a design matrix, with a last slot in each visit for leaving if anyone left."""

    design: sparse.csr_array
    """The first `items` columns are the item constants."""
    items: int
    names: list[str]
    leaves: bool
    """Whether anyone left. The columns after the items' are then those of leaving and of the score."""
    units: np.ndarray
    """What each further column was divided by."""
    positions: int
    """How many of the last columns are effects of position."""
    starts: np.ndarray
    taken: np.ndarray
    depths: np.ndarray
    """Each slot's place among the positions, if there are any. Leaving is always within reach."""

    @classmethod
    def of(cls, slates: Slates) -> "Alternatives":
        leaves = bool((slates.chosen < 0).any())
        starts = slates.starts + leaves * np.arange(len(slates.starts))
        taken = np.where(slates.chosen >= 0, slates.chosen + starts[:-1] - slates.starts[:-1], starts[1:] - 1)
        shown = np.ones(starts[-1], dtype=bool)
        shown[starts[1:] - 1] = not leaves

        own_names = distinct_names(slates.extras, ["no choice", "score", "position"])
        further = {"score": slates.score, **dict(zip(own_names, slates.extras.values(), strict=True))}
        positions = 0
        if slates.position is not None:
            further["position"] = groups = _position_groups(slates.position)
            positions = len(groups.values) - 1
        columns = np.zeros((len(shown), 1 + len(further)), np.int32)
        values = np.zeros((len(shown), 1 + len(further)))
        items, names, units = len(slates.items), ["no choice"] * leaves, [1.0] * leaves
        columns[:, 0], values[:, 0] = items, 1
        columns[shown, 0] = slates.item
        for slot, (name, column) in enumerate(further.items(), 1):
            if isinstance(column, Labels):
                columns[shown, slot] = items + len(names) - 1 + column.codes
                values[shown, slot] = column.codes > 0
                names += Variable(name, levels=tuple(column.values)).terms
                units += [1.0] * (len(column.values) - 1)
            else:
                unit = column.std() if np.ptp(column) > 0 else np.inf
                columns[shown, slot] = items + len(names)
                values[shown, slot] = (column - column.mean()) / unit
                names, units = [*names, name], [*units, unit]
        rows = np.arange(
            0, columns.size + 1, columns.shape[1], dtype=np.int32 if columns.size < 2**31 else np.int64
        )
        design = sparse.csr_array(
            (values.ravel(), columns.ravel(), rows), shape=(len(shown), items + len(names))
        )
        depths = np.zeros(len(shown) * bool(positions), np.int32)
        if positions:
            depths[shown] = pd.factorize(slates.position, sort=True)[0]
        names = distinct_names(names)
        return cls(design, items, names, leaves, np.array(units), positions, starts, taken, depths)

    def of_items(self, by_item: np.ndarray) -> np.ndarray:
        """Each slot's item's value, and 0 for leaving."""
        return self.design @ np.pad(by_item, (0, self.design.shape[1] - self.items))

    def by_visit(self, by_slot: np.ndarray) -> np.ndarray:
        return np.add.reduceat(by_slot, self.starts[:-1])

    def by_item(self, by_slot: np.ndarray) -> np.ndarray:
        return (by_slot @ self.design)[: self.items]


def _position_groups(position: np.ndarray) -> Labels:
    """Each of the first positions has an effect of its own. Later ones share one with their neighbours."""
    distinct = np.unique(position)
    order = np.arange(1, len(distinct) + 1)
    groups = np.where(
        order <= _OWN_POSITIONS, order, _OWN_POSITIONS + np.ceil(4 * np.log(order / _OWN_POSITIONS))
    )
    _, firsts, codes = np.unique(groups, return_index=True, return_inverse=True)
    return Labels(
        codes[np.searchsorted(distinct, position)], np.array([f"{value:g}" for value in distinct[firsts]])
    )


@dataclass(frozen=True)
class ChoiceFit:
    family: str
    alternatives: Alternatives
    coefficients: np.ndarray
    penalty: float
    """The prior precision of an item constant, on the Gumbel scale."""
    uses_position: bool
    at: Evaluation
    habits: Habits = _PLAIN
    spread_errors: np.ndarray | float = 0.0
    """Of any `Habits.log_spreads`."""
    habit_cost: float = 0.0
    """The gain in log-likelihood that the habits must show."""
    converged: bool = False

    @classmethod
    def evaluated(
        cls,
        family: str,
        alternatives: Alternatives,
        coefficients: np.ndarray,
        penalty: float,
        uses_position: bool,
        habits: Habits = _PLAIN,
    ) -> "ChoiceFit":
        logs, stops = habits
        spreads = np.exp(alternatives.of_items(logs)) if len(logs) else logs
        index, depths = alternatives.design @ coefficients, alternatives.depths[: None if len(stops) else 0]
        at = evaluate(family, index, alternatives.starts, alternatives.taken, spreads, depths, stops)
        return cls(family, alternatives, coefficients, penalty, uses_position, at, habits)

    def moved(self, step: np.ndarray, habits: Habits | None = None) -> "ChoiceFit":
        settings = self.penalty, self.uses_position, habits or self.habits
        moved = ChoiceFit.evaluated(self.family, self.alternatives, self.coefficients + step, *settings)
        return replace(moved, spread_errors=self.spread_errors, habit_cost=self.habit_cost)

    @property
    def position_cost(self) -> float:
        """The gain in log-likelihood that shows an effect of position."""
        return (
            special.chdtri(self.alternatives.positions, _POSITION_LEVEL) / 2
            if self.alternatives.positions
            else 0.0
        )

    @property
    def evidence(self) -> float:
        """What families are compared by."""
        return self.log_likelihood - self.uses_position * self.position_cost - self.habit_cost

    @property
    def gradient(self) -> np.ndarray:
        return self.at.gradient @ self.alternatives.design - self.ridge * self.coefficients

    @cached_property
    def log_likelihood(self) -> float:
        return float(self.at.log_chance.sum())

    @cached_property
    def ridge(self) -> np.ndarray:
        ridge = np.full(len(self.coefficients), _SLIGHT)
        ridge[: self.alternatives.items] = max(self.penalty, _SLIGHT)
        if not self.uses_position:
            ridge[len(ridge) - self.alternatives.positions :] = FIXED_AT_ZERO
        return ridge * (STANDARD_DEVIATION["gumbel"] / STANDARD_DEVIATION[self.family]) ** 2

    @property
    def objective(self) -> float:
        return self.log_likelihood - float(self.ridge @ self.coefficients**2) / 2

    @cached_property
    def information(self) -> np.ndarray:
        """The Hessian's diagonal: exact for item constants, and of the right size for the rest."""
        alternatives, at = self.alternatives, self.at
        by_slot = at.w - at.v**2
        by_slot[alternatives.taken] = alternatives.by_visit(at.w) - alternatives.by_visit(at.v) ** 2
        diagonal = np.abs(by_slot @ alternatives.design)
        for column, unit in enumerate(alternatives.units, alternatives.items):
            if unit != 1:
                diagonal[column] = by_slot.sum()
        return diagonal

    @property
    def effective_parameters(self) -> float:
        return float((self.information / (self.information + self.ridge)).sum())

    @property
    def constant_variance(self) -> float:
        """How much the true item constants vary, by the Fellner-Schall estimate."""
        items = slice(self.alternatives.items)
        return float(
            (self.coefficients[items] ** 2).sum()
            / max((self.information / (self.information + self.ridge))[items].sum(), 1e-9)
        )

    def curve(self, change: np.ndarray) -> np.ndarray:
        """Minus the Hessian in u, times a change in u, which is overwritten."""
        return information_times(
            change, self.alternatives.starts, self.alternatives.taken, self.at.w, self.at.v
        )

    def solve(self, target: np.ndarray, tolerance: float = 1e-4) -> tuple[np.ndarray, bool]:
        """The penalised information matrix's inverse, times `target`; and whether that was reached."""
        design, shape = self.alternatives.design, (len(target), len(target))
        hessian = LinearOperator(
            shape, lambda x: self.curve(design @ x) @ design + self.ridge * x, dtype=float
        )
        solution, steps_short = cg(
            hessian,
            target,
            rtol=tolerance,
            maxiter=_MOST_INNER_STEPS,
            M=sparse.diags_array(1 / (self.information + self.ridge)),
        )
        return solution, not steps_short

    def taste_gradient(self, visits: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The gradient of Σ weight × m over some visits, in the coefficients."""
        alternatives, weights = self.alternatives, np.bincount(visits, weights, len(self.alternatives.taken))
        by_slot = -self.at.v * np.repeat(weights * self.at.taste_scale, np.diff(alternatives.starts))
        by_slot[alternatives.taken] = -alternatives.by_visit(by_slot)
        return by_slot @ alternatives.design


def fit_gumbel(alternatives: Alternatives, penalty: float | None) -> ChoiceFit:
    """Without a `penalty`, the item constants get the one that their own spread calls for (empirical Bayes).

    Noise in the constants would otherwise blur m, and flatten the slope of ratings on it.
    """
    start = np.zeros(alternatives.design.shape[1])
    if alternatives.leaves:
        left = np.mean(alternatives.taken == alternatives.starts[1:] - 1)
        start[alternatives.items] = np.log(
            left / (1 - left) * (alternatives.starts[-1] / len(alternatives.taken) - 1)
        )
    first_penalty = 1.0 if penalty is None else penalty
    return _fit(
        ChoiceFit.evaluated("gumbel", alternatives, start, first_penalty, penalty == 0), penalty is None
    )


def fit_normal(gumbel: ChoiceFit) -> ChoiceFit:
    start, alternatives = 0.7 * gumbel.coefficients, gumbel.alternatives
    start[len(start) - alternatives.positions :] = 0
    return _fit(
        ChoiceFit.evaluated("normal", alternatives, start, gumbel.penalty, gumbel.penalty == 0), False
    )


def _fit(start: ChoiceFit, tune_penalty: bool) -> ChoiceFit:
    """Position enters only if a score test finds it: idle effects of position can mimic the other family."""
    fit = _newton(start, tune_penalty)
    if fit.uses_position or not fit.alternatives.positions:
        return fit
    freed = replace(fit, uses_position=True)
    gain = freed.gradient @ freed.solve(freed.gradient, 1e-2)[0] / 2
    return _newton(freed, tune_penalty) if gain > fit.position_cost else fit


def _newton(fit: ChoiceFit, tune_penalty: bool) -> ChoiceFit:
    for iteration in range(_MOST_STEPS):
        settled = not tune_penalty
        if tune_penalty and iteration >= 2:
            penalty = float(np.clip(1 / max(fit.constant_variance, 1e-9), *PENALTY_RANGE))
            settled = abs(np.log(penalty / fit.penalty)) < 0.1 or iteration > 20
            if not settled:
                fit = replace(fit, penalty=penalty)
        gradient = fit.gradient
        step, _ = fit.solve(gradient, 1e-2)
        gain = gradient @ step
        for _ in range(25):
            trial = fit.moved(step)
            # Close to the top, the quadrature's own error can outweigh what a step gains.
            if gain < 1 or trial.objective > fit.objective:
                break
            step /= 2
        fit = trial
        if settled and gain < 1e-2:
            return replace(fit, converged=True)
    return fit
