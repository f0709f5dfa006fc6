"""Each arm's coefficients from its own rows, beside any that the arms share."""

from dataclasses import replace

import numpy as np

from selbias import limits
from selbias.bandits.iv.sums import Sums
from selbias.bandits.iv.system import Columns, System
from selbias.bandits.iv.two_stage import Fit, Shock, two_stage
from selbias.linalg import regress, whitening

# Past this many coefficients a drift is taken off first, which spares the arms one large equation.
_MOST_BESIDE_DRIFT = 300


def fit_by_arm(sums: Sums, instruments: np.ndarray, advice: str = "") -> Fit:
    """`instruments` map u to an arm's own. For least squares they are its covariates."""
    design, free = sums.design, sums.model.free
    count = len(free) * len(design.regressors)
    if not (design.shared or design.controls):
        if not design.drift:
            return two_stage(sums, System.by_arm(free, design.covariates, instruments), advice)
        if count > _MOST_BESIDE_DRIFT:
            return _net_of_drift(sums, instruments, advice)
    what, remedy = "coefficients (arms × terms) beside shared ones", "Group arms, or share more covariates."
    limits.require_within(count, limits.POOLED_COEFFICIENTS, what, remedy)
    groups = range(len(sums.sizes)) if design.controls else free.tolist()
    common = sums.common(free.tolist(), groups)
    regressors, own = ([Columns(mix, [arm]) for arm in free] for mix in (design.covariates, instruments))
    return two_stage(sums, System.pooled(groups, regressors + common, own + common), advice)


def _net_of_drift(sums: Sums, instruments: np.ndarray, advice: str) -> Fit:
    design, free = sums.design, sums.model.free
    grams, covariates, drift = sums.fitted_grams[free], design.covariates, sums.centred(design.drift)
    targets = np.hstack([drift, design.picking([-1])])
    z = instruments @ whitening(instruments.T @ grams @ instruments)
    fitted = z.mT @ grams @ covariates
    slopes = regress(fitted.mT @ fitted, fitted.mT @ z.mT @ grams @ targets)
    left = targets - covariates @ slopes
    moments = (drift.T @ grams @ left).sum(axis=0)
    bread = np.linalg.pinv(moments[:, :-1] / (sizes := np.abs(moments.diagonal()).clip(1e-300)[:, None]))
    bread /= sizes.T
    reward = targets @ np.append(-bread @ moments[:, -1], 1)[:, None]
    fit = two_stage(sums, System.by_arm(free, covariates, instruments, reward), advice)

    # The drift's own error reaches each arm by how far its rows lie from the mean time.
    noise = fit.residual_squares.sum() / max(sums.sizes[free].sum(), 1)
    reach = (
        fit.form.inner(fit.form.x, np.eye(fit.system.width)[:, -fit.form.size - 1 : -1]) @ slopes[..., :-1]
    )
    covariance = noise * reach @ (bread + bread.T) @ reach.mT / 2
    return replace(fit, shocks=(*fit.shocks, Shock(fit.laid_out(covariance), np.full((1, 1), np.inf))))
