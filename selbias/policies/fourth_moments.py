"""Robust errors for a policy, which keeps no rows: the sums of u_i u_j u u′ answer for any residual."""

from dataclasses import dataclass

import numpy as np

from selbias.bandits.iv.design import Design
from selbias.bandits.iv.scatter import Request, Scatter, all_pairs, own_pairs, rough_powers
from selbias.bandits.iv.sweep import Sweep, sweep
from selbias.bandits.iv.system import System
from selbias.logs.bandit import Decisions


def residual_columns(design: Design, controls: bool) -> np.ndarray:
    """Those of u that a residual may involve: the covariates and the reward or, with a control, all."""
    return np.arange(design.width) if controls else np.append(design.regressors, design.width - 1)


def fourth_moments(design: Design, columns: np.ndarray, streams: bool, decisions: Decisions) -> np.ndarray:
    """By group, and by pair among the `columns`. Last comes Σ u u′ itself."""
    units, pairs = np.eye(design.width)[columns], all_pairs(len(columns))
    groups, has_constant = 2 * len(design.offsets), not design.factors[0].any()
    # With a constant, its product with itself is already that.
    wanted = pairs if has_constant else np.vstack([pairs, [len(units)] * 2])
    products = sweep(
        design, Sweep(np.tile(units, (groups, 1, 1)), np.zeros(len(units), bool), wanted), streams, decisions
    )[0]
    return np.concatenate([products, products[:, :1]], axis=1) if has_constant else products


@dataclass
class FromMoments:
    moments: np.ndarray
    columns: np.ndarray
    to_wider: np.ndarray
    """The map from u to the columns of the fit, which may have mixes of u's beside them."""
    grams: np.ndarray
    """Of those wider columns."""
    sizes: np.ndarray
    any_residual: bool
    clusters: int | None = None

    def measure(self, system: System, request: Request) -> Scatter:
        """The powers are exact for the last residual."""
        directions = system.directions(request.weights, len(self.sizes))
        powers, last = rough_powers(directions, self.grams, self.sizes), directions[:, -1:]
        powers[:, -1, 1] = (last @ self.products(last, own_pairs(1))[:, 0] @ last.mT).ravel().clip(0)
        covariances = system.total(self.products(directions, request.pairs))
        return Scatter(covariances[..., : request.size, : request.size], powers[system.groups].sum(axis=1))

    def products(self, directions: np.ndarray, pairs: np.ndarray) -> np.ndarray:
        i, j = all_pairs(len(self.columns)).T
        left, right = (directions[:, side] @ self.to_wider[self.columns].T for side in pairs.T)
        weights = left[..., i] * right[..., j] + (i != j) * left[..., j] * right[..., i]
        return self.to_wider.T @ np.einsum("gpm,gmij->gpij", weights, self.moments) @ self.to_wider
