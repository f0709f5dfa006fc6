"""The rating step on stars or thumbs: the graded model, with the law of θ that the choice leaves."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from selbias.linalg import regress
from selbias.logs.grades import nearest
from selbias.ratings.choice.control_function import ControlFunction
from selbias.ratings.choice.errors import Errors, Influence, sandwich
from selbias.ratings.choice.model import ChoiceFit
from selbias.ratings.graded.fitting import fit_graded
from selbias.ratings.graded.model import GradedFit, RowInfluence
from selbias.ratings.graded.outcomes import Mixture, Outcomes
from selbias.ratings.means import Means

# The centred Gumbel law as three normals, fitted to its distribution function to within 0.01.
_GUMBEL = Mixture(
    *np.array([[0.456, 0.453, 0.091], [-0.848, 0.417, 2.165], [0.381, 0.884, 2.584]])[..., None]
)
_NORMAL = Mixture(np.ones((1, 1)), np.zeros((1, 1)), np.ones((1, 1)))


class GradedStep:
    """Quality is the expected grade over all users' tastes. `with_response` takes in the unrated choices."""

    def __init__(self, control: ControlFunction, with_response: bool, near: GradedFit | None = None) -> None:
        self.ratings, self.choice = ratings, choice = control.ratings, control.choice
        slates, grades = ratings.slates, np.array(sorted(ratings.grades.values or ()))
        positions = np.full(len(slates.items), -1)
        positions[ratings.estimated] = np.arange(len(ratings.estimated))
        visits = np.flatnonzero(slates.chosen >= 0) if with_response else slates.rated
        item = positions[slates.item[slates.chosen[visits]]]
        order = np.argsort(item, kind="stable")[np.count_nonzero(item < 0) :]
        self.visits, item = visits[order], item[order]

        everyone = _GUMBEL if choice.family == "gumbel" else _NORMAL
        tastes = _given_choice(choice, self.visits)
        surprise = ratings.score * control.surprise.any()
        outcomes = Outcomes(
            item,
            nearest(grades, slates.rating[self.visits]),
            np.ones(len(item)),
            tastes,
            surprise[slates.chosen[self.visits]],
        )
        # The other family shows only how far off the level might be, so a rough fit will do.
        self.fit = fit_graded(outcomes, grades) if near is None else fit_graded(outcomes, grades, near, 4)

        # Over all users, what the score knows of them spreads the latent value too.
        (slope, by_score), shown = self.fit.slopes, np.bincount(slates.item)
        spread = (np.bincount(slates.item, surprise**2) / shown)[ratings.estimated]
        logs = choice.habits.log_spreads
        variances = everyone.variances * (np.exp(2 * logs[ratings.estimated]) if len(logs) else 1)
        variances = variances + spread * (by_score / slope) ** 2 if slope else variances
        self.expected = self.fit.expected(everyone._replace(variances=variances))
        self.quality, self.slope = self.expected.values, slope * self.expected.slopes.mean()

    @cached_property
    def rows(self) -> RowInfluence:
        return self.fit.influence(self.expected)

    @property
    def curvature_z(self) -> float:
        """The score test for m² in the latent value, beyond the item and m itself."""
        item = self.fit.outcomes.item
        weights = self.rows.shift_information
        taste = self.choice.at.taste[self.visits]
        linear, square = (
            column - (np.bincount(item, weights * column) / np.bincount(item, weights).clip(1e-12))[item]
            for column in (taste, taste**2)
        )
        [overlap] = regress(np.array([[weights @ linear**2]]), np.array([weights @ (linear * square)]))
        scores = self.rows.shift_score * (square - overlap * linear)
        return float(scores.sum() / max(np.linalg.norm(scores), 1e-12))

    def errors(self, scatter: float) -> Errors:
        """`scatter` is the factor by which the grades stray from the model."""
        fit, rows, expected, ratings = self.fit, self.rows, self.expected, self.ratings
        item, (slope, by_score), (own_priors, shared_priors) = fit.outcomes.item, fit.slopes, fit.priors
        by_choice = [
            self.choice.taste_gradient(self.visits, slope * column) for column in rows.slopes_by_shift.T
        ]
        # What a prior holds still, the rows cannot show to vary.
        priors = [
            (
                root * expected.slopes * fit.own_covariance[:, 0, column],
                -root * fit.pull[:, column] @ fit.shared_covariance,
            )
            for column, root in enumerate(np.sqrt(own_priors))
        ]
        priors.append((np.zeros(0), np.sqrt(shared_priors)[:, None] * fit.shared_covariance))
        # As far as the prior holds an item's level, its estimate falls with its mean m all the same.
        held = expected.slopes * fit.own_covariance[:, 0, 0] * own_priors[0] / np.bincount(item)
        by_taste = slope * (rows.own_by_shift - held[item])
        own, shared = np.sqrt(scatter) * rows.own, np.sqrt(scatter) * rows.shared
        influence = Influence(
            self.visits,
            item,
            own,
            shared,
            expected.loadings,
            by_taste,
            by_score * expected.slopes,
            by_choice,
            priors,
        )
        noise = Means(
            ratings.counts, self.quality, scatter * expected.own_variances, np.full(len(self.quality), np.inf)
        )
        errors = sandwich(self.choice, ratings.slates, ratings.estimated, ratings.score, influence, noise)

        rating = ratings.slates.rating[self.visits] - ratings.mean
        naive_noise = np.nan_to_num(rating - ratings.means(ratings.values)[item]) / ratings.counts[item]
        bias_variances = (
            errors.bias_variances
            + np.bincount(item, (own - naive_noise) ** 2)
            + sum(own**2 for own, _ in priors[:-1])
        )
        return replace(errors, bias_variances=bias_variances, converged=errors.converged and fit.converged)


def _given_choice(choice: ChoiceFit, visits: np.ndarray) -> Mixture:
    """A Gumbel taste keeps its law, shifted by m. A normal one becomes two normals with its three moments."""
    mean, spread = choice.at.taste[visits], choice.at.taste_scale[visits]
    if choice.family == "gumbel":
        return _GUMBEL._replace(means=_GUMBEL.means + mean)
    # Weights of 0.8 and 0.2 have a variance of 0.16 and a third moment of 0.096, and add next to no kurtosis.
    apart = spread * np.cbrt(choice.at.skewness[visits].clip(-1, 1) / 0.096)
    return Mixture(
        np.array([[0.8], [0.2]]), mean + np.outer([-0.2, 0.8], apart), (spread**2 - 0.16 * apart**2)[None]
    )
