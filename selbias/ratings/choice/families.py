"""The chance of a choice, and the chooser's expected taste, under Gumbel and under normal tastes.

Each visit's alternatives have indices u, and a is the one taken. With d_j = u_a − u_j for its rivals:

    Gumbel   P = 1 / (1 + Σ exp(−d_j))          m = E[θ_a | a] = −log P
    normal   P = ∫ φ(x) ∏ Φ(x + d_j) dx         m = ∫ x φ(x) ∏ Φ(x + d_j) dx / P

In both, minus the Hessian of log P in d is diag(w) − v v′: exactly for Gumbel, and for normal up to the
curvature of φ/Φ across the posterior of x. And ∂m/∂d is a multiple of v.

Normal tastes may have a spread σ_j for each item, so that Φ takes (σ_a x + d_j) / σ_j. And people may skim:
the product then runs over the rivals that they reached, and is averaged over how far they read.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from selbias.compiled import compiled

FAMILIES = ("gumbel", "normal")
STANDARD_DEVIATION = {"gumbel": np.pi / np.sqrt(6), "normal": 1.0}

_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(9)
_LOG_WEIGHTS = np.log(_WEIGHTS) + _NODES**2 / 2 - np.log(2 * np.pi) / 2
_LOWEST, _HIGHEST, _STEPS = -40.0, 9.0, 64
_NONE, _NO_DEPTHS = np.empty(0), np.empty(0, np.int32)


def _normal_table() -> np.ndarray:
    """log Φ, and its first three derivatives, on a grid."""
    z = np.arange(_LOWEST * _STEPS, _HIGHEST * _STEPS + 1) / _STEPS
    log_cdf = special.log_ndtr(z)
    first = np.exp(-(z**2) / 2 - np.log(2 * np.pi) / 2 - log_cdf)
    second = -first * (first + z)
    return np.column_stack([log_cdf, first, second, -second * (2 * first + z) - first])


_TABLE = _normal_table()


class Evaluation(NamedTuple):
    log_chance: np.ndarray
    taste: np.ndarray
    """m, by visit."""
    taste_scale: np.ndarray
    """∂m/∂d = taste_scale × v."""
    gradient: np.ndarray
    """∂ log P / ∂u, by slot."""
    w: np.ndarray
    v: np.ndarray
    skewness: np.ndarray
    """Of a normal taste, given the choice. `taste_scale` is then its standard deviation."""
    by_spread: np.ndarray
    """∂ log P / ∂ log σ, by slot."""
    read: np.ndarray
    """If people skim, the chance that each slot was reached, given the choice."""


class Habits(NamedTuple):
    """How people with normal tastes depart from the plain model. An empty array is no departure."""

    log_spreads: np.ndarray = np.empty(0)
    """By item."""
    stops: np.ndarray = np.empty(0)
    """The chance of reading no further, after each position."""


def evaluate(
    family: str,
    index: np.ndarray,
    starts: np.ndarray,
    taken: np.ndarray,
    spreads: np.ndarray = _NONE,
    depths: np.ndarray = _NO_DEPTHS,
    stops: np.ndarray = _NONE,
) -> Evaluation:
    """`spreads` and `depths`, the places among the `stops`, are by slot. They may be empty."""
    by_visit, gradient, w = np.zeros((4, len(taken))), np.zeros(len(index)), np.zeros(len(index))
    log_chance, taste, taste_scale, skewness = by_visit
    if family == "gumbel":
        _gumbel(index, starts, taken, by_visit, gradient, w)
        return Evaluation(log_chance, taste, taste_scale, gradient, w, w, skewness, _NONE, _NONE)
    v, by_spread, read = np.zeros(len(index)), np.zeros(len(index)), np.ones(len(depths))
    room, by_depth = np.empty((3, np.diff(starts).max(), len(_NODES))), np.ones((len(stops) + 1, len(_NODES)))
    reach = np.append(1, np.cumprod(1 - stops))
    _normal(
        index,
        starts,
        taken,
        spreads,
        depths,
        reach,
        _TABLE,
        room,
        by_depth,
        by_visit,
        gradient,
        w,
        v,
        by_spread,
        read,
    )
    return Evaluation(log_chance, taste, taste_scale, gradient, w, v, skewness, by_spread, read)


def spread_scores(family: str, taken: np.ndarray, at: Evaluation) -> np.ndarray:
    """∂ log P / ∂ log σ by slot, were σ, the spread of tastes, to change for that slot alone.

    More variance in one Gumbel taste changes P by half of ∂²P/∂u², as in the heat equation.
    """
    if family == "normal":
        return at.by_spread
    curvature = at.gradient * (2 * at.gradient + 1)
    curvature[taken] -= 2 * at.gradient[taken]
    return curvature * STANDARD_DEVIATION[family] ** 2


@compiled()
def _gumbel(
    index: np.ndarray,
    starts: np.ndarray,
    taken: np.ndarray,
    by_visit: np.ndarray,
    gradient: np.ndarray,
    w: np.ndarray,
) -> None:
    for visit, own in enumerate(taken):
        top, total = index[own], 0.0
        for slot in range(starts[visit], starts[visit + 1]):
            top = max(top, index[slot])
        for slot in range(starts[visit], starts[visit + 1]):
            w[slot] = np.exp(index[slot] - top)
            total += w[slot]
        for slot in range(starts[visit], starts[visit + 1]):
            w[slot] /= total
            gradient[slot] = -w[slot]
        gradient[own] += 1
        w[own] = 0
        log_chance = index[own] - top - np.log(total)
        by_visit[0, visit], by_visit[1, visit], by_visit[2, visit] = log_chance, -log_chance, -1.0


@compiled(inline="always")
def _log_cdf(table: np.ndarray, z: float) -> tuple[float, float, float]:
    """log Φ(z) and its first two derivatives, by Taylor series from the nearest grid point."""
    z = min(z, _HIGHEST)
    point = np.uintp(max((z - _LOWEST) * _STEPS + 0.5, 0.0))
    step = z - (_LOWEST + point / _STEPS)
    first, second, third = table[point, 1], table[point, 2], table[point, 3] * (point > 0)
    value = table[point, 0] + step * (first + step * (second / 2 + step * third * (1 / 6)))
    return value, first + step * (second + step * third / 2), second + step * third


@compiled(fastmath=True)
def _normal(
    index: np.ndarray,
    starts: np.ndarray,
    taken: np.ndarray,
    spreads: np.ndarray,
    depths: np.ndarray,
    reach: np.ndarray,
    table: np.ndarray,
    room: np.ndarray,
    by_depth: np.ndarray,
    by_visit: np.ndarray,
    gradient: np.ndarray,
    w: np.ndarray,
    v: np.ndarray,
    by_spread: np.ndarray,
    read: np.ndarray,
) -> None:
    nodes, skims = len(_NODES), len(depths) > 0
    mass, values, first, second = np.empty(nodes), room[0], room[1], room[2]
    for visit, own in enumerate(taken):
        start, stop, own_spread = starts[visit], starts[visit + 1], spreads[own] if len(spreads) else 1.0
        # Gauss-Hermite nodes go where the integrand is: around its mode, at its own width.
        mode, curvature = 1.0, 1.0
        for _ in range(30):
            slope, curvature = -mode, 1.0
            for slot in range(start, stop):
                if slot != own:
                    unit = 1 / spreads[slot] if len(spreads) else 1.0
                    _, rise, bend = _log_cdf(table, (own_spread * mode + index[own] - index[slot]) * unit)
                    # A rival that may not have been reached pulls less, and by a bounded amount.
                    seen = min(reach[depths[slot]] / reach[depths[own]], 1.0) if skims else 1.0
                    seen *= 1.0 if seen == 1 else 1 / (1 + rise * rise)
                    slope += seen * rise * own_spread * unit
                    curvature -= seen * bend * (own_spread * unit) ** 2
            mode += slope / curvature
            if abs(slope / curvature) < 0.02:
                break
        width = 1 / np.sqrt(curvature)
        for node in range(nodes):
            mass[node] = _LOG_WEIGHTS[node] - (mode + width * _NODES[node]) ** 2 / 2
        for slot in range(start, stop):
            unit = 1 / spreads[slot] if len(spreads) else 1.0
            for node in range(nodes if slot != own else 0):
                value, first[slot - start, node], second[slot - start, node] = _log_cdf(
                    table, (own_spread * (mode + width * _NODES[node]) + index[own] - index[slot]) * unit
                )
                values[slot - start, node] = value
                mass[node] += 0.0 if skims else value
        if skims:
            _mix_depths(depths[start:stop], own - start, reach, values, by_depth, mass)

        peak, total, shift, square, cube = mass[nodes // 2], 0.0, 0.0, 0.0, 0.0
        for node in range(nodes):
            mass[node] = np.exp(mass[node] - peak)
            total += mass[node]
            shift += mass[node] * _NODES[node]
            square += mass[node] * _NODES[node] ** 2
            cube += mass[node] * _NODES[node] ** 3
        shift /= total
        spread, mean = np.sqrt(square / total - shift**2), mode + width * shift
        by_visit[3, visit] = (cube / total - 3 * shift * spread**2 - shift**3) / spread**3
        for slot in range(start, stop):
            if slot != own:
                unit, rise, bend, tilt, seen = 1 / spreads[slot] if len(spreads) else 1.0, 0.0, 0.0, 0.0, 0.0
                for node in range(nodes):
                    share = mass[node] * (by_depth[depths[slot], node] if skims else 1.0)
                    rise += share * first[slot - start, node]
                    bend += share * second[slot - start, node]
                    tilt += share * first[slot - start, node] * (_NODES[node] - shift)
                    seen += share
                rise, tilt = rise * unit / total, tilt * unit / total
                gradient[slot], w[slot], v[slot] = -rise, -bend * unit**2 / total, tilt / spread
                gradient[own] += rise
                through_taste = own_spread * (rise * mean + tilt * width)
                by_spread[slot] = -through_taste - rise * (index[own] - index[slot])
                by_spread[own] += through_taste
                if skims:
                    read[slot] = seen / total
        by_visit[0, visit] = peak + np.log(total * width)
        by_visit[1, visit] = own_spread * mean
        by_visit[2, visit] = own_spread * width * spread


@compiled(fastmath=True)
def _mix_depths(
    depths: np.ndarray,
    own: int,
    reach: np.ndarray,
    values: np.ndarray,
    by_depth: np.ndarray,
    mass: np.ndarray,
) -> None:
    """Add to `mass` the log of the chance of reaching `own` and beating all who were reached.

    `values` are the log chances of beating each rival. `by_depth` is left with the share of that chance in
    which each depth was reached.
    """
    last = 0
    for depth in depths:
        last = max(last, depth)
    for node in range(len(mass)):
        for depth in range(last + 1):
            by_depth[depth, node] = 0.0
        for slot, depth in enumerate(depths):
            by_depth[depth, node] += values[slot, node] if slot != own else 0.0
        beaten = nearest = total = 0.0
        for depth in range(last + 1):
            beaten += by_depth[depth, node]
            nearest = beaten if depth <= depths[own] else nearest
            ends_here = reach[depth] - (reach[depth + 1] if depth < last else 0.0)
            by_depth[depth, node] = ends_here * np.exp(beaten - nearest) if depth >= depths[own] else 0.0
        for depth in range(last, -1, -1):
            total += by_depth[depth, node]
            by_depth[depth, node] = total
        for depth in range(last + 1):
            by_depth[depth, node] /= total
        mass[node] += nearest + np.log(total)


@compiled()
def information_times(
    change: np.ndarray, starts: np.ndarray, taken: np.ndarray, w: np.ndarray, v: np.ndarray
) -> np.ndarray:
    """Multiply a change in u by minus the Hessian of log P in u, in place."""
    for visit, own in enumerate(taken):
        along = total = 0.0
        own_change = change[own]
        for slot in range(starts[visit], starts[visit + 1]):
            along += v[slot] * (own_change - change[slot])
        for slot in range(starts[visit], starts[visit + 1]):
            change[slot] = v[slot] * along - w[slot] * (own_change - change[slot])
            total += change[slot]
        change[own] = -total
    return change
