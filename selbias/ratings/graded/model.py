"""Ratings in grades: an ordered probit with an effect for each item, and a taste that is known in law.

A user's latent value is Q_item + β θ + γ x + ε, with ε normal, and the grade is the interval between
two cut points c in which it falls. The choice gives θ a law, held here as a mixture of normals:

    P(grade ≤ y) = Σ weight · Φ((c_y − Q − β mean − γ x) / √(σ² + β² variance))

The unit makes β θ + ε, given a typical choice, of variance 1. That fixes σ², and keeps β off the scale.

If some choices are unrated, silence is one more outcome. Grade y is then reported with the chance expit(ρ_y),
and u_item shifts the log-odds of any rating against none.

Each item's level among its raters, Q + β mean θ + γ mean x, has a normal prior whose spread is estimated, and
so has u. That keeps an item finite whose ratings are all at one end. A prior on Q itself would flatten β,
since poor items are chosen only for strong tastes (Mundlak, 1978).

The fit is by Fisher scoring. Items meet only in the few shared parameters ψ = (β, γ, c, ρ), so a step costs
one pass over the rows, however many items there are.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from scipy import special

from selbias.parallel import THREADS, in_parallel
from selbias.ratings.graded.outcomes import Mixture, Outcomes, firsts_of
from selbias.ratings.response_curve import response_basis

_SLOPE_PRIOR = 10.0
_NUMBERS_AT_ONCE = 300_000


class _Totals(NamedTuple):
    log_likelihood: float
    own: np.ndarray
    """By item and own parameter: the information with every parameter, and last the score."""
    shared: np.ndarray
    """The same for the shared parameters, among themselves."""


class RowInfluence(NamedTuple):
    """How each row moves its item's estimate and ψ, and how a shift in the row's latent value would."""

    own: np.ndarray
    shared: np.ndarray
    own_by_shift: np.ndarray
    slopes_by_shift: np.ndarray
    shift_score: np.ndarray
    shift_information: np.ndarray


class Expected(NamedTuple):
    """Each item's expected grade. Its error is an own part, plus `loadings` times the error of ψ."""

    values: np.ndarray
    slopes: np.ndarray
    """In Q."""
    own_variances: np.ndarray
    loadings: np.ndarray


@dataclass
class GradedFit:
    outcomes: Outcomes
    grades: np.ndarray
    centres: np.ndarray
    """Each item's mean θ, and its mean x."""
    taste_variance: float
    """That of θ given a choice, on average."""
    own: np.ndarray
    """Each item's level and, if some choices are unrated, its u."""
    shared: np.ndarray
    spreads: np.ndarray
    """The priors' standard deviations for `own`."""
    converged: bool = False

    @property
    def has_response(self) -> bool:
        return self.own.shape[1] == 2

    @property
    def slopes(self) -> tuple[float, float]:
        """β and γ. `shared` holds β / σ, which has no bound."""
        return self.shared[0] / np.sqrt(1 + self.shared[0] ** 2 * self.taste_variance), self.shared[1]

    @property
    def response_rates(self) -> np.ndarray:
        """For a typical item."""
        return special.expit(response_basis(len(self.grades))[0] @ self.shared[-len(self.grades) :])

    @cached_property
    def priors(self) -> tuple[np.ndarray, np.ndarray]:
        """The precisions of an item's own parameters, and of the shared ones."""
        response = response_basis(len(self.grades))[1] if self.has_response else np.empty(0)
        return self.spreads**-2, np.concatenate(
            [[_SLOPE_PRIOR**-2] * 2, np.zeros(len(self.grades) - 1), response]
        )

    @cached_property
    def totals(self) -> _Totals:
        (items, size), width = self.own.shape, len(self.shared)
        log_likelihood = 0.0
        own = np.zeros((items, size, size + width + 1))
        shared = np.zeros((width, width + 1))
        for some, part in in_parallel(self._sum, self.parts(), THREADS):
            log_likelihood, shared = log_likelihood + part.log_likelihood, shared + part.shared
            own[some] += part.own
        return _Totals(log_likelihood, own, shared)

    @property
    def objective(self) -> float:
        own, shared = self.priors
        return self.totals.log_likelihood - ((self.own**2 @ own).sum() + self.shared**2 @ shared) / 2

    @cached_property
    def own_covariance(self) -> np.ndarray:
        """If ψ were known."""
        return np.linalg.inv(self.totals.own[..., : self.own.shape[1]] + np.diag(self.priors[0]))

    @cached_property
    def pull(self) -> np.ndarray:
        """How far each item's own parameters fall as ψ rises."""
        return self.own_covariance @ self.totals.own[..., self.own.shape[1] : -1]

    @cached_property
    def shared_covariance(self) -> np.ndarray:
        taken = np.tensordot(self.totals.own[..., self.own.shape[1] : -1], self.pull, ([0, 1], [0, 1]))
        return np.linalg.inv(self.totals.shared[:, :-1] + np.diag(self.priors[1] + 1e-9) - taken)

    def solve(self, own_scores: np.ndarray, shared_scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The change in the parameters that these scores call for."""
        shared = self.shared_covariance @ (shared_scores - np.tensordot(own_scores, self.pull))
        return (self.own_covariance @ own_scores[..., None])[..., 0] - self.pull @ shared, shared

    def expected(self, tastes: Mixture) -> Expected:
        """Among users with these tastes, who all rate."""
        chances, slopes = self._grade_chances(slice(None), self.own[:, 0], tastes, np.zeros(1))
        by_quality, *by_shared = self.grades @ slopes
        loadings = -by_quality[:, None] * self.pull[:, 0]
        loadings[:, : len(by_shared)] += np.transpose(by_shared)
        # Ratings that all agree leave room for one that would not have.
        least = np.diff(self.grades).min() / np.bincount(self.outcomes.item, self.outcomes.count).clip(4)
        variances = np.maximum(by_quality**2 * self.own_covariance[:, 0, 0], least**2)
        return Expected(self.grades @ chances, by_quality, variances, loadings)

    def influence(self, expected: Expected) -> RowInfluence:
        parts = in_parallel(partial(self._influence, expected), self.parts(), THREADS)
        return RowInfluence(*map(np.concatenate, zip(*parts, strict=True)))

    def parts(self) -> Iterator[Outcomes]:
        size = max(_NUMBERS_AT_ONCE // (len(self.shared) * len(self.grades)), 1000)
        return (self.outcomes[start : start + size] for start in range(0, len(self.outcomes.item), size))

    def _grade_chances(
        self, item: np.ndarray | slice, quality: np.ndarray, tastes: Mixture, x: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """By grade and row, with their derivatives in Q, β, γ and the cut points."""
        (slope, by_score), count = self.slopes, len(self.grades) - 1
        weights, means, variances = (part[:, None] for part in tastes)
        means, x = means - self.centres[0, item], x - self.centres[1, item]
        spread = np.sqrt(1 + slope**2 * (variances - self.taste_variance))
        widening = slope * (variances - self.taste_variance) / spread
        z = (self.shared[2 : 2 + count, None] - (quality + slope * means + by_score * x)) / spread
        densities = np.exp(z * z * -0.5) * (weights / spread / np.sqrt(2 * np.pi))
        # First P(grade ≤ y) and its derivatives, from below the lowest grade to the highest.
        below, density = np.zeros((4 + count, count + 2, len(quality))), densities.sum(axis=0)
        below[0, 1:-1], below[0, -1] = (weights * special.ndtr(z)).sum(axis=0), 1
        below[1, 1:-1], below[3, 1:-1] = -density, -density * x
        below[2, 1:-1] = -(densities * (means + z * widening)).sum(axis=0)
        below[2] *= (1 + self.shared[0] ** 2 * self.taste_variance) ** -1.5
        below[4 + np.arange(count), 1 + np.arange(count)] = density
        changes = np.diff(below, axis=1)
        return changes[0], changes[1:]

    def chances(self, rows: Outcomes) -> tuple[np.ndarray, np.ndarray]:
        """By outcome and row, with their derivatives in the own parameters and then the shared ones."""
        own = self.own[rows.item] + (0 if rows.blur is None else rows.blur)
        chances, slopes = self._grade_chances(rows.item, own[:, 0], rows.tastes, rows.surprise)
        if not self.has_response:
            return chances, slopes
        basis = response_basis(len(self.grades))[0]
        rates = self.response_rates[:, None]
        slopes = np.concatenate([slopes * rates, basis.T[..., None] * (chances * rates * (1 - rates))])
        chances, eagerness = chances * rates, np.exp(own[:, 1])
        rated = chances.sum(axis=0)
        # With the odds of a rating times e^u, the chances of the grades are these times e^u / total.
        total, by_rated = 1 + rated * (eagerness - 1), slopes.sum(axis=1, keepdims=True)
        chances, slopes = chances * (eagerness / total), slopes * (eagerness / total)
        slopes -= chances * (by_rated * ((eagerness - 1) / total))
        unrated = (1 - rated) / total
        slopes = np.concatenate([slopes[:1], (chances * unrated)[None], slopes[1:]])
        return np.vstack([chances, unrated]), np.hstack([slopes, -slopes.sum(axis=1, keepdims=True)])

    def _scores(self, rows: Outcomes) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each row's chance, its scores, and J by parameter and outcome, where J J′ is the information."""
        chances, slopes = self.chances(rows)
        chances, positions = chances.clip(1e-14), np.arange(len(rows.item))
        seen = chances[rows.grade, positions]
        scores = slopes[:, rows.grade, positions] / seen
        slopes *= np.sqrt(rows.count / chances)
        return seen, scores, slopes

    def _sum(self, rows: Outcomes) -> tuple[np.ndarray, _Totals]:
        (seen, scores, roots), size, firsts = self._scores(rows), self.own.shape[1], firsts_of(rows.item)
        scores *= rows.count
        by_row = np.hstack([np.einsum("acn,bcn->abn", roots[:size], roots), scores[:size, None]])
        flat = roots[size:].reshape(len(self.shared), -1)
        shared = np.column_stack([flat @ flat.T, scores[size:].sum(axis=1)])
        own = np.add.reduceat(by_row, firsts, axis=2).transpose(2, 0, 1)
        return rows.item[firsts], _Totals(float((rows.count * np.log(seen)).sum()), own, shared)

    def _influence(self, expected: Expected, rows: Outcomes) -> RowInfluence:
        (_, scores, roots), size = self._scores(rows), self.own.shape[1]
        # A shift in the latent value looks like one in Q, so the scores move by their information with Q.
        by_shift, pull = -np.einsum("cn,bcn->bn", roots[0], roots), self.pull[rows.item]
        to_estimate = (expected.slopes[rows.item, None] * self.own_covariance[rows.item, 0]).T
        own, own_by_shift = ((to_estimate * part[:size]).sum(axis=0) for part in (scores, by_shift))
        shared, shared_by_shift = (
            (part[size:].T - np.einsum("an,nab->nb", part[:size], pull)) @ self.shared_covariance
            for part in (scores, by_shift)
        )
        return RowInfluence(
            own, shared, own_by_shift, shared_by_shift[:, :2].copy(), scores[0].copy(), -by_shift[0]
        )
