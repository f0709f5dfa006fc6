"""Z and X, rotated so that Z′Z = I, X′X = I and Z′X is diagonal.

That diagonal holds the canonical correlations ρ. Instrument i then predicts regressor i alone, and the
instruments past the regressors are spare: they test the model. Both engines work on these columns, which
stay well scaled whatever the units of the log.

A regressor that repeats the others, as when an arm never met a category, is left at zero. It keeps its
place, with an empty instrument and a ρ of 1, so that all equations have one shape.
"""

from dataclasses import dataclass

import numpy as np

from selbias.bandits.iv.system import System
from selbias.errors import AssumptionError
from selbias.linalg import diagonals, independent, whitening


@dataclass(frozen=True)
class Canonical:
    z: np.ndarray
    """The rotated instruments, as weights on s. So are `x` and `y`."""
    x: np.ndarray
    y: np.ndarray
    basis: np.ndarray
    """The instruments before their rotation, with a zero column in place of a redundant one."""
    correlations: np.ndarray
    counts: np.ndarray
    """How many instruments are independent."""
    products: np.ndarray
    """Σ w s s′."""
    is_used: np.ndarray
    """Which regressors are independent."""

    @classmethod
    def of(cls, system: System, products: np.ndarray, advice: str) -> "Canonical":
        """`advice` says what to do if the model is not identified."""
        instruments, regressors = slice(system.instruments), slice(system.instruments, -1)
        z_scaling, x_scaling = (whitening(products[:, part, part]) for part in (instruments, regressors))
        kept, is_used = independent(z_scaling), independent(x_scaling)
        counts = kept.sum(axis=1) + (~is_used).sum(axis=1)
        if counts[worst := counts.argmin()] < system.regressors:
            raise AssumptionError(
                f"The model is not identified: {is_used[worst].sum()} coefficients need as many independent "
                f"instruments, and there are {kept[worst].sum()}, counting the constant and the exogenous "
                f"covariates. {advice}"
            )
        z_scaling = z_scaling[..., kept.any(axis=0)]
        stand_ins = np.eye(system.regressors)[~is_used.all(axis=0)] * ~is_used[:, None]
        moments = z_scaling.mT @ products[:, instruments, regressors] @ x_scaling
        left, correlations, right = np.linalg.svd(np.hstack([moments, stand_ins]))
        z_scaling = np.pad(z_scaling, [(0, 0), (0, 0), (0, stand_ins.shape[1])])
        if correlations.min() < 1e-7:
            raise AssumptionError(
                "The model is not identified: the instruments say nothing about some combination of the "
                f"covariates. {advice}"
            )
        unit = np.eye(system.width)
        basis, x = unit[:, instruments] @ z_scaling, unit[:, regressors] @ x_scaling @ right.mT
        return cls(basis @ left, x, unit[None, :, -1:], basis, correlations, counts, products, is_used)

    @property
    def size(self) -> int:
        return self.x.shape[-1]

    @property
    def axes(self) -> np.ndarray:
        """The map from coefficients on `x` to those on the centred covariates."""
        return self.x[:, -self.size - 1 : -1]

    @property
    def open_directions(self) -> np.ndarray:
        """By equation, the changes to the coefficients that change no fitted value, as columns."""
        gram = self.products[:, -self.size - 1 : -1, -self.size - 1 : -1]
        unused = np.argsort(self.is_used, kind="stable")[:, : (~self.is_used).sum(axis=1).max()]
        units = np.eye(self.size)[unused].mT * ~self.is_used[..., None]
        fitted = self.axes @ (self.axes.mT @ gram @ units)
        sizes = np.sqrt(diagonals(gram))[..., None]
        return units - fitted * (np.abs(fitted) * sizes > 1e-6 * (units * sizes).sum(axis=1, keepdims=True))

    @property
    def influence(self) -> np.ndarray:
        """The 2SLS coefficients' error is Σ w e s′ influence."""
        return self.z[..., : self.size] / self.correlations[:, None]

    def inner(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """left′ right over the rows, for columns given as weights on s."""
        return left.mT @ self.products @ right
