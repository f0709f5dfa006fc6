"""Regress ratings on item constants and the expected taste m, carrying the error of the choice step."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from selbias.checks import FAIL_LEVEL, two_sided
from selbias.errors import AssumptionError
from selbias.linalg import whitening
from selbias.logs.grades import Grades
from selbias.logs.moments import group_moments
from selbias.logs.slates import Slates
from selbias.ratings.choice.model import ChoiceFit
from selbias.ratings.choice.score_drift import Drift
from selbias.ratings.means import Means, item_means
from selbias.results.shared_errors import SharedErrors

_ITEMS_WITH_COVARIANCE = 300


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


@dataclass(frozen=True)
class Errors:
    quality: Means
    shared: SharedErrors
    bias_variances: np.ndarray
    converged: bool

    @property
    def level_error(self) -> float:
        return float(
            np.sqrt(max((self.quality.variances + self.shared.sums()).sum(), 0)) / len(self.quality.dof)
        )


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

    def errors(self) -> Errors:
        """Sandwich errors from each user's, or visit's, influence on every item's estimate.

        An item's influence is its *own* part plus its loadings on the two slopes, which all items share.
        The choice step enters the own part through the item's constant alone: the fit makes expected
        picks match actual ones, so that constant absorbs what rivals' errors do to the item's mean m.
        """
        ratings, choice, regression = self.ratings, self.choice, self.regression
        slates, alternatives, estimated, count = (
            ratings.slates,
            choice.alternatives,
            ratings.estimated,
            len(ratings.estimated),
        )
        visits, sizes = len(slates.chosen), ratings.counts[ratings.item]
        cluster = np.arange(visits) if slates.user is None else slates.user
        clusters = cluster.max() + 1

        def by_visit(by_rating: np.ndarray) -> np.ndarray:
            return np.bincount(slates.rated, by_rating, visits)

        # How far each item's quality moves with the score of its own constant.
        own_gradient = ratings.means(
            (choice.at.taste_scale * alternatives.by_visit(choice.at.v))[slates.rated]
        )
        pull = np.zeros(len(slates.items))
        if not self.restricted:
            pull[estimated] = -self.slope * own_gradient / (choice.information + choice.ridge)[estimated]
        own_slots = (
            np.delete(choice.at.gradient, alternatives.starts[1:] - 1)
            if alternatives.leaves
            else choice.at.gradient.copy()
        )
        own_slots *= pull[slates.item]
        own_slots += (regression.slopes[1] / np.bincount(slates.item))[slates.item] * ratings.score_surprise
        own_slots[slates.chosen[slates.rated]] += regression.residuals / sizes
        by_slot = sparse.csr_array((own_slots, slates.item, slates.starts), shape=(visits, len(slates.items)))
        membership = sparse.csr_array((np.ones(visits), (cluster, np.arange(visits))))
        own = (membership @ by_slot)[:, estimated]

        # The shared part: each slope's own residuals, and what the choice coefficients' error does to it.
        targets = [-self.slope * choice.taste_gradient(by_visit(column)) for column in regression.influence.T]
        if self.restricted:
            targets[0][self.score_column] = -self.slope / choice.coefficients[self.score_column]
            targets.append(-self.slope * choice.taste_gradient(by_visit(np.full(len(sizes), 1 / len(sizes)))))
        solutions, solved = zip(*map(choice.solve, targets), strict=True)
        responses = np.column_stack(solutions)
        shared = np.column_stack(
            [
                alternatives.by_visit(choice.at.gradient * (alternatives.design @ response))
                for response in responses.T
            ]
        )
        shared[slates.rated, :2] += regression.influence * regression.residuals[:, None]
        shared = membership @ shared
        loadings = np.column_stack(
            [-ratings.means(self.taste), -regression.column_means[:, 1], np.ones(count)]
        )[:, : len(targets)]

        # Shrinking the constants trades noise for a bias, which counts as one more independent error each.
        shrinkage = (
            choice.ridge[0]
            * np.sqrt(min(choice.constant_variance, 1 / choice.ridge[0]))
            * (not self.restricted)
        )
        own = sparse.vstack([own, sparse.diags_array(shrinkage * pull[estimated])], format="csr")
        shared = np.vstack([shared, shrinkage * responses[estimated]])

        # Residuals understate the noise of thinly rated items; `item_means` knows by how much.
        corrected = regression.residuals + regression.constants[ratings.item]
        noise = item_means(group_moments(ratings.item, count, corrected), 1, step=ratings.grades.step)
        if np.isinf(noise.variances).any():
            raise AssumptionError("The ratings do not vary, so they show nothing of tastes. Use NaiveMean.")
        thin = (noise.variances - ratings.means(regression.residuals**2) / ratings.counts).clip(0)
        scale = clusters / max(clusters - 1, 1)
        own_squares, with_own = np.bincount(own.indices, own.data**2, count), own.T @ shared
        products, unit = shared.T @ shared, np.eye(len(targets))
        total = (
            scale * (own_squares + ((2 * with_own + loadings @ products) * loadings).sum(axis=1)) + thin
        ).clip(0)
        between = SharedErrors(
            np.hstack([with_own, loadings]), scale * np.block([[0 * unit, unit], [unit, products]])
        )
        if count <= _ITEMS_WITH_COVARIANCE:
            between += SharedErrors.dense(scale * (own.T @ own).toarray())
        else:
            # Two of many items share too few visits for that to count, except in the sum over all.
            sums = scale * (own.T @ own.sum(axis=1) - own_squares)
            between += SharedErrors.additive((sums - sums.sum() / (2 * count - 2)) / (count - 2))
        # The bias is the correction itself, which the rating noise reaches only through the slopes.
        correction = item_means(group_moments(ratings.item, count, ratings.values - regression.residuals), 1)
        beyond_noise = (total - noise.variances).clip(0)
        dof = np.minimum(noise.widened(beyond_noise).dof, clusters - 1)
        return Errors(
            Means(noise.counts, self.quality, total, dof),
            between,
            beyond_noise + correction.variances,
            choice.converged and all(solved),
        )


def allowing_for_drift(ratings: Ratings, choice: ChoiceFit, restricted: bool) -> Ratings:
    """Drift matters only to scores that know the user's taste, and allowing for it costs precision."""
    drifting = replace(ratings, drift=Drift.find(ratings.slates, ratings.score))
    if drifting.drift is not None and ControlFunction(drifting, choice, True, restricted).score_knows_taste:
        return drifting
    return ratings
