"""Two-stage least squares from cross-products, for one equation or many at once.

Arm-specific fits have an equation for each arm, and the joint fit has one for all. An equation's
instruments Z and regressors X are linear maps of u that differ by group. Maps have the axes equation,
group, column of u, output.
"""

from typing import NamedTuple

import numpy as np

from selbias.bandits.design import Design, Model
from selbias.compiled import compiled
from selbias.errors import AssumptionError
from selbias.linalg import independent, regress, whitening


class Equations(NamedTuple):
    groups: np.ndarray
    """The groups of rows in each equation."""
    responses: np.ndarray
    """The centred covariates, unscaled, and last the reward."""
    instruments: np.ndarray
    """Scaled so that Z′Z = I, but for a zero column in place of a redundant one."""
    instrument_counts: np.ndarray
    uncentring: np.ndarray
    all_groups: int
    advice: str
    """What to do if the model is not identified."""

    @classmethod
    def by_arm(cls, model: Model, design: Design, grams: np.ndarray, advice: str) -> "Equations":
        free, basis = model.free, design.basis
        scaling = whitening(grams[free, :basis, :basis])
        instruments = np.zeros((len(free), 1, design.width, basis))
        instruments[:, 0, :basis] = scaling
        counts = independent(scaling).sum(axis=1)
        responses = design.selection[None, None].repeat(len(free), axis=0)
        return cls(free.reshape(-1, 1), responses, instruments, counts, design.uncentring, len(grams), advice)

    @classmethod
    def joint(
        cls, model: Model, design: Design, grams: np.ndarray, sizes: np.ndarray, advice: str
    ) -> "Equations":
        """Chosen rows share one block of instruments. Randomized rows have a block for each arm.

        On an arm's few random rows, many instruments would overfit and drag 2SLS towards OLS. There
        they are condensed into the covariates' fitted values, from a first stage on all the rows.
        """
        arms, free, terms = len(model.arms), model.free.tolist(), len(design.regressors)
        responses = np.zeros((1, len(grams), design.width, len(free) * terms + 1))
        responses[..., -1, -1] = 1
        uncentring = np.zeros((len(free) * terms,) * 2)
        for slot, arm in enumerate(free):
            own = slice(slot * terms, (slot + 1) * terms)
            responses[0, arm::arms, :, own] = design.selection[:, :-1]
            uncentring[own, own] = design.uncentring

        shared = grams[:arms, : design.basis, : design.basis].sum(axis=0)
        blocks = [(slice(0, arms), _basis(shared))]
        for group in (arms + arm for arm in free if len(grams) > arms):
            own_gram = grams[group, : design.given, : design.given]
            if sizes[group] < design.condense_below:
                fitted = regress(grams.sum(axis=0), design.given, design.regressors)
                blocks.append((slice(group, group + 1), fitted @ _basis(fitted.T @ own_gram @ fitted)))
            else:
                blocks.append((slice(group, group + 1), _basis(own_gram)))
        count, start = sum(block.shape[1] for _, block in blocks), 0
        instruments = np.zeros((1, len(grams), design.width, count))
        for rows, block in blocks:
            instruments[0, rows, : len(block), start : start + block.shape[1]] = block
            start += block.shape[1]
        groups = np.arange(len(grams)).reshape(1, -1)
        return cls(groups, responses, instruments, np.array([count]), uncentring, len(grams), advice)

    def residuals(self, *estimates: "Estimate") -> np.ndarray:
        """Their maps, side by side."""
        coefficients = np.concatenate([estimate.coefficients for estimate in estimates], axis=2)
        return self.responses[..., -1:] - self.responses[..., :-1] @ coefficients[:, None]

    def scatter(self, maps: np.ndarray) -> np.ndarray:
        """Residual maps as `Request.directions`."""
        by_group = maps.reshape(-1, *maps.shape[2:]).mT
        if len(by_group) == self.all_groups:
            return by_group.copy()
        directions = np.zeros((self.all_groups, *by_group.shape[1:]))
        directions[self.groups.ravel()] = by_group
        return directions


def _basis(gram: np.ndarray) -> np.ndarray:
    scaling = whitening(gram)
    return scaling.compress(scaling.diagonal(), axis=1)


def inner(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """``left′ right``, summed over each equation's groups."""
    return left.reshape(len(left), -1, left.shape[-1]).mT @ right.reshape(len(right), -1, right.shape[-1])


class Estimate(NamedTuple):
    """By equation. The parameters' error is ``sensitivity @ Σ e maps′u``."""

    coefficients: np.ndarray
    """On the centred covariates, as a column."""
    maps: np.ndarray
    sensitivity: np.ndarray


class LeastSquares:
    """OLS, with the regressors scaled so that X′X = I."""

    def __init__(self, equations: Equations, grams: np.ndarray) -> None:
        self.equations = equations
        self.moments = grams.take(equations.groups, axis=0) @ equations.responses
        self.products = inner(equations.responses, self.moments)
        self.scaling = whitening(self.products[:, :-1, :-1])

    def estimate(self) -> Estimate:
        return Estimate(
            self.scaling @ (self.scaling.mT @ self.products[:, :-1, -1:]),
            self.equations.responses[..., :-1] @ self.scaling[:, None],
            self.equations.uncentring @ self.scaling,
        )


class TwoStage:
    """2SLS in canonical form: Z and X are rotated so that Z′Z = I, X′X = I and Z′X is diagonal.

    That diagonal holds the canonical correlations ρ. Instrument i then predicts regressor i alone, so the
    estimate is b_i = (Z′y)_i / ρ_i. The instruments past the regressors are spare, and test the model.
    """

    def __init__(self, equations: Equations, grams: np.ndarray) -> None:
        self.equations, ols = equations, LeastSquares(equations, grams)
        self.size = len(equations.uncentring)
        if (fewest := int(min(equations.instrument_counts.tolist()))) < self.size:
            raise AssumptionError(
                f"The model is not identified: {self.size} coefficients need as many independent "
                f"instruments, and there are {fewest}, counting the constant and the exogenous "
                f"covariates. {equations.advice}"
            )
        moments = inner(equations.instruments, ols.moments)
        left, self.correlations, right = np.linalg.svd(moments[..., :-1] @ ols.scaling)
        if min(self.correlations[:, -1].tolist()) < 1e-7:
            raise AssumptionError(
                "The model is not identified: the instruments say nothing about some "
                f"combination of the covariates. {equations.advice}"
            )
        self.axes = ols.scaling @ right.mT
        """X is the centred covariates times this."""
        self.instruments = equations.instruments @ left[:, None]
        regressors = equations.responses[..., :-1] @ self.axes[:, None]
        self.columns = np.concatenate([self.instruments, regressors], axis=3)
        """The map to (Z, X)."""
        self.to_params = equations.uncentring @ self.axes

        coefficients, self.spare_moments, self.regressor_moments, self.residual_squares = _solve(
            moments, ols.products, left, self.axes, self.correlations
        )
        self.is_exact = self.residual_squares <= 1e-12 * ols.products[:, -1, -1]
        sensitivity = self.to_params / self.correlations[:, None]
        self.estimate = Estimate(coefficients[0], self.instruments[..., : self.size], sensitivity)
        self.ols = Estimate(coefficients[1], regressors, self.to_params)


@compiled()
def _solve(
    moments: np.ndarray, products: np.ndarray, left: np.ndarray, axes: np.ndarray, correlations: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The coefficients of 2SLS and OLS; then, for the 2SLS residual e, the spare part of Z′e, X′e and e′e."""
    (equations, size), count = correlations.shape, left.shape[1]
    coefficients, squares = np.zeros((2, equations, size, 1)), np.empty(equations)
    ze, xe = np.empty((equations, count - size)), np.empty((equations, size))
    for equation in range(equations):
        squares[equation] = products[equation, -1, -1]
        for i in range(count):
            zy = xy = 0.0
            for j in range(count):
                zy += left[equation, j, i] * moments[equation, j, -1]
            if i >= size:
                ze[equation, i - size] = zy
                continue
            for j in range(size):
                xy += axes[equation, j, i] * products[equation, j, -1]
            b = zy / correlations[equation, i]
            xe[equation, i] = xy - b
            squares[equation] -= b * (2 * xy - b)
            for j in range(size):
                coefficients[0, equation, j, 0] += axes[equation, j, i] * b
                coefficients[1, equation, j, 0] += axes[equation, j, i] * xy
    return coefficients, ze, xe, squares
