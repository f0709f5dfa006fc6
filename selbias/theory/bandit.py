"""Where a greedy OLS agent can end up (Li, Luo and Zhang).

A safe arm pays c and a risky arm pays α v + ε. An agent that believes a, and so pulls the risky arm when
a v > c, comes to believe α + Cov[v, ε | a v > c] / Var[v | a v > c]. It settles where the two agree.
"""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

_FEWEST_ROWS = 30


class _Population:
    def __init__(self, v: ArrayLike, noise: ArrayLike, safe: float) -> None:
        values, errors = np.asarray(v, dtype=float), np.asarray(noise, dtype=float)
        if values.ndim != 1 or values.shape != errors.shape or not np.isfinite(values + errors).all():
            raise ValueError("v and noise must be equally long lists of finite numbers.")
        if len(values) < _FEWEST_ROWS or np.ptp(values) == 0:
            raise ValueError(f"The sample needs at least {_FEWEST_ROWS} rows, and v must vary.")
        order = np.argsort(values)
        self.v, self.safe = values[order], safe
        x, y = self.v - values.mean(), errors[order] - errors.mean()
        self.sums = np.pad(np.cumsum([np.ones_like(x), x, y, x * x, x * y, y * y], axis=1), ((0, 0), (1, 0)))
        self.ols_bias = x @ y / (x @ x)

    def regress(self, beliefs: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The slope of ε on v where each belief pulls the risky arm, its standard error, and the
        share of rows.
        """
        with np.errstate(divide="ignore", invalid="ignore"):
            threshold = self.safe / beliefs
            above = self.sums[:, -1:] - self.sums[:, np.searchsorted(self.v, threshold, "right")]
            n, x, y, xx, xy, yy = np.where(
                beliefs >= 0, above, self.sums[:, np.searchsorted(self.v, threshold)]
            )
            spread = np.where((n >= _FEWEST_ROWS) & (xx - x * x / n > 1e-9 * xx), xx - x * x / n, np.nan)
            slope = (xy - x * y / n) / spread
            return slope, np.sqrt(((yy - y * y / n) / spread - slope**2).clip(0) / n), n / len(self.v)


def limit_map(beliefs: ArrayLike, v: ArrayLike, noise: ArrayLike, alpha: float, safe: float) -> np.ndarray:
    """What OLS tends to under each fixed belief; NaN where the risky arm is hardly pulled."""
    return alpha + _Population(v, noise, safe).regress(np.atleast_1d(np.asarray(beliefs, dtype=float)))[0]


def fixed_points(v: ArrayLike, noise: ArrayLike, alpha: float, safe: float) -> pd.DataFrame:
    """Every fixed point that a sample of (v, ε) can tell from its own noise.

    A row each: the ``estimate``, whether it is ``stable``, the ``risky_share`` of pulls, and its ``bias``
    split into the ordinary ``ols_bias`` and the ``self_fulfilling_bias``.
    """
    sample = _Population(v, noise, safe)
    # The map changes only where c / a passes a value of v, and a fixed point lies within the map's range.
    thresholds = sample.v[np.linspace(0, len(sample.v) - 1, 4001).astype(int)]
    beliefs = np.append(safe / thresholds[thresholds != 0], [-1e-300, 1e-300, -1e12, 1e12])
    images = alpha + sample.regress(beliefs)[0]
    beliefs = np.unique(
        np.concatenate(
            [beliefs, images[np.isfinite(images)], np.linspace(-1, 1, 401) * 2 * np.nanmax(np.abs(images))]
        )
    )
    slope, error, _ = sample.regress(beliefs)
    drift = alpha + slope - beliefs

    # Sampling noise makes the drift cross zero many times near a root, so a root is a clear change of sign.
    # In the thin tail, where the slope is mostly noise, it takes more to be clear.
    clear = np.flatnonzero(np.abs(drift) > error * np.where(error < np.abs(beliefs) / 4, 1, 4.5))
    roots, stable = [], []
    for left, right in zip(clear, clear[1:], strict=False):
        between, places = drift[left : right + 1], beliefs[left : right + 1]
        if between[0] * between[-1] < 0 and np.isfinite(between).all():
            crossings = np.flatnonzero(between[:-1] * between[1:] <= 0)
            at = crossings[len(crossings) // 2]
            nearest = at + np.abs(between[at : at + 2]).argmin()
            # Where the map jumps over the diagonal, as it can at a = 0, there is no fixed point.
            if abs(between[nearest]) <= max(2 * error[left + nearest], 0.01 * (1 + abs(places[nearest]))):
                roots.append(places[nearest])
                stable.append(between[0] > 0)
    estimates = np.array(roots)
    return pd.DataFrame(
        {
            "estimate": estimates,
            "stable": np.array(stable, dtype=bool),
            "risky_share": sample.regress(estimates)[2],
            "bias": estimates - alpha,
            "ols_bias": sample.ols_bias,
            "self_fulfilling_bias": estimates - alpha - sample.ols_bias,
        }
    )
