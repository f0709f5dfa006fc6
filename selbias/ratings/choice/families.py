"""The chance of a choice, and the chooser's expected taste, under Gumbel and under normal tastes.

Each visit's alternatives have indices u, and a is the one taken. With d_j = u_a − u_j for its rivals:

    Gumbel   P = 1 / (1 + Σ exp(−d_j))          m = E[θ_a | a] = −log P
    normal   P = ∫ φ(x) ∏ Φ(x + d_j) dx         m = ∫ x φ(x) ∏ Φ(x + d_j) dx / P

In both, minus the Hessian of log P in d is diag(w) − v v′: exactly for Gumbel, and for normal up to the
curvature of φ/Φ across the posterior of x. And ∂m/∂d is a multiple of v.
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


def evaluate(family: str, index: np.ndarray, starts: np.ndarray, taken: np.ndarray) -> Evaluation:
    by_visit, gradient, w = np.zeros((4, len(taken))), np.zeros(len(index)), np.zeros(len(index))
    if family == "gumbel":
        _gumbel(index, starts, taken, by_visit, gradient, w)
        return Evaluation(by_visit[0], by_visit[1], by_visit[2], gradient, w, w, by_visit[3])
    v, room = np.zeros(len(index)), np.empty((2, np.diff(starts).max(), len(_NODES)))
    _normal(index, starts, taken, _TABLE, room, by_visit, gradient, w, v)
    return Evaluation(by_visit[0], by_visit[1], by_visit[2], gradient, w, v, by_visit[3])


def spread_scores(
    family: str, index: np.ndarray, starts: np.ndarray, taken: np.ndarray, at: Evaluation
) -> np.ndarray:
    """∂ log P / ∂ log σ by slot, were σ, the spread of tastes, to change for that slot alone.

    More variance in one taste changes P by half of ∂²P/∂u², as in the heat equation.
    """
    if family == "gumbel":
        curvature = at.gradient * (2 * at.gradient + 1)
        curvature[taken] -= 2 * at.gradient[taken]
    else:
        sizes = np.diff(starts)
        curvature = at.gradient * (np.repeat(index[taken] + at.taste, sizes) - index)
        curvature -= np.repeat(at.taste_scale, sizes) * at.v
        curvature[taken] = at.taste**2 + at.taste_scale**2 - 1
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
    table: np.ndarray,
    room: np.ndarray,
    by_visit: np.ndarray,
    gradient: np.ndarray,
    w: np.ndarray,
    v: np.ndarray,
) -> None:
    nodes = len(_NODES)
    mass, first, second = np.empty(nodes), room[0], room[1]
    for visit, own in enumerate(taken):
        start, stop = starts[visit], starts[visit + 1]
        # Gauss-Hermite nodes go where the integrand is: around its mode, at its own width.
        mode, curvature = 1.0, 1.0
        for _ in range(30):
            slope, curvature = -mode, 1.0
            for slot in range(start, stop):
                if slot != own:
                    _, rise, bend = _log_cdf(table, mode + index[own] - index[slot])
                    slope, curvature = slope + rise, curvature - bend
            mode += slope / curvature
            if abs(slope / curvature) < 0.02:
                break
        width = 1 / np.sqrt(curvature)
        for node in range(nodes):
            mass[node] = _LOG_WEIGHTS[node] - (mode + width * _NODES[node]) ** 2 / 2
        for slot in range(start, stop):
            for node in range(nodes if slot != own else 0):
                value, first[slot - start, node], second[slot - start, node] = _log_cdf(
                    table, mode + width * _NODES[node] + index[own] - index[slot]
                )
                mass[node] += value

        peak, total, shift, square, cube = mass[nodes // 2], 0.0, 0.0, 0.0, 0.0
        for node in range(nodes):
            mass[node] = np.exp(mass[node] - peak)
            total += mass[node]
            shift += mass[node] * _NODES[node]
            square += mass[node] * _NODES[node] ** 2
            cube += mass[node] * _NODES[node] ** 3
        shift /= total
        spread = np.sqrt(square / total - shift**2)
        by_visit[3, visit] = (cube / total - 3 * shift * spread**2 - shift**3) / spread**3
        for slot in range(start, stop):
            if slot != own:
                rise = bend = tilt = 0.0
                for node in range(nodes):
                    rise += mass[node] * first[slot - start, node]
                    bend += mass[node] * second[slot - start, node]
                    tilt += mass[node] * first[slot - start, node] * (_NODES[node] - shift)
                gradient[slot], w[slot], v[slot] = -rise / total, -bend / total, tilt / (total * spread)
                gradient[own] += rise / total
        by_visit[0, visit], by_visit[1, visit], by_visit[2, visit] = (
            peak + np.log(total * width),
            mode + width * shift,
            width * spread,
        )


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
