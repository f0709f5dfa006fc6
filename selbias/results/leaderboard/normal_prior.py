"""Beliefs under the prior quality ~ N(μ, τ²), for items too few or too noisy to show another shape.

μ has a flat prior and τ a half-Cauchy one, and each draw takes its own pair from their posterior. On a
bounded scale, a draw is normal in the arcsine of its place on the scale, as a beta posterior nearly is.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

from selbias.results.leaderboard.evidence import Beliefs, Evidence
from selbias.results.leaderboard.ranks import draws_for

# The prior's scale for τ, in standard errors. Items that are put to a test tend to be close.
_PRIOR_SCALE = 2.0
_GRID = 24
_FEW_ITEMS = 20


class Priors(NamedTuple):
    """A grid of τ, each with its posterior chance, and with the mean and precision of μ."""

    spreads: np.ndarray
    chances: np.ndarray
    means: np.ndarray
    precisions: np.ndarray

    @classmethod
    def of(cls, estimates: np.ndarray, variances: np.ndarray) -> "Priors":
        centre, error = np.median(estimates), np.sqrt(np.median(variances))
        values, reach = estimates - centre, np.ptp(estimates) or error
        # A coarse grid of log τ finds the posterior, and finer ones resolve it.
        ends = np.log([min(error, reach) / 100, 30 * max(error, reach)])
        for _ in range(3):
            spreads = np.exp(logs := np.linspace(ends[0], ends[1], _GRID))
            weights = 1 / (variances + spreads[:, None] ** 2)
            means = weights @ values / (precisions := weights.sum(axis=1))
            scatter = weights @ values**2 - precisions * means**2
            density = (np.log(weights).sum(axis=1) - np.log(precisions) - scatter) / 2
            density += logs - np.log1p((spreads / (_PRIOR_SCALE * error)) ** 2)
            likely = np.flatnonzero(density > density.max() - 8)
            ends = logs[[max(likely[0] - 1, 0), min(likely[-1] + 1, _GRID - 1)]]
            if len(likely) > _GRID / 2 or logs[1] - logs[0] < 0.05:
                break
        return cls(spreads, special.softmax(density), centre + means, precisions)


def beliefs(evidence: Evidence, random: np.random.Generator) -> Beliefs:
    count, size = len(evidence.estimates), draws_for(len(evidence.estimates))
    estimates, means, errors = evidence.estimates, evidence.estimates[None], np.sqrt(evidence.variances)[None]
    if not evidence.is_shrunk and count > 1:
        variances = evidence.steadied_variances()
        priors = Priors.of(estimates, variances)
        drawn = priors.chances.cumsum().searchsorted((np.arange(size) + 0.5) / size).clip(max=_GRID - 1)
        centres = random.normal(priors.means[drawn], priors.precisions[drawn] ** -0.5)[:, None]
        kept = 1 / (1 + variances / priors.spreads[drawn, None] ** 2)
        means, errors = centres + kept * (estimates - centres), np.sqrt(kept * variances)
        estimates = _without_luck(estimates, variances) if count <= _FEW_ITEMS else means.mean(axis=0)
    errors = errors.clip(1e-12 * (np.abs(means).max() or 1), 1e100)

    to_scale: Callable[[np.ndarray], np.ndarray] = np.asarray
    ends = -np.inf, np.inf
    # An estimator that shrinks and counts no trials has a normal posterior, also at the scale's ends.
    if np.isfinite(evidence.span) and (len(evidence.trials) or not evidence.is_shrunk):
        (means, errors), ends = _in_angles(evidence, means, errors), (0, np.pi / 2)

        def to_scale(angles: np.ndarray) -> np.ndarray:
            return evidence.scale[0] + evidence.span * np.sin(angles) ** 2

    middles, spreads = means.mean(axis=0), np.sqrt((errors**2).mean(axis=0) + means.var(axis=0))
    return Beliefs(
        estimates,
        lambda scores: to_scale((middles + spreads * scores).clip(*ends)),
        lambda scores: to_scale(means + errors * scores),
    )


def _without_luck(estimates: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """Shrunk by the τ that leaves the winner of K items next to no bias, whatever the true τ is.

    A posterior mean shrinks a clear winner too far. With Q(τ) = Σ (estimate − μ)² / (variance + τ²) and equal
    variances, Q(τ) = K − 2 removes the bias exactly. No τ gives that where Q(0) is smaller, so items that
    differ by little more than chance are pooled further, to make up for it.
    """
    from scipy.optimize import brentq

    def scatter(log_variance: float) -> float:
        weights = 1 / (variances + np.exp(log_variance))
        return weights @ (estimates - np.average(estimates, weights=weights)) ** 2

    count, unshrunk = len(estimates), scatter(-np.inf)
    wanted = max(count - 2, unshrunk * np.clip((count + 3 - unshrunk) / 3, 0, 1))
    # Just short of pooling in full, which keeps their order.
    wanted = min(wanted, 0.97 * unshrunk)
    lowest, highest = np.log(variances.min()) - 10, np.log(variances.max() + np.ptp(estimates) ** 2) + 10
    if not scatter(highest) < wanted < scatter(lowest):
        return estimates
    variance = np.exp(brentq(lambda log_variance: scatter(log_variance) - wanted, lowest, highest))
    mean = np.average(estimates, weights=1 / (variances + variance))
    return mean + (estimates - mean) * variance / (variances + variance)


def _in_angles(evidence: Evidence, means: np.ndarray, errors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    # A lucky item lies at an end, but a posterior on the scale is centred at least its error away.
    margins = 1e-6 if len(evidence.trials) else (errors / evidence.span).clip(1e-6, 0.5)
    places = ((means - evidence.scale[0]) / evidence.span).clip(margins, 1 - margins)
    # An error holds where it was measured: at the item's own place, or at the typical one.
    own, typical = (
        0.5 / evidence.span / np.sqrt(at * (1 - at)) for at in (places.mean(axis=0), places.mean())
    )
    errors = errors * (own.clip(max=10 * typical) if evidence.is_shrunk else typical)
    return np.arcsin(np.sqrt((places + (2 * places - 1) * errors.clip(max=0.3) ** 2).clip(0, 1))), errors
