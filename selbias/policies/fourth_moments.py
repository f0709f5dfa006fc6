"""Robust errors for a policy, which keeps no rows: the sums of v_i v_j u u′ answer for any residual."""

from dataclasses import dataclass

import numpy as np

from selbias.bandits.iv.design import Design
from selbias.bandits.iv.scatter import Request, Scatter, all_pairs, own_pairs, rough_powers
from selbias.bandits.iv.sweep import Sweep, sweep
from selbias.bandits.iv.system import System
from selbias.logs.bandit import Decisions


def fourth_moments(design: Design, groups: int, decisions: Decisions) -> np.ndarray:
    """By group, and by pair among the covariates and the reward."""
    units = np.eye(design.width)[[*design.regressors, -1]]
    wanted = Sweep(np.tile(units, (groups, 1, 1)), np.zeros(len(units), bool), all_pairs(len(units)))
    return sweep(design, wanted, False, decisions)[0]


@dataclass
class FromMoments:
    moments: np.ndarray
    design: Design
    grams: np.ndarray
    sizes: np.ndarray
    clusters: int | None = None
    any_residual: bool = False

    def measure(self, system: System, request: Request) -> Scatter:
        """The powers are exact for the last residual."""
        directions = system.directions(request.weights, len(self.sizes))
        powers, last = rough_powers(directions, self.grams, self.sizes), directions[:, -1:]
        powers[:, -1, 1] = (last @ self._products(last, own_pairs(1))[:, 0] @ last.mT).ravel().clip(0)
        covariances = system.total(self._products(directions, request.pairs))
        return Scatter(covariances[..., : request.size, : request.size], powers[system.groups].sum(axis=1))

    def _products(self, directions: np.ndarray, pairs: np.ndarray) -> np.ndarray:
        columns = [*self.design.regressors, -1]
        i, j = all_pairs(len(columns)).T
        left, right = (directions[:, side][:, :, columns] for side in pairs.T)
        weights = left[..., i] * right[..., j] + (i != j) * left[..., j] * right[..., i]
        return np.einsum("gpm,gmij->gpij", weights, self.moments)
