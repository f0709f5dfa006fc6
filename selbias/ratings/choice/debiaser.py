"""Quality under continuous tastes, from slate logs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np

from selbias.checks import check_clusters, check_converged, check_rated
from selbias.errors import AssumptionError, require_one_of
from selbias.estimator import RatingEstimator, as_list
from selbias.intervals import trials_for
from selbias.logs.columns import Field
from selbias.logs.slates import Slates, read_slates, slate_fields
from selbias.logs.sources import Log, Source, open_log
from selbias.logs.visits import resampling_unit
from selbias.ratings.choice import checks
from selbias.ratings.choice.control_function import ControlFunction, Ratings, allowing_for_drift
from selbias.ratings.choice.corrections import RatingStep, graded_step, linear_step
from selbias.ratings.choice.doubts import check_skimming, family_caveat, spread_doubt, user_doubt
from selbias.ratings.choice.families import FAMILIES
from selbias.ratings.choice.habits import with_habits
from selbias.ratings.choice.level import at_assigned_level
from selbias.ratings.choice.model import FIXED_AT_ZERO, Alternatives, fit_gumbel, fit_normal
from selbias.ratings.scale import on_scale
from selbias.results import ChoiceResult
from selbias.results.shared_errors import SharedErrors

_ESTIMAND = "Each item's quality: its rating by a user of average taste, among those to whom it is shown."
_MEAN_GRADE = "Each item's quality: its mean grade if everyone to whom it is shown had tried and rated it."
_ASSUMES = "The level of the qualities assumes {} tastes; their differences less so."
_RESPONSE = " Whether a user rates is assumed to depend on their grade, and not otherwise on their taste."
_IF_STUCK = "Look for a column that gives the choice away, or set a larger penalty."


@dataclass(frozen=True, kw_only=True)
class ChoiceDebiaser(RatingEstimator[ChoiceResult]):
    """Take out of each rating the taste that its choice reveals.

    1. Fit the choice among the items shown, with index u = item constant + γ · score + other columns.
    2. Compute m = E[taste for the item | it was chosen]. An unlikely choice reveals a strong taste.
    3. Regress ratings on item constants and m. The constants are the qualities.

    On stars or thumbs, step 3 is an ordered probit over the whole law of that taste, and quality is the
    expected grade. If over 5% of the choices are unrated, it also estimates who bothers to rate, and corrects
    for that.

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
    scale
        "auto" fits the graded model to stars or thumbs, unless ``score_units="rating"`` or personalised
        scores drift. "graded" and "continuous" force the choice.
    randomized
        True in rows whose item was ASSIGNED at random and then rated. They fix the level. Visits whose order
        was shuffled do not count, since the user still chose.
    event, item, chosen, rating
        Column names. A visit with nothing chosen takes an outside option. Unrated choices count in step 1.
    score, position, user, time
        Used if they are there. Position is a choice-only column if it moves the choice. Errors are
        clustered by user. Time, or else the order of the events, separates an item's drifting score from
        its personalised part.
    """

    family: Literal["auto", "gumbel", "normal"] = "auto"
    choice_only: Sequence[str] = ()
    personalised: bool = True
    score_units: Literal["any", "rating"] = "any"
    penalty: float | None = None
    scale: Literal["auto", "graded", "continuous"] = "auto"
    event: str = "event"
    item: str = "item"
    score: str | None = "score"
    chosen: str = "chosen"
    rating: str = "rating"
    position: str | None = "position"
    user: str | None = "user"
    time: str | None = "time"
    randomized: str | None = None
    needs_slates: ClassVar[bool] = True

    def fit(self, log: Log) -> ChoiceResult:
        source = open_log(log)
        slates = read_slates(source, self._fields(source), "ChoiceDebiaser")
        control, other = self._by_family(slates)
        ratings, is_graded = control.ratings, self._takes_grades(control.ratings)
        step = (graded_step if is_graded else linear_step)(control, other)
        fitted = sorted((own.choice.family, own.choice.log_likelihood) for own in (control, other))
        converged = other.choice.converged and step.errors.converged
        del other  # it holds several numbers a slot

        scale = ratings.grades.known_scale if is_graded else ratings.grades.scale
        result = _result(control, step, is_graded, converged, dict(fitted))
        if slates.assigned is not None:
            result = at_assigned_level(result, slates.assigned, scale)
        noise = np.sqrt(step.errors.variances + step.family_doubt**2)
        return self._checked(on_scale(result, ratings.grades, noise, "Tastes are not as the model has them."))

    def _by_family(self, slates: Slates) -> list[ControlFunction]:
        """Steps 1 to 3 under the family to use, and under the other, since their gap is part of the doubt."""
        ratings, restricted = Ratings.of(slates), self.score_units == "rating"
        gumbel = fit_gumbel(Alternatives.of(slates), FIXED_AT_ZERO if restricted else self.penalty)
        normal = fit_normal(gumbel)
        if self.family != "gumbel":
            normal = with_habits(normal, ratings, self.penalty is None and not restricted)
        if self.personalised:
            ratings = allowing_for_drift(ratings, gumbel, restricted)
        fits = [
            ControlFunction(ratings, choice, self.personalised, restricted) for choice in (gumbel, normal)
        ]
        return sorted(fits, key=lambda fit: (fit.choice.family != self.family, -fit.choice.evidence))

    def _takes_grades(self, ratings: Ratings) -> bool:
        """Drifting scores need an instrument, which only the straight line can use."""
        if self.scale == "graded" and ratings.drift is not None:
            raise AssumptionError(
                "The scores know something of each user's taste and also drift, which would bias the graded "
                "model. Leave scale out, for a straight line with wider intervals."
            )
        return ratings.grades.are_modelled(self.scale) and self.score_units == "any" and ratings.drift is None

    def _fields(self, source: Source) -> dict[str, Field]:
        require_one_of("family", self.family, ("auto", *FAMILIES))
        require_one_of("score_units", self.score_units, ("any", "rating"))
        if self.penalty is not None and not 0 <= self.penalty < np.inf:
            raise ValueError(f"penalty must be a number of at least 0, not {self.penalty!r}.")
        if self.scale == "graded" and self.score_units == "rating":
            raise ValueError(
                'scale="graded" has a latent scale, so scores cannot be in its units. Leave one out.'
            )
        if self.penalty is not None and self.score_units == "rating":
            raise ValueError('score_units="rating" fits no item constants, so it takes no penalty.')
        extras = {
            f"choice-only {i}": source.field(name, "choice-only column", "covariate")
            for i, name in enumerate(as_list(self.choice_only))
        }
        if self.position is not None and source.has(self.position):
            # Position has effects of its own, whether or not it is listed.
            position = source.field(self.position, "position", "number").column
            extras = {role: field for role, field in extras.items() if field.column != position}
        return slate_fields(source, vars(self), extras, self.missing, self.score_units == "rating")

    def _resampling_unit(self, source: Source) -> tuple[str, ...]:
        return resampling_unit(source, self.user, self.event)


def _result(
    control: ControlFunction,
    step: RatingStep,
    is_graded: bool,
    converged: bool,
    log_likelihoods: dict[str, float],
) -> ChoiceResult:
    """Beside the noise, the intervals carry doubt about the family, the grades and the spread of tastes."""
    ratings, choice, errors = control.ratings, control.choice, step.errors
    slates, alternatives, corrections = ratings.slates, choice.alternatives, ratings.naive - step.quality
    by_item, spread_check = spread_doubt(choice)
    by_user, user_checks = user_doubt(control)
    level_doubt = np.hypot(step.family_doubt, by_user * corrections.mean())
    doubts = level_doubt**2 + step.shifts**2 + (by_item[ratings.estimated] ** 2 + by_user**2) * corrections**2
    variances, scale = errors.variances + doubts, ratings.grades.known_scale

    further = [spread_check, *user_checks, *check_skimming(choice), *step.checks]
    caveats = ["" if step.response else slates.caveat, family_caveat(step.family_check)]
    caveats += [check.message for check in further if check.status == "warn"]
    gain, coefficients = checks.like_or_not_gain(control), choice.coefficients[alternatives.items :]
    return ChoiceResult(
        estimator="ChoiceDebiaser",
        estimand=_MEAN_GRADE if is_graded else _ESTIMAND,
        caveat=" ".join(filter(None, caveats)),
        assumes=_ASSUMES.format(choice.family) + _RESPONSE * bool(step.response),
        items=slates.items[ratings.estimated],
        estimates=step.quality,
        errors=np.sqrt(variances),
        shared=errors.shared + SharedErrors.of(np.full(len(doubts), level_doubt), step.shifts),
        dof=errors.dof,
        trials=trials_for(step.quality, variances, errors.dof, scale) if is_graded else np.empty(0),
        baseline=ratings.naive,
        bias_errors=np.sqrt(errors.bias_variances + doubts),
        counts=ratings.counts,
        findings=(
            checks.check_identified(control, errors.level_error),
            checks.check_fit(choice),
            step.family_check,
            checks.check_continuous(gain),
            *checks.check_personalised(control),
            *checks.check_unscored(control),
            *check_clusters(None if slates.user is None else slates.user.max() + 1),
            *check_converged(converged, "The choice model", _IF_STUCK),
            *further,
            *check_rated(len(slates.items) - len(ratings.estimated)),
        ),
        nobs=len(slates.item) + slates.set_aside,
        left_out=slates.dropped,
        family=choice.family,
        slope=step.slope,
        family_doubt=float(level_doubt),
        choice_coefficients=dict(
            zip(alternatives.names, (coefficients / alternatives.units).tolist(), strict=True)
        ),
        log_likelihoods=log_likelihoods,
        like_or_not_gain=gain,
        response=step.response,
    )
