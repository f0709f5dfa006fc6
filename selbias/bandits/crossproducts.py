"""The stream engine: sums of u u′, and of the same weighted by residuals, block by block.

A *direction* is a vector d for each group of rows, which gives every row the residual e = d′u. All the
sums here add up over blocks, so a frame, a folder, a cluster and the online policy share them.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from selbias.bandits.design import Design, fill
from selbias.compiled import compiled
from selbias.logs.batch import Batch
from selbias.summaries import Tally, add_rows

# A tile of rows stays in the processor's fastest cache. Unpadded, its columns would evict each other.
_TILE = 512
_PADDED = _TILE + 8
_NO_CELLS = np.empty(0, np.intp)
_PLAIN_AND_WEIGHTED = np.array([(0, 0), (0, 1)])


class Request(NamedTuple):
    """Residuals, and the pairs of them whose covariance is wanted."""

    directions: np.ndarray
    """Group by residual by column of u."""
    weighted: np.ndarray
    """Whether each residual carries the row's weight."""
    pairs: np.ndarray
    columns: int
    """Only u[:columns] is needed."""
    sampled: bool = False
    """Whether a subsample will do."""
    pooled: bool = False
    """Whether unadjusted errors give all equations one variance, as a stacked fit does for the reward."""

    @classmethod
    def for_powers(cls, directions: np.ndarray, weighted: np.ndarray) -> "Request":
        """Asks for Σ e² and Σ e⁴ of each residual, and for no column of u."""
        return cls(directions, weighted, np.empty((0, 2), np.intp), 0)


def grams(design: Design, groups: int, weighted: bool, batch: Batch) -> np.ndarray:
    """Σ u u′ by group, followed by Σ w u u′ if `weighted`."""
    # Past its residuals, of which there are none here, the kernel offers 1 and the weight.
    no_residuals = np.empty((groups, 0, design.width)), np.empty(0, bool)
    request = Request(*no_residuals, _PLAIN_AND_WEIGHTED[: 1 + weighted], design.width)
    return residual_grams(design, [request], batch)[0]


def residual_grams(design: Design, requests: Sequence[Request], batch: Batch) -> list[np.ndarray]:
    """For each request, Σ e_i e_j u u′ by group and by pair (i, j); or the powers by group and residual."""
    groups = len(requests[0].directions)
    sums = [
        np.zeros((groups, len(request.pairs), design.width, design.width))
        if request.columns
        else np.zeros((groups, 1, len(request.weighted), 2))
        for request in requests
    ]
    _sweep(design, requests, batch, _NO_CELLS, sums)
    return sums


def cluster_sums(design: Design, requests: Sequence[Request], clusters: int, batch: Batch) -> list[Tally]:
    """For each request, Σ e_i u or the powers by residual, keyed by ``group × clusters + cluster``."""
    cells, keys = pd.factorize(batch.group * clusters + batch.cluster)
    sums = [np.zeros((1, len(keys), len(request.weighted), request.columns or 2)) for request in requests]
    _sweep(design, requests, batch, cells, sums)
    return [Tally(keys, own[0]) for own in sums]


def _sweep(
    design: Design, requests: Sequence[Request], batch: Batch, cells: np.ndarray, sums: list[np.ndarray]
) -> None:
    """Add the rows to `sums`: by cell if there are `cells`, and otherwise by group and pair."""
    recipe = design.atoms, design.factors, design.offsets
    for raw, starts, order in batch.chunks(len(requests[0].directions)):
        targets, cells = cells.take(order) if len(cells) else cells, cells[len(order) :]
        for (directions, weighted, pairs, columns, *_), own in zip(requests, sums, strict=True):
            _add_tiles(raw, starts, targets, *recipe, directions, weighted, pairs, columns, own)


@compiled()
def _add_tiles(
    raw: np.ndarray,
    starts: np.ndarray,
    cells: np.ndarray,
    atoms: np.ndarray,
    factors: np.ndarray,
    offsets: np.ndarray,
    directions: np.ndarray,
    weighted: np.ndarray,
    pairs: np.ndarray,
    columns: int,
    sums: np.ndarray,
) -> None:
    u, residuals = np.empty((len(factors), _PADDED)), np.empty((len(weighted) + 2, _PADDED))
    for group, own in enumerate(directions):
        for start in range(starts[group], starts[group + 1], _TILE):
            stop = min(start + _TILE, starts[group + 1])
            fill(raw, start, stop, atoms, factors, u)
            _residuals(raw[-1, start:stop], offsets[group % len(offsets)], own, weighted, u, residuals)
            if not columns:
                _add_powers(residuals, stop - start, cells[start:stop], sums[0 if len(cells) else group])
            elif len(cells):
                _add_to_cells(u, residuals, cells[start:stop], sums[0])
            else:
                _add_pairs(u[:columns], residuals, stop - start, pairs, sums[group])


@compiled(fastmath={"reassoc", "contract"})
def _residuals(
    weight: np.ndarray,
    offset: float,
    directions: np.ndarray,
    weighted: np.ndarray,
    u: np.ndarray,
    residuals: np.ndarray,
) -> None:
    """Take the offset off the reward. Write each direction's residual, then 1, then the weight."""
    for row in range(len(weight)):
        u[-1, row] -= offset
        residuals[-2, row], residuals[-1, row] = 1.0, weight[row]
    # Three columns at a time, which spares two of three trips to the residual.
    last = len(u) - 1
    for i, slopes in enumerate(directions):
        for row in range(len(weight)):
            residuals[i, row] = 0.0
        for first in range(0, len(u), 3):
            second, third = min(first + 1, last), min(first + 2, last)
            a, b, c = slopes[first], slopes[second] * (second > first), slopes[third] * (third > second)
            for row in range(len(weight) if a or b or c else 0):
                residuals[i, row] += a * u[first, row] + b * u[second, row] + c * u[third, row]
        for row in range(len(weight) if weighted[i] else 0):
            residuals[i, row] *= weight[row]


@compiled(fastmath={"reassoc", "contract"})
def _add_pairs(u: np.ndarray, residuals: np.ndarray, rows: int, pairs: np.ndarray, sums: np.ndarray) -> None:
    scale = np.empty(rows)
    for pair, (i, j) in enumerate(pairs):
        size = 0.0
        for row in range(rows):
            scale[row] = residuals[i, row] * residuals[j, row]
            size += abs(scale[row])
        if size:
            _add_scaled(u, scale, sums[pair])


@compiled(fastmath={"reassoc", "contract"})
def _add_scaled(u: np.ndarray, scale: np.ndarray, gram: np.ndarray) -> None:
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


@compiled(fastmath={"reassoc", "contract"})
def _add_powers(residuals: np.ndarray, rows: int, cells: np.ndarray, sums: np.ndarray) -> None:
    """To each row's cell or, if there are no cells, to the first."""
    for row, cell in enumerate(cells):
        for i in range(sums.shape[1]):
            sums[np.uintp(cell), i, 0] += residuals[i, row] ** 2
            sums[np.uintp(cell), i, 1] += residuals[i, row] ** 4
    for i in range(0 if len(cells) else sums.shape[1]):
        squares = fourths = 0.0
        for row in range(rows):
            square = residuals[i, row] * residuals[i, row]
            squares, fourths = squares + square, fourths + square * square
        sums[0, i, 0] += squares
        sums[0, i, 1] += fourths


@compiled()
def _add_to_cells(u: np.ndarray, residuals: np.ndarray, cells: np.ndarray, sums: np.ndarray) -> None:
    _, count, columns = sums.shape
    products = np.empty((len(cells), count * columns))
    for i in range(count):
        for column in range(columns):
            for row in range(len(cells)):
                products[row, i * columns + column] = residuals[i, row] * u[column, row]
    add_rows(sums.reshape(len(sums), count * columns), cells, products)
