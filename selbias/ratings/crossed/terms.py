"""The fixed effects of the crossed model, and their fit to tables of ratings."""

from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from selbias import limits
from selbias.errors import AssumptionError
from selbias.linalg import independent, whitening
from selbias.logs.terms import Features, distinct_names
from selbias.ratings.crossed.mixed_model import CrossedFit, fit_crossed

# The rows on which a term acts. The first two are also positions in a list of tables.
SELF_SELECTED, RANDOMIZED, ALL = range(3)
# Of random ratings that share an item. This many measure a variance to a tenth of the noise's.
_FEWEST_PAIRS = 100
# The slope is pure noise when items hardly differ. At -1 their gaps vanish, and at 1 they double.
_SLOPE_PRIOR_VARIANCE = 1.0


@dataclass(frozen=True)
class Terms:
    """Each term is a user column times an item column, on some of the rows."""

    names: np.ndarray
    by_user: np.ndarray
    by_item: np.ndarray
    user_column: np.ndarray
    item_column: np.ndarray
    rows: np.ndarray

    def quality_terms(self) -> np.ndarray:
        return self.by_item[:, self.item_column] * ((self.user_column == 0) & (self.rows != SELF_SELECTED))

    def only(self, kept: np.ndarray) -> "Terms":
        columns = self.user_column[kept], self.item_column[kept], self.rows[kept]
        return Terms(self.names[kept], self.by_user, self.by_item, *columns)

    def with_slope_on(self, effects: np.ndarray) -> "Terms":
        return Terms(
            np.append(self.names, "randomized × item effect"),
            self.by_user,
            np.column_stack([self.by_item, effects]),
            np.append(self.user_column, 0),
            np.append(self.item_column, self.by_item.shape[1]),
            np.append(self.rows, RANDOMIZED),
        )


def terms_for(
    tables: list[sparse.csr_array], of_user: Features, of_item: Features, with_popularity: bool
) -> Terms:
    shape = tables[0].shape
    item_columns = {"mean": np.ones(shape[1])}
    if with_popularity:
        popularity = np.log1p(np.bincount(tables[0].indices, minlength=shape[1]))
        item_columns["popularity"] = popularity - popularity.mean()
    selected = list(range(len(item_columns))) if len(tables) == 2 else []
    described = [0, *range(len(item_columns), len(item_columns) + len(of_item.names))]
    features = distinct_names([*of_user.names, *of_item.names], ["mean", "popularity", "self-selected"])
    user_names = features[: len(of_user.names)]
    item_names = [*item_columns, *features[len(of_user.names) :]]
    terms = [(0, column, ALL) for column in range(len(item_names))]
    terms += [(0, column, SELF_SELECTED) for column in selected]
    terms += [(feature, column, ALL) for feature in range(1, len(of_user.names) + 1) for column in described]
    limits.require_within(
        len(terms), limits.COLUMNS, "feature terms", "Use fewer features, or fewer categories."
    )
    names = [
        " × ".join(
            [
                *["self-selected"] * (rows == SELF_SELECTED),
                *user_names[u - 1 : u] * bool(u),
                *[item_names[i]] * bool(i),
            ]
        )
        or "mean"
        for u, i, rows in terms
    ]
    by_user = np.column_stack([np.ones(shape[0]), of_user.centred()])
    by_item = np.column_stack([*item_columns.values(), of_item.centred()])
    return Terms(np.array(names), by_user, by_item, *map(np.array, zip(*terms, strict=True)))


def fit_terms(terms: Terms, tables: list[sparse.csr_array]) -> tuple[Terms, CrossedFit]:
    """The terms that can be told apart, and their fit. Given enough random ratings, bias differs by item."""
    chosen = None
    if len(tables) == 2 and _pairs_within_items(tables[RANDOMIZED]) >= _FEWEST_PAIRS:
        # If too few ratings were chosen to fit on their own, their bias hardly matters.
        with suppress(AssumptionError):
            _, chosen = fit_terms(terms, [tables[SELF_SELECTED]])
    if chosen is None:
        return _fit(terms, _Products.of(terms, tables, [1.0] * len(tables)))
    # Choosing can stretch or squeeze the gaps between items.
    terms = terms.with_slope_on(chosen.effects)
    # It also narrows the ratings of one item, which would otherwise pass for a bias that differs by item.
    spreads = [_variance_within_items(table) + chosen.residual_variance / 100 for table in tables]
    sums = _Products.of(terms, tables, [1.0, spreads[SELF_SELECTED] / spreads[RANDOMIZED]])
    sums.products[-2, -2] += chosen.residual_variance / _SLOPE_PRIOR_VARIANCE
    return _fit(terms, sums, bias_by_item=True)


class _Products(NamedTuple):
    """Weighted cross-products of [X y], made without ever forming X."""

    links: list[sparse.csr_array]
    by_user: np.ndarray
    by_item: list[np.ndarray]
    """Like `links`, one for each table."""
    products: np.ndarray

    @classmethod
    def of(cls, terms: Terms, tables: list[sparse.csr_array], weights: list[float]) -> "_Products":
        size, by_user = len(terms.names), terms.by_user[:, terms.user_column]
        user_sums, products = np.zeros((len(by_user), size + 1)), np.zeros((size + 1, size + 1))
        links, item_sums = [], []
        for kind, (ratings, weight) in enumerate(zip(tables, weights, strict=True)):
            rated = sparse.csr_array(
                (np.full(ratings.nnz, weight), ratings.indices, ratings.indptr), ratings.shape
            )
            by_item = terms.by_item[:, terms.item_column] * ((terms.rows == ALL) | (terms.rows == kind))
            links.append(rated)
            user_sums += np.column_stack([by_user * (rated @ by_item), weight * ratings.sum(axis=1)])
            item_sums.append(np.column_stack([by_item * (rated.T @ by_user), weight * ratings.sum(axis=0)]))
            for column in range(terms.by_user.shape[1]):
                own = np.flatnonzero(terms.user_column == column)
                paired = rated.T @ (terms.by_user * terms.by_user[:, [column]])
                products[own, :-1] += by_item[:, own].T @ (by_item * paired[:, terms.user_column])
            products[-1] += weight * np.append(
                (by_user * (ratings @ by_item)).sum(axis=0), ratings.data @ ratings.data
            )
        products[:, -1] = products[-1]
        return cls(links, user_sums, item_sums, products)


def _fit(terms: Terms, sums: _Products, bias_by_item: bool = False) -> tuple[Terms, CrossedFit]:
    links, nobs = sum(sums.links[1:], sums.links[0]), sum(table.nnz for table in sums.links)
    kept = independent(whitening(sums.products[:-1, :-1]))
    if nobs <= max(*links.shape, kept.sum()) or min(links.shape) < 2:
        raise AssumptionError(
            "User and item effects cannot be told from noise: that needs users who rated several items and "
            "items rated by several users. Use NaiveMean, or log ranks, slates or relative feedback."
        )
    by_effect = [sums.by_user, np.sum(sums.by_item, axis=0)]
    if bias_by_item:
        links = sparse.hstack([links, sums.links[RANDOMIZED]], format="csr")
        by_effect.append(sums.by_item[RANDOMIZED])
    used = np.append(kept, True)
    products = sums.products[np.ix_(used, used)]
    return terms.only(kept), fit_crossed(
        links, len(terms.by_item), np.vstack(by_effect)[:, used], products, nobs
    )


def _pairs_within_items(table: sparse.csr_array) -> int:
    counts = np.bincount(table.indices)
    return int(counts @ (counts - 1)) // 2


def _variance_within_items(table: sparse.csr_array) -> float:
    counts = np.bincount(table.indices, minlength=table.shape[1])
    between = (table.sum(axis=0) ** 2 / counts.clip(1)).sum()
    return float(max(table.data @ table.data - between, 0) / (table.nnz - np.count_nonzero(counts)))
