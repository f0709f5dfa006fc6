"""How firmly the instruments move the covariates: joint rank and conditional first-stage F.

Both ask whether the instruments predict one combination X d beyond what they predict of the others.
For a coefficient, d leaves what the other covariates do not explain (Sanderson and Windmeijer, 2016).
For the rank, d is the least predictable combination of all (Kleibergen and Paap, 2006; the
Cragg-Donald statistic when errors are unadjusted).
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from selbias.bandits.covariance import Meat
from selbias.bandits.crossproducts import Request
from selbias.bandits.equations import TwoStage, cross, transpose

WEAK_F = 10
# Many instruments pull 2SLS towards OLS. At this many standard errors, coverage falls to 93%.
_BIAS_IN_ERRORS = 0.4
_MOST_TESTED = 12


def quadratic(moments: np.ndarray, covariances: np.ndarray) -> np.ndarray:
    """m′ V⁻¹ m for stacks of column vectors. A direction with no moment and no variance adds nothing."""
    size = covariances.shape[-1]
    floor = 1e-12 * covariances.trace(axis1=-2, axis2=-1)[..., None, None] + 1e-250
    return (moments * np.linalg.solve(covariances + floor * np.eye(size), moments)).sum(axis=(-2, -1))


def score_tail(statistic: np.ndarray, dof: np.ndarray, clusters: int | None) -> np.ndarray:
    """The p-value of a score statistic: chi-square, or Hotelling's law given clusters. NaN if they
    are too few.
    """
    statistic = statistic.clip(0)
    if clusters is None:
        return special.chdtrc(dof, statistic)
    return special.betainc(
        np.where(clusters > dof, clusters - dof, np.nan) / 2, dof / 2, (1 - statistic / clusters).clip(0)
    )


@dataclass(frozen=True)
class Strength:
    rank_statistic: np.ndarray
    rank_pvalue: np.ndarray
    f: np.ndarray
    """By equation and coefficient; infinite for one that needs no instrument."""
    f_dof: np.ndarray
    weak: np.ndarray

    @property
    def beyond_doubt(self) -> bool:
        return bool(self.f.min() > 5 * WEAK_F and not self.weak.any() and self.rank_pvalue.max() < 1e-9)


class StrengthTest:
    def __init__(self, fit: TwoStage, rows: np.ndarray, wald: bool) -> None:
        self.fit, self.wald = fit, wald
        self.dof = (fit.instrument_counts - fit.size + 1)[:, None]
        inverse = (fit.axes / fit.correlations[:, None] ** 2) @ transpose(fit.axes)
        combinations = np.concatenate([fit.axes[..., -1:], inverse @ transpose(fit.ols.to_params)], axis=2)
        combinations /= np.sqrt((combinations**2).sum(axis=1, keepdims=True))
        moments = fit.first_stage @ combinations
        explained = (moments**2).sum(axis=1)
        self.unexplained = (1 - explained[:, 1:]).clip(1e-300)
        self.plain_f = np.where(
            self.unexplained > 1e-9,
            explained[:, 1:] / self.unexplained.clip(1e-9) * rows[:, None] / self.dof,
            np.inf,
        )
        predicted = fit.instruments @ moments[:, None]
        residuals = fit.regressors @ combinations[:, None]
        self.first_stage_errors = (residuals - predicted)[..., 1:]
        if wald:
            residuals[..., 1:] = self.first_stage_errors

        # Only the weakest coefficients get a robust F of their own: each costs as much as the fit.
        self.tested = np.argsort(self.plain_f, axis=1, kind="stable")[:, :_MOST_TESTED]
        self.equation = np.arange(len(rows))[:, None]
        columns = np.hstack([np.zeros_like(self.equation), 1 + self.tested])
        self.moments = transpose(moments)[self.equation, columns][..., None]
        self.directions = fit.equations.scatter(
            residuals.transpose(0, 3, 1, 2)[self.equation, columns].transpose(0, 2, 3, 1)
        )

    def request(self, sampled: bool) -> Request:
        count = self.directions.shape[1]
        return Request(
            self.directions, np.ones(count, bool), np.arange(count).repeat(2).reshape(-1, 2), sampled
        )

    def evaluate(self, meat: Meat, clusters: int | None) -> Strength:
        fit, moments = self.fit, self.moments
        spare = fit.spare[:, None].repeat(moments.shape[1], axis=1)
        basis = np.concatenate([moments / np.sqrt((moments**2).sum(axis=2, keepdims=True)), spare], axis=3)
        maps = fit.instruments[:, None] @ basis[:, :, None]
        statistics = quadratic(transpose(basis) @ moments, meat.sandwich(slice(None), maps, maps))

        few_clusters = 1 if clusters is None else (1 - self.dof / clusters).clip(0)
        plain = self.plain_f[self.equation, self.tested]
        # A row that an instrument fits exactly has no residual, and can inflate a robust F without limit.
        robust = np.minimum(np.abs(statistics[:, 1:]) / self.dof * few_clusters, 2 * plain)
        robust[np.isinf(plain)] = np.inf
        deflation = (
            (robust.clip(max=1e100) / plain.clip(max=1e100)).min(axis=1, keepdims=True).clip(1e-300, 1)
        )
        f = self.plain_f * deflation
        f[self.equation, self.tested] = robust

        noise = fit.estimate.residual
        covariances = cross(np.concatenate([self.first_stage_errors, noise], axis=3), fit.grams, noise)[
            ..., 0
        ]
        endogeneity = np.abs(covariances[:, :-1]) / np.sqrt(
            self.unexplained.clip(1e-9) * covariances[:, -1:].clip(1e-250)
        )
        biased = endogeneity.clip(max=1) * (self.dof - 2) > _BIAS_IN_ERRORS * np.sqrt(f * self.dof)
        # F is strength per instrument. With many of them a lower F suffices, provided the bias is small.
        unsteady = f < (4 * WEAK_F / self.dof).clip(WEAK_F / 2, WEAK_F)
        rank = statistics[:, 0]
        return Strength(
            rank, score_tail(rank, self.dof[:, 0], clusters), f, self.dof[:, 0], unsteady | biased
        )
