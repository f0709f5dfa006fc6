"""How firmly the instruments move the covariates: joint rank and conditional first-stage F.

Both ask whether the instruments predict one combination X d beyond what they predict of the others.
For a coefficient, d leaves what the other covariates do not explain (Sanderson and Windmeijer, 2016).
For the rank, d is the least predictable combination of all (Kleibergen and Paap, 2006; the
Cragg-Donald statistic when errors are unadjusted). In canonical form Z′X d = ρ d.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from selbias.bandits.covariance import Meat, own_pairs
from selbias.bandits.crossproducts import Request
from selbias.bandits.equations import TwoStage
from selbias.compiled import compiled
from selbias.linalg import quadratic

WEAK_F = 10
# Many instruments pull 2SLS towards OLS. At this many standard errors, coverage falls to 93%.
_BIAS_IN_ERRORS = 0.4
# Only the weakest coefficients get a robust F of their own: each costs as much as the fit.
_MOST_TESTED = 12
_WEIGHTED = np.ones(1 + _MOST_TESTED, bool)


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

    @property
    def beyond_doubt(self) -> bool:
        return bool(self.f.min() > 5 * WEAK_F and not len(self.weak) and self.rank_pvalue.max() < 1e-9)


class StrengthTest:
    """Test 0 of an equation is of the rank, and the others are of the coefficients `tested`."""

    def __init__(self, fit: TwoStage, rows: np.ndarray, basis: int, wald: bool) -> None:
        self.fit, self.basis, self.dof = fit, basis, fit.equations.instrument_counts - (fit.size - 1.0)
        combinations, self.plain_f, self.endogeneity = _first_stages(
            fit.correlations, fit.to_params, fit.regressor_moments, fit.residual_squares, rows / self.dof
        )
        self.tested = self.plain_f.argsort(kind="stable")[:, :_MOST_TESTED].copy()
        self.moments, residuals = _tests(
            fit.correlations, combinations, self.tested, fit.columns.shape[3], wald
        )
        self.directions = fit.equations.scatter(fit.columns @ residuals)

    def request(self, sampled: bool) -> Request:
        count = self.directions.shape[1]
        return Request(self.directions, _WEIGHTED[:count], own_pairs(count), self.basis, sampled)

    def evaluate(self, meat: Meat, clusters: int | None) -> Strength:
        statistics = quadratic(*_beyond_the_others(self.moments, meat.sandwich(self.fit.instruments)))
        statistics = statistics.reshape(len(self.moments), -1)
        f, weak = _robust_f(statistics, self.tested, self.plain_f, self.endogeneity, self.dof, clusters or 0)
        rank = statistics[:, 0]
        return Strength(rank, score_tail(rank, self.dof, clusters), f, self.dof, weak.ravel().nonzero()[0])


@compiled()
def _first_stages(
    correlations: np.ndarray,
    to_params: np.ndarray,
    regressor_moments: np.ndarray,
    residual_squares: np.ndarray,
    rows_per_dof: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each coefficient: d, the unadjusted F, and the first-stage error's correlation with the noise."""
    equations, size = correlations.shape
    combinations = np.empty(to_params.shape)
    plain_f, endogeneity = np.empty(correlations.shape), np.empty(correlations.shape)
    for equation in range(equations):
        rho, noise = correlations[equation], max(residual_squares[equation], 1e-250)
        for term in range(size):
            d, squares, explained, covariance = combinations[equation, term], 0.0, 0.0, 0.0
            for i in range(size):
                d[i] = to_params[equation, term, i] / rho[i] ** 2
                squares += d[i] ** 2
            for i in range(size):
                d[i] /= np.sqrt(squares)
                explained += (rho[i] * d[i]) ** 2
                covariance += d[i] * regressor_moments[equation, i]
            unexplained = max(1 - explained, 1e-9)
            f = explained / unexplained * rows_per_dof[equation]
            plain_f[equation, term] = f if unexplained > 1e-9 else np.inf
            endogeneity[equation, term] = min(abs(covariance) / np.sqrt(unexplained * noise), 1.0)
    return combinations, plain_f, endogeneity


@compiled()
def _tests(
    correlations: np.ndarray, combinations: np.ndarray, tested: np.ndarray, columns: int, wald: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Each test's moments ρ d, and its residual as weights on (Z, X): X d, or X d − Z ρ d for a Wald test."""
    (equations, size), tests = correlations.shape, 1 + tested.shape[1]
    moments, residuals = np.empty((equations, tests, size)), np.zeros((equations, 1, columns, tests))
    for equation in range(equations):
        for test in range(tests):
            for i in range(size):
                d = combinations[equation, tested[equation, test - 1], i] if test else (i == size - 1) * 1.0
                moments[equation, test, i] = correlations[equation, i] * d
                residuals[equation, 0, i - size, test] = d
                if wald and test:
                    residuals[equation, 0, i, test] = -moments[equation, test, i]
    return moments, residuals


@compiled()
def _beyond_the_others(moments: np.ndarray, covariances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each test's moments and their covariance, for the instrument that predicts X d and the spare ones."""
    equations, tests, size = moments.shape
    count = covariances.shape[2] - size + 1
    kept, covariance = np.zeros((equations, tests, count)), np.zeros((equations, tests, count, count))
    for equation in range(equations):
        for test in range(tests):
            m, whole, part = moments[equation, test], covariances[equation, test], covariance[equation, test]
            squares = 0.0
            for i in range(size):
                squares += m[i] ** 2
            kept[equation, test, 0] = length = np.sqrt(squares)
            for i in range(size):
                for j in range(size):
                    part[0, 0] += m[i] * whole[i, j] * m[j] / squares
            for spare in range(1, count):
                for i in range(size):
                    part[spare, 0] += whole[size - 1 + spare, i] * m[i] / length
                for other in range(1, spare + 1):
                    part[spare, other] = whole[size - 1 + spare, size - 1 + other]
    return kept.reshape(-1, count), covariance.reshape(-1, count, count)


@compiled()
def _robust_f(
    statistics: np.ndarray,
    tested: np.ndarray,
    plain_f: np.ndarray,
    endogeneity: np.ndarray,
    dofs: np.ndarray,
    clusters: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Each coefficient's F, and whether it is weak. An untested one loses as much as any tested one did."""
    f, weak = np.empty(plain_f.shape), np.empty(plain_f.shape, np.bool_)
    for equation, dof in enumerate(dofs):
        plain, own, deflation = plain_f[equation], f[equation], 1.0
        few_clusters = max(1 - dof / clusters, 0.0) if clusters else 1.0
        for term in range(len(own)):
            own[term] = np.nan
        for test, term in enumerate(tested[equation]):
            if plain[term] < np.inf:
                # A row that an instrument fits exactly has no residual, and can inflate F without limit.
                own[term] = min(statistics[equation, 1 + test] / dof * few_clusters, 2 * plain[term])
                deflation = min(deflation, own[term] / plain[term])
        # F is strength per instrument. With many of them a lower F suffices, provided the bias is small.
        enough = min(max(4 * WEAK_F / dof, WEAK_F / 2), WEAK_F)
        for term in range(len(own)):
            if np.isnan(own[term]):
                own[term] = plain[term] * max(deflation, 1e-300)
            biased = endogeneity[equation, term] * (dof - 2) > _BIAS_IN_ERRORS * np.sqrt(own[term] * dof)
            weak[equation, term] = biased or own[term] < enough
    return f, weak
