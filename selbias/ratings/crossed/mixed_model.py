"""REML for y = Xβ + a_row + b_column + ε with two crossed sets of random effects.

With λ the ratio of the residual variance to an effect's, the effects solve C u = Z′(y − Xβ), where
C = Z′Z + diag(λ). The variances follow the Fellner-Schall update, whose fixed point is REML: each is
its effects' sum of squares over their effective number. Everything works from cross-products.

Some ratings may be marked. Each column then has a twin, a further effect on its marked ratings alone.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse
from scipy.sparse import csgraph

from selbias.compiled import compiled

# Up to these sizes C is inverted exactly. Past them its diagonal comes from the Schur complement's.
_EXACT_SIDE = 500
_EXACT_PAIRS = 5e6
_MOST_STEPS = 100
_MOST_INNER_STEPS = 2_000
# Error variances are simulated where the Schur complement's diagonal misses more than this share of them.
_MOST_MISSED = 0.05
_DRAWS_AT_ONCE = 4
_SIMULATED_RATINGS = 50_000_000
# A longer log keeps fewer directions of shared error, since each costs some passes over it.
_DIRECTIONS, _LINKED_RATINGS, _SUBSPACE_STEPS = (4, 64), 4_000_000, 3


@dataclass(frozen=True)
class CrossedFit:
    coefficients: np.ndarray
    coefficient_covariance: np.ndarray
    variances: np.ndarray
    """Of the row effects, the column effects and any twins."""
    residual_variance: float
    effects: np.ndarray
    """Each column's effect, plus that of any twin."""
    effect_variances: np.ndarray
    """Their error variances if β were known."""
    effect_loadings: np.ndarray
    """How much each effect falls as β rises."""
    converged: bool
    effect_links: np.ndarray = field(default_factory=lambda: np.empty(0))
    """F, where F F′ holds the covariances between different columns' errors if β were known."""


class _Solution(NamedTuple):
    values: np.ndarray
    inverse_diagonal: np.ndarray
    with_twin: np.ndarray | float
    """The inverse's entry for each column and its twin."""
    converged: bool = True


def fit_crossed(
    links: sparse.csr_array, columns: int, sums: np.ndarray, products: np.ndarray, nobs: int
) -> CrossedFit:
    """`links` holds the weight of each row's ratings by column, and then by any twin.

    `sums` is Z′[X y] with the rows first, and `products` is [X y]′[X y].
    """
    system = _Equations(links, columns)
    sizes = [links.shape[0], *[columns] * (links.shape[1] // columns)]
    side, exact = np.arange(len(sizes)).repeat(sizes), system.is_small

    # Only a row's further ratings tell its effect from noise, and a handful of those may agree by chance.
    most_ratios = np.full(len(sizes), 1e6)
    most_ratios[0] = np.clip((nobs - sizes[0]) / 4, 1, 1e6)

    def by_column(values: np.ndarray) -> np.ndarray:
        return values[sizes[0] :].reshape(-1, columns, *values.shape[1:]).sum(axis=0)

    def step(
        log_ratios: np.ndarray, start: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, CrossedFit]:
        ratios = np.exp(log_ratios)[side]
        solved, diagonal, with_twin, converged = (
            system.invert(ratios, sums) if exact else system.iterate(ratios, sums, start)
        )
        reduced = products - sums.T @ solved
        unscaled = np.linalg.inv(reduced[:-1, :-1])
        beta = unscaled @ reduced[:-1, -1]
        residual = max(reduced[-1, -1] - beta @ reduced[:-1, -1], 1e-12 * products[-1, -1], 1e-300) / (
            nobs - len(beta)
        )
        loadings = solved[:, :-1]
        effects = solved[:, -1] - loadings @ beta
        effective = np.bincount(
            side, 1 - ratios * (diagonal + ((loadings @ unscaled) * loadings).sum(axis=1))
        )
        variances = (np.bincount(side, effects**2) / effective.clip(1e-10)).clip(
            residual * 1e-6, residual * most_ratios
        )
        fit = CrossedFit(
            beta,
            residual * unscaled,
            variances,
            residual,
            by_column(effects),
            residual * (by_column(diagonal) + 2 * with_twin),
            by_column(loadings),
            converged,
        )
        return np.log(residual / variances), effective, solved, fit

    log_ratios, solved = np.ones(len(sizes)), np.zeros_like(sums)
    last_point = last_move = np.full(len(sizes), np.nan)
    for _ in range(_MOST_STEPS):
        proposal, effective, solved, fit = step(log_ratios, solved)
        move = proposal - log_ratios
        # A variance whose effects are all shrunk to nothing no longer matters.
        if (distance := np.abs(move * effective.clip(max=1)).max()) < (1e-7 if exact else 2e-3):
            break
        # A secant step on each ratio: the plain update is slow when a variance is near zero.
        with np.errstate(divide="ignore", invalid="ignore"):
            stretch = (log_ratios - last_point) / (last_move - move)
        last_point, last_move = log_ratios, move
        stretch = np.where(stretch > 0, stretch, np.where(stretch < 0, 4, 1))
        log_ratios = (log_ratios + (move * stretch.clip(0.5, 1e4)).clip(-2, 2)).clip(
            np.log(1e-6), np.log(1e6)
        )
    converged = fit.converged and distance < 2e-3

    # The columns' variance may be 0 by chance, and must not then make their effects look certain. It counts
    # as at least its own standard error at 0.
    weights, variances = system.totals[sizes[0] :][:columns], fit.variances.copy()
    variances[1] = max(variances[1], fit.residual_variance * np.sqrt(2 / (weights @ weights)))
    log_ratios = np.log(fit.residual_variance / variances)
    wide = fit if (variances == fit.variances).all() else step(log_ratios, solved)[-1]
    effect_variances = wide.effect_variances
    if not exact:
        local = effect_variances / wide.residual_variance
        effect_variances = wide.residual_variance * system.checked(local, np.exp(log_ratios)[side])
    links_between = system.shared_errors(np.exp(log_ratios)[side], effect_variances / wide.residual_variance)
    return replace(
        fit,
        effect_links=np.sqrt(wide.residual_variance) * links_between,
        coefficient_covariance=wide.coefficient_covariance,
        effect_variances=effect_variances,
        effect_loadings=wide.effect_loadings,
        converged=bool(converged),
    )


class _Equations:
    def __init__(self, counts: sparse.csr_array, columns: int) -> None:
        self.counts, self.rows, self.columns = counts, counts.shape[0], columns
        positions, by_column = np.arange(counts.shape[1]), counts.sum(axis=0)
        self.is_twin = positions >= columns
        self.totals = np.concatenate([counts @ (1.0 - self.is_twin), by_column])
        # Z′Z between a column and its twin is the weight of its marked ratings.
        self.partner = np.roll(positions, columns)
        self.shared = by_column[np.maximum(positions, self.partner)] * self.is_twin.any()
        self.squares = counts if counts.data.min() == counts.data.max() == 1 else counts.power(2)
        # The larger side is eliminated, which leaves a dense system the size of the smaller one.
        sides = [slice(0, self.rows), slice(self.rows, None)]
        self.flipped = counts.shape[0] < counts.shape[1] and not self.is_twin.any()
        self.large, self.small = sides[::-1] if self.flipped else sides
        self.is_small = (
            len(self.totals[self.small]) <= _EXACT_SIDE
            and (self.totals[self.large] ** 2).sum() <= _EXACT_PAIRS
        )

    def invert(self, ratios: np.ndarray, sums: np.ndarray) -> _Solution:
        links = self.counts.T.tocsr() if self.flipped else self.counts
        large, small = (self.totals + ratios)[self.large], (self.totals + ratios)[self.small]
        arrays = links.indptr.astype(np.intp), links.indices.astype(np.intp), links.data
        schur = np.diag(small)
        if not self.flipped:
            schur[np.arange(len(small)), self.partner] += self.shared
        _subtract_pairs(*arrays, 1 / large, schur)
        inverse = np.tril(
            linalg.lapack.dpotri(linalg.cholesky(schur, lower=True, check_finite=False), lower=True)[0]
        )
        inverse = np.ascontiguousarray(inverse + np.tril(inverse, -1).T)

        values, diagonal = np.empty_like(sums), np.empty(len(sums))
        values[self.small] = inverse @ (sums[self.small] - links.T @ (sums[self.large] / large[:, None]))
        values[self.large] = (sums[self.large] - links @ values[self.small]) / large[:, None]
        diagonal[self.small] = inverse.diagonal()
        diagonal[self.large] = 1 / large + _sum_pairs(*arrays, inverse) / large**2
        return _Solution(values, diagonal, inverse.diagonal(self.columns) if self.is_twin.any() else 0.0)

    def iterate(self, ratios: np.ndarray, sums: np.ndarray, start: np.ndarray) -> _Solution:
        values, converged = self._solve(ratios, sums, start, 1e-8)
        return _Solution(values, *self._local_inverse(ratios), converged)

    def checked(self, local: np.ndarray, ratios: np.ndarray) -> np.ndarray:
        """The columns' error variances: `local`, unless simulation shows that it misses too much.

        It misses what nearly separate markets share, such as the level of one that few users link to
        the rest.
        """
        random, total = np.random.default_rng(0), np.zeros(len(local))
        rounds = int(np.clip(_SIMULATED_RATINGS / self.counts.nnz, 32, 256)) // _DRAWS_AT_ONCE
        for done in range(1, rounds + 1):
            total += self._simulated_variances(ratios, random)
            if np.mean(total / done / local) < 1 + _MOST_MISSED:
                return local
        return total / rounds

    def shared_errors(self, ratios: np.ndarray, variances: np.ndarray) -> np.ndarray:
        """The main directions in which the columns' errors move together, since they share rows.

        The Schur complement is M − K, where M is the columns' own block. If K v = μ M v and v′M v = 1, its
        inverse is M⁻¹ + Σ v v′ μ / (1 − μ). Subspace iteration finds the largest μ: the markets' levels.
        """
        own, size = (self.totals + ratios)[:, None], len(self.partner)

        def through_rows(vectors: np.ndarray) -> np.ndarray:
            return self.counts.T @ (self.counts @ vectors / own[: self.rows])

        count = min(size, int(np.clip(_LINKED_RATINGS / self.counts.nnz, *_DIRECTIONS)))
        basis = np.column_stack([~self.is_twin, np.random.default_rng(0).standard_normal((size, count - 1))])
        for _ in range(_SUBSPACE_STEPS):
            basis = np.linalg.qr(self._solve_columns(ratios, through_rows(basis))).Q
        block = own[self.rows :] * basis + self.shared[:, None] * basis[self.partner]
        shares, vectors = linalg.eigh(basis.T @ through_rows(basis), basis.T @ block)
        directions = basis @ vectors * np.sqrt(shares.clip(0) / (1 - shares).clip(1e-12))
        both = np.column_stack([self._solve_columns(ratios, np.ones((size, 1))), directions])
        alone, links = np.hsplit(both.reshape(-1, self.columns, count + 1).sum(axis=0), [1])
        # Where the `variances` are approximate, each must still keep the part that is its column's alone.
        room = (variances[:, None] - alone).clip(0) / (links**2).sum(axis=1, keepdims=True).clip(1e-300)
        return links * np.sqrt(room.clip(max=1))

    def _simulated_variances(self, ratios: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """Draw errors with covariance C⁻¹, and take each column's variance given the rows' errors as known.

        That is the Rao-Blackwellised estimate of Sidén, Lindgren, Bolin and Villani (2018).
        """
        noise = np.sqrt(ratios)[:, None] * random.standard_normal((len(ratios), _DRAWS_AT_ONCE))
        for weights, twins in self._independent_ratings:
            for draw in noise.T:
                drawn = weights.copy()
                drawn.data *= random.standard_normal(weights.nnz, np.float32)
                draw[: self.rows] += drawn.sum(axis=1)
                draw[self.rows :][: twins * self.columns] += np.tile(drawn.sum(axis=0), twins)
        errors, _ = self._solve(ratios, noise, np.zeros_like(noise), 1e-4)
        pulls = np.column_stack([np.ones(len(self.partner)), self.counts.T @ errors[: self.rows]])
        given_rows = self._solve_columns(ratios, pulls).reshape(-1, self.columns, pulls.shape[1]).sum(axis=0)
        return given_rows[:, 0] + (given_rows[:, 1:] ** 2).mean(axis=1)

    @cached_property
    def _independent_ratings(self) -> list[tuple[sparse.csr_array, int]]:
        """The roots of the unmarked and the marked ratings' weights, with the effects each has by column."""
        if not self.is_twin.any():
            return [(self.counts.sqrt(), 1)]
        marked = self.counts[:, self.columns :]
        return [(abs(self.counts[:, : self.columns] - marked).sqrt(), 1), (marked.sqrt(), 2)]

    def _solve_columns(self, ratios: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        """With the columns' block of C alone, which links each only to its twin."""
        own, shared, partner = (self.totals + ratios)[self.rows :, None], self.shared[:, None], self.partner
        weight = shared / own[partner]
        return (vectors - weight * vectors[partner]) / (own - weight * shared)

    def _solve(
        self, ratios: np.ndarray, sums: np.ndarray, start: np.ndarray, precision: float
    ) -> tuple[np.ndarray, bool]:
        """Conjugate gradients on the columns' Schur complement, for all right-hand sides at once."""
        counts, own, partner, shared = self.counts, self.totals + ratios, self.partner, self.shared[:, None]
        by_row, by_column = own[: self.rows, None], own[self.rows :, None]

        def apply(vectors: np.ndarray) -> np.ndarray:
            return by_column * vectors + shared * vectors[partner] - counts.T @ (counts @ vectors / by_row)

        target = sums[self.rows :] - counts.T @ (sums[: self.rows] / by_row)
        values = start[self.rows :].copy()
        residual, direction, previous = target - apply(values), np.zeros_like(values), np.inf
        tolerance = precision**2 * (target**2 / by_column).sum(axis=0)
        for _ in range(_MOST_INNER_STEPS):
            scaled = self._solve_columns(ratios, residual)
            size = (residual * scaled).sum(axis=0)
            if (size <= tolerance).all():
                break
            direction = scaled + size / previous * direction
            image = apply(direction)
            length = size / (direction * image).sum(axis=0).clip(1e-300)
            values += length * direction
            residual -= length * image
            previous = size.clip(1e-300)
        values = np.vstack([(sums[: self.rows] - counts @ values) / by_row, values])
        return values, bool((size <= 1e4 * tolerance).all())

    def _local_inverse(self, ratios: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """From each effect's own entry in a Schur complement, and those of its twin."""
        own, partner = self.totals + ratios, self.partner
        by_row, by_column = own[: self.rows], own[self.rows :]
        # A marked rating bears on the sum of a column and its twin.
        pair = by_column * by_column[partner] - self.shared**2
        exposure = (by_column[partner] - self.is_twin * 2 * self.shared) / pair
        through_rows = self.squares.T @ (1 / by_row)

        schur = np.maximum(own - np.concatenate([self.squares @ exposure, through_rows]), ratios)
        shared = (self.shared - through_rows[np.maximum(np.arange(len(partner)), partner)]).clip(0)
        weight = shared / schur[self.rows :][partner]
        schur[self.rows :] -= weight * shared
        # No local view sees the direction that raises a market's row effects and lowers its column effects.
        market, others = self._markets
        moved = self.totals / own * np.append(np.ones(self.rows), ~self.is_twin)
        level = others * moved**2 / np.bincount(market, ratios * moved).clip(1e-300)[market]
        return 1 / schur + level, -(weight / schur[self.rows :])[: self.columns]

    @cached_property
    def _markets(self) -> tuple[np.ndarray, np.ndarray]:
        """Each effect's part of the graph of ratings, and the share of its ratings that are others'."""
        size, counts = len(self.totals), self.counts
        starts = np.pad(counts.indptr, (0, size - self.rows), "edge")
        graph = sparse.csr_array((counts.data, counts.indices + self.rows, starts), (size, size))
        _, market = csgraph.connected_components(graph, directed=False)
        ratings = np.bincount(market[: self.rows], self.totals[: self.rows], market.max() + 1)
        return market, 1 - self.totals / ratings.clip(1e-300)[market]


@compiled()
def _subtract_pairs(
    starts: np.ndarray, columns: np.ndarray, counts: np.ndarray, weights: np.ndarray, matrix: np.ndarray
) -> None:
    """The lower triangle of ``matrix -= N′ diag(weights) N``, for N with sorted columns."""
    for row in range(len(weights)):
        for i in range(starts[row], starts[row + 1]):
            scaled, target = weights[row] * counts[i], matrix[columns[i]]
            for j in range(starts[row], i + 1):
                target[columns[j]] -= scaled * counts[j]


@compiled(fastmath=True)
def _sum_pairs(starts: np.ndarray, columns: np.ndarray, counts: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """The diagonal of ``N matrix N′``."""
    sums = np.zeros(len(starts) - 1)
    for row in range(len(sums)):
        for i in range(starts[row], starts[row + 1]):
            source, below = matrix[columns[i]], 0.0
            for j in range(starts[row], i):
                below += source[columns[j]] * counts[j]
            sums[row] += counts[i] * (2 * below + counts[i] * source[columns[i]])
    return sums
