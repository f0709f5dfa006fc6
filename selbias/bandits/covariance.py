"""The middle of the sandwich: the covariance of Σ e u under each covariance type.

Maps from u to instruments or influences have the axes equation, pair, group, column of u, output.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import numba
import numpy as np
import pandas as pd

from selbias.bandits.crossproducts import Request, cluster_sums, residual_grams
from selbias.bandits.design import Design
from selbias.bandits.equations import transpose
from selbias.logs.bandit import BanditLog, Batch
from selbias.summaries import in_sample

_SAMPLE = 10_000


class Meat(Protocol):
    def sandwich(self, pairs: slice, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """Cov(Σ e_i left′u, Σ e_j right′u) by equation and pair (i, j)."""


class Spread(Protocol):
    clusters: int | None
    subsamples: bool
    any_direction: bool
    """False if residuals may involve only the covariates and the reward."""

    def measure(self, requests: Sequence[Request], groups: np.ndarray) -> list[Meat | None]:
        """One meat a request, for equations made of `groups`. None if a subsample was not good enough."""


@dataclass(frozen=True)
class RowMeat:
    sums: np.ndarray
    """Equation, pair, group, and Σ e_i e_j u u′."""

    @classmethod
    def of(cls, by_group: np.ndarray, groups: np.ndarray) -> "RowMeat":
        return cls(by_group[groups].swapaxes(1, 2))

    def sandwich(self, pairs: slice, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        inner = self.sums[:, pairs] @ right
        return _stack_groups(left).swapaxes(2, 3) @ _stack_groups(inner)


def _stack_groups(maps: np.ndarray) -> np.ndarray:
    return maps.reshape(*maps.shape[:2], -1, maps.shape[-1])


@dataclass(frozen=True)
class ClusterMeat:
    group: np.ndarray
    cluster: np.ndarray
    sums: np.ndarray
    """For each cell of group and cluster, Σ e_i u."""
    pairs: np.ndarray
    groups: np.ndarray
    scale: float

    def sandwich(self, pairs: slice, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        wanted = self.pairs[pairs]
        result = np.zeros((len(self.groups), len(wanted), left.shape[-1], right.shape[-1]))
        for equation, groups in enumerate(self.groups):
            slots = np.full(max(self.group.max(), groups.max()) + 1, -1)
            slots[groups] = np.arange(len(groups))
            for pair, (i, j) in enumerate(wanted):
                first = second = self._scores(slots, i, left[equation, pair % left.shape[1]])
                if i != j or left is not right:
                    second = self._scores(slots, j, right[equation, pair % right.shape[1]])
                result[equation, pair] = first.T @ second
        return self.scale * result

    def _scores(self, slots: np.ndarray, residual: int, maps: np.ndarray) -> np.ndarray:
        return _cluster_scores(
            self.sums, residual, slots, self.group, self.cluster, np.ascontiguousarray(transpose(maps))
        )


@numba.njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})
def _cluster_scores(
    sums: np.ndarray,
    residual: int,
    slots: np.ndarray,
    group: np.ndarray,
    cluster: np.ndarray,
    maps: np.ndarray,
) -> np.ndarray:
    scores = np.zeros((cluster.max() + 1, maps.shape[1]))
    for cell in range(len(sums)):
        slot = slots[group[cell]]
        for output in range(maps.shape[1] if slot >= 0 else 0):
            total = 0.0
            for column in range(maps.shape[2]):
                total += maps[slot, output, column] * sums[cell, residual, column]
            scores[cluster[cell], output] += total
    return scores


@dataclass
class Unadjusted:
    """One residual variance for all rows: no second pass is needed."""

    grams: np.ndarray
    sizes: np.ndarray
    clusters: int | None = None
    subsamples: bool = False
    any_direction: bool = True

    def measure(self, requests: Sequence[Request], groups: np.ndarray) -> list[Meat | None]:
        meats: list[Meat | None] = []
        for request in requests:
            directions, grams = request.directions[groups], self.grams[groups]
            products = (directions @ grams @ directions.swapaxes(2, 3)).sum(axis=1)[:, *request.pairs.T]
            rows = self.sizes[groups].sum(axis=1, keepdims=True)
            variances = (
                products.sum(axis=0, keepdims=True) / rows.sum() if request.pooled else products / rows
            )
            meats.append(RowMeat(variances[:, :, None, None, None] * grams[:, None]))
        return meats


@dataclass
class FourthMoments:
    """Robust covariance without a second pass, for the online policy."""

    sums: np.ndarray
    """`residual_grams` of `request`."""
    design: Design
    clusters: int | None = None
    subsamples: bool = False
    any_direction: bool = False

    @staticmethod
    def request(design: Design, groups: int) -> Request:
        """Each covariate and the reward as a residual, in all pairs."""
        units = np.eye(design.width)[[*design.regressors, -1]]
        return Request(np.tile(units, (groups, 1, 1)), np.zeros(len(units), bool), all_pairs(len(units)))

    def measure(self, requests: Sequence[Request], groups: np.ndarray) -> list[Meat | None]:
        columns = [*self.design.regressors, -1]
        i, j = all_pairs(len(columns)).T
        meats: list[Meat | None] = []
        for request in requests:
            left, right = (request.directions[:, side][:, :, columns] for side in request.pairs.T)
            weights = left[..., i] * right[..., j] + (i != j) * left[..., j] * right[..., i]
            meats.append(RowMeat.of(np.einsum("gpm,gmij->gpij", weights, self.sums), groups))
        return meats


def all_pairs(count: int) -> np.ndarray:
    return np.column_stack(np.tril_indices(count))


class SecondPass:
    """Robust or clustered covariance, from one more pass over the log for any number of requests."""

    any_direction = True

    def __init__(self, log: BanditLog, design: Design) -> None:
        self.log, self.design, self.clusters = log, design, log.clusters
        self.shares = np.minimum(1, _SAMPLE / np.maximum(log.group_sizes, 1))
        if log.clusters:
            self.shares[:] = min(1, max(self.shares[log.group_sizes > 0].max(), _SAMPLE / 2 / log.clusters))
        self.subsamples = bool(self.shares.min() < 1)

    def measure(self, requests: Sequence[Request], groups: np.ndarray) -> list[Meat | None]:
        summaries = self.log.reduce(
            partial(_sums, self.design, requests, self.shares, self.clusters), "Standard errors"
        )
        return [
            self._meat(request, sums, sizes, groups)
            for request, (sums, sizes) in zip(requests, summaries, strict=True)
        ]

    def _meat(self, request: Request, sums: Any, sizes: np.ndarray, groups: np.ndarray) -> Meat | None:
        expected = self.log.group_sizes * self.shares
        if not (request.sampled and self.subsamples):
            sizes = self.log.group_sizes
        elif (np.abs(sizes - expected) > 0.05 * expected).any():
            # Repeated rows, or a few huge clusters, make a subsample lopsided. Its size gives that away.
            return None
        if self.clusters is None:
            return RowMeat.of(
                sums * (self.log.group_sizes / np.maximum(sizes, 1))[:, None, None, None], groups
            )
        group, cluster = np.divmod(sums.keys, self.clusters)
        return ClusterMeat(
            group,
            pd.factorize(cluster)[0],
            sums.sums,
            request.pairs,
            groups,
            self.log.nobs / sizes.sum(),
        )


def _sums(
    design: Design, requests: Sequence[Request], shares: np.ndarray, clusters: int | None, batch: Batch
) -> list[list[Any]]:
    summaries = []
    for request in requests:
        rows, sizes = batch, np.zeros(len(shares))
        if request.sampled and shares.min() < 1:
            keys = (
                batch.columns[-1] + 0.6180339887 * batch.columns[-2]
                if batch.cluster is None
                else batch.cluster
            )
            rows = batch[in_sample(keys, shares[batch.group])]
            sizes += np.bincount(rows.group, minlength=len(shares))
        sums = (
            residual_grams(design, request, rows)
            if clusters is None
            else cluster_sums(design, request, clusters, rows)
        )
        summaries.append([sums, sizes])
    return summaries
