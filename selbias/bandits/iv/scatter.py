"""The middle of every sandwich: how the sums Σ e s would scatter over repeated logs."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np
import pandas as pd
from scipy import sparse

from selbias.bandits.iv.design import Design
from selbias.bandits.iv.sweep import Sweep, sweep
from selbias.bandits.iv.system import System
from selbias.logs.bandit import Decisions
from selbias.logs.sums import Tally

# A request for more numbers than this is split over several passes.
_AT_ONCE = 12_000_000


class Request(NamedTuple):
    """Residuals e = s′ weights, and the pairs of them whose covariance is wanted, over ``s[:size]``."""

    weights: np.ndarray
    weighted: np.ndarray
    """Whether each residual carries the row's weight."""
    pairs: np.ndarray
    size: int
    pooled: bool = False
    """Whether unadjusted errors give all equations one variance, as a stacked fit does for the reward."""
    linked: np.ndarray | None = None
    """Weights on s whose products with the first residual are wanted across equations that share clusters."""


class Scatter(NamedTuple):
    covariances: np.ndarray
    """Cov(Σ e_i s, Σ e_j s) by equation and pair."""
    powers: np.ndarray
    """Σ e² and Σ e⁴ by equation and residual."""
    cluster_squares: np.ndarray | None = None
    """The sum over clusters of the square of each one's Σ e²."""
    linked: np.ndarray | None = None
    overlap: np.ndarray | float = 0.0
    """What two ways of clustering both count, and `covariances` have lost. Tests add it back, since the
    difference need not be positive definite."""


class Gauge(Protocol):
    """A type of covariance."""

    clusters: int | None
    any_residual: bool
    """False if residuals may involve only the covariates and the reward."""

    def measure(self, system: System, request: Request) -> Scatter: ...


def all_pairs(count: int) -> np.ndarray:
    return np.column_stack(np.tril_indices(count))


def own_pairs(count: int) -> np.ndarray:
    """Each residual with itself."""
    return np.arange(count).repeat(2).reshape(-1, 2)


def rough_powers(directions: np.ndarray, grams: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """By group and residual, without the rows: between a constant's fourth power and a normal's."""
    squares = ((directions @ grams) * directions).sum(axis=2).clip(0)
    return np.stack([squares, 2 * squares**2 / np.maximum(sizes, 2)[:, None]], axis=-1)


@dataclass
class Unadjusted:
    """σ_ij Σ s s′, with one σ_ij for all rows. It needs no second pass."""

    grams: np.ndarray
    sizes: np.ndarray
    clusters: int | None = None
    any_residual: bool = True

    def measure(self, system: System, request: Request) -> Scatter:
        products, rows = system.total(self.grams), self.sizes[system.groups].sum(axis=1, keepdims=True)
        squares = (request.weights.mT @ products @ request.weights)[:, *request.pairs.T]
        variances = (
            squares.sum(axis=0, keepdims=True) / rows.sum() if request.pooled else squares / rows.clip(1)
        )
        powers = rough_powers(system.directions(request.weights, len(self.sizes)), self.grams, self.sizes)
        wanted = products[:, None, : request.size, : request.size]
        return Scatter(variances[..., None, None] * wanted, powers[system.groups].sum(axis=1))


@dataclass
class FromRows:
    """Robust, Σ e_i e_j s s′; or clustered, the same with each cluster's Σ e s in place of a row's e s.

    Two ways of clustering add up, less their intersection (Cameron, Gelbach and Miller, 2011).
    """

    over_rows: Callable[[Callable[[Decisions], Any]], Any]
    """Adds up a function of the decisions."""
    design: Design
    sizes: np.ndarray
    ways: tuple[int, ...]
    """The number of clusters in each."""
    streams: bool
    any_residual: bool = True
    clusters: int | None = None

    def __post_init__(self) -> None:
        self.clusters = min(self.ways, default=None)

    def measure(self, system: System, request: Request) -> Scatter:
        is_used = np.any([mix.any(axis=1) for _, mix in system.maps], axis=0)
        if not is_used[:-1].all():
            columns = np.flatnonzero(is_used[:-1])
            narrow = replace(system, maps=[(places, mix[[*columns, -1]]) for places, mix in system.maps])
            return replace(self, design=self.design.keeping(columns)).measure(narrow, request)
        wanted = Sweep(system.directions(request.weights, len(self.sizes)), request.weighted, request.pairs)
        if len(self.ways) == 1:
            return self._clustered(system, request, wanted, self.ways[0], (1, 0))
        if self.ways:
            counts, keys = [*self.ways, math.prod(self.ways)], [(1, 0), (0, 1), (self.ways[1], 1)]
            one, other, both = map(partial(self._clustered, system, request, wanted), counts, keys)
            return _two_way(one, other, both)
        each = len(self.sizes) * self.design.width**2 + len(system.groups) * system.width**2
        step, parts = max(_AT_ONCE // each, 1), []
        for start in range(0, len(request.pairs), step):
            some = wanted._replace(pairs=request.pairs[start : start + step])
            products, powers, _ = self.over_rows(partial(sweep, self.design, some, self.streams))
            parts.append(system.total(products)[..., : request.size, : request.size].copy())
        return Scatter(np.concatenate(parts, axis=1), powers[system.groups].sum(axis=1))

    def _clustered(
        self, system: System, request: Request, wanted: Sweep, clusters: int, key: tuple[int, int]
    ) -> Scatter:
        """`key` has the weights on the two ways' codes that give a row's cluster."""
        wanted = wanted._replace(pairs=request.pairs[:0], scored=int(request.pairs.max()) + 1)
        (groups, residuals, width), equations = wanted.directions.shape, len(system.groups)
        cells, scores = (min(self.sizes.sum(), clusters * count) for count in (groups, equations))
        passes = math.ceil(
            (cells * (wanted.scored * width + residuals) + scores * wanted.scored * system.width) / _AT_ONCE
        )
        covariances = np.zeros((equations, len(request.pairs), request.size, request.size))
        powers, squares, linked = np.zeros((groups, residuals, 2)), np.zeros((equations, residuals)), None
        for part in range(passes):
            _, more, by_cell = self.over_rows(
                partial(_sweep_part, self.design, wanted, self.streams, key, part, passes)
            )
            powers += more
            shared = []
            for equation, (own, sums, noise) in enumerate(_by_cluster(system, by_cell, wanted)):
                squares[equation] += (noise**2).sum(axis=0)
                for pair, (i, j) in enumerate(request.pairs):
                    covariances[equation, pair] += sums[:, i, : request.size].T @ sums[:, j, : request.size]
                if request.linked is not None:
                    shared.append((own, sparse.csr_array(sums[:, 0] @ request.linked[equation])))
            if shared:
                owners, scored = zip(*shared, strict=True)
                across = _placed(pd.factorize(np.concatenate(owners))[0]) @ sparse.block_diag(scored)
                linked = (across.T @ across).toarray()[None] + (0 if linked is None else linked)
        return Scatter(covariances, powers[system.groups].sum(axis=1), squares, linked)


def _two_way(one: Any, other: Any, both: Any) -> Scatter:
    return Scatter(
        one.covariances + other.covariances - both.covariances,
        one.powers,
        np.maximum(one.cluster_squares, other.cluster_squares),
        None if one.linked is None else one.linked + other.linked - both.linked,
        both.covariances,
    )


def _sweep_part(
    design: Design, wanted: Sweep, streams: bool, key: tuple[int, int], part: int, parts: int, rows: Decisions
) -> list[Any]:
    cluster: Any = rows.cluster
    if rows.other_cluster is not None:
        cluster = key[0] * cluster + key[1] * rows.other_cluster
    rows = replace(rows, cluster=cluster)
    return sweep(
        design, wanted, streams, rows[np.flatnonzero(cluster % parts == part)] if parts > 1 else rows
    )


def _by_cluster(system: System, by_cell: Tally, wanted: Sweep) -> Iterator[tuple[np.ndarray, ...]]:
    """For each equation, its clusters, and each one's Σ e s and Σ e²."""
    groups, residuals, width = wanted.directions.shape
    cluster, group = np.divmod(by_cell.keys, groups)
    cells = np.split(
        group.astype(np.int16).argsort(kind="stable"), np.bincount(group, minlength=groups).cumsum()
    )
    for own in system.groups:
        codes, clusters = pd.factorize(np.concatenate([cluster[cells[group]] for group in own]))
        sums = np.zeros((len(clusters), wanted.scored, system.width))
        noise = np.zeros((len(clusters), residuals))
        for group, (places, mix) in zip(own, system.maps, strict=True):
            values = by_cell.sums.take(cells[group], axis=0)
            rows, codes = np.split(codes, [len(values)])
            to_s = np.zeros((width, system.width))
            to_s[:, places] = mix
            sums[rows] += (values[:, :-residuals].reshape(-1, width) @ to_s).reshape(-1, *sums.shape[1:])
            noise[rows] += values[:, -residuals:]
        yield clusters, sums, noise


def _placed(codes: np.ndarray) -> sparse.csr_array:
    """The matrix that adds up the rows which have one code."""
    shape = codes.max(initial=0) + 1, len(codes)
    return sparse.csr_array((np.ones(len(codes)), (codes, np.arange(len(codes)))), shape=shape)
