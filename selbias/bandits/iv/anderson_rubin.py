"""Anderson-Rubin sets, which keep their coverage however weak the instruments are.

A value b of one coefficient is in the set if, with the other coefficients at their best (LIML) values,
the instruments do not predict the residual. The test runs on a grid b = estimate + error × tan θ that
takes in ±∞, so a set may be empty, unbounded or in pieces. With unadjusted errors this is the subvector
test of Guggenberger, Kleibergen, Mavroeidis and Chen (2012).
"""

import numpy as np
from scipy import special

from selbias.bandits.iv.scatter import Request, all_pairs
from selbias.bandits.iv.strength import score_tail
from selbias.bandits.iv.two_stage import Fit
from selbias.intervals import grid_angles
from selbias.linalg import quadratic, whitening

GRID = 201
_MOST_NUMBERS = 4e7


def evidence_curves(fit: Fit, errors: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """For each wanted coefficient, the evidence against each grid value, as a two-sided z."""
    form, system, width = fit.form, fit.system, fit.sums.design.width
    pairs = all_pairs(form.size + 1)
    if (
        not len(wanted)
        or len(pairs) * system.groups.size * width * (width + form.z.shape[-1]) > _MOST_NUMBERS
    ):
        return np.zeros((len(wanted), GRID))  # If it is too large to invert, no value is ruled out.

    # Unscaled, most covariates are zero in any one arm, and their pairs cost nothing.
    columns = np.tile(np.eye(system.width)[:, system.instruments :], (len(fit.rows), 1, 1))
    columns[..., -1:] = fit.residual
    request = Request(columns, np.ones(form.size + 1, bool), pairs, system.instruments)
    z = form.z[:, None, : system.instruments]
    covariances = z.mT @ fit.sums.covariances(system, request) @ z
    both = np.concatenate([form.x, fit.residual], axis=2)
    moments, products, own = form.inner(form.z, both), form.inner(both, both), np.arange(form.size)
    # These hold anyway, except for a regressor that only keeps its place.
    moments[..., :-1], products[:, :-1, :-1] = 0, np.eye(form.size)
    moments[:, own, own] = form.correlations
    sums = moments, products, covariances
    return np.array([_curve(fit, position, errors[position], sums) for position in wanted])


def _curve(fit: Fit, position: int, error: float, sums: tuple[np.ndarray, ...]) -> np.ndarray:
    """`sums` are Z′(X, e), (X, e)′(X, e), and the moments' covariance for each pair of covariates and e."""
    size, (equation, term) = fit.form.size, divmod(position, fit.to_params.shape[1])
    moments, products, covariances = (own[equation] for own in sums)
    # Residuals that hold the coefficient at b: any change that leaves it alone, and one that sets it.
    row, angles = fit.to_params[equation, term], grid_angles(GRID)
    allowed = np.zeros((GRID, size + 1, size))
    allowed[:, :-1, :-1] = np.linalg.svd(row[None]).Vh[1:].T
    allowed[:, :-1, -1] = -np.sin(angles)[:, None] * error * row / (row @ row)
    allowed[:, -1, -1] = np.cos(angles)
    allowed = allowed @ whitening(allowed.mT @ products @ allowed)
    # The singular vectors of the moments put the LIML residual last, and say what to project out.
    left, values, right = np.linalg.svd(moments @ allowed)
    residual = (allowed @ right[:, -1, :, None])[..., 0]
    residual[:, :-1] = residual[:, :-1] @ fit.form.axes[equation].T
    i, j = all_pairs(size + 1).T
    half = np.tensordot(residual[:, i] * residual[:, j] / (1 + (i == j)), covariances, 1)
    basis = left[..., size - 1 :]
    statistic = quadratic(values[:, -1:] * np.eye(basis.shape[-1])[0], basis.mT @ (half + half.mT) @ basis)

    count, n, clusters = fit.form.counts[equation], fit.rows[equation], fit.sums.gauge.clusters
    if clusters is None:
        statistic = statistic * (n - count) / (n - statistic).clip(1e-9)
    return np.nan_to_num(-special.ndtri(score_tail(statistic, count - size + 1, clusters).clip(1e-300) / 2))
