"""The middle of the sandwich: the covariance of Σ e u under each covariance type."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, NamedTuple, Protocol

import numpy as np
import pandas as pd

from selbias.bandits.crossproducts import Request, cluster_sums, residual_grams
from selbias.bandits.design import Design
from selbias.logs.bandit import BanditLog
from selbias.logs.batch import Batch
from selbias.summaries import Tally, add_rows, in_sample

_SAMPLE = 10_000
_CELLS_AT_ONCE = 2048


class Meat(Protocol):
    def sandwich(self, maps: np.ndarray) -> np.ndarray:
        """Cov(Σ e_i maps′u, Σ e_j maps′u) by equation and pair (i, j)."""


class Powers(NamedTuple):
    """The answer to `Request.for_powers`."""

    sums: np.ndarray
    """Σ e² and Σ e⁴, by equation and residual."""
    cluster_squares: np.ndarray | None = None
    """The sum over clusters of the square of each one's Σ e²."""

    @classmethod
    def roughly(cls, directions: np.ndarray, grams: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """By group and residual, without the rows: between a constant's fourth power and a normal's."""
        squares = ((directions @ grams) * directions).sum(axis=2).clip(0)
        return np.stack([squares, 2 * squares**2 / np.maximum(sizes, 2)[:, None]], axis=-1)

    @classmethod
    def of_cells(cls, cells: Tally, clusters: int, groups: np.ndarray) -> "Powers":
        group, cluster = np.divmod(cells.keys, clusters)
        # Groups that are in no equation go to a spare one.
        equations = np.full(max(group.max(), groups.max()) + 1, len(groups))
        equations[groups] = np.arange(len(groups))[:, None]
        codes, keys = pd.factorize(equations[group] * clusters + cluster)
        sums, squares = (
            np.zeros((len(groups) + 1, *cells.sums.shape[1:])),
            np.zeros((len(groups) + 1, cells.sums.shape[1])),
        )
        by_cluster = np.zeros((len(keys), cells.sums.shape[1]))
        add_rows(sums.reshape(len(sums), -1), equations[group], cells.sums.reshape(len(group), -1))
        add_rows(by_cluster, codes, cells.sums[..., 0].copy())
        add_rows(squares, keys // clusters, by_cluster**2)
        return cls(sums[:-1], squares[:-1])


class Spread(Protocol):
    clusters: int | None
    subsamples: bool
    any_direction: bool
    """False if residuals may involve only the covariates and the reward."""

    def measure(self, requests: Sequence[Request], groups: np.ndarray) -> list[Any]:
        """A `Meat` or `Powers` for each request, for equations made of `groups`.

        None if a subsample was not good enough.
        """


class RowMeat(NamedTuple):
    sums: np.ndarray
    """Σ e_i e_j u u′ by group and pair."""
    groups: np.ndarray

    def sandwich(self, maps: np.ndarray) -> np.ndarray:
        (equations, groups, width, outputs), pairs = maps.shape, self.sums.shape[1]
        # Every pair side by side, so that each equation needs only two products.
        half = self.sums.take(self.groups, axis=0).reshape(equations, groups, -1, width) @ maps
        half = half.reshape(equations, groups, pairs, width, outputs).transpose(0, 2, 4, 1, 3)
        whole = half.reshape(equations, -1, groups * width) @ maps.reshape(equations, -1, outputs)
        return whole.reshape(equations, pairs, outputs, outputs)


class ClusterMeat(NamedTuple):
    cells: Tally
    """Σ e_i u for each cell of group and cluster."""
    clusters: int
    pairs: np.ndarray
    groups: np.ndarray
    scale: float

    def sandwich(self, maps: np.ndarray) -> np.ndarray:
        result = [[own[i].T @ own[j] for i, j in self.pairs] for _, own in self._scores(maps)]
        return self.scale * np.array(result)

    def across_equations(self, maps: np.ndarray) -> np.ndarray:
        """For the first residual, all equations in one matrix: a cluster's shock reaches each of its arms."""
        scores = np.zeros((self.clusters, len(self.groups), maps.shape[-1]))
        for equation, (clusters, own) in enumerate(self._scores(maps)):
            scores[clusters, equation] = own[0]
        return self.scale * scores.reshape(self.clusters, -1).T @ scores.reshape(self.clusters, -1)

    def _scores(self, maps: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For each equation, its clusters, and Σ e_i maps′u by residual and cluster."""
        group, cluster = np.divmod(self.cells.keys, self.clusters)
        order = group.astype(np.int16).argsort(kind="stable")
        cells = np.split(order, np.cumsum(np.bincount(group, minlength=self.groups.max() + 1)))
        (_, residuals, columns), outputs = self.cells.sums.shape, maps.shape[-1]
        for equation, groups in enumerate(self.groups):
            codes, distinct = pd.factorize(np.concatenate([cluster[cells[group]] for group in groups]))
            scores, done = np.zeros((len(distinct), residuals * outputs)), 0
            for slot, group in enumerate(groups):
                for start in range(0, len(cells[group]), _CELLS_AT_ONCE):
                    sums = self.cells.sums.take(cells[group][start : start + _CELLS_AT_ONCE], axis=0)
                    mapped = sums.reshape(-1, columns) @ maps[equation, slot, :columns]
                    add_rows(scores, codes[done : done + len(sums)], mapped.reshape(len(sums), -1))
                    done += len(sums)
            yield distinct, scores.reshape(-1, residuals, outputs).swapaxes(0, 1)


@dataclass
class Unadjusted:
    """One residual variance for all rows: no second pass is needed."""

    grams: np.ndarray
    sizes: np.ndarray
    clusters: int | None = None
    subsamples: bool = False
    any_direction: bool = True

    def measure(self, requests: Sequence[Request], groups: np.ndarray) -> list[Any]:
        return [self._measure(request, groups) for request in requests]

    def _measure(self, request: Request, groups: np.ndarray) -> Meat | Powers:
        if not request.columns:
            return Powers(Powers.roughly(request.directions, self.grams, self.sizes)[groups].sum(axis=1))
        products = (request.directions @ self.grams @ request.directions.mT)[:, *request.pairs.T]
        pools = groups.reshape(1, -1) if request.pooled else groups
        variances = np.zeros(products.shape)
        variances[pools] = (products[pools].sum(axis=1) / self.sizes[pools].sum(axis=1)[:, None])[:, None]
        return RowMeat(variances[..., None, None] * self.grams[:, None], groups)


@dataclass
class FourthMoments:
    """Robust covariance without a second pass, for the online policy."""

    sums: np.ndarray
    """`residual_grams` of `request`."""
    design: Design
    grams: np.ndarray
    sizes: np.ndarray
    clusters: int | None = None
    subsamples: bool = False
    any_direction: bool = False

    @staticmethod
    def request(design: Design, groups: int) -> Request:
        """Each covariate and the reward as a residual, in all pairs."""
        units = design.selection.T
        directions = units[None].repeat(groups, axis=0)
        return Request(directions, np.zeros(len(units), bool), all_pairs(len(units)), design.width)

    def measure(self, requests: Sequence[Request], groups: np.ndarray) -> list[Any]:
        return [
            RowMeat(self._products(request.directions, request.pairs), groups)
            if request.columns
            else self._powers(request.directions, groups)
            for request in requests
        ]

    def _products(self, directions: np.ndarray, pairs: np.ndarray) -> np.ndarray:
        columns = [*self.design.regressors, -1]
        i, j = all_pairs(len(columns)).T
        left, right = (directions[:, side][:, :, columns] for side in pairs.T)
        weights = left[..., i] * right[..., j] + (i != j) * left[..., j] * right[..., i]
        return np.einsum("gpm,gmij->gpij", weights, self.sums)

    def _powers(self, directions: np.ndarray, groups: np.ndarray) -> Powers:
        """Exact for the last residual, which must be the reward's."""
        powers, last = Powers.roughly(directions, self.grams, self.sizes), directions[:, -1:]
        powers[:, -1, 1] = (last @ self._products(last, own_pairs(1))[:, 0] @ last.mT).ravel().clip(0)
        return Powers(powers[groups].sum(axis=1))


@lru_cache(maxsize=16)
def all_pairs(count: int) -> np.ndarray:
    return np.column_stack(np.tril_indices(count))


@lru_cache(maxsize=16)
def own_pairs(count: int) -> np.ndarray:
    """Each residual with itself."""
    return np.arange(count).repeat(2).reshape(-1, 2)


class SecondPass:
    """Robust or clustered covariance, from one more pass over the log for any number of requests."""

    any_direction = True

    def __init__(self, log: BanditLog, design: Design) -> None:
        self.log, self.design, self.clusters = log, design, log.clusters
        sizes = log.group_sizes.tolist()
        shares = [_SAMPLE / max(size, _SAMPLE) for size in sizes]
        if log.clusters:
            largest = max(share for share, size in zip(shares, sizes, strict=True) if size)
            shares = [min(1.0, max(largest, _SAMPLE / 2 / log.clusters))] * len(sizes)
        self.shares, self.subsamples = np.array(shares), min(shares) < 1

    def measure(self, requests: Sequence[Request], groups: np.ndarray) -> list[Any]:
        """Requests for all rows must come before those for a subsample."""
        sampled = [request for request in requests if request.sampled and self.subsamples]
        whole = requests[: len(requests) - len(sampled)]
        summarise = partial(_sums, self.design, whole, sampled, self.shares, self.clusters)
        sums, sample_sums, sample_sizes = self.log.reduce(summarise, "Standard errors")
        meats = [self._meat(*each, groups, 1.0) for each in zip(whole, sums, strict=True)]
        return meats + [
            self._sample_meat(*each, groups, sample_sizes) for each in zip(sampled, sample_sums, strict=True)
        ]

    def _meat(self, request: Request, sums: Any, groups: np.ndarray, scale: float) -> Any:
        if self.clusters is None:
            return RowMeat(sums, groups) if request.columns else Powers(sums[groups, 0].sum(axis=1))
        if not request.columns:
            return Powers.of_cells(sums, self.clusters, groups)
        return ClusterMeat(sums, self.clusters, request.pairs, groups, scale)

    def _sample_meat(self, request: Request, sums: Any, groups: np.ndarray, sizes: np.ndarray) -> Meat | None:
        expected = self.log.group_sizes * self.shares
        # Repeated rows, or a few huge clusters, make a subsample lopsided. Its size gives that away.
        if (np.abs(sizes - expected) > 0.05 * expected).any():
            return None
        if self.clusters is None:
            sums = sums * (self.log.group_sizes / np.maximum(sizes, 1))[:, None, None, None]
        return self._meat(request, sums, groups, self.log.nobs / sizes.sum())


def _sums(
    design: Design,
    whole: Sequence[Request],
    sampled: Sequence[Request],
    shares: np.ndarray,
    clusters: int | None,
    batch: Batch,
) -> list[Any]:
    def over(requests: Sequence[Request], rows: Batch) -> list[Any]:
        if clusters is None:
            return residual_grams(design, requests, rows)
        return cluster_sums(design, requests, clusters, rows)

    if not sampled:
        return [over(whole, batch), [], 0]
    keys = batch.cluster
    if keys is None:
        keys = 0.6180339887 * batch.columns[-2]
        keys += batch.columns[-1]
    candidates = in_sample(keys, shares.max())
    sample = batch[candidates[in_sample(keys[candidates], shares[batch.group[candidates]])]]
    return [over(whole, batch), over(sampled, sample), np.bincount(sample.group, minlength=len(shares))]
