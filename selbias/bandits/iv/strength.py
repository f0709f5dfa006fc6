"""How firmly the instruments move the covariates: joint rank and conditional first-stage F.

Both ask whether the instruments predict one combination X d beyond what they predict of the others.
For a coefficient, d leaves what the other covariates do not explain (Sanderson and Windmeijer, 2016).
For the rank, d is the least predictable combination of all (Kleibergen and Paap, 2006; the
Cragg-Donald statistic when errors are unadjusted). In canonical form Z′X d = ρ d.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from selbias.bandits.iv.scatter import Gauge, Request, own_pairs
from selbias.bandits.iv.two_stage import Fit
from selbias.linalg import quadratic

WEAK_F = 10
# Many instruments pull 2SLS towards OLS. At this many standard errors, coverage falls to 93%.
_BIAS_IN_ERRORS = 0.4
# Only the weakest coefficients get a robust F of their own: each costs as much as the fit.
_MOST_TESTED = 12
_MANY_CLUSTERS = 30


def score_tail(statistic: np.ndarray, dof: np.ndarray, clusters: int | None) -> np.ndarray:
    """The p-value of a score statistic: chi-square or, given clusters, Hotelling's law. NaN if too few."""
    if clusters is None:
        return special.chdtrc(dof, statistic)
    spare = np.where(clusters > dof, clusters - dof, np.nan)
    return special.betainc(spare / 2, dof / 2, np.maximum(1 - statistic / clusters, 0))


class Strength(NamedTuple):
    rank_statistic: np.ndarray
    rank_pvalue: np.ndarray
    f: np.ndarray
    """By equation and coefficient; infinite for one that needs no instrument."""
    f_dof: np.ndarray
    weak: np.ndarray
    """Positions among all the coefficients."""
    lacks_clusters: bool
    """Whether the clusters are too few to show a strength that the rows have."""

    @property
    def beyond_doubt(self) -> bool:
        return bool(self.f.min() > 5 * WEAK_F and not len(self.weak) and self.rank_pvalue.max() < 1e-9)


def strength(fit: Fit) -> Strength:
    """From a sample of a long log if that leaves no doubt, and otherwise from all rows."""
    if fit.sums.sampled is not None and (found := _measured(fit, fit.sums.sampled)).beyond_doubt:
        return found
    return _measured(fit, fit.sums.gauge)


def _measured(fit: Fit, gauge: Gauge) -> Strength:
    rho, dof = fit.form.correlations[:, None], fit.form.counts - (fit.form.size - 1.0)
    d = fit.to_params / rho**2
    is_open = fit.open_directions.any(axis=2)
    d[is_open] = np.eye(fit.form.size)[0]
    d /= np.linalg.norm(d, axis=2, keepdims=True)
    explained = np.where(is_open, 1, ((rho * d) ** 2).sum(axis=2))
    unexplained = (1 - explained).clip(1e-9)
    plain_f = np.where(unexplained > 1e-9, explained / unexplained * (fit.rows / dof)[:, None], np.inf)

    tested = plain_f.argsort(kind="stable")[:, :_MOST_TESTED]
    least_predictable = np.broadcast_to(np.eye(fit.form.size)[-1], rho.shape)
    statistics = _statistics(
        fit, gauge, np.hstack([least_predictable, np.take_along_axis(d, tested[..., None], 1)])
    )
    few_clusters = (1 - dof / gauge.clusters).clip(0) if gauge.clusters else 1.0
    f = _robust_f(plain_f, tested, statistics[:, 1:] * (few_clusters / dof)[:, None])

    # F is strength per instrument. With many of them a lower F suffices, provided the bias is small.
    noise = fit.residual_squares.clip(1e-250)[:, None]
    endogeneity = (
        np.abs(d @ fit.moments(fit.form.x)[..., None])[..., 0] / np.sqrt(unexplained * noise)
    ).clip(max=1)
    is_biased = endogeneity * (dof[:, None] - 2) > _BIAS_IN_ERRORS * np.sqrt(f * dof[:, None])
    is_weak = is_biased | (f < (4 * WEAK_F / dof).clip(WEAK_F / 2, WEAK_F)[:, None])
    rank = statistics[:, 0]
    lacks_clusters = gauge.clusters is not None and gauge.clusters < max(_MANY_CLUSTERS, 3 * dof.max())
    return Strength(
        rank,
        score_tail(rank, dof, gauge.clusters),
        f,
        dof,
        np.flatnonzero(is_weak & ~is_open),
        bool(lacks_clusters and plain_f.min() > WEAK_F / 2),
    )


def _statistics(fit: Fit, gauge: Gauge, d: np.ndarray) -> np.ndarray:
    """Whether the instrument that predicts X d, and the spare ones, are correlated with it.

    The first d gets a score test, whose residual is X d. The others get Wald's, with X d − Z ρ d.
    """
    form, (equations, tests, size) = fit.form, d.shape
    moments, count = form.correlations[:, None] * d, fit.system.instruments
    residuals = form.x @ d.mT
    residuals[..., 1:] -= gauge.any_residual * form.z[..., :size] @ moments[:, 1:].mT
    request = Request(residuals, np.ones(tests, bool), own_pairs(tests), count)
    covariances = fit.sums.covariances(fit.system, request, gauge)

    length, z = np.linalg.norm(moments, axis=2, keepdims=True), form.z[:, None, :count]
    spare = np.broadcast_to(z[..., size:], (equations, tests, count, z.shape[-1] - size))
    used = np.concatenate([z[..., :size] @ (moments / length)[..., None], spare], axis=3)
    return quadratic(length * np.eye(used.shape[-1])[0], used.mT @ covariances @ used)


def _robust_f(plain_f: np.ndarray, tested: np.ndarray, robust: np.ndarray) -> np.ndarray:
    """An untested coefficient's F loses as much as any tested one's did."""
    plain = np.take_along_axis(plain_f, tested, axis=1)
    # A row that an instrument fits exactly has no residual, and can inflate F without limit.
    robust = np.where(np.isinf(plain), np.inf, np.minimum(robust, 2 * plain))
    losses = np.divide(robust, plain, out=np.ones(plain.shape), where=np.isfinite(plain))
    f = plain_f * losses.min(axis=1, keepdims=True).clip(1e-300, 1)
    np.put_along_axis(f, tested, robust, axis=1)
    return f
