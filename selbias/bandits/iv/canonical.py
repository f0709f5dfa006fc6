"""Z and X, rotated so that Z′Z = I, X′X = I and Z′X is diagonal.

That diagonal holds the canonical correlations ρ. Instrument i then predicts regressor i alone, and the
instruments past the regressors are spare: they test the model. Both engines work on these columns, which
stay well scaled whatever the units of the log.
"""

from dataclasses import dataclass

import numpy as np

from selbias.bandits.iv.system import System
from selbias.errors import AssumptionError
from selbias.linalg import independent, whitening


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

    @classmethod
    def of(cls, system: System, products: np.ndarray, advice: str) -> "Canonical":
        """`advice` says what to do if the model is not identified."""
        instruments, regressors = slice(system.instruments), slice(system.instruments, -1)
        z_scaling, x_scaling = (whitening(products[:, part, part]) for part in (instruments, regressors))
        kept = independent(z_scaling)
        if (fewest := kept.sum(axis=1).min()) < system.regressors:
            raise AssumptionError(
                f"The model is not identified: {system.regressors} coefficients need as many independent "
                f"instruments, and there are {fewest}, counting the constant and the exogenous "
                f"covariates. {advice}"
            )
        z_scaling = z_scaling[..., kept.any(axis=0)]
        left, correlations, right = np.linalg.svd(
            z_scaling.mT @ products[:, instruments, regressors] @ x_scaling
        )
        if correlations.min() < 1e-7:
            raise AssumptionError(
                "The model is not identified: the instruments say nothing about some combination of the "
                f"covariates. {advice}"
            )
        unit = np.eye(system.width)
        basis, x = unit[:, instruments] @ z_scaling, unit[:, regressors] @ x_scaling @ right.mT
        return cls(basis @ left, x, unit[None, :, -1:], basis, correlations, kept.sum(axis=1), products)

    @property
    def size(self) -> int:
        return self.x.shape[-1]

    @property
    def axes(self) -> np.ndarray:
        """The map from coefficients on `x` to those on the centred covariates."""
        return self.x[:, -self.size - 1 : -1]

    @property
    def influence(self) -> np.ndarray:
        """The 2SLS coefficients' error is Σ w e s′ influence."""
        return self.z[..., : self.size] / self.correlations[:, None]

    def inner(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """left′ right over the rows, for columns given as weights on s."""
        return left.mT @ self.products @ right
