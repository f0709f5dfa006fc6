"""Two-stage least squares, by linearmodels or from streamed sums. Both engines give a `Fit`.

b = (X′PX)⁻¹ X′P y,   P = Z (Z′Z)⁻¹ Z′,   Cov(b) = bread · Cov(Σ w e z) · bread′
"""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from selbias.bandits.iv.canonical import Canonical
from selbias.bandits.iv.scatter import Request, Scatter, Unadjusted
from selbias.bandits.iv.sums import Sums, idle_instruments
from selbias.bandits.iv.system import System
from selbias.errors import AssumptionError, listing
from selbias.intervals import agree
from selbias.linalg import regress
from selbias.logs.bandit import Decisions

# Past this many coefficients, arms that share a cluster count as independent.
_MOST_LINKED = 500


@dataclass(frozen=True)
class Fit:
    """Coefficients are on the canonical regressors, in a column for each equation."""

    sums: Sums
    system: System
    form: Canonical
    plain_products: np.ndarray
    """Σ s s′, without any weights."""
    advice: str
    """What to do if the model is not identified."""
    coefficients: np.ndarray
    covariance: np.ndarray
    """By equation or, where clusters link the equations, one matrix for all."""
    naive_influence: np.ndarray
    """As `Canonical.influence`, for plain least squares on the same rows."""
    naive: np.ndarray
    scatter: Scatter
    """Pairs: the residual twice, the naive one twice, and one of each. Powers: see `_request`."""

    @cached_property
    def residual(self) -> np.ndarray:
        return self.form.y - self.form.x @ self.coefficients

    @cached_property
    def residual_squares(self) -> np.ndarray:
        return self.form.inner(self.residual, self.residual).ravel()

    @property
    def is_exact(self) -> np.ndarray:
        return self.residual_squares <= 1e-12 * self.form.products[:, -1, -1]

    @cached_property
    def rows(self) -> np.ndarray:
        return self.sums.sizes[self.system.groups].sum(axis=1)

    @cached_property
    def to_params(self) -> np.ndarray:
        return _to_params(self.sums, self.form)

    @cached_property
    def variances(self) -> np.ndarray:
        """Of the parameters, by equation."""
        return (
            ((self.to_params @ own_blocks(self.covariance, len(self.rows))) * self.to_params)
            .sum(axis=2)
            .clip(0)
        )

    def params(self, coefficients: np.ndarray) -> np.ndarray:
        """In the log's own units, by arm and then term."""
        params = (self.to_params @ coefficients).ravel()
        params[:: len(self.sums.design.regressors)] += self.sums.design.offsets[self.sums.model.free]
        return params

    def moments(self, columns: np.ndarray) -> np.ndarray:
        """The products of some columns with the residual."""
        return self.form.inner(columns, self.residual)[..., 0]


def two_stage(sums: Sums, system: System, advice: str) -> Fit:
    if idle := idle_instruments(sums):
        advice = f"The instrument {listing(idle)} is constant or repeats other columns. {advice}"
    form = Canonical.of(system, system.total(sums.fitted_grams), advice)
    plain = form.products if sums.weighted_grams is None else system.total(sums.grams)
    naive_influence = regress(form.x.mT @ plain @ form.x, form.x.mT).mT
    naive = naive_influence.mT @ plain @ form.y
    equations, size = form.correlations.shape
    is_linked = sums.gauge.clusters is not None and size < equations * size <= _MOST_LINKED

    if sums.rows is not None:
        rows, u = _stackable(sums, system)
        fitted = _iv2sls(
            sums, rows, u[-1], system.stack(u, rows.group, form.x), system.stack(u, rows.group, form.basis)
        )
        coefficients = fitted.params.to_numpy().reshape(equations, size, 1)
        covariance = fitted.cov.to_numpy()[None]
        covariance = covariance if is_linked else own_blocks(covariance, equations)
        scatter = sums.gauge.measure(system, _request(sums, form, coefficients, naive, False))
    else:
        coefficients = form.inner(form.influence, form.y)
        scatter = sums.gauge.measure(system, _request(sums, form, coefficients, naive, is_linked))
        bread, meat = form.influence.mT, scatter.covariances[:, 0]
        covariance = bread @ meat @ bread.mT if scatter.linked is None else scatter.linked
    return Fit(sums, system, form, plain, advice, coefficients, covariance, naive_influence, naive, scatter)


def own_blocks(covariance: np.ndarray, equations: int) -> np.ndarray:
    """Each equation's own part of a `Fit.covariance`."""
    if len(covariance) == equations:
        return covariance
    size = covariance.shape[-1] // equations
    return np.einsum("eiej->eij", covariance.reshape(equations, size, equations, size))


def _to_params(sums: Sums, form: Canonical) -> np.ndarray:
    return np.kron(np.eye(form.size // len(sums.design.regressors)), sums.design.uncentring) @ form.axes


def _request(sums: Sums, form: Canonical, coefficients: np.ndarray, naive: np.ndarray, link: bool) -> Request:
    """The residual, the naive one, each parameter's influence, and the residual again without its weight."""
    residual, naive_residual = form.y - form.x @ coefficients, form.y - form.x @ naive
    weights = np.concatenate(
        [residual, naive_residual, form.influence @ _to_params(sums, form).mT, residual], 2
    )
    weighted, pairs = np.array([True, False, *[True] * form.size, False]), np.array([(0, 0), (1, 1), (0, 1)])
    return Request(weights, weighted, pairs, form.y.shape[1], True, form.influence if link else None)


def in_own_units(fit: Fit) -> Any:
    """linearmodels' result for the log's own columns, neither centred nor scaled."""
    model, design = fit.sums.model, fit.sums.design
    rows, u = _stackable(fit.sums, fit.system)
    arm, covariates = rows.group % len(model.arms), u[design.regressors].T + design.centres
    prefixes = ["" if model.arms[free] is None else f"{model.arms[free]}:" for free in model.free]
    regressors = pd.DataFrame(
        np.hstack([covariates * (arm == free)[:, None] for free in model.free]),
        columns=[prefix + term for prefix in prefixes for term in model.terms],
    )
    reward = pd.Series(rows.columns[-1] - np.nan_to_num(model.known)[arm], name="reward")
    errors = np.sqrt(fit.variances.ravel())
    # Its own refusal blames the rank, which the fit has found to be full.
    with suppress(ValueError), np.errstate(invalid="ignore"):
        fitted = _iv2sls(fit.sums, rows, reward, regressors, fit.system.stack(u, rows.group, fit.form.basis))
        if agree(fitted.params, fit.params(fit.coefficients), errors) and (
            fit.is_exact.any() or agree(fitted.std_errors, errors, errors)
        ):
            return fitted
    raise AssumptionError(
        "linearmodels cannot repeat this fit in the log's own units: rounding spoils it, as it does beside a "
        "covariate that lies far from 0. Centre and scale the covariates, or use fit, which does so itself."
    )


def _stackable(sums: Sums, system: System) -> tuple[Decisions, np.ndarray]:
    """The rows that are in an equation, and their u."""
    if sums.rows is None:
        raise AssumptionError("linearmodels needs at least two clusters.")
    rows = sums.rows[np.isin(sums.rows.group, system.groups)]
    return rows, sums.design.expand(np.array(rows.columns, dtype=float), rows.group % len(sums.model.arms))


def _iv2sls(sums: Sums, rows: Decisions, reward: Any, regressors: Any, instruments: np.ndarray) -> Any:
    from linearmodels.iv import IV2SLS

    model = IV2SLS(reward, None, regressors, instruments[:, instruments.any(axis=0)], weights=rows.weight)
    if rows.cluster is not None:
        return model.fit(cov_type="clustered", clusters=rows.cluster)
    return model.fit(cov_type="unadjusted" if isinstance(sums.gauge, Unadjusted) else "robust")
