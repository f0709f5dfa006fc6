"""The stream engine: sums of u u′, and of the same weighted by residuals, block by block.

A *direction* is a vector d for each group of rows, which gives every row the residual e = d′u. All the
sums here add up over blocks, so a frame, a folder, a cluster and the online policy share them.
"""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numba
import numpy as np
import pandas as pd

from selbias.bandits.design import Design, fill
from selbias.logs.bandit import Batch
from selbias.summaries import Tally

_CHUNK = 2**13
_TILE = 256
_Chunk = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]
_ROWS_A_THREAD = 100_000


@dataclass(frozen=True)
class Request:
    """Residuals, and the pairs of them whose covariance is wanted."""

    directions: np.ndarray
    """Group by residual by column of u."""
    weighted: np.ndarray
    """Whether each residual carries the row's weight."""
    pairs: np.ndarray
    sampled: bool = False
    """Whether a subsample will do."""
    pooled: bool = False
    """Whether unadjusted errors give all equations one variance, as a stacked fit does for the reward."""


def grams(design: Design, groups: int, weighted: bool, batch: Batch) -> np.ndarray:
    """Σ u u′ by group, followed by Σ w u u′ if `weighted`."""
    # Past its residuals, of which there are none here, the kernel offers 1 and the weight.
    request = Request(
        np.empty((groups, 0, design.width)), np.empty(0, bool), np.array([(0, 0), (0, 1)][: 1 + weighted])
    )
    return residual_grams(design, request, batch)


def residual_grams(design: Design, request: Request, batch: Batch) -> np.ndarray:
    """Σ e_i e_j u u′ by group and by pair (i, j)."""
    shape = len(request.directions), len(request.pairs), design.width, design.width

    def over(rows: Batch) -> np.ndarray:
        sums = np.zeros(shape)
        for chunk in _chunks(design, request, rows):
            _add_grams(*chunk, request.pairs, sums)
        return sums

    count = len(batch.group)
    if count < 2 * _ROWS_A_THREAD or np.prod(shape) > _ROWS_A_THREAD:
        return over(batch)
    # The parts depend on the rows alone, so the sum is the same on any number of cores.
    with ThreadPoolExecutor(os.cpu_count()) as threads:
        parts = (batch[start : start + _ROWS_A_THREAD] for start in range(0, count, _ROWS_A_THREAD))
        return sum(threads.map(over, parts), np.zeros(shape))


def cluster_sums(design: Design, request: Request, clusters: int, batch: Batch) -> Tally:
    """Σ e_i u by residual, keyed by ``group × clusters + cluster``."""
    cell, keys = pd.factorize(batch.group * clusters + batch.cluster)
    sums = np.zeros((len(keys), len(request.weighted), design.width))
    done = 0
    for chunk in _chunks(design, request, batch):
        _add_to_cells(*chunk, cell[done:], sums)
        done += len(chunk[1])
    return Tally(keys, sums)


def _chunks(design: Design, request: Request, batch: Batch) -> Iterator[_Chunk]:
    """The kernels' common arguments, for as many rows at a time as stay in the processor's cache."""
    groups, count = len(request.directions), len(batch.group)
    size = max(1, min(count, max(_CHUNK, 64 * groups)))
    raw = np.ones((len(batch.columns) + 1, size))
    offsets, directions = np.resize(design.offsets, groups), np.ascontiguousarray(request.directions)
    columns = batch.columns if batch.weight is None else [*batch.columns, batch.weight]
    for start in range(0, count, size):
        group = batch.group[start : start + size]
        for position, column in enumerate(columns):
            raw[position, : len(group)] = column[start : start + size]
        yield raw, group, design.atoms, design.factors, offsets, directions, request.weighted


@numba.njit(cache=True, nogil=True)
def _tiles(group: np.ndarray, groups: int) -> tuple[np.ndarray, list[tuple[int, int, int]]]:
    """Rows in order of group, and (group, start, stop) for runs of at most `_TILE` of them."""
    starts = np.zeros(groups + 1, np.intp)
    for member in group:
        starts[member + 1] += 1
    starts = np.cumsum(starts)
    tiles = [
        (g, start, min(start + _TILE, starts[g + 1]))
        for g in range(groups)
        for start in range(starts[g], starts[g + 1], _TILE)
    ]
    order = np.empty(len(group), np.intp)
    for row, member in enumerate(group):
        order[starts[member]] = row
        starts[member] += 1
    return order, tiles


@numba.njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})
def _residuals(
    raw: np.ndarray,
    rows: np.ndarray,
    offset: float,
    directions: np.ndarray,
    weighted: np.ndarray,
    u: np.ndarray,
    residuals: np.ndarray,
) -> None:
    """Finish u, and write each direction's residual, then 1, then the weight."""
    count, weight = len(rows), len(directions) + 1
    for row in range(count):
        u[-1, row] -= offset
        residuals[weight - 1, row] = 1.0
        residuals[weight, row] = raw[-1, rows[row]]
    for i in range(len(directions)):
        for row in range(count):
            residuals[i, row] = 0.0
        for column in range(len(u)):
            slope = directions[i, column]
            if slope != 0:
                for row in range(count):
                    residuals[i, row] += slope * u[column, row]
        if weighted[i]:
            for row in range(count):
                residuals[i, row] *= residuals[weight, row]


@numba.njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})
def _add_grams(
    raw: np.ndarray,
    group: np.ndarray,
    atoms: np.ndarray,
    factors: np.ndarray,
    offsets: np.ndarray,
    directions: np.ndarray,
    weighted: np.ndarray,
    pairs: np.ndarray,
    sums: np.ndarray,
) -> None:
    parts, u, residuals = (
        np.empty((len(atoms), _TILE)),
        np.empty((len(factors), _TILE)),
        np.empty((len(weighted) + 2, _TILE)),
    )
    product = np.empty(_TILE)
    order, tiles = _tiles(group, len(offsets))
    for member, start, stop in tiles:
        fill(raw, order[start:stop], atoms, factors, parts, u)
        _residuals(raw, order[start:stop], offsets[member], directions[member], weighted, u, residuals)
        for pair in range(len(pairs)):
            left, right, size = pairs[pair, 0], pairs[pair, 1], 0.0
            for row in range(stop - start):
                product[row] = residuals[left, row] * residuals[right, row]
                size += abs(product[row])
            # Four columns at a time keep the multipliers busy. Past the diagonal they repeat it.
            for i in range(len(u) if size else 0):
                for j in range(0, i + 1, 4):
                    columns = j, min(j + 1, i), min(j + 2, i), min(j + 3, i)
                    first = second = third = fourth = 0.0
                    for row in range(stop - start):
                        scaled = product[row] * u[i, row]
                        first += scaled * u[columns[0], row]
                        second += scaled * u[columns[1], row]
                        third += scaled * u[columns[2], row]
                        fourth += scaled * u[columns[3], row]
                    totals = first, second, third, fourth
                    for k in range(min(4, i + 1 - j)):
                        sums[member, pair, i, j + k] += totals[k]
                        sums[member, pair, j + k, i] = sums[member, pair, i, j + k]


@numba.njit(cache=True, nogil=True)
def _add_to_cells(
    raw: np.ndarray,
    group: np.ndarray,
    atoms: np.ndarray,
    factors: np.ndarray,
    offsets: np.ndarray,
    directions: np.ndarray,
    weighted: np.ndarray,
    cell: np.ndarray,
    sums: np.ndarray,
) -> None:
    parts, u, residuals = (
        np.empty((len(atoms), _TILE)),
        np.empty((len(factors), _TILE)),
        np.empty((len(weighted) + 2, _TILE)),
    )
    order, tiles = _tiles(group, len(offsets))
    for member, start, stop in tiles:
        fill(raw, order[start:stop], atoms, factors, parts, u)
        _residuals(raw, order[start:stop], offsets[member], directions[member], weighted, u, residuals)
        for row in range(stop - start):
            target = cell[order[start + row]]
            for i in range(len(weighted)):
                for column in range(len(u)):
                    sums[target, i, column] += residuals[i, row] * u[column, row]
