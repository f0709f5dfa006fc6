"""Shocks that move all of a period's rewards, and further ones that move a single arm's.

    e = the period's shock + the arm's shock in that period + the row's own noise

Their variances are what the residuals' means by period, and by arm within it, scatter beyond the rows' own
noise and a slow drift. Clustering by day would allow for them too, but a week gives it only seven numbers
from which to build a whole covariance matrix. Here those numbers have one variance to tell.
"""

from typing import NamedTuple

import numpy as np

from selbias.checks import Check, note
from selbias.linalg import diagonals, whitening
from selbias.logs.sums import Tally
from selbias.logs.timeline import Timeline

FEWEST_PERIODS = 5
_FEWEST_DOF = 1.5
# One arm often holds most rows, and noise in the estimate for single arms would then widen its interval.
_SHOWS = 2.0
_SWEEPS = 8
# Noise in the estimate must not take all of a row's variance for a shock.
_MOST_COUNTED = 0.9


class Spread(NamedTuple):
    """By pool of groups."""

    covariance: np.ndarray
    """Of the shocks, between the residuals."""
    dof: np.ndarray
    counted: np.ndarray
    """The part of that which a sandwich has already counted in each row by itself."""


def spreads(
    counts: np.ndarray,
    sums: np.ndarray,
    squares: np.ndarray,
    trend: np.ndarray,
    fitted: np.ndarray,
    crowding: float,
    own_drifts: bool,
) -> tuple[Spread, Spread]:
    """The shocks of all groups together, and those of single groups.

    `counts` are by pool, group and period, `sums` of the residuals by those and residual, and their `squares`
    by pool, group and residual. `fitted` has the sums by period of orthonormal regressors, which take up
    some of the shocks. `crowding` is how many times the rows' own variance that of their sums is. With
    `own_drifts` a steady change in one group is no shock, as under weights, which allow for it.
    """
    sizes = counts.sum(axis=2, keepdims=True).clip(1)
    means = sums.sum(axis=2) / sizes
    noise = crowding * (squares - sizes * means**2).clip(0) / (sizes - 1).clip(1)
    sums = sums - counts[..., None] * means[:, :, None]
    own = _of_single_groups(
        counts, sums, noise, np.column_stack([trend[:, 0], own_drifts * trend[:, 1:].sum(axis=1)])
    )

    rows = counts.sum(axis=1)[..., None]
    roots, periods = np.sqrt(rows.clip(1)), (rows > 0).sum(axis=1, keepdims=True).clip(1)
    drift = trend * np.sqrt(rows)
    drift = drift @ whitening(drift.mT @ drift)
    left, taken = (part - drift @ (drift.mT @ part) for part in (sums.sum(axis=1) / roots, fitted / roots))
    dof = periods.ravel() - (drift**2).sum(axis=(1, 2)) - (taken**2).sum(axis=(1, 2))
    by_chance = (
        counts.mT @ noise + (counts**2).sum(axis=1)[..., None] * diagonals(own.covariance)[:, None]
    ) / (rows.clip(1))
    between = left.mT @ left / dof.clip(_FEWEST_DOF)[:, None, None]
    excess = diagonals(between) - by_chance.sum(axis=1) / periods[:, 0]
    variances = excess / (rows.sum(axis=1) / periods[:, 0] - 1).clip(1)
    return _spread(between, variances, dof, noise, counts), own


def _of_single_groups(counts: np.ndarray, sums: np.ndarray, noise: np.ndarray, line: np.ndarray) -> Spread:
    counts = counts[..., None]
    shares = counts / counts.sum(axis=1, keepdims=True).clip(1)
    line = line @ whitening(line.T @ (counts * line))
    over_time = (counts * line**2).sum(axis=3, keepdims=True)
    for _ in range(_SWEEPS):
        sums = sums - counts * line @ (line.mT @ sums)
        sums = sums - shares * sums.sum(axis=1, keepdims=True)
    left, noise = sums / np.sqrt(counts.clip(1)), noise[:, :, None]
    # What a cell keeps of its own noise and takes from its period's, less its part in its group's line.
    by_chance = (noise * (1 - 2 * shares) + shares * (shares * noise).sum(axis=1, keepdims=True)) * (
        counts > 0
    )
    excess = left**2 - by_chance * (1 - over_time)
    shows = excess.sum(axis=(1, 2)) > _SHOWS * np.sqrt((excess**2).sum(axis=(1, 2)))
    rows = (counts * (1 - shares) * (1 - over_time)).sum(axis=(1, 2))
    dof = ((1 - shares) * (1 - over_time) * (counts > 0)).sum(axis=(1, 2, 3))
    variances = excess.sum(axis=(1, 2)) / rows.clip(1) * shows
    left = left.reshape(len(left), -1, left.shape[-1])
    return _spread(left.mT @ left, variances, dof, noise[:, :, 0], counts[..., 0])


def _spread(
    products: np.ndarray, variances: np.ndarray, dof: np.ndarray, noise: np.ndarray, counts: np.ndarray
) -> Spread:
    """With the correlations of the `products`."""
    variances, sizes = variances.clip(0) * (dof > _FEWEST_DOF)[:, None], counts.sum(axis=2, keepdims=True)
    whole = (sizes * noise).sum(axis=1) / sizes.sum(axis=1).clip(1)
    scales = np.sqrt(
        [variances, np.minimum(variances, _MOST_COUNTED * whole)] / diagonals(products).clip(1e-200)
    )
    covariance, counted = products * scales[..., None, :] * scales[..., None]
    return Spread(covariance, dof.clip(_FEWEST_DOF), counted)


def crowding_of(by_way: list[Tally], squares: float, periods: int) -> float:
    """From the residuals' sums by cluster × periods + period, in each way of clustering, and their `squares`.

    Clusters already count what their rows share within a period, and all of it if they hold periods whole.
    """
    if any(len(way.keys) == len(np.unique(way.keys % periods)) for way in by_way):
        return 1e12
    return max((way.sums**2).sum() for way in by_way) / max(squares, 1e-300)


def combined_dof(variances: np.ndarray, parts: list[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """For `variances` that include these parts, each of which rests on so many degrees of freedom.

    Satterthwaite would square the shares. But a share looks small just when its shocks happened to be.
    """
    inverse = sum(
        (part.clip(0) / variances.clip(1e-300) / dof for part, dof in parts), np.zeros(variances.shape)
    )
    return np.divide(1, inverse, out=np.full(variances.shape, np.inf), where=inverse > 0)


def check_time(timeline: Timeline | None, widening: float) -> list[Check]:
    """`widening` is the most by which shocks multiply a standard error."""
    if timeline is None:
        return []
    span = f"{len(timeline.starts):,} {timeline.unit.removesuffix('s' * (len(timeline.starts) == 1))}"
    if len(timeline.starts) < FEWEST_PERIODS:
        message = (
            f"The log spans {span}, and it takes {FEWEST_PERIODS} to measure the shocks that their rows "
            f"share. The intervals are for these {timeline.unit} alone."
        )
        return [note("time", "untested", message, len(timeline.starts))]
    effect = f"widen an interval by up to {widening - 1:.0%}" if widening > 1.005 else "widen no interval"
    message = f"Over {span}, shared shocks {effect}. Levels are averages over that time, drift included."
    return [note("time", "info", message, len(timeline.starts))]
