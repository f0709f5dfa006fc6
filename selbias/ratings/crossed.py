"""Quality from nothing but user, item and rating."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from selbias import limits
from selbias.checks import Check, check_converged, note
from selbias.errors import AssumptionError
from selbias.estimator import RatingEstimator, as_list
from selbias.logs.grades import Grades
from selbias.logs.ratings import enforce_item_limit
from selbias.logs.reader import read_whole
from selbias.logs.rows import require_rows
from selbias.logs.sources import Source
from selbias.logs.terms import Features, distinct_names, read_features
from selbias.ratings.crossed_terms import ALL, SELF_SELECTED, Terms, fit_terms
from selbias.ratings.mixed_model import CrossedFit
from selbias.ratings.variants import check_noise, check_variants, find_products
from selbias.results import CrossedEffectsResult

_NO_LEVEL = (
    "The bias that all items share is not corrected: that needs some randomly assigned ratings, "
    "marked as randomized. The bias shown is each item's relative to the others."
)


@dataclass(frozen=True, kw_only=True)
class CrossedEffectsEstimator(RatingEstimator[CrossedEffectsResult]):
    """Fit ``rating = μ + user + item + g · popularity + ε`` with crossed random effects, by REML.

    Quality is μ + item + g · popularity. This removes who happened to rate an item and shrinks items
    with few ratings. It cannot recover the bias that all items share unless some rows are randomized.

    Parameters
    ----------
    user, item, rating
        Column names. A user's repeated ratings of an item are averaged. Items that carry copies of the same
        reviews, as a product's variants do, are fitted as one.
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
            "rating": source.field(self.rating, "rating", "rating", self.missing),
            **features["user"],
            **features["item"],
        }
        if self.randomized is not None:
            fields["randomized"] = source.field(self.randomized, "randomized flag", "flag")
        block, rows = read_whole(source, fields, "CrossedEffectsEstimator")
        require_rows(rows.count, rows.dropped)
        user, item = (rows.labels[side].sorted() for side in ("user", "item"))
        enforce_item_limit(len(item.values))
        of_user, of_item = (
            read_features(block, rows, features[side], owner.codes, side)
            for side, owner in (("user", user), ("item", item))
        )
        rating = rows.numbers["rating"]
        grades = Grades.of(rating).without_codes(fields["rating"])
        if np.ptp(rating) == 0:
            raise AssumptionError(
                f"Every rating is {rating[0]:g}, so no user or item differs. Use NaiveMean."
            )

        at_random = (
            rows.numbers["randomized"] == 1 if self.randomized is not None else np.zeros(1, dtype=bool)
        )
        parts = [~at_random, at_random] if at_random.any() and not at_random.all() else [slice(None)]

        def tabulate(column: np.ndarray) -> list[sparse.csr_array]:
            shape, centred = (len(user.values), column.max() + 1), rating - rating.mean()
            return [_rating_table(user.codes[part], column[part], centred[part], shape) for part in parts]

        tables = tabulate(item.codes)
        repeats, product = rows.count - sum(table.nnz for table in tables), find_products(tables[0])
        if product.max() + 1 < len(product):
            tables = tabulate(product[item.codes])
            of_item = replace(of_item, values=of_item.values[np.unique(product, return_index=True)[1]])
        model, fit = fit_terms(self._terms(tables, of_user, of_item, bool(at_random.all())), tables)
        distinct = sum(table.nnz for table in tables)

        for_average_user = model.quality_terms()
        quality = rating.mean() + for_average_user @ fit.coefficients + fit.effects
        exposure = for_average_user - fit.effect_loadings
        errors = np.sqrt(
            fit.effect_variances + ((exposure @ fit.coefficient_covariance) * exposure).sum(axis=1)
        )[product]
        coefficients = dict(zip(model.names.tolist(), fit.coefficients.tolist(), strict=True))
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
            estimates=quality[product].clip(*grades.scale),
            errors=errors,
            dof=np.full(len(product), distinct - len(coefficients)),
            baseline=np.bincount(item.codes, rating) / item_counts,
            bias_errors=errors,
            counts=item_counts,
            scale=grades.scale,
            findings=(
                *_checks(int(at_random.sum()), len(tables) == 2, repeats, fit),
                *check_variants(item.values, product, rows.count - repeats - distinct),
                *check_noise(fit, grades),
            ),
            nobs=rows.count,
            left_out=dict(rows.dropped),
            variances={
                "user": float(fit.variances[0]),
                "item": float(fit.variances[1]),
                "residual": float(fit.residual_variance),
            },
            coefficients=coefficients,
        )

    def _terms(
        self, tables: list[sparse.csr_array], of_user: Features, of_item: Features, all_random: bool
    ) -> Terms:
        shape = tables[0].shape
        item_columns = {"mean": np.ones(shape[1])}
        if self.popularity and not all_random:
            popularity = np.log1p(np.bincount(tables[0].indices, minlength=shape[1]))
            item_columns["popularity"] = popularity - popularity.mean()
        selected = list(range(len(item_columns))) if len(tables) == 2 else []
        described = [0, *range(len(item_columns), len(item_columns) + len(of_item.names))]
        features = distinct_names([*of_user.names, *of_item.names], ["mean", "popularity", "self-selected"])
        user_names, item_names = (
            features[: len(of_user.names)],
            [*item_columns, *features[len(of_user.names) :]],
        )
        terms = [(0, column, ALL) for column in range(len(item_names))]
        terms += [(0, column, SELF_SELECTED) for column in selected]
        terms += [
            (feature, column, ALL) for feature in range(1, len(of_user.names) + 1) for column in described
        ]
        limits.enforce(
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


def _checks(randomized: int, mixed: bool, repeats: int, fit: CrossedFit) -> tuple[Check, ...]:
    checks = [note("common level", "warn", _NO_LEVEL, 0)]
    if randomized:
        checks = [
            note(
                "common level", "info", f"{randomized:,} randomly assigned ratings fix the level.", randomized
            )
        ]
    if mixed:
        checks.append(_check_bias_by_item(fit))
    if repeats:
        message = (
            f"{repeats:,} rows repeat a user's rating of an item. Each "
            "user's ratings of an item were averaged."
        )
        checks.append(note("repeat ratings", "warn", message, repeats))
    if fit.variances[1:].sum() < 1e-3 * fit.residual_variance:
        message = (
            "Items differ no more than noise explains, so all are shrunk together. The intervals allow for "
            "differences that the log could have missed. More ratings would help."
        )
        checks.append(note("item variance", "warn", message, fit.variances[1]))
    advice = "Remove users and items with a single rating, or use NaiveMean."
    return (*checks, *check_converged(fit.converged, "The fit of user and item effects", advice))


def _check_bias_by_item(fit: CrossedFit) -> Check:
    if len(fit.variances) == 2:
        message = (
            "Too few items have several ratings of both kinds to show whether the bias differs by item. "
            "The intervals assume that it differs only with popularity."
        )
        return note("bias by item", "warn", message)
    spread = np.sqrt(fit.variances[2])
    message = (
        "The estimates and intervals allow for a bias that differs by item. The part of it that nothing in "
        f"the self-selected ratings predicts has a standard deviation of about {spread:.2f}."
    )
    return note("bias by item", "info", message, spread)
