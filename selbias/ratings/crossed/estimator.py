"""Quality from nothing but user, item and rating."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from selbias.checks import Check, check_converged, note
from selbias.estimator import RatingEstimator, as_list
from selbias.logs.columns import Field
from selbias.logs.grades import Grades
from selbias.logs.sources import Log, Source, open_log
from selbias.ratings.crossed.mixed_model import CrossedFit
from selbias.ratings.crossed.panel import read_panel
from selbias.ratings.crossed.raking import rake
from selbias.ratings.crossed.terms import fit_terms, terms_for
from selbias.ratings.crossed.variants import check_noise, check_variants
from selbias.results import CrossedEffectsResult
from selbias.results.shared_errors import SharedErrors

_AT_RANDOM = "Each item's rating by an average user to whom it is assigned at random."
_UP_TO_A_LEVEL = (
    "Each item's rating by an average rater, up to a level of bias common to all items, which self-selected "
    "ratings cannot reveal."
)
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
        randomly assigned user would give. A shuffled order is not that, since the user still chose.
    score
        For an impression log, the ranker's score in every row, rated or not. Those who rate an item were
        better matched to it than those who only saw it, and the part of that which the score shows is taken
        out.
    """

    user: str = "user"
    item: str = "item"
    rating: str = "rating"
    popularity: bool = True
    user_features: Sequence[str] = ()
    item_features: Sequence[str] = ()
    randomized: str | None = None
    score: str | None = None

    def fit(self, log: Log) -> CrossedEffectsResult:
        source = open_log(log)
        fields = self._fields(source)
        panel = read_panel(source, fields)
        with_popularity = self.popularity and panel.randomized < len(panel.rating)
        terms, fit = fit_terms(
            terms_for(panel.tables, panel.of_user, panel.of_product, with_popularity), panel.tables
        )

        # μ + g · popularity for an average user, plus the item's effect, which falls as those terms rise.
        for_average_user, product, mean = terms.quality_terms(), panel.product, float(panel.rating.mean())
        quality = (mean + for_average_user @ fit.coefficients + fit.effects)[product]
        exposure = (for_average_user - fit.effect_loadings)[product]
        from_terms = ((exposure @ fit.coefficient_covariance) * exposure).sum(axis=1)
        from_terms += panel.by_score.moves**2
        errors = np.sqrt(fit.effect_variances[product] * _unevenness(quality, panel.grades) + from_terms)

        coefficients = dict(zip(terms.names.tolist(), fit.coefficients.tolist(), strict=True))
        counts, (by_user, by_item) = np.bincount(panel.item.codes), fit.variances[:2].tolist()
        columns = {"item": self.item, "rating": self.rating, "randomized": self.randomized}
        result = CrossedEffectsResult(
            estimator="CrossedEffectsEstimator",
            estimand=_AT_RANDOM if panel.randomized else _UP_TO_A_LEVEL,
            caveat="" if panel.randomized else _NO_LEVEL,
            has_level=bool(panel.randomized),
            items=panel.item.values,
            estimates=quality.clip(*panel.grades.scale),
            errors=errors,
            shared=SharedErrors(exposure, fit.coefficient_covariance)
            + SharedErrors.of(fit.effect_links[product], panel.by_score.moves),
            dof=np.full(len(product), panel.distinct - len(coefficients)),
            baseline=np.bincount(panel.item.codes, panel.rating) / counts,
            bias_errors=errors,
            counts=counts,
            scale=panel.grades.scale,
            findings=(
                *_checks(panel.randomized, len(panel.tables) == 2, panel.repeats, fit),
                *check_variants(
                    panel.item.values, product, len(panel.rating) - panel.repeats - panel.distinct
                ),
                *check_noise(fit, panel.grades),
            ),
            nobs=panel.nobs,
            left_out=panel.dropped,
            variances={"user": by_user, "item": by_item, "residual": float(fit.residual_variance)},
            coefficients=coefficients
            | {"mean": coefficients["mean"] + mean}
            | ({"score": panel.by_score.slope} if self.score else {}),
            reweighting=rake(panel, columns | {"missing": fields["rating"].missing}),
        )
        return self._checked(result)

    def _fields(self, source: Source) -> dict[str, Field]:
        fields = {
            "user": source.field(self.user, "user", "label"),
            "item": source.field(self.item, "item", "label"),
            "rating": source.field(self.rating, "rating", "rating", self.missing),
        }
        for side, names in (("user", self.user_features), ("item", self.item_features)):
            for position, name in enumerate(as_list(names)):
                fields[f"{side} feature {position}"] = source.field(name, f"{side} feature", "covariate")
        fields |= source.named(self.randomized, "randomized", "flag") | source.named(
            self.score, "score", "number"
        )
        # Rows with no rating still show what was on offer.
        if self.randomized or self.score:
            fields |= {
                role: fields[role]._replace(may_be_missing=True)
                for role in fields.keys() & {"rating", "score"}
            }
        return fields

    def _resampling_unit(self, source: Source) -> tuple[str, ...]:
        return (self.user,)


def _unevenness(quality: np.ndarray, grades: Grades) -> np.ndarray | float:
    """The model gives all ratings one variance, but thumbs vary more where their rate is nearer a half."""
    if not grades.is_binary:
        return 1.0
    variances = ((quality - grades.scale[0]) * (grades.scale[1] - quality)).clip(1e-12)
    return (variances / variances.mean()).clip(1)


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
            f"{repeats:,} rows repeat a user's rating of an item. Each user's ratings of an item were "
            "averaged."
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
