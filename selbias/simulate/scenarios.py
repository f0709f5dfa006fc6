"""Bandit worlds. The paper's slides give no simulation settings, so these are our own."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import special


@dataclass(frozen=True, kw_only=True)
class Scenario:
    """A world in which arm a pays ``v′ coefficients[a] + noise``, with v = (1, exog, endog).

    Parameters
    ----------
    draw
        ``draw(random, n)`` gives a frame or dict with n values of every covariate and instrument, and of
        ``noise``. `random` is a NumPy generator.
    coefficients
        For each arm, its constant and then its slopes.
    known
        Further arms that pay a known amount plus the noise.
    explore
        The default number of random decisions that a learning policy starts with.
    forced_pulls
        If set, OLS policies start instead with this many pulls of each unknown arm.
    acts_on_slope
        Whether policies know that the true constants are 0: OLS policies fit one but leave it out of
        their choice, and IV policies fit none.
    """

    draw: Callable[[np.random.Generator, int], Any]
    coefficients: Mapping[Any, Sequence[float]]
    exog: Sequence[str] = ()
    endog: Sequence[str]
    instruments: Sequence[str]
    known: Mapping[Any, float] = field(default_factory=dict)
    explore: int | None = None
    forced_pulls: int | None = None
    acts_on_slope: bool = False


def _truncated_normal(random: np.random.Generator, sd: float, high: float, n: int) -> np.ndarray:
    return sd * special.ndtri(random.uniform(0.5, special.ndtr(high / sd), n))


def _with_steps(x: np.ndarray, z: np.ndarray, x_step: float, z_step: float) -> dict[str, np.ndarray]:
    """With the constant, nine instruments: (1, x, z) times each of 1, [x ≥ x_step] and [z ≥ z_step]."""
    x_high, z_high = (x >= x_step) * 1.0, (z >= z_step) * 1.0
    return dict(
        zip(
            ["x", *_STEPS],
            [x, z, x_high, x * x_high, z * x_high, z_high, x * z_high, z * z_high],
            strict=True,
        )
    )


_STEPS = ("z", "x_high", "x_x_high", "z_x_high", "z_high", "x_z_high", "z_z_high")


def _two_arm(random: np.random.Generator, n: int) -> dict[str, np.ndarray]:
    x, z = _truncated_normal(random, 1, 10, n), _truncated_normal(random, 2, 10, n)
    confounder, rest = random.normal(0, 0.5, (2, n))
    return {
        **_with_steps(x, z, 1, 2),
        "d": np.sqrt(x) + 0.5 * z + 1.5 * confounder,
        "noise": rest + 2 * confounder,
    }


def _balanced(random: np.random.Generator, n: int) -> dict[str, np.ndarray]:
    x, z, confounder, rest = random.standard_normal((4, n))
    return {**_with_steps(x, z, 0, 0), "d": z + 0.5 * confounder, "noise": 0.8 * confounder + 0.6 * rest}


def _safe_risky(random: np.random.Generator, n: int) -> dict[str, np.ndarray]:
    z, u = random.random(n), random.uniform(0, 4, n)
    return {
        "z": z,
        "v": z + u,
        "noise": 6 * (np.minimum(u, 2) - 1.5) - 0.25 * (u - 2) + random.normal(0, 0.5, n),
    }


SCENARIOS = {
    "two-arm": Scenario(
        draw=_two_arm,
        coefficients={1: (1, 4, 4), 2: (8, 2, 2)},
        exog=["x"],
        endog=["d"],
        instruments=_STEPS,
        explore=50,
    ),
    "balanced": Scenario(
        draw=_balanced,
        coefficients={"A": (1, 1, 2), "B": (1, 1, 0)},
        exog=["x"],
        endog=["d"],
        instruments=_STEPS,
        explore=100,
    ),
    "safe-risky": Scenario(
        draw=_safe_risky,
        coefficients={"risky": (0, 1)},
        known={"safe": 3.0},
        endog=["v"],
        instruments=["z"],
        explore=200,
        forced_pulls=5,
        acts_on_slope=True,
    ),
}
