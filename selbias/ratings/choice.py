"""Quality under continuous tastes, from slate logs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np

from selbias.checks import check_clusters, check_converged, note
from selbias.errors import require_one_of
from selbias.estimator import RatingEstimator, as_list
from selbias.logs.slates import read_slates
from selbias.logs.sources import Source
from selbias.ratings import choice_checks
from selbias.ratings.choice_doubts import Doubts, family_caveat, family_doubt, spread_doubt
from selbias.ratings.choice_families import FAMILIES
from selbias.ratings.choice_model import FIXED_AT_ZERO, Alternatives, fit_gumbel, fit_normal
from selbias.ratings.control_function import ControlFunction, Ratings, allowing_for_drift
from selbias.ratings.scale import bend, check_bend, on_scale
from selbias.results import ChoiceResult


@dataclass(frozen=True, kw_only=True)
class ChoiceDebiaser(RatingEstimator[ChoiceResult]):
    """Take out of each rating the taste that its choice reveals.

    1. Fit the choice among the items shown, with index u = item constant + γ · score + other columns.
    2. Compute m = E[taste for the item | it was chosen]. An unlikely choice reveals a strong taste.
    3. Regress ratings on item constants and m. The constants are the qualities.

    Parameters
    ----------
    family
        "gumbel" or "normal" tastes, or "auto" for the one with the higher choice likelihood.
    choice_only
        Further columns that move the choice but not the rating, such as a badge.
    personalised
        Whether a score may know something of the user's own taste, so that it belongs in step 3 too.
        False narrows the intervals if you are sure that it does not.
    score_units
        "rating" says that users add their taste to the score as shown and know nothing else of an item.
        The slope on m is then 1/γ, which rescues logs whose slates hardly vary.
    penalty
        The precision of the prior on the item constants. By default it is estimated, and 0 gives plain
        maximum likelihood.
    event, item, score, chosen, rating
        Column names. A visit with nothing chosen takes an outside option. Unrated choices count in step 1.
    position, user, time
        Used if they are there. Position is a choice-only column if it moves the choice. Errors are
        clustered by user. Time, or else the order of the events, separates an item's drifting score from
        its personalised part.
    """

    family: Literal["auto", "gumbel", "normal"] = "auto"
    choice_only: Sequence[str] = ()
    personalised: bool = True
    score_units: Literal["any", "rating"] = "any"
    penalty: float | None = None
    event: str = "event"
    item: str = "item"
    score: str = "score"
    chosen: str = "chosen"
    rating: str = "rating"
    position: str | None = "position"
    user: str | None = "user"
    time: str | None = "time"
    needs_slates: ClassVar[bool] = True

    def _resampling_unit(self, source: Source) -> tuple[str, ...]:
        return (self.user, self.event) if self.user is not None and source.has(self.user) else (self.event,)

    def _fit(self, source: Source) -> ChoiceResult:
        require_one_of("family", self.family, ("auto", *FAMILIES))
        require_one_of("score_units", self.score_units, ("any", "rating"))
        if self.penalty is not None and not 0 <= self.penalty < np.inf:
            raise ValueError(f"penalty must be a number of at least 0, not {self.penalty!r}.")
        if self.penalty is not None and self.score_units == "rating":
            raise ValueError('score_units="rating" fits no item constants, so it takes no penalty.')
        columns = {
            role: getattr(self, role)
            for role in ("event", "item", "score", "chosen", "rating", "position", "user", "time")
        }
        extras = {
            f"choice-only {i}": source.field(name, "choice-only column", "covariate")
            for i, name in enumerate(as_list(self.choice_only))
        }
        if self.position is not None and source.has(self.position):
            # Position has effects of its own, whether or not it is listed.
            position = source.field(self.position, "position", "number").column
            extras = {role: field for role, field in extras.items() if field.column != position}
        slates = read_slates(source, columns, extras, "ChoiceDebiaser", self.missing)
        ratings, alternatives, restricted = (
            Ratings.of(slates),
            Alternatives.of(slates),
            self.score_units == "rating",
        )

        gumbel = fit_gumbel(alternatives, FIXED_AT_ZERO if restricted else self.penalty)
        if self.personalised:
            ratings = allowing_for_drift(ratings, gumbel, restricted)
        fits = {
            fit.family: ControlFunction(ratings, fit, self.personalised, restricted)
            for fit in (gumbel, fit_normal(gumbel))
        }
        log_likelihoods = {family: fit.choice.log_likelihood for family, fit in fits.items()}
        family = (
            max(fits, key=lambda name: fits[name].choice.evidence) if self.family == "auto" else self.family
        )
        control, [other] = fits.pop(family), fits.values()
        doubt, family_check = family_doubt(control, other)
        converged = other.choice.converged
        del gumbel, other
        fits.clear()

        errors, naive = control.errors(), ratings.mean + ratings.means(ratings.values)
        corrections, noise = naive - control.quality, np.sqrt(errors.quality.variances + doubt**2)
        shifts = bend(ratings.grades, ratings.counts, naive, corrections, ratings.counts, way=0.01)
        share, spread_check = spread_doubt(control.choice)
        doubts, bend_checks = Doubts(doubt, shifts, (share * corrections) ** 2), check_bend(shifts, noise)
        caveats = [
            slates.caveat,
            family_caveat(family_check),
            *(check.message for check in (spread_check, *bend_checks) if check.status == "warn"),
        ]
        checks = [
            choice_checks.check_identified(control, np.sqrt(errors.level_variance)),
            choice_checks.check_fit(control.choice),
            family_check,
            choice_checks.check_continuous(control),
            *choice_checks.check_personalised(control),
            *check_clusters(None if slates.user is None else slates.user.max() + 1),
            *check_converged(
                converged and errors.converged,
                "The choice model",
                "Look for a column that gives the choice away, or set a larger penalty.",
            ),
            spread_check,
            *bend_checks,
        ]
        if unrated := len(slates.items) - len(ratings.estimated):
            checks.append(
                note(
                    "unrated items",
                    "warn",
                    f"{unrated:,} items were shown but never rated, so they have no estimate.",
                    unrated,
                )
            )
        coefficients = control.choice.coefficients[alternatives.items :] / alternatives.units
        result = ChoiceResult(
            estimator="ChoiceDebiaser",
            estimand=(
                "Each item's quality: its rating by a user of average taste, among those to whom it is shown."
            ),
            caveat=" ".join(filter(None, caveats)),
            assumes=f"The level of the qualities assumes {family} tastes; their differences less so.",
            items=slates.items[ratings.estimated],
            estimates=control.quality,
            errors=np.sqrt(errors.quality.variances + doubts.variances),
            dof=errors.quality.dof,
            baseline=naive,
            bias_errors=np.sqrt(errors.bias_variances + doubts.variances),
            counts=ratings.counts,
            findings=tuple(checks),
            nobs=len(slates.item),
            left_out=slates.dropped,
            family=family,
            slope=float(control.slope),
            level_error=float(np.sqrt(errors.level_variance + doubts.level_variance)),
            family_doubt=float(doubt),
            difference_errors=np.sqrt(errors.difference_variances + doubts.difference_variances),
            difference_covariance=doubts.added_to(errors.difference_covariance),
            choice_coefficients=dict(zip(alternatives.names, coefficients.tolist(), strict=True)),
            log_likelihoods=log_likelihoods,
        )
        return on_scale(result, ratings.grades, noise, "Tastes are not as the model has them.")
