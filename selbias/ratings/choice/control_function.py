"""Regress ratings on item constants and the expected taste m, carrying the error of the choice step."""

from dataclasses import dataclass, replace

import numpy as np

from selbias.checks import FAIL_LEVEL, two_sided
from selbias.errors import AssumptionError
from selbias.linalg import whitening
from selbias.logs.grades import Grades
from selbias.logs.moments import group_moments
from selbias.logs.slates import Slates
from selbias.ratings.choice.errors import Errors, Influence, sandwich
from selbias.ratings.choice.model import ChoiceFit
from selbias.ratings.choice.score_drift import Drift
from selbias.ratings.means import item_means


@dataclass(frozen=True)
class Ratings:
    """The rated choices."""

    slates: Slates
    estimated: np.ndarray
    """The items that have a rating."""
    item: np.ndarray
    """Each rating's position among those."""
    counts: np.ndarray
    values: np.ndarray
    """Less their overall `mean`."""
    mean: float
    grades: Grades
    score: np.ndarray
    """Each slot's score less its item's mean score, in standard deviations of the score."""
    drift: Drift | None = None

    @classmethod
    def of(cls, slates: Slates) -> "Ratings":
        estimated, item, counts = np.unique(
            slates.item[slates.chosen[slates.rated]], return_inverse=True, return_counts=True
        )
        centred = slates.score - slates.score.mean()
        excess = centred - (np.bincount(slates.item, centred) / np.bincount(slates.item))[slates.item]
        score = excess / centred.std() if excess.std() > 1e-8 * centred.std() else np.zeros(len(centred))
        values = slates.rating[slates.rated]
        return cls(
            slates, estimated, item, counts, values - values.mean(), values.mean(), slates.grades, score
        )

    @property
    def naive(self) -> np.ndarray:
        return self.mean + self.means(self.values)

    @property
    def score_surprise(self) -> np.ndarray:
        """The part of each slot's score that may be about its user."""
        return self.score if self.drift is None else self.drift.surprise

    def within(self, column: np.ndarray) -> np.ndarray:
        return column - self.means(column)[self.item]

    def means(self, column: np.ndarray) -> np.ndarray:
        return np.bincount(self.item, column) / self.counts

    def regress(
        self, target: np.ndarray, taste: np.ndarray, surprise: np.ndarray, *others: np.ndarray
    ) -> "Regression":
        columns = np.column_stack([taste, surprise, *others, target])
        means = np.column_stack([self.means(column) for column in columns.T])
        within = columns - means[self.item]
        # What is left of a column that never varies within an item is rounding error.
        within *= (within**2).sum(axis=0) > 1e-18 * self.counts @ means**2
        scaling = whitening(within[:, :-1].T @ within[:, :-1])
        scaled = within[:, :-1] @ scaling
        if self.drift is None:
            influence = scaled @ scaling.T
        else:
            # The standing is measured with noise, so the score itself is the surprise's instrument.
            instruments = taste, self.score[self.slates.chosen[self.slates.rated]], *others
            weights = np.column_stack([self.drift.weights(column) for column in instruments]) @ scaling
            influence = weights @ np.linalg.pinv(scaled.T @ weights) @ scaling.T
        slopes = within[:, -1] @ influence
        constants = means[:, -1] - means[:, :-1] @ slopes
        residuals = target - columns[:, :-1] @ slopes - constants[self.item]
        return Regression(slopes, constants, residuals, means[:, :-1], influence)


@dataclass(frozen=True)
class Regression:
    slopes: np.ndarray
    constants: np.ndarray
    residuals: np.ndarray
    column_means: np.ndarray
    influence: np.ndarray
    """slopes = influence′ target."""

    def z(self, column: int) -> float:
        error = np.linalg.norm(self.influence[:, column] * self.residuals)
        return float(self.slopes[column] / error) if error > 0 else 0.0


class ControlFunction:
    """Quality is the item's constant: its mean rating less slope × mean m, and less any effect of the score.

    With `restricted`, scores are in rating units, so the slope is 1/γ and is not taken from the ratings.
    """

    def __init__(self, ratings: Ratings, choice: ChoiceFit, personalised: bool, restricted: bool) -> None:
        self.ratings, self.choice, self.restricted = ratings, choice, restricted
        slates, alternatives = ratings.slates, choice.alternatives
        self.taste = choice.at.taste[slates.rated]
        self.surprise = ratings.score_surprise[slates.chosen[slates.rated]] * personalised
        self.score_column = alternatives.items + alternatives.leaves
        if restricted:
            self.slope = (
                alternatives.units[self.score_column - alternatives.items]
                / choice.coefficients[self.score_column]
            )
            self.regression = ratings.regress(
                ratings.values - self.slope * self.taste, 0 * self.taste, self.surprise
            )
        else:
            self.regression = ratings.regress(ratings.values, self.taste, self.surprise)
            self.slope = self.regression.slopes[0]
        self.quality = ratings.mean + self.regression.constants

    @property
    def score_knows_taste(self) -> bool:
        return self.regression.slopes[1] > 0 and two_sided(self.regression.z(1)) < FAIL_LEVEL

    @property
    def curvature_z(self) -> float:
        """Whether the ratings bend with m, which they do not under the right family."""
        return self.ratings.regress(self.ratings.values, self.taste, self.surprise, self.taste**2).z(2)

    def errors(self) -> Errors:
        ratings, choice, regression = self.ratings, self.choice, self.regression
        visits, item, count = ratings.slates.rated, ratings.item, len(ratings.counts)
        sizes, shared = ratings.counts[item], regression.influence * regression.residuals[:, None]
        loadings = np.column_stack([-ratings.means(self.taste), -regression.column_means[:, 1]])
        by_choice = [choice.taste_gradient(visits, -self.slope * column) for column in regression.influence.T]
        if self.restricted:
            # With no item constants, the choice step moves every item's mean m alike.
            by_choice[0][self.score_column] = -self.slope / choice.coefficients[self.score_column]
            by_choice.append(choice.taste_gradient(visits, np.full(len(visits), -self.slope / len(visits))))
            shared = np.column_stack([shared, 0 * sizes])
            loadings = np.column_stack([loadings, np.ones(count)])

        # Residuals understate the noise of thinly rated items; `item_means` knows by how much.
        corrected = regression.residuals + regression.constants[item]
        noise = item_means(group_moments(item, count, corrected), 1, step=ratings.grades.step)
        if np.isinf(noise.variances).any():
            raise AssumptionError("The ratings do not vary, so they show nothing of tastes. Use NaiveMean.")
        own, by_taste = regression.residuals / sizes, -self.slope / sizes * (not self.restricted)
        influence = Influence(visits, item, own, shared, loadings, by_taste, regression.slopes[1], by_choice)
        errors = sandwich(choice, ratings.slates, ratings.estimated, ratings.score_surprise, influence, noise)
        # The bias is the correction itself, which the rating noise reaches only through the slopes.
        correction = item_means(group_moments(item, count, ratings.values - regression.residuals), 1)
        return replace(errors, bias_variances=errors.bias_variances + correction.variances)


def allowing_for_drift(ratings: Ratings, choice: ChoiceFit, restricted: bool) -> Ratings:
    """Drift matters only to scores that know the user's taste, and allowing for it costs precision."""
    drifting = replace(ratings, drift=Drift.find(ratings.slates, ratings.score))
    if drifting.drift is not None and ControlFunction(drifting, choice, True, restricted).score_knows_taste:
        return drifting
    return ratings
