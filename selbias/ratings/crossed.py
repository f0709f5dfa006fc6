"""Quality from nothing but user, item and rating."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from selbias import limits
from selbias.checks import Check, note
from selbias.errors import AssumptionError
from selbias.estimator import Estimator, as_list
from selbias.linalg import independent, whitening
from selbias.logs.features import Features, read_features
from selbias.logs.ratings import enforce_item_limit
from selbias.logs.source import Source, read_whole
from selbias.ratings.mixed_model import fit_crossed
from selbias.results import CrossedEffectsResult

_NO_LEVEL = (
    "The bias that all items share is not measured: that needs some randomly assigned ratings. "
    "The bias shown is each item's relative to the others."
)


@dataclass(frozen=True, kw_only=True)
class CrossedEffectsEstimator(Estimator[CrossedEffectsResult]):
    """Fit ``rating = μ + user + item + g · popularity + ε`` with crossed random effects, by REML.

    Quality is μ + item + g · popularity. This removes who happened to rate an item and shrinks items
    with few ratings. It cannot recover the bias that all items share unless some rows are randomized.

    Parameters
    ----------
    user, item, rating
        Column names. A user's repeated ratings of an item are averaged.
    popularity
        Whether to use the centred log(1 + count) of an item's self-selected ratings.
    user_features, item_features
        Columns that describe users and items. Each user feature, centred over users, is multiplied by
        each item feature, which removes selection on what is observed.
    randomized
        A true/false column that marks ratings of items assigned at random. Quality is then what a
        randomly assigned user would give.
    """

    user: str = "user"
    item: str = "item"
    rating: str = "rating"
    popularity: bool = True
    user_features: Sequence[str] = ()
    item_features: Sequence[str] = ()
    randomized: str | None = None

    def _resampling_unit(self, source: Source) -> tuple[str, ...]:
        return (self.user,)

    def _fit(self, source: Source) -> CrossedEffectsResult:
        features = {
            side: {
                f"{side} feature {position}": source.field(name, f"{side} feature", "covariate")
                for position, name in enumerate(as_list(names))
            }
            for side, names in (("user", self.user_features), ("item", self.item_features))
        }
        fields = {
            "user": source.field(self.user, "user", "label"),
            "item": source.field(self.item, "item", "label"),
            "rating": source.field(self.rating, "rating", "number"),
            **features["user"],
            **features["item"],
        }
        if self.randomized is not None:
            fields["randomized"] = source.field(self.randomized, "randomized flag", "flag")
        block, rows = read_whole(source, fields, "CrossedEffectsEstimator")
        user, item = rows.labels["user"], rows.labels["item"].sorted(source.from_text)
        enforce_item_limit(len(item.values))
        of_user, of_item = (
            read_features(block, rows, features[side], owner.codes, side)
            for side, owner in (("user", user), ("item", item))
        )
        rating, shape = rows.numbers["rating"], (len(user.values), len(item.values))

        at_random = (
            rows.numbers["randomized"] == 1 if self.randomized is not None else np.zeros(1, dtype=bool)
        )
        parts = [~at_random, at_random] if at_random.any() and not at_random.all() else [slice(None)]
        tables = [
            _rating_table(user.codes[part], item.codes[part], rating[part] - rating.mean(), shape)
            for part in parts
        ]
        model = self._terms(tables, of_user, of_item, bool(at_random.all()))
        counts, sums, products = model.cross_products(tables)
        kept = independent(whitening(products[:-1, :-1]))
        if counts.sum() <= max(*shape, kept.sum()) or min(shape) < 2:
            raise AssumptionError(
                "User and item effects cannot be told from noise: that "
                "needs users who rated several items and "
                "items rated by several users. Use NaiveMean, or log ranks, slates or relative feedback."
            )
        with_rating = np.append(kept, True)
        fit = fit_crossed(counts, sums[:, with_rating], products[np.ix_(with_rating, with_rating)])

        items = slice(shape[0], None)
        for_average_user = model.quality_terms()[:, kept]
        quality = rating.mean() + for_average_user @ fit.coefficients + fit.effects[items]
        exposure = for_average_user - fit.effect_loadings[items]
        errors = np.sqrt(
            fit.effect_variances[items] + ((exposure @ fit.coefficient_covariance) * exposure).sum(axis=1)
        )
        coefficients = dict(zip(np.array(model.names)[kept].tolist(), fit.coefficients.tolist(), strict=True))
        coefficients["mean"] += float(rating.mean())
        item_counts = np.bincount(item.codes)
        return CrossedEffectsResult(
            estimator="CrossedEffectsEstimator",
            estimand="Each item's rating by an average user to whom it is assigned at random."
            if at_random.any()
            else "Each item's rating by an average rater, up to a level of bias common to all items, which "
            "self-selected ratings cannot reveal.",
            caveat="" if at_random.any() else _NO_LEVEL,
            items=item.values,
            estimates=quality,
            errors=errors,
            dof=np.full(shape[1], counts.sum() - kept.sum()),
            baseline=np.bincount(item.codes, rating) / item_counts,
            bias_errors=errors,
            counts=item_counts,
            findings=_checks(int(at_random.sum()), rows.count - int(counts.sum()), fit.variances),
            nobs=rows.count,
            left_out=dict(rows.dropped),
            variances=dict(zip(("user", "item", "residual"), fit.variances.tolist(), strict=True)),
            coefficients=coefficients,
        )

    def _terms(
        self, tables: list[sparse.csr_array], of_user: Features, of_item: Features, all_random: bool
    ) -> "_Terms":
        shape = tables[0].shape
        item_columns = {"mean": np.ones(shape[1])}
        if self.popularity and not all_random:
            popularity = np.log1p(np.bincount(tables[0].indices, minlength=shape[1]))
            item_columns["popularity"] = popularity - popularity.mean()
        selected = list(range(len(item_columns))) if len(tables) == 2 else []
        described = [0, *range(len(item_columns), len(item_columns) + len(of_item.names))]
        item_names = [*item_columns, *of_item.names]
        terms = [(0, column, False) for column in range(len(item_names))] + [
            (0, column, True) for column in selected
        ]
        terms += [
            (feature, column, False) for feature in range(1, len(of_user.names) + 1) for column in described
        ]
        limits.enforce(
            len(terms), limits.COLUMNS, "feature terms", "Use fewer features, or fewer categories."
        )
        names = [
            " × ".join(
                [*["self-selected"] * chosen, *of_user.names[u - 1 : u] * bool(u), *[item_names[i]] * bool(i)]
            )
            or "mean"
            for u, i, chosen in terms
        ]
        by_user = np.column_stack([np.ones(shape[0]), of_user.centred()])
        by_item = np.column_stack([*item_columns.values(), of_item.centred()])
        return _Terms(names, by_user, by_item, *map(np.array, zip(*terms, strict=True)))


@dataclass(frozen=True)
class _Terms:
    """Fixed effects, each a user column times an item column, and perhaps times being self-selected."""

    names: list[str]
    by_user: np.ndarray
    by_item: np.ndarray
    user_column: np.ndarray
    item_column: np.ndarray
    self_selected: np.ndarray

    def quality_terms(self) -> np.ndarray:
        return self.by_item[:, self.item_column] * ((self.user_column == 0) & ~self.self_selected)

    def cross_products(
        self, tables: list[sparse.csr_array]
    ) -> tuple[sparse.csr_array, np.ndarray, np.ndarray]:
        """Z′Z's off-diagonal block, Z′[X y] and [X y]′[X y], without ever forming X."""
        users, size = len(self.by_user), len(self.names)
        sums, products = np.zeros((users + len(self.by_item), size + 1)), np.zeros((size + 1, size + 1))
        links = []
        for is_random, ratings in enumerate(tables):
            rated = sparse.csr_array((np.ones(ratings.nnz), ratings.indices, ratings.indptr), ratings.shape)
            links.append(rated)
            by_user = self.by_user[:, self.user_column]
            by_item = self.by_item[:, self.item_column] * ~(self.self_selected & bool(is_random))
            sums[:users] += np.column_stack([by_user * (rated @ by_item), ratings.sum(axis=1)])
            sums[users:] += np.column_stack([by_item * (rated.T @ by_user), ratings.sum(axis=0)])
            for column in range(self.by_user.shape[1]):
                terms = np.flatnonzero(self.user_column == column)
                weights = rated.T @ (self.by_user * self.by_user[:, [column]])
                products[terms, :-1] += by_item[:, terms].T @ (by_item * weights[:, self.user_column])
            products[-1] += np.append(
                (by_user * (ratings @ by_item)).sum(axis=0), ratings.data @ ratings.data
            )
        products[:, -1] = products[-1]
        return sum(links[1:], links[0]), sums, products


def _rating_table(
    user: np.ndarray, item: np.ndarray, rating: np.ndarray, shape: tuple[int, int]
) -> sparse.csr_array:
    """Users by items. Repeats share the user's taste for the item, so they count as one rating,
    their mean.
    """
    cells = user.astype(np.int32), item.astype(np.int32)
    table = sparse.csr_array((rating, cells), shape)
    if table.nnz < len(rating):
        table.data /= sparse.csr_array((np.ones(len(rating)), cells), shape).data
    return table


def _checks(randomized: int, repeats: int, variances: np.ndarray) -> tuple[Check, ...]:
    checks = [note("common level", "warn", _NO_LEVEL + " Mark them with the randomized setting.", 0)]
    if randomized:
        checks = [
            note(
                "common level", "pass", f"{randomized:,} randomly assigned ratings fix the level.", randomized
            )
        ]
    if repeats:
        message = (
            f"{repeats:,} rows repeat a user's rating of an item. Each "
            "user's ratings of an item were averaged."
        )
        checks.append(note("repeat ratings", "warn", message, repeats))
    if variances[1] < 1e-3 * variances[2]:
        message = (
            "Items differ no more than noise explains, so all are shrunk together and the "
            "intervals are too narrow. More ratings would help."
        )
        checks.append(note("item variance", "warn", message, variances[1]))
    return tuple(checks)
