"""Two-stage least squares from cross-products, for one equation or many at once.

Arm-specific fits have an equation for each arm, and the joint fit has one for all. An equation's
instruments Z and regressors X are linear maps of u that differ by group, scaled so that Z′Z = X′X = I.
With C = Z′X, the estimate is then (C′C)⁻¹ C′Z′y, and C's singular values are the canonical correlations.

Maps have the axes equation, group, column of u, output.
"""

from dataclasses import dataclass

import numpy as np

from selbias.bandits.design import Design, Model
from selbias.errors import AssumptionError
from selbias.linalg import regress, whitening


@dataclass(frozen=True)
class Equations:
    groups: np.ndarray
    """The groups of rows in each equation."""
    regressors: np.ndarray
    """The centred covariates, unscaled."""
    instruments: np.ndarray
    uncentring: np.ndarray
    all_groups: int
    advice: str
    """What to do if the model is not identified."""

    @classmethod
    def by_arm(cls, model: Model, design: Design, grams: np.ndarray, advice: str) -> "Equations":
        groups = model.free[:, None]
        regressors = np.tile(np.eye(design.width)[:, design.regressors], (len(groups), 1, 1, 1))
        instruments = np.zeros((len(groups), 1, design.width, design.basis))
        instruments[:, :, : design.basis] = whitening(grams[groups, : design.basis, : design.basis])
        return cls(groups, regressors, instruments, design.uncentring(), len(grams), advice)

    @classmethod
    def joint(
        cls, model: Model, design: Design, grams: np.ndarray, sizes: np.ndarray, advice: str
    ) -> "Equations":
        """Chosen rows share one block of instruments. Randomized rows have a block for each arm.

        On an arm's few random rows, many instruments would overfit and drag 2SLS towards OLS. There
        they are condensed into the covariates' fitted values, from a first stage on all the rows.
        """
        arms, free, terms = len(model.arms), model.free, len(design.regressors)
        regressors = np.zeros((len(grams), design.width, len(free) * terms))
        uncentring, one_arm = np.zeros((regressors.shape[-1],) * 2), design.uncentring()
        for slot, arm in enumerate(free):
            own = slice(slot * terms, (slot + 1) * terms)
            regressors[arm::arms, design.regressors, np.arange(own.start, own.stop)] = 1
            uncentring[own, own] = one_arm
        blocks = [(slice(0, arms), whitening(grams[:arms, : design.basis, : design.basis].sum(axis=0)))]
        for group in arms + free if len(grams) > arms else []:
            own_gram = grams[group, : design.given, : design.given]
            if sizes[group] < design.condense_below:
                fitted = regress(grams.sum(axis=0), design.given, design.regressors)
                blocks.append((slice(group, group + 1), fitted @ whitening(fitted.T @ own_gram @ fitted)))
            else:
                blocks.append((slice(group, group + 1), whitening(own_gram)))
        blocks = [(rows, block[:, block.any(axis=0)]) for rows, block in blocks]
        instruments, start = (
            np.zeros((len(grams), design.width, sum(block.shape[1] for _, block in blocks))),
            0,
        )
        for rows, block in blocks:
            instruments[rows, : len(block), start : start + block.shape[1]] = block
            start += block.shape[1]
        return cls(
            np.arange(len(grams))[None], regressors[None], instruments[None], uncentring, len(grams), advice
        )

    def scatter(self, maps: np.ndarray) -> np.ndarray:
        """Residual maps as `Request.directions`."""
        directions = np.zeros((self.all_groups, maps.shape[3], maps.shape[2]))
        directions[self.groups] = maps.swapaxes(2, 3)
        return directions


def cross(left: np.ndarray, grams: np.ndarray, right: np.ndarray) -> np.ndarray:
    """``left′ right`` over each equation's rows."""
    return (left.swapaxes(2, 3) @ grams @ right).sum(axis=1)


def transpose(matrices: np.ndarray) -> np.ndarray:
    return matrices.swapaxes(-1, -2)


@dataclass(frozen=True)
class Estimate:
    params: np.ndarray
    """By equation, in the log's units but for the reward's offset."""
    residual: np.ndarray
    influence: np.ndarray
    """The estimate's error is Σ e · influence′u."""


class LeastSquares:
    def __init__(self, equations: Equations, grams: np.ndarray) -> None:
        self.grams = grams[equations.groups]
        scaling = whitening(cross(equations.regressors, self.grams, equations.regressors))
        self.regressors = equations.regressors @ scaling[:, None]
        self.to_params = equations.uncentring @ scaling
        self.reward = np.zeros((*self.regressors.shape[:3], 1))
        self.reward[:, :, -1] = 1
        self.estimate = self.solve_with(self.regressors)

    def solve_with(self, projection: np.ndarray) -> Estimate:
        """The estimate P′y, for a map P with P′X = I."""
        coefficients = cross(projection, self.grams, self.reward)
        return Estimate(
            (self.to_params @ coefficients)[..., 0],
            self.reward - self.regressors @ coefficients[:, None],
            projection @ transpose(self.to_params)[:, None],
        )


class TwoStage:
    def __init__(self, equations: Equations, grams: np.ndarray) -> None:
        self.equations, self.ols = equations, LeastSquares(equations, grams)
        self.grams, self.regressors, self.instruments = (
            self.ols.grams,
            self.ols.regressors,
            equations.instruments,
        )
        self.size = self.regressors.shape[-1]
        self.instrument_counts = self.instruments.any(axis=(1, 2)).sum(axis=1)
        if self.instrument_counts.min() < self.size:
            raise AssumptionError(
                f"The model is not identified: {self.size} coefficients need "
                "as many independent instruments, and "
                f"there are {self.instrument_counts.min()}, counting the "
                "constant and the exogenous covariates. "
                f"{equations.advice}"
            )
        self.first_stage = cross(self.instruments, self.grams, self.regressors)
        left, self.correlations, right = np.linalg.svd(self.first_stage)
        if self.correlations.min() < 1e-7:
            raise AssumptionError(
                "The model is not identified: the instruments say nothing about some "
                f"combination of the covariates. {equations.advice}"
            )
        # The instruments split into the combinations that predict X and the spare ones that test the model.
        self.used, self.spare, self.axes = left[..., : self.size], left[..., self.size :], transpose(right)
        self.estimate = self.ols.solve_with(
            self.instruments @ ((self.used / self.correlations[:, None]) @ right)[:, None]
        )
