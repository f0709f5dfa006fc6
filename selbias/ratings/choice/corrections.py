"""The rating step under the family in use, with the doubts that its intervals carry beside the noise."""

from typing import NamedTuple

import numpy as np

from selbias.checks import FEW_GAPS, Check
from selbias.ratings.choice.control_function import ControlFunction
from selbias.ratings.choice.doubts import family_doubt
from selbias.ratings.choice.errors import Errors
from selbias.ratings.choice.graded_step import GradedStep
from selbias.ratings.graded.misfit import misfit
from selbias.ratings.scale import bend, check_bend


class RatingStep(NamedTuple):
    quality: np.ndarray
    slope: float
    errors: Errors
    family_doubt: float
    family_check: Check
    shifts: np.ndarray
    """How far the wrong shape for the grades may leave each item off."""
    checks: list[Check]
    response: dict[float, float]
    """The chance of rating by grade, if it was estimated."""


def linear_step(control: ControlFunction, other: ControlFunction) -> RatingStep:
    ratings, errors, (doubt, check) = control.ratings, control.errors(), family_doubt(control, other)
    shifts = bend(
        ratings.grades,
        ratings.counts,
        ratings.naive,
        ratings.naive - control.quality,
        ratings.counts,
        way=0.01,
    )
    checks = check_bend(shifts, np.sqrt(errors.variances + doubt**2))
    return RatingStep(control.quality, float(control.slope), errors, doubt, check, shifts, checks, {})


def graded_step(control: ControlFunction, other: ControlFunction) -> RatingStep:
    with_response = control.ratings.slates.unrated_share > FEW_GAPS
    step = GradedStep(control, with_response)
    doubt, check = family_doubt(step, GradedStep(other, with_response, step.fit))
    scatter, share, fit_check = misfit(step.fit)
    response = (
        dict(zip(step.fit.grades.tolist(), step.fit.response_rates.tolist(), strict=True))
        if step.fit.has_response
        else {}
    )
    return RatingStep(
        step.quality,
        float(step.slope),
        step.errors(scatter),
        doubt,
        check,
        share * (step.ratings.naive - step.quality),
        [fit_check],
        response,
    )
