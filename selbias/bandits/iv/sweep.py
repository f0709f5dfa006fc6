"""The sums over rows that every estimate, error and check comes from.

A direction d gives each row of its group a residual e = d′u, which may carry the row's weight. A sweep adds
up Σ e_i e_j u u′ for some pairs (i, j), Σ e² and Σ e⁴, and, within clusters, Σ e u and Σ e². After the
residuals come 1 and the weight itself, so the plain cross-products are a sweep too.

`_in_numpy` says that in a few lines, and serves short logs. `_in_tiles` is the same for long ones: it takes
512 rows at a time, so that u is made and used within the processor's fastest cache.
"""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from selbias.bandits.iv.design import Design, fill
from selbias.compiled import compiled
from selbias.logs.bandit import Decisions
from selbias.logs.sums import Tally

_CHUNK, _FEW_GROUPS = 42_040, 6
# Unpadded, the columns of a tile would evict each other from the cache.
_TILE, _PADDED = 512, 520


class Sweep(NamedTuple):
    directions: np.ndarray
    """By group, residual and column of u."""
    weighted: np.ndarray
    """Whether each residual carries the row's weight."""
    pairs: np.ndarray
    scored: int = 0
    """Σ e u is wanted within clusters for this many of the residuals, counting 1 and the weight."""


def sweep(design: Design, wanted: Sweep, streams: bool, decisions: Decisions) -> list[Any]:
    """Products by group and pair; powers by group and residual; and sums by cluster × groups + group."""
    groups, residuals, width = wanted.directions.shape
    cells = keys = np.empty(0, np.intp)
    if wanted.scored and decisions.cluster is not None:
        cells, keys = pd.factorize(decisions.cluster * groups + decisions.group)
    products, powers = np.zeros((groups, len(wanted.pairs), width, width)), np.zeros((groups, residuals, 2))
    by_cell = np.zeros((len(keys), wanted.scored * width + residuals))
    size = max(_CHUNK, 64 * groups)
    for start in range(0, len(decisions.group), size):
        raw, starts, order = _by_group(decisions[start : start + size], groups)
        rows = raw, starts, cells[start:].take(order) if len(cells) else cells
        if streams:
            _in_tiles(*rows, design.atoms, design.factors, design.offsets, wanted, products, powers, by_cell)
        else:
            _in_numpy(*rows, design, wanted, products, powers, by_cell)
    return [products, powers, Tally(keys, by_cell)]


def _by_group(decisions: Decisions, groups: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The raw columns and last the weight, in order of group; where each group starts; and that order."""
    if groups <= _FEW_GROUPS:
        members = [np.flatnonzero(decisions.group == group) for group in range(groups)]
        order, starts = np.concatenate(members), np.cumsum([0, *map(len, members)])
    else:
        # A small type sorts by counting.
        codes = decisions.group.astype(np.min_scalar_type(groups))
        order = codes.argsort(kind="stable")
        starts = codes.searchsorted(np.arange(groups + 1, dtype=codes.dtype), sorter=order)
    raw = np.empty((len(decisions.columns) + 1, len(order)))
    for column, target in zip(decisions.columns, raw, strict=False):
        column.astype(float, copy=False).take(order, out=target, mode="wrap")
    raw[-1] = 1 if decisions.weight is None else decisions.weight.take(order)
    return raw, starts, order


def _in_numpy(
    raw: np.ndarray,
    starts: np.ndarray,
    cells: np.ndarray,
    design: Design,
    wanted: Sweep,
    products: np.ndarray,
    powers: np.ndarray,
    by_cell: np.ndarray,
) -> None:
    for group in np.flatnonzero(np.diff(starts)).tolist():
        rows = slice(starts[group], starts[group + 1])
        u, weight = design.expand(raw[:, rows], group), raw[-1, rows]
        e = wanted.directions[group] @ u
        e[wanted.weighted] *= weight
        powers[group] += np.column_stack([(e**2).sum(axis=1), ((e**2) ** 2).sum(axis=1)])
        scales = [*e, np.ones(len(weight)), weight]
        for pair, (i, j) in enumerate(wanted.pairs):
            if (scale := scales[i] * scales[j]).any():
                products[group, pair] += (scale * u) @ u.T
        if len(cells):
            np.add.at(
                by_cell, cells[rows], np.vstack([*(scale * u for scale in scales[: wanted.scored]), e**2]).T
            )


@compiled(fastmath={"reassoc", "contract"})
def _in_tiles(
    raw: np.ndarray,
    starts: np.ndarray,
    cells: np.ndarray,
    atoms: np.ndarray,
    factors: np.ndarray,
    offsets: np.ndarray,
    wanted: Sweep,
    products: np.ndarray,
    powers: np.ndarray,
    by_cell: np.ndarray,
) -> None:
    width, count = len(factors), len(wanted.weighted)
    u, e, scale = np.empty((width, _PADDED)), np.empty((count + 2, _PADDED)), np.empty(_PADDED)
    for group, directions in enumerate(wanted.directions):
        for start in range(starts[group], starts[group + 1], _TILE):
            rows, offset = min(_TILE, starts[group + 1] - start), offsets[group % len(offsets)]
            fill(raw, start, start + rows, atoms, factors, u)
            weight = raw[-1, start:]
            for row in range(rows):
                u[-1, row] -= offset
                e[-2, row], e[-1, row] = 1.0, weight[row]
            for i in range(count):
                _combine(directions[i], u, e[i, :rows])
                squares = fourths = 0.0
                for row in range(rows if wanted.weighted[i] else 0):
                    e[i, row] *= weight[row]
                for row in range(rows):
                    square = e[i, row] * e[i, row]
                    squares, fourths = squares + square, fourths + square * square
                powers[group, i, 0] += squares
                powers[group, i, 1] += fourths
            for pair, (i, j) in enumerate(wanted.pairs):
                size = 0.0
                for row in range(rows):
                    scale[row] = e[i, row] * e[j, row]
                    size += abs(scale[row])
                if size:
                    _add_products(u, scale[:rows], products[group, pair])
            for row, cell in enumerate(cells[start : start + rows]):
                own = by_cell[np.uintp(cell)]
                for i in range(wanted.scored):
                    for column in range(width):
                        own[np.uintp(i * width + column)] += e[i, row] * u[column, row]
                for i in range(count):
                    own[np.uintp(wanted.scored * width + i)] += e[i, row] * e[i, row]


@compiled(fastmath={"reassoc", "contract"})
def _combine(direction: np.ndarray, u: np.ndarray, e: np.ndarray) -> None:
    """``e = direction′ u``, three columns at a time, which spares two of three trips to e."""
    for row in range(len(e)):
        e[row] = 0.0
    for i in range(0, len(u), 3):
        j, k = min(i + 1, len(u) - 1), min(i + 2, len(u) - 1)
        a, b, c = direction[i], direction[j] * (j > i), direction[k] * (k > j)
        for row in range(len(e) if a or b or c else 0):
            e[row] += a * u[i, row] + b * u[j, row] + c * u[k, row]


@compiled(fastmath={"reassoc", "contract"})
def _add_products(u: np.ndarray, scale: np.ndarray, gram: np.ndarray) -> None:
    """``gram += Σ scale u u′``, in blocks of 3 by 3: as many sums as fit in the processor's registers."""
    last = len(u) - 1
    for i in range(0, len(u), 3):
        a, b, c = u[i], u[min(i + 1, last)], u[min(i + 2, last)]
        for j in range(0, i + 1, 3):
            x, y, z = u[j], u[min(j + 1, last)], u[min(j + 2, last)]
            ax = ay = az = bx = by = bz = cx = cy = cz = 0.0
            for row in range(len(scale)):
                wa, wb, wc = scale[row] * a[row], scale[row] * b[row], scale[row] * c[row]
                ax, ay, az = ax + wa * x[row], ay + wa * y[row], az + wa * z[row]
                bx, by, bz = bx + wb * x[row], by + wb * y[row], bz + wb * z[row]
                cx, cy, cz = cx + wc * x[row], cy + wc * y[row], cz + wc * z[row]
            block = ax, ay, az, bx, by, bz, cx, cy, cz
            for down in range(i, min(i + 3, len(u))):
                for across in range(j, min(j + 3, down + 1)):
                    gram[down, across] += block[3 * (down - i) + across - j]
                    gram[across, down] = gram[down, across]
