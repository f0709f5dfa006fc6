"""The control function's errors, which carry those of the first stage and of the centring.

For any columns T, with h = ∂g/∂(π, λ) and all sums over rows,

    Σ T ê  ≈  Σ T e  +  Σ T · mean(g)  −  Σ T (h − mean h)′ δ  −  Σ T X′ (θ̂ − θ)

where δ, the error of (π, λ), is (Σ b b′)⁻¹ times Σ b η and Σ b (|η| − σ). The left side is 0 for the
regressors X, which gives θ̂ − θ. Every error is thus a sum over residuals j of its loadings[j] times
Σ residual_j · s.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from selbias.bandits.control.controls import Controls
from selbias.bandits.control.first_stage import DERIVED, FirstStage
from selbias.bandits.iv.design import Design
from selbias.bandits.iv.scatter import FromRows, Request, all_pairs
from selbias.bandits.iv.sums import Sums
from selbias.bandits.iv.sweep import Sweep, sweep
from selbias.bandits.iv.system import Columns, System
from selbias.bandits.iv.two_stage import Fit, Shock
from selbias.linalg import diagonals, regress
from selbias.logs.bandit import BanditLog, Decisions

# The residuals: e, g, that of plain least squares, each η and each |η| − σ.
NOISE, CONTROL, NAIVE, SURPRISE = range(4)


@dataclass(frozen=True)
class Sandwich:
    """s is (X, `basis`, `interactions`, `marks`, each η and |η| − σ, the reward)."""

    plain: Fit
    """The second stage, as if the control were known."""
    products: np.ndarray
    """Σ s s′."""
    residuals: np.ndarray
    """As weights on s."""
    raw: np.ndarray
    """The loadings of Σ T ê before its last term, by residual, for each column T of s that may be tested."""
    steady: np.ndarray
    """Cov(Σ residual_i s, Σ residual_j s) by i and j, without shocks."""
    extra: np.ndarray
    """What tests add to that for two ways of clustering."""
    shocks: np.ndarray

    @classmethod
    def of(cls, fit: Fit, first: FirstStage, controls: Controls, log: BanditLog) -> "Sandwich":
        sums, size, count = fit.sums, fit.form.size, len(controls.knots)
        system = _system(sums, controls)
        [products], tested = system.total(sums.grams), system.instruments
        slopes, naive = ((fit.form.axes @ own).ravel() for own in (fit.coefficients, fit.naive))
        of_control = slice(size - len(sums.design.controls), size)
        residuals = np.zeros((system.width, SURPRISE + 2 * count))
        residuals[-1, [NOISE, NAIVE]], residuals[:size, NOISE], residuals[:size, NAIVE] = 1, -slopes, -naive
        residuals[of_control, CONTROL] = slopes[of_control]
        residuals[tested:-1, SURPRISE:] = np.eye(2 * count)

        # On a long log, a sample gives all but the second stage's own part to within a percent or two.
        gauge = sums.sampled or sums.gauge
        all_rows = partial(log.without(sums.sizes == 0).reduce, task="Standard errors")
        over_rows = gauge.over_rows if isinstance(gauge, FromRows) else all_rows
        raw, exogenous = np.zeros((residuals.shape[1], tested, tested)), size + first.columns_in(sums.design)
        means = products[:tested, size] / products[size, size]
        raw[NOISE], raw[CONTROL, :, size] = np.eye(tested), means
        for position in range(count):
            rise = partial(controls.rise, position, slopes[of_control])
            by_row = partial(
                _derivatives, sums.design, sums.rows is None, controls.start + position, count, rise
            )
            derivatives = system.total(over_rows(by_row))[0][:, :tested, exogenous]
            centred = derivatives - means[:, None] * derivatives[:, size, None]
            of_mean, of_spread = regress(first.gram, centred.mT).mT
            raw[SURPRISE + position][:, exogenous] = of_mean - first.signs[position] * of_spread
            raw[SURPRISE + count + position][:, exogenous] = of_spread

        request = Request(residuals[None], np.ones(len(raw), bool), all_pairs(len(raw)), tested)
        scatter = gauge.measure(system, request)
        shocks = np.zeros(scatter.covariances.shape)
        if sums.periods is not None:
            shocks = sums.periods.added(system, request, *sums.periods.spreads(system, request, slice(size)))
        parts = scatter.covariances, scatter.overlap + 0 * shocks, shocks
        return cls(fit, products, residuals, raw, *(_by_residual(part[0], len(raw)) for part in parts))

    @property
    def basis(self) -> slice:
        """Where the exogenous basis is in s."""
        return slice(self.plain.form.size, self.plain.form.size + self.plain.sums.design.basis)

    @property
    def interactions(self) -> slice:
        """Each η times its covariate's fitted value, and each r in each arm."""
        sums = self.plain.sums
        return slice(self.basis.stop, self.basis.stop + len(sums.model.endog) * (1 + len(sums.sizes)))

    @property
    def marks(self) -> slice:
        """How far a row was exploration, in each arm, if the log says."""
        return slice(self.interactions.stop, self.raw.shape[1])

    @cached_property
    def errors(self) -> np.ndarray:
        """The loadings of θ̂ − θ, on the canonical regressors."""
        return self.plain.form.axes[0].T @ self.raw[:, : self.plain.form.size]

    @cached_property
    def fit(self) -> Fit:
        plain, second_stage = self.plain, self.errors * (np.arange(len(self.raw)) == NOISE)[:, None, None]
        added = _covariance(self.errors, self.steady) - _covariance(second_stage, self.steady)
        shocks = [Shock(_covariance(self.errors, self.shocks)[None], own.dof) for own in plain.shocks[:1]]
        return replace(plain, covariance=plain.covariance + added, shocks=tuple(shocks))

    @property
    def bias_variances(self) -> np.ndarray:
        plain, size = self.plain, self.plain.form.size
        gaps = -self.errors
        gaps[NAIVE, :, :size] += plain.naive_influence[0, -size - 1 : -1].T
        return diagonals(self.covariance(plain.to_params[0] @ gaps)).clip(0)

    def covariance(self, loadings: np.ndarray) -> np.ndarray:
        """For a test."""
        return _covariance(loadings, self.steady + self.extra + self.shocks)


def _system(sums: Sums, controls: Controls) -> System:
    design, free, groups = sums.design, sums.model.free.tolist(), range(len(sums.sizes))
    carried = design.controls.stop + np.arange((DERIVED - 1) * len(controls.knots))
    surprises, products = np.split(carried, [2 * len(controls.knots)])
    plain = design.controls.start + controls.firsts
    tested = [
        *(Columns(design.covariates, [arm]) for arm in free),
        *sums.common(free, groups),
        Columns(design.first(design.basis), groups),
        Columns(design.picking(products), groups),
        *(Columns(design.picking(plain), [arm]) for arm in groups),
        *(Columns(design.picking([-2]), [arm]) for arm in groups if sums.grams[:, -2, -2].any()),
    ]
    return System.pooled(groups, [Columns(design.picking(surprises), groups)], tested)


def _derivatives(
    design: Design,
    streams: bool,
    place: int,
    count: int,
    rise: Callable[[np.ndarray], np.ndarray],
    rows: Decisions,
) -> np.ndarray:
    """Σ u u′ g′(r) / σ and Σ u u′ r g′(r) / σ, by arm."""
    r, surprise = rows.columns[place], rows.columns[place + count]
    scale = rise(r) * np.divide(r, surprise, out=np.zeros(len(r)), where=surprise != 0)
    if rows.weight is not None:
        scale *= rows.weight**2  # A sample's weights are the roots of the rows that each stands for.
    wanted = Sweep(np.empty((len(design.offsets), 0, design.width)), np.empty(0, bool), np.array([(0, 1)]))
    return np.hstack(
        [sweep(design, wanted, streams, replace(rows, weight=own))[0] for own in (scale, scale * r)]
    )


def _by_residual(by_pair: np.ndarray, count: int) -> np.ndarray:
    blocks, (i, j) = np.empty((count, count, *by_pair.shape[1:])), all_pairs(count).T
    blocks[j, i], blocks[i, j] = by_pair.mT, by_pair
    return blocks


def _covariance(loadings: np.ndarray, blocks: np.ndarray) -> np.ndarray:
    return ((loadings[:, None] @ blocks).sum(axis=0) @ loadings.mT).sum(axis=0)
