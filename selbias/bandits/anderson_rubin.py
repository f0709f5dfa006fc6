"""Anderson-Rubin sets, which keep their coverage however weak the instruments are.

A value b of one coefficient is in the set if, with the other coefficients at their best (LIML) values,
the instruments do not predict the residual. The test runs on a grid b = estimate + error × tan θ that
takes in ±∞, so a set may be empty, unbounded or in pieces. With unadjusted errors this is the subvector
test of Guggenberger, Kleibergen, Mavroeidis and Chen (2012).
"""

import numpy as np
from scipy import linalg, special

from selbias.bandits.covariance import Spread, all_pairs
from selbias.bandits.crossproducts import Request
from selbias.bandits.equations import TwoStage, cross, transpose
from selbias.bandits.strength import quadratic, score_tail
from selbias.linalg import whitening

GRID = 201
_MOST_NUMBERS = 4e7


def evidence_curves(
    fit: TwoStage, spread: Spread, rows: np.ndarray, errors: np.ndarray, wanted: np.ndarray
) -> np.ndarray:
    """For each `wanted` coefficient, the evidence against each grid value, as a two-sided z."""
    pairs = all_pairs(fit.size + 1)
    curves = np.zeros((wanted.sum(), GRID))
    if len(pairs) * (fit.grams.size + fit.instruments.size) > _MOST_NUMBERS:
        return curves  # Too large to invert, so no value is ruled out.

    columns = np.concatenate([fit.regressors, fit.estimate.residual], axis=3)
    request = Request(fit.equations.scatter(columns), np.ones(fit.size + 1, bool), pairs)
    [meat] = spread.measure([request], fit.equations.groups)
    assert meat is not None
    covariances = meat.sandwich(slice(None), fit.instruments[:, None], fit.instruments[:, None])
    covariances = (covariances + transpose(covariances)) / np.where(pairs[:, 0] == pairs[:, 1], 2, 1)[
        :, None, None
    ]
    moments, products = cross(fit.instruments, fit.grams, columns), cross(columns, fit.grams, columns)

    angles = _angles(GRID)
    for curve, (equation, term) in zip(curves, np.argwhere(wanted), strict=True):
        row = fit.ols.to_params[equation, term]
        # Residuals that hold the coefficient at b: any change that leaves it alone, and one that sets it.
        allowed = np.zeros((GRID, fit.size + 1, fit.size))
        allowed[:, :-1, :-1] = linalg.null_space(row[None])
        allowed[:, :-1, -1] = -np.sin(angles)[:, None] * errors[equation, term] * row / (row @ row)
        allowed[:, -1, -1] = np.cos(angles)
        allowed = allowed @ whitening(transpose(allowed) @ products[equation] @ allowed)
        # The singular vectors of the moments put the LIML residual last, and say what to project out.
        left, values, right = np.linalg.svd(moments[equation] @ allowed)
        residual = (allowed @ right[:, -1, :, None])[..., 0]
        covariance = np.tensordot(
            residual[:, pairs[:, 0]] * residual[:, pairs[:, 1]], covariances[equation], 1
        )
        basis = left[..., fit.size - 1 :]
        moment = np.zeros((GRID, basis.shape[-1], 1))
        moment[:, 0, 0] = values[:, -1]
        statistic = quadratic(moment, transpose(basis) @ covariance @ basis)
        count, n = fit.instrument_counts[equation], rows[equation]
        if spread.clusters is None:
            statistic = statistic * (n - count) / (n - statistic).clip(1e-9)
        pvalues = score_tail(statistic, count - fit.size + 1, spread.clusters)
        curve[:] = np.nan_to_num(-special.ndtri(pvalues.clip(1e-300) / 2))
    return curves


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
