"""Anderson-Rubin sets, which keep their coverage however weak the instruments are.

A value b of one coefficient is in the set if, with the other coefficients at their best (LIML) values,
the instruments do not predict the residual. The test runs on a grid b = estimate + error × tan θ that
takes in ±∞, so a set may be empty, unbounded or in pieces. With unadjusted errors this is the subvector
test of Guggenberger, Kleibergen, Mavroeidis and Chen (2012).
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from selbias.bandits.covariance import Meat, Spread, all_pairs
from selbias.bandits.crossproducts import Request
from selbias.bandits.equations import TwoStage
from selbias.bandits.strength import score_tail
from selbias.linalg import quadratic, whitening

GRID = 201
_MOST_NUMBERS = 4e7
# A result stays small: past this size, or with clusters, it holds the curves and not their makings.
_MOST_KEPT = 200_000


@dataclass(frozen=True)
class Curves:
    """For each wanted coefficient, the evidence against each grid value, as a two-sided z.

    They cost several times the fit, so they are worked out when `np.asarray` first asks for them.
    """

    fit: TwoStage
    meat: Meat
    """For all pairs among the centred covariates and the residual."""
    rows: np.ndarray
    clusters: int | None
    errors: np.ndarray
    wanted: np.ndarray

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self._values, dtype, copy=copy)

    @cached_property
    def _values(self) -> np.ndarray:
        covariances = self.meat.sandwich(self.fit.instruments)
        return np.array([self._curve(position, covariances) for position in self.wanted])

    def _curve(self, position: int, covariances: np.ndarray) -> np.ndarray:
        fit, size = self.fit, self.fit.size
        equation, term = divmod(position, size)
        # Z′(X, e) and (X, e)′(X, e), in canonical form.
        moments = np.zeros((fit.instruments.shape[-1], size + 1))
        moments[:size, :size] = np.diag(fit.correlations[equation])
        moments[size:, -1] = fit.spare_moments[equation]
        products = np.eye(size + 1)
        products[-1] = products[:, -1] = *fit.regressor_moments[equation], fit.residual_squares[equation]

        # Residuals that hold the coefficient at b: any change that leaves it alone, and one that sets it.
        row, angles = fit.to_params[equation, term], _angles(GRID)
        allowed = np.zeros((GRID, size + 1, size))
        allowed[:, :-1, :-1] = np.linalg.svd(row[None]).Vh[1:].T
        allowed[:, :-1, -1] = -np.sin(angles)[:, None] * self.errors[position] * row / (row @ row)
        allowed[:, -1, -1] = np.cos(angles)
        allowed = allowed @ whitening(allowed.mT @ products @ allowed)
        # The singular vectors of the moments put the LIML residual last, and say what to project out.
        left, values, right = np.linalg.svd(moments @ allowed)
        residual = (allowed @ right[:, -1, :, None])[..., 0]
        residual[:, :-1] = residual[:, :-1] @ fit.axes[equation].T
        i, j = all_pairs(size + 1).T
        half = np.tensordot(residual[:, i] * residual[:, j] / (1 + (i == j)), covariances[equation], 1)
        basis = left[..., size - 1 :]
        moment = np.zeros((GRID, basis.shape[-1]))
        moment[:, 0] = values[:, -1]
        statistic = quadratic(moment, basis.mT @ (half + half.mT) @ basis)

        count, n = fit.equations.instrument_counts[equation], self.rows[equation]
        if self.clusters is None:
            statistic = statistic * (n - count) / (n - statistic).clip(1e-9)
        pvalues = score_tail(statistic, count - size + 1, self.clusters)
        return np.nan_to_num(-special.ndtri(pvalues.clip(1e-300) / 2))


def evidence_curves(
    fit: TwoStage, spread: Spread, basis: int, rows: np.ndarray, errors: np.ndarray, wanted: np.ndarray
) -> Curves | np.ndarray:
    equations = fit.equations
    width, count = fit.instruments.shape[2:]
    numbers = (fit.size + 1) * (fit.size + 2) // 2 * equations.groups.size * width * (width + count)
    if not len(wanted) or numbers > _MOST_NUMBERS:
        return np.zeros((len(wanted), GRID))  # If it is too large to invert, no value is ruled out.

    # Unscaled, most covariates are zero in any one arm, and their pairs cost nothing.
    columns = np.concatenate([equations.responses[..., :-1], equations.residuals(fit.estimate)], axis=3)
    request = Request(equations.scatter(columns), np.ones(fit.size + 1, bool), all_pairs(fit.size + 1), basis)
    [meat] = spread.measure([request], equations.groups)
    curves = Curves(fit, meat, rows, spread.clusters, errors, wanted)
    return curves if numbers < _MOST_KEPT and spread.clusters is None else np.asarray(curves)


def confidence_set(
    curve: np.ndarray, estimate: float, error: float, critical: float
) -> list[tuple[float, float]]:
    """The intervals over which `curve` stays under `critical`."""
    angles, excess = _angles(len(curve)), curve - critical
    inside = excess <= 0
    at = np.flatnonzero(inside[1:] != inside[:-1])
    crossings = angles[at] + (angles[at + 1] - angles[at]) * excess[at] / (excess[at] - excess[at + 1])
    ends = (
        [-np.inf] * bool(inside[0])
        + (estimate + error * np.tan(crossings)).tolist()
        + [np.inf] * bool(inside[-1])
    )
    return list(zip(ends[::2], ends[1::2], strict=True))


def _angles(count: int) -> np.ndarray:
    return np.linspace(-np.pi / 2, np.pi / 2, count)
