"""From a fit's coefficients to each arm's expected reward in new rows."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from selbias.bandits import impact
from selbias.logs.columns import Field
from selbias.logs.rows import Rows
from selbias.logs.sources import Source
from selbias.logs.terms import Variable, positions_among


@dataclass(frozen=True)
class ArmRewards:
    arms: list[Any]
    known: np.ndarray
    constant: bool
    variables: list[Variable]
    own_terms: int
    """How many coefficients each arm has to itself. The shared ones follow those of all arms."""
    solution: np.ndarray
    """The estimates, with a stand-in for each that the log leaves open."""
    open_directions: np.ndarray

    @cached_property
    def places(self) -> np.ndarray:
        """By column of `regressors` and arm, the position among the estimates, or -1."""
        free, terms = np.isnan(self.known), self.own_terms
        own, shared = np.split(np.arange(len(self.solution)), [free.sum() * terms])
        places = np.full(((not self.constant) + terms + len(shared), len(free)), -1)
        places[not self.constant :, free] = np.vstack(
            [own.reshape(-1, terms).T, shared[:, None].repeat(free.sum(), axis=1)]
        )
        return places

    @property
    def by_role(self) -> dict[str, Variable]:
        return {f"covariate {position}": variable for position, variable in enumerate(self.variables)}

    @property
    def levels(self) -> dict[str, Any]:
        """Of each category, by role."""
        return {role: own.levels for role, own in self.by_role.items() if own.levels is not None}

    def fields(self, source: Source) -> dict[str, Field]:
        names = {str(column): column for column in source.header}
        return {
            role: source.field(
                names.get(own.name, own.name), "covariate", "number" if own.levels is None else "label"
            )
            for role, own in self.by_role.items()
        }

    def regressors(self, rows: Rows) -> np.ndarray:
        """A column of ones, then the covariates' terms. An unseen category counts as its base."""
        terms = [np.ones((rows.count, 1))]
        for role, variable in self.by_role.items():
            levels = variable.levels
            values = rows.numbers[role] if levels is None else positions_among(rows.labels[role], levels)
            terms.append(variable.columns(values))
        return np.ascontiguousarray(np.hstack(terms))

    def by_arm(self, params: np.ndarray) -> np.ndarray:
        """Coefficients on the `regressors`, with the known rewards."""
        coefficients = np.append(params, 0)[self.places]
        coefficients[0] += np.nan_to_num(self.known)
        return coefficients

    def expected(self, rows: Rows, if_open: float = np.nan) -> np.ndarray:
        """By row and arm."""
        regressors = self.regressors(rows)
        return np.where(self._are_open(regressors), if_open, regressors @ self.by_arm(self.solution))

    def switches(self, noise: np.ndarray, rows: Rows) -> list[np.ndarray]:
        """`impact.switches` for logged rows."""
        # An arm or category that appears only in rows which the fit dropped has no estimate to compare with.
        for role, labels in {"arm": self.arms, **self.levels}.items():
            if (unseen := positions_among(rows.labels[role], labels) < 0).any():
                rows = rows.only(~unseen, "unseen")
        logged, regressors = positions_among(rows.labels["arm"], self.arms), self.regressors(rows)
        barred = self._are_open(regressors)
        # A decision whose own reward is open stays as it is.
        stays = np.flatnonzero(barred[np.arange(rows.count), logged])
        barred[stays] = np.arange(len(self.arms)) != logged[stays, None]
        return impact.switches(regressors, logged, barred, self.by_arm(self.solution).T.copy(), noise)

    def _are_open(self, regressors: np.ndarray) -> np.ndarray:
        """By row and arm, whether the log leaves the expected reward open."""
        are_open = np.zeros((len(regressors), len(self.arms)), bool)
        if self.open_directions.size:
            directions = np.pad(self.open_directions.reshape(len(self.solution), -1), [(0, 1), (0, 0)])
            for arm, own in enumerate(directions[self.places.T]):
                are_open[:, arm] = moves_along(regressors, own[:, own.any(axis=0)]).any(axis=1)
        return are_open


def moves_along(weights: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """Whether sums of coefficients move along each direction, by more than rounding."""
    if not directions.size:
        return np.zeros((len(weights), 0), bool)
    return np.abs(weights @ directions) > 1e-6 * (np.abs(weights) @ np.abs(directions))
