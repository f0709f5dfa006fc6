"""Two-stage least squares, by linearmodels or from streamed sums. Both engines give a `Fit`.

b = (X′PX)⁻¹ X′P y,   P = Z (Z′Z)⁻¹ Z′,   Cov(b) = bread · Cov(Σ w e z) · bread′
"""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import linalg

from selbias.bandits.iv.canonical import Canonical
from selbias.bandits.iv.scatter import Request, Scatter, Unadjusted
from selbias.bandits.iv.sums import Sums, idle_instruments
from selbias.bandits.iv.system import System
from selbias.errors import AssumptionError, listing
from selbias.intervals import agree
from selbias.linalg import regress
from selbias.logs.bandit import Decisions

# Past this many coefficients, arms that share a cluster or a period count as independent.
_MOST_LINKED = 500


class Shock(NamedTuple):
    """A further part of a `Fit.covariance`, laid out alike, and its degrees of freedom by equation."""

    covariance: np.ndarray
    dof: np.ndarray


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
    """By equation or, where clusters or periods link the equations, one matrix for all."""
    naive_influence: np.ndarray
    """As `Canonical.influence`, for plain least squares on the same rows."""
    naive: np.ndarray
    scatter: Scatter
    """Pairs: the residual twice, the naive one twice, and one of each. Powers: see `_request`."""
    shocks: tuple[Shock, ...] = ()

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
        """Of the parameters, by equation, without `shocks`."""
        return self.variances_of(self.covariance).clip(0)

    @cached_property
    def open_directions(self) -> np.ndarray:
        """By equation, the changes to the parameters that the rows cannot see, as columns."""
        uncentring = _uncentring(self.sums, self.form)
        centred = self.form.open_directions[:, : len(uncentring)]
        directions = uncentring @ centred
        return directions * (np.abs(directions) > 1e-7 * (np.abs(uncentring) @ np.abs(centred)))

    def variances_of(self, covariance: np.ndarray) -> np.ndarray:
        own = own_blocks(covariance, len(self.rows))
        return ((self.to_params @ own) * self.to_params).sum(axis=2)

    def laid_out(self, by_equation: np.ndarray) -> np.ndarray:
        """As `covariance` is."""
        return (
            by_equation if len(self.covariance) == len(by_equation) else linalg.block_diag(*by_equation)[None]
        )

    def params(self, coefficients: np.ndarray) -> np.ndarray:
        """In the log's own units: by arm and then term, and last those that are shared."""
        params, free = (self.to_params @ coefficients).ravel(), self.sums.model.free
        terms = len(self.sums.design.regressors)
        params[: len(free) * terms : terms] += self.sums.design.offsets[free]
        return params

    def moments(self, columns: np.ndarray) -> np.ndarray:
        """The products of some columns with the residual."""
        return self.form.inner(columns, self.residual)[..., 0]


def two_stage(sums: Sums, system: System, advice: str) -> Fit:
    if idle := idle_instruments(sums):
        advice = f"The instrument {listing(idle)} is constant or repeats other columns. {advice}"
    form = Canonical.of(system, system.total(sums.fitted_grams), advice)
    plain = form.products if sums.weighted_grams is None else system.total(sums.grams)
    # Least squares knows of no controls.
    seen = np.eye(system.width)[None, :, system.instruments : -1 - len(sums.design.controls)]
    seen = seen * form.is_used[:, None, : seen.shape[-1]]
    on_canonical = form.x.mT @ form.products @ seen
    naive_influence = seen @ regress(seen.mT @ plain @ seen, on_canonical.mT)
    naive = naive_influence.mT @ plain @ form.y
    equations, size = form.correlations.shape
    can_link = size < equations * size <= _MOST_LINKED
    is_linked = sums.gauge.clusters is not None and can_link

    if sums.rows is not None:
        coefficients, covariance = _by_linearmodels(sums, system, form)
        covariance = covariance if is_linked else own_blocks(covariance, equations)
        scatter = sums.gauge.measure(system, request := _request(sums, form, coefficients, naive, False))
    else:
        coefficients = form.inner(form.influence, form.y)
        scatter = sums.gauge.measure(system, request := _request(sums, form, coefficients, naive, is_linked))
        bread, meat = form.influence.mT, scatter.covariances[:, 0]
        covariance = bread @ meat @ bread.mT if scatter.linked is None else scatter.linked
    scatter = scatter._replace(covariances=scatter.covariances + scatter.overlap)
    fit = Fit(sums, system, form, plain, advice, coefficients, covariance, naive_influence, naive, scatter)
    return _with_shocks(fit, request, can_link)


def _with_shocks(fit: Fit, request: Request, can_link: bool) -> Fit:
    if (periods := fit.sums.periods) is None:
        return fit
    system, influence = fit.system, fit.form.influence
    common, own = periods.spreads(system, request, slice(system.instruments, -1))
    if can_link and len(fit.covariance) > 1:
        fit = replace(fit, covariance=linalg.block_diag(*fit.covariance)[None])
    loadings = influence.mT @ system.add_up(periods.sums[-1]).mT * np.sqrt(common.covariance[:, :1, :1])
    loadings = loadings.reshape(len(fit.covariance), -1, loadings.shape[-1])
    alone = influence.mT @ system.total(periods.sums[-1].mT @ periods.sums[-1]) @ influence
    by_row = influence.mT @ system.total(periods.grams[-1]) @ influence
    shocks = (
        Shock(loadings @ loadings.mT - fit.laid_out(common.counted[:, :1, :1] * by_row), common.dof[:, None]),
        Shock(
            fit.laid_out(own.covariance[:, :1, :1] * alone - own.counted[:, :1, :1] * by_row),
            own.dof[:, None],
        ),
    )
    covariances = fit.scatter.covariances + periods.added(system, request, common, own)
    return replace(fit, scatter=fit.scatter._replace(covariances=covariances), shocks=shocks)


def _by_linearmodels(sums: Sums, system: System, form: Canonical) -> tuple[np.ndarray, np.ndarray]:
    rows, u = _stackable(sums, system)
    reward, regressors, instruments = (
        system.stack(u, rows.group, np.broadcast_to(part, (len(form.x), *part.shape[1:])))
        for part in (form.y, form.x, form.basis)
    )
    used = _full_rank(form).ravel()
    fitted = _iv2sls(sums, rows, reward.sum(axis=1), regressors[:, used], instruments)
    coefficients, covariance = np.zeros(len(used)), np.zeros((len(used), len(used)))
    coefficients[used], covariance[np.ix_(used, used)] = fitted.params, fitted.cov
    return coefficients.reshape(-1, form.size, 1), covariance[None]


def _full_rank(form: Canonical) -> np.ndarray:
    """As many canonical regressors as span them all."""
    used = np.ones(form.is_used.shape, bool)
    for equation in np.flatnonzero(~form.is_used.all(axis=1)):
        _, order = linalg.qr(form.inner(form.x, form.x)[equation], mode="r", pivoting=True)
        used[equation, order[form.is_used[equation].sum() :]] = False
    return used


def own_blocks(covariance: np.ndarray, equations: int) -> np.ndarray:
    """Each equation's own part of a `Fit.covariance`."""
    if len(covariance) == equations:
        return covariance
    size = covariance.shape[-1] // equations
    return np.einsum("eiej->eij", covariance.reshape(equations, size, equations, size))


def _uncentring(sums: Sums, form: Canonical) -> np.ndarray:
    return sums.design.uncentring_of(len(sums.model.free) // len(form.x))


def _to_params(sums: Sums, form: Canonical) -> np.ndarray:
    uncentring = _uncentring(sums, form)
    return uncentring @ form.axes[:, : len(uncentring)]


def _request(sums: Sums, form: Canonical, coefficients: np.ndarray, naive: np.ndarray, link: bool) -> Request:
    """The residual, the naive one, each parameter's influence, and the residual again without its weight."""
    residual, naive_residual = form.y - form.x @ coefficients, form.y - form.x @ naive
    weights = np.concatenate(
        [residual, naive_residual, form.influence @ _to_params(sums, form).mT, residual], 2
    )
    weighted = np.array([True, False, *[True] * (weights.shape[2] - 3), False])
    pairs = np.array([(0, 0), (1, 1), (0, 1)])
    return Request(weights, weighted, pairs, form.y.shape[1], True, form.influence if link else None)


def in_own_units(fit: Fit) -> Any:
    """linearmodels' result for the log's own columns, neither centred nor scaled."""
    model, design = fit.sums.model, fit.sums.design
    if not fit.form.is_used.all():
        raise AssumptionError("linearmodels takes no model with unidentified coefficients. Use fit.")
    rows, u = _stackable(fit.sums, fit.system)
    arm, covariates = rows.group % len(model.arms), u[design.regressors].T + design.centres
    prefixes = ["" if model.arms[free] is None else f"{model.arms[free]}:" for free in model.free]
    shared = (u[design.shared].T + design.centres_of(design.shared)) * np.isnan(model.known)[arm, None]
    drift = u.T @ fit.sums.centred(design.drift)
    regressors = pd.DataFrame(
        np.hstack(
            [*(covariates * (arm == free)[:, None] for free in model.free), shared, drift / drift.std(0)]
        ),
        columns=[prefix + term for prefix in prefixes for term in model.terms]
        + model.shared_terms
        + [f"drift[{piece + 1}]" for piece in range(len(design.drift))],
    )
    reward = pd.Series(rows.columns[-1] - np.nan_to_num(model.known)[arm], name="reward")
    errors = np.sqrt(fit.variances.ravel())
    # Its own refusal blames the rank, which the fit has found to be full.
    with suppress(ValueError), np.errstate(invalid="ignore"):
        fitted = _iv2sls(fit.sums, rows, reward, regressors, fit.system.stack(u, rows.group, fit.form.basis))
        if agree(fitted.params.iloc[: len(errors)], fit.params(fit.coefficients), errors) and (
            fit.is_exact.any() or agree(fitted.std_errors.iloc[: len(errors)], errors, errors)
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
    return rows, sums.design.expand(rows.columns, rows.group)


def _iv2sls(sums: Sums, rows: Decisions, reward: Any, regressors: Any, instruments: np.ndarray) -> Any:
    from linearmodels.iv import IV2SLS

    model = IV2SLS(reward, None, regressors, instruments[:, instruments.any(axis=0)], weights=rows.weight)
    if rows.cluster is not None:
        ways = rows.cluster if rows.other_cluster is None else np.c_[rows.cluster, rows.other_cluster]
        return model.fit(cov_type="clustered", clusters=ways)
    return model.fit(cov_type="unadjusted" if isinstance(sums.gauge, Unadjusted) else "robust")
