"""Which items are best. The best of many estimates is too high, so they are shrunk, and ranks are drawn.

    quality ~ N(μ, τ²),   estimates ~ N(quality, their covariance)

μ has a flat prior and τ a half-Cauchy one, and each draw takes its own pair from their posterior. On a
bounded scale, a draw is normal in the arcsine of its place on the scale, as a beta posterior nearly is.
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
    """Without the error that all items share."""
    common_variance: float
    covariance: np.ndarray | None
    """The whole of it, if items are few and their errors related."""
    counts: np.ndarray
    trials: np.ndarray
    scale: tuple[float, float]
    is_shrunk: bool


class _Posterior(NamedTuple):
    """By draw and item, given that draw's μ and τ."""

    means: np.ndarray
    errors: np.ndarray
    noise: np.ndarray
    """Standard normal."""


def standings(evidence: Evidence, top: int, tail: float) -> dict[str, np.ndarray]:
    count, (lowest, span) = len(evidence.estimates), (evidence.scale[0], np.ptp(evidence.scale))
    shape, random = (
        (int(np.clip(_NUMBERS // count, _FEWEST_DRAWS, _MOST_DRAWS)), count),
        np.random.default_rng(0),
    )
    shape = (_FEWEST_DRAWS, count) if shape[0] < _ENOUGH_TO_COUNT else shape
    noise, z = random.standard_normal(shape), float(critical_value(tail))
    if evidence.is_shrunk or count < 2:
        means, errors = evidence.estimates[None], np.sqrt(evidence.variances)[None]
    else:
        means, errors, noise = _shrunk(evidence, noise, random)
    estimates, errors = means.mean(axis=0), errors.clip(1e-12 * (np.abs(means).max() or 1), 1e100)
    common = evidence.common_variance * (evidence.covariance is None or evidence.is_shrunk)
    if is_bounded := np.isfinite(span):
        places = ((means - lowest) / span).clip(1e-6, 1 - 1e-6)
        # An error holds where it was measured: at the item's own place, or at the typical one.
        measured_at = places if evidence.is_shrunk and len(evidence.trials) else places.mean()
        errors = errors / (2 * span * np.sqrt(measured_at * (1 - measured_at)))
        common /= 4 * span**2 * places.mean() * (1 - places.mean())
        means = np.arcsin(np.sqrt((places + (2 * places - 1) * errors.clip(max=0.3) ** 2).clip(0, 1)))

    centres, spreads = means.mean(axis=0), np.sqrt((errors**2).mean(axis=0) + means.var(axis=0))
    draws = means + errors * noise
    ranks = (
        _counted(draws, top, tail)
        if len(draws) >= _ENOUGH_TO_COUNT
        else _smoothed(draws, means, errors, centres + z * np.outer([1, 0, -1], spreads), top, z)
    )
    ends = centres + z * np.outer([-1, 1], np.sqrt(spreads**2 + common))
    if is_bounded:
        ends, estimates = (
            lowest + span * np.sin(ends.clip(0, np.pi / 2)) ** 2,
            estimates.clip(*evidence.scale),
        )
    figures = estimates, np.minimum(ends[0], estimates), np.maximum(ends[1], estimates), *ranks
    return dict(
        zip(("estimate", "lower", "upper", "rank_lower", "rank_upper", "top_chance"), figures, strict=True)
    )


def _shrunk(evidence: Evidence, noise: np.ndarray, random: np.random.Generator) -> _Posterior:
    """On the covariance's own axes the errors are independent, and the prior is as it was."""
    centre, axes = np.median(evidence.estimates), None
    values, variances, ones = evidence.estimates - centre, _steadied(evidence), np.ones(len(noise.T))
    scale = np.sqrt(np.median(variances))
    if evidence.covariance is not None:
        covariance = evidence.covariance + np.diag(variances - evidence.variances)
        variances, axes = np.linalg.eigh(covariance)
        values, variances, ones = values @ axes, variances.clip(1e-6 * scale**2), ones @ axes

    def given(spreads: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each estimate's weight, and μ with its precision."""
        weights = 1 / (variances + spreads[:, None] ** 2)
        return weights, weights @ (ones * values) / (precision := weights @ ones**2), precision

    # A coarse grid of log τ finds the posterior, and finer ones resolve it.
    ends = np.log([min(scale, np.ptp(values) or scale) / 100, 30 * max(scale, np.ptp(values))])
    for _ in range(3):
        spreads = np.exp(logs := np.linspace(ends[0], ends[1], _GRID))
        weights, means, precisions = given(spreads)
        density = (
            np.log(weights).sum(axis=1) - np.log(precisions) - weights @ values**2 + precisions * means**2
        ) / 2
        density += logs - np.log1p((spreads / (_PRIOR_SCALE * scale)) ** 2)
        likely = np.flatnonzero(density > density.max() - 8)
        ends = logs[[max(likely[0] - 1, 0), min(likely[-1] + 1, _GRID - 1)]]
        if len(likely) > _GRID / 2 or np.ptp(ends) < 0.1:
            break
    drawn = (
        special.softmax(density)
        .cumsum()
        .searchsorted((np.arange(len(noise)) + 0.5) / len(noise))
        .clip(max=_GRID - 1)
    )
    prior = (means[drawn] + random.standard_normal(len(drawn)) / np.sqrt(precisions[drawn]))[:, None] * ones
    kept = spreads[drawn, None] ** 2 * weights[drawn]
    posterior, left = prior + kept * (values - prior), kept * variances
    if axes is None:
        return _Posterior(centre + posterior, np.sqrt(left), noise)
    errors = np.sqrt(left @ (axes**2).T)
    return _Posterior(centre + posterior @ axes.T, errors, (np.sqrt(left) * noise) @ axes.T / errors)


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
        if len(evidence.trials) and not evidence.common_variance:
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
