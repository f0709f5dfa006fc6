"""Which items are best. The best of many estimates is too high, so they are shrunk, and ranks are drawn.

    quality ~ N(μ, τ²),   estimate = quality + its own error + errors that items share

μ has a flat prior and τ a half-Cauchy one, and each draw takes its own pair from their posterior. On a
bounded scale, a draw is normal in the arcsine of its place on the scale, as a beta posterior nearly is.

Shared errors are drawn and added, never inferred from how the items lie. Their shape is a function of the
estimates, so it could explain any spread between items away.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from selbias.intervals import critical_value

# Draws are as many as give this many numbers. With few draws, the items are so many that ranks are smooth.
_NUMBERS, _FEWEST_DRAWS, _MOST_DRAWS, _ENOUGH_TO_COUNT = 2_000_000, 12, 8000, 400
# The prior's scale for τ, in standard errors. Items that are put to a test tend to be close.
_PRIOR_SCALE = 1.0
_GRID = 24
# What the noise pooled over items is worth, in an item's own rows.
_BORROWED = 50


class Evidence(NamedTuple):
    estimates: np.ndarray
    variances: np.ndarray
    """Of each item's own error."""
    factors: np.ndarray
    """The errors that items share, a column each."""
    counts: np.ndarray
    trials: np.ndarray
    scale: tuple[float, float]
    is_shrunk: bool


def standings(evidence: Evidence, top: int, tail: float) -> dict[str, np.ndarray]:
    count, lowest, span = len(evidence.estimates), evidence.scale[0], np.ptp(evidence.scale)
    is_counted, random = _NUMBERS // count >= _ENOUGH_TO_COUNT, np.random.default_rng(0)
    size, z = (
        min(_NUMBERS // count, _MOST_DRAWS) if is_counted else _FEWEST_DRAWS,
        float(critical_value(tail)),
    )
    means, errors = evidence.estimates[None], np.sqrt(evidence.variances)[None]
    if not evidence.is_shrunk and count > 1:
        means, errors = _shrunk(evidence, size, random)
    estimates, errors = means.mean(axis=0), errors.clip(1e-12 * (np.abs(means).max() or 1), 1e100)
    factors = evidence.factors
    # An estimator that shrinks and counts no trials has a normal posterior, also at the scale's ends.
    if is_bent := np.isfinite(span) and (len(evidence.trials) or not evidence.is_shrunk):
        # A lucky item lies at an end, but a posterior on the scale is centred at least its error away.
        margins = 1e-6 if len(evidence.trials) else (errors / span).clip(1e-6, 0.5)
        places = ((means - lowest) / span).clip(margins, 1 - margins)
        # An error holds where it was measured: at the item's own place, or at the typical one.
        own, typical = (
            1 / (2 * span * np.sqrt(at * (1 - at))) for at in (places.mean(axis=0), places.mean())
        )
        own = own.clip(max=10 * typical)
        errors, factors = (
            errors * (own if evidence.is_shrunk else typical),
            factors * own[:, None],
        )
        means = np.arcsin(np.sqrt((places + (2 * places - 1) * errors.clip(max=0.3) ** 2).clip(0, 1)))

    centres, variances = means.mean(axis=0), (errors**2).mean(axis=0) + means.var(axis=0)
    noise = random.standard_normal((size, count))
    if is_counted:
        shared = random.standard_normal((size, factors.shape[1])) @ factors.T
        ranks = _counted(means + errors * noise + shared, top, tail)
    else:
        uneven = ((factors - factors.mean(axis=0)) ** 2).sum(axis=1)
        errors, marks = (
            np.sqrt(errors**2 + uneven),
            centres + z * np.outer([1, 0, -1], np.sqrt(variances + uneven)),
        )
        ranks = _smoothed(means + errors * noise, means, errors, marks, top, z)
    ends = centres + z * np.outer([-1, 1], np.sqrt(variances + (factors**2).sum(axis=1)))
    if is_bent:
        ends = lowest + span * np.sin(ends.clip(0, np.pi / 2)) ** 2
    ends, estimates = ends.clip(*evidence.scale), estimates.clip(*evidence.scale)
    figures = estimates, np.minimum(ends[0], estimates), np.maximum(ends[1], estimates), *ranks
    return dict(
        zip(("estimate", "lower", "upper", "rank_lower", "rank_upper", "top_chance"), figures, strict=True)
    )


def _shrunk(evidence: Evidence, size: int, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """By draw and item, the posterior's mean and standard deviation given that draw's μ and τ."""
    centre, variances = np.median(evidence.estimates), _steadied(evidence)
    values, scale = evidence.estimates - centre, np.sqrt(np.median(variances))
    # A coarse grid of log τ finds the posterior, and finer ones resolve it.
    ends = np.log([min(scale, np.ptp(values) or scale) / 100, 30 * max(scale, np.ptp(values))])
    for _ in range(3):
        spreads = np.exp(logs := np.linspace(ends[0], ends[1], _GRID))
        weights = 1 / (variances + spreads[:, None] ** 2)
        means = weights @ values / (precisions := weights.sum(axis=1))
        density = (
            np.log(weights).sum(axis=1) - np.log(precisions) - weights @ values**2 + precisions * means**2
        ) / 2
        density += logs - np.log1p((spreads / (_PRIOR_SCALE * scale)) ** 2)
        likely = np.flatnonzero(density > density.max() - 8)
        ends = logs[[max(likely[0] - 1, 0), min(likely[-1] + 1, _GRID - 1)]]
        if len(likely) > _GRID / 2 or logs[1] - logs[0] < 0.05:
            break
    drawn = special.softmax(density).cumsum().searchsorted((np.arange(size) + 0.5) / size).clip(max=_GRID - 1)
    prior = (means[drawn] + random.standard_normal(size) / np.sqrt(precisions[drawn]))[:, None]
    kept = spreads[drawn, None] ** 2 * weights[drawn]
    return centre + prior + kept * (values - prior), np.sqrt(kept * variances)


def _steadied(evidence: Evidence) -> np.ndarray:
    """Variances that ignore an item's luck: a few high ratings agree, and would look the more certain."""
    counts, variances = evidence.counts, evidence.variances.clip(1e-100, 1e100)
    spreads = np.ones(len(counts))
    if np.isfinite(span := np.ptp(evidence.scale)):
        places = (evidence.estimates - evidence.scale[0]) / span
        typical = np.average(places, weights=counts.clip(max=_BORROWED)).clip(1e-6, 1 - 1e-6)
        pull = 1 / min(typical, 1 - typical)
        places = (counts * places + pull * typical) / (counts + pull)
        spreads = span**2 * places * (1 - places)
        if len(evidence.trials) and not evidence.factors.size:
            variances = spreads / evidence.trials
    weights = counts.clip(max=_BORROWED) * (variances < 1e100) + 1e-200
    pooled = np.average(variances * counts, weights=weights) / np.average(spreads, weights=weights)
    by_row = (counts * variances * counts / spreads + _BORROWED * pooled) / (counts + _BORROWED)
    return by_row * spreads.mean() / counts


def _counted(draws: np.ndarray, top: int, tail: float) -> tuple[np.ndarray, ...]:
    ranks = np.empty(draws.shape, np.int32)
    np.put_along_axis(ranks, np.argsort(-draws, axis=1), np.arange(1, draws.shape[1] + 1), axis=1)
    ranks, beyond = np.sort(ranks.T, axis=1), int(tail / 2 * len(draws))
    return (
        ranks[:, beyond].astype(np.int64),
        ranks[:, -1 - beyond].astype(np.int64),
        (ranks <= top).mean(axis=1),
    )


def _smoothed(
    draws: np.ndarray, means: np.ndarray, errors: np.ndarray, marks: np.ndarray, top: int, z: float
) -> tuple[np.ndarray, ...]:
    """Only an item's rivals are drawn. `marks` are its own high, middle and low values."""
    count, in_order = draws.shape[1], np.sort(draws, axis=1)
    curve = in_order.mean(axis=0)
    best, middle, worst = (count - curve.searchsorted(own) + 0.5 for own in marks)
    # The number of rivals above a value varies by no more than a Poisson count.
    best, worst = (
        middle + sign * np.hypot(end - middle, z * np.sqrt(np.minimum(end, count + 1 - end)))
        for sign, end in ((-1, best), (1, worst))
    )
    chances = np.ones(count)
    if top < count:
        last_in, first_out = in_order[:, [-top]], in_order[:, [-top - 1]]
        chances = special.ndtr((means - np.where(draws >= last_in, first_out, last_in)) / errors).mean(axis=0)
        chances = (chances * top / chances.sum()).clip(max=1)
    return (
        np.floor(best).clip(1, count).astype(np.int64),
        np.ceil(worst).clip(1, count).astype(np.int64),
        chances,
    )
