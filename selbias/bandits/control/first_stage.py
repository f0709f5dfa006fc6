"""Each endogenous covariate's surprise r, free of what the exogenous columns b say of its mean and spread.

    d = b′π + η,   E|η| = b′λ = σ,   r = η / σ

Both are least squares (as in Machado and Santos Silva, 2019). b is linear unless the log shows a curve.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from selbias.bandits.iv.design import Design, Model
from selbias.bandits.iv.sums import Sums, cross_products
from selbias.checks import chi2_tail
from selbias.errors import AssumptionError
from selbias.linalg import independent, regress, whitening
from selbias.logs.bandit import BanditLog, Decisions

_CURVE_LEVEL = 0.01
# A fitted spread is kept above this share of its mean.
_LEAST_SPREAD = 0.2
DERIVED = 4


@dataclass(frozen=True)
class FirstStage:
    design: Design
    """Its u starts with b."""
    gram: np.ndarray
    """Σ b b′."""
    mean: np.ndarray
    """π, a column for each covariate. So is λ."""
    spread: np.ndarray
    signs: np.ndarray
    """The mean sign of η, by which an error in π moves λ."""

    @classmethod
    def of(cls, log: BanditLog, model: Model, design: Design) -> "FirstStage":
        """`log` and `model` have one arm."""
        [gram] = cross_products(log.untimed(), model, design, "unadjusted", "auto").grams
        own, endog = gram[: design.basis, : design.basis], design.regressors[-len(model.endog) :]
        mean = regress(own, gram[: design.basis, endog])
        to_surprise = design.picking(endog) - design.first(design.basis) @ mean
        if (is_exact := (to_surprise * (gram @ to_surprise)).sum(axis=0) < 1e-9 * gram[endog, endog]).any():
            raise AssumptionError(
                f"The covariate {model.endog[is_exact.argmax()].name!r} is determined by the instruments and "
                "the exogenous covariates, so there is nothing to control for. If it was set at random, list "
                "it under exog."
            )
        sizes, signs = log.reduce(partial(_sizes, design, to_surprise), "Fitting the spread")
        return cls(design, own, mean, regress(own, sizes[: design.basis]), signs / log.nobs)

    def columns_in(self, design: Design) -> np.ndarray:
        """Where b is in a `design` that has the same splines, or that has some where b has none."""
        if self.design.basis == design.basis:
            return np.arange(design.basis)
        return np.array([*range(design.given), *design.shared, *design.drift])

    def misses_a_curve(self, sums: Sums) -> bool:
        """Whether the splines in the second stage's sums predict any η or |η| − σ."""
        gram, basis, count = sums.grams.sum(axis=0), sums.design.basis, self.mean.shape[1]
        residuals, root = sums.design.controls.stop + np.arange(2 * count), whitening(gram[:basis, :basis])
        explained = ((root.T @ gram[:basis, residuals]) ** 2).sum(axis=0) / gram[residuals, residuals].clip(
            1e-300
        )
        added = independent(root).sum() - independent(whitening(self.gram)).sum()
        return chi2_tail(gram[0, 0] * explained.max(), added) < _CURVE_LEVEL

    def append(self, rows: Decisions) -> Decisions:
        """The rows with r, η, |η| − σ and η b′π of each covariate, before the reward."""
        count = self.mean.shape[1]
        derived = np.empty((DERIVED, count, len(rows.group)))
        least = _LEAST_SPREAD * (self.gram[0] @ self.spread / self.gram[0, 0])[:, None]
        for span, u in self.design.in_chunks(rows):
            fitted, spread = (own.T @ u[: len(self.gram)] for own in (self.mean, self.spread))
            surprise = u[len(self.gram) : -1] - fitted
            r = surprise / np.maximum(spread, least)
            derived[..., span] = r, surprise, np.abs(surprise) - spread, surprise * fitted
        columns = derived.reshape(DERIVED * count, -1)
        return replace(rows, columns=[*rows.columns[:-1], *columns, rows.columns[-1]])


def _sizes(design: Design, to_surprise: np.ndarray, rows: Decisions) -> list[np.ndarray]:
    """Σ u |η| and Σ sign(η)."""
    sums, signs = np.zeros(to_surprise.shape), np.zeros(to_surprise.shape[1])
    for _, u in design.in_chunks(rows):
        surprise = to_surprise.T @ u
        sums, signs = sums + u @ np.abs(surprise).T, signs + np.sign(surprise).sum(axis=1)
    return [sums, signs]
