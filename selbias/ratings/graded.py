"""Ratings in grades: an ordered probit with an effect for each item, and a taste that is known in law.

A user's latent value is Q_item + β θ + γ x + ε, with ε normal, and the grade is the interval between
two cut points c in which it falls. The choice gives θ a law, held here as a mixture of normals:

    P(grade ≤ y) = Σ weight · Φ((c_y − Q − β mean − γ x) / √(σ² + β² variance))

The unit makes β θ + ε, given a typical choice, of variance 1. That fixes σ², and leaves β no say in the scale.

If some choices are unrated, silence is one more outcome. Grade y is then reported with the chance expit(ρ_y),
and u_item shifts the log-odds of any rating against none.

Each item's level among its raters, Q + β mean θ + γ mean x, has a normal prior whose spread is estimated, and so
has u. That keeps an item finite whose ratings are all at one end. A prior on Q itself would flatten β, since poor
items are chosen only for strong tastes (Mundlak, 1978).

The fit is by Fisher scoring. Items meet only in the few shared parameters ψ = (β, γ, c, ρ), so a step costs one
pass over the rows, however many items there are.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from selbias.checks import Check, chi2_tail, has_power, judge
from selbias.linalg import diagonals
from selbias.parallel import THREADS, in_parallel
from selbias.ratings.response_curve import response_basis

# Standard deviations. Those of the level and u count for two items beside the log's own, so few items shrink little.
_FIRST_SPREADS, _SLOPE_PRIOR = np.array([2.0, 0.2]), 10.0
_MOST_STEPS, _SPREAD_STEPS = 100, 15
_SIGNS = np.array([[1, 1], [-1, -1], [1, -1], [-1, 1]])
_NUMBERS_AT_ONCE = 300_000


class Mixture(NamedTuple):
    """The law of θ: arrays by component and row."""

    weights: np.ndarray
    means: np.ndarray
    variances: np.ndarray


@dataclass(frozen=True)
class Outcomes:
    """Rows in order of item. `grade` counts from 0, and one past the top grade stands for unrated."""

    item: np.ndarray
    grade: np.ndarray
    count: np.ndarray
    tastes: Mixture
    surprise: np.ndarray
    """x, which the score knows of the user."""
    blur: np.ndarray | None = None
    """What each row adds to its item's own parameters."""

    def __getitem__(self, rows: slice | np.ndarray) -> "Outcomes":
        tastes = Mixture(*(part if part.shape[1] == 1 else part[:, rows] for part in self.tastes))
        return Outcomes(
            self.item[rows],
            self.grade[rows],
            self.count[rows],
            tastes,
            self.surprise[rows],
            None if self.blur is None else self.blur[rows],
        )

    def typical(self) -> dict[str, Any]:
        (weights, means, variances), item, count = self.tastes, self.item, self.count
        mean = (weights * means).sum(axis=0)
        centres = np.array([np.bincount(item, count * own) for own in (mean, self.surprise)]) / np.bincount(
            item, count
        )
        variance = np.average((weights * (variances + (means - mean) ** 2)).sum(axis=0), weights=count)
        return {"outcomes": self, "centres": centres, "taste_variance": max(float(variance), 1e-9)}


class _Totals(NamedTuple):
    log_likelihood: float
    own: np.ndarray
    """By item and own parameter: the information with the own and the shared parameters, and last the score."""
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


class Misfit(NamedTuple):
    scatter: float
    """A factor on the variances."""
    share: float
    """Cohen's w, which is taken as the share of every correction that is in doubt."""
    check: Check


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
        response = response_basis(len(self.grades))[1] if self.has_response else []
        return self.spreads**-2, np.concatenate(
            [[_SLOPE_PRIOR**-2] * 2, np.zeros(len(self.grades) - 1), response]
        )

    @cached_property
    def totals(self) -> _Totals:
        (items, size), width = self.own.shape, len(self.shared)
        log_likelihood, own, shared = (
            0.0,
            np.zeros((items, size, size + width + 1)),
            np.zeros((width, width + 1)),
        )
        for some, part in in_parallel(self._sum, self._parts(), THREADS):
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

    def estimated_spreads(self) -> np.ndarray:
        """By Fellner and Schall's update: the effects' sum of squares over their effective number.

        It is slow to settle, so it is repeated on the likelihood's quadratic, which takes no pass over the rows.
        """
        size, spreads = self.own.shape[1], self.spreads
        information = self.totals.own[..., :size]
        evidence = self.totals.own[..., -1:] + information @ self.own[..., None]
        for _ in range(_SPREAD_STEPS):
            covariance = np.linalg.inv(information + np.diag(spreads**-2))
            squares = ((covariance @ evidence)[..., 0] ** 2).sum(axis=0) + 2 * _FIRST_SPREADS[:size] ** 2
            spreads = np.sqrt(squares / ((1 - diagonals(covariance) / spreads**2).sum(axis=0) + 2))
        return spreads

    def with_spreads(self, spreads: np.ndarray) -> "GradedFit":
        """At their best values, the item effects would let ρ make them look small. So their doubt is spread
        over each item's rows, which averages the likelihood over it at no cost (a variational fit).
        """
        fit = replace(self, spreads=spreads)
        fit.totals = self.totals
        if not self.has_response:
            return fit
        item, sizes = self.outcomes.item, np.bincount(self.outcomes.item)
        place = np.arange(len(item)) - (sizes.cumsum() - sizes)[item]
        signs = _SIGNS[place % 4] * (place < sizes[item] // 2 * 2)[:, None]
        blur = (np.linalg.cholesky(fit.own_covariance)[item] @ signs[..., None])[..., 0]
        return replace(fit, outcomes=replace(self.outcomes, blur=blur))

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
        return Expected(
            self.grades @ chances, by_quality, by_quality**2 * self.own_covariance[:, 0, 0], loadings
        )

    def influence(self, expected: Expected) -> RowInfluence:
        parts = in_parallel(partial(self._influence, expected), self._parts(), THREADS)
        return RowInfluence(*map(np.concatenate, zip(*parts, strict=True)))

    def misfit(self) -> Misfit:
        """Pearson's test of each item's grades."""
        seen, fitted = np.zeros((2, len(self.own), len(self.grades) + self.has_response))
        for rows in self._parts():
            firsts = _firsts(rows.item)
            fitted[rows.item[firsts]] += np.add.reduceat(
                rows.count * self._chances(rows)[0], firsts, axis=1
            ).T
            np.add.at(seen, (rows.item, rows.grade), rows.count)
        # An item's rare outcomes count as one.
        is_common = fitted >= 5
        seen, fitted = (
            np.column_stack([part * is_common, (part * ~is_common).sum(axis=1)]) for part in (seen, fitted)
        )
        counted = fitted >= 1
        counted &= counted.sum(axis=1, keepdims=True) > 2
        fitted_own = self.own.shape[1] - diagonals(self.own_covariance) @ self.priors[0]
        dof = (
            counted.sum()
            - (1 + fitted_own) @ counted.any(axis=1)
            - (len(self.grades) - 2) * (1 + self.has_response)
        )
        statistic = ((seen - fitted)[counted] ** 2 / fitted[counted]).sum()
        scatter = statistic / max(dof, 1)
        check = judge(
            "grades fit",
            scatter,
            chi2_tail(statistic, dof),
            scatter > 1.2,
            "Each item's mix of grades is as one set of cut points predicts.",
            f"Items' mixes of grades stray {scatter:.1f} times as far as chance from one set of cut points, as "
            "when some items divide opinion. That is not corrected, and the intervals are widened for it.",
            powered=has_power(0.01 * seen.sum(), dof),
        )
        if check.status not in ("warn", "fail"):
            return Misfit(1.0, 0.0, check)
        return Misfit(
            scatter, np.sqrt((statistic - dof) / seen[counted].sum()), check._replace(status="warn")
        )

    def _parts(self) -> Iterator[Outcomes]:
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

    def _chances(self, rows: Outcomes) -> tuple[np.ndarray, np.ndarray]:
        """By outcome and row, with their derivatives in the item's own parameters and then the shared ones."""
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
        """Each row's chance; the derivatives of its log; and J, by parameter and outcome, with information J J′."""
        chances, slopes = self._chances(rows)
        chances, positions = chances.clip(1e-14), np.arange(len(rows.item))
        seen = chances[rows.grade, positions]
        scores = slopes[:, rows.grade, positions] / seen
        slopes *= np.sqrt(rows.count / chances)
        return seen, scores, slopes

    def _sum(self, rows: Outcomes) -> tuple[np.ndarray, _Totals]:
        (seen, scores, roots), size, firsts = self._scores(rows), self.own.shape[1], _firsts(rows.item)
        scores *= rows.count
        by_row = np.hstack([np.einsum("acn,bcn->abn", roots[:size], roots), scores[:size, None]])
        flat = roots[size:].reshape(len(self.shared), -1)
        shared = np.column_stack([flat @ flat.T, scores[size:].sum(axis=1)])
        own = np.add.reduceat(by_row, firsts, axis=2).transpose(2, 0, 1)
        return rows.item[firsts], _Totals(float((rows.count * np.log(seen)).sum()), own, shared)

    def _influence(self, expected: Expected, rows: Outcomes) -> RowInfluence:
        (_, scores, roots), size = self._scores(rows), self.own.shape[1]
        # A shift in the latent value looks like one in Q, and so moves the scores by their information with it.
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


def fit_graded(
    outcomes: Outcomes, grades: np.ndarray, near: GradedFit | None = None, tolerance: float = 1e-2
) -> GradedFit:
    """`near` is a fit to like outcomes, to start from."""
    fit = _start(outcomes, grades) if near is None else _start_near(outcomes, near)
    for step in range(_MOST_STEPS):
        is_settled = near is not None or step > 10
        if not is_settled and (step >= 2 or fit.has_response):
            spreads = fit.estimated_spreads()
            if not (is_settled := bool(np.abs(np.log(spreads / fit.spreads)).max() < 0.05) and step >= 2):
                fit = fit.with_spreads(spreads)
        own_scores = fit.totals.own[..., -1] - fit.priors[0] * fit.own
        shared_scores = fit.totals.shared[:, -1] - fit.priors[1] * fit.shared
        own, shared = fit.solve(own_scores, shared_scores)
        gain = (own * own_scores).sum() + shared @ shared_scores
        if is_settled and gain < tolerance * max(len(own) / 100, 1):
            fit.converged = True
            break
        for length in 0.5 ** np.arange(12):
            trial = replace(fit, own=fit.own + length * own, shared=fit.shared + length * shared)
            if (np.diff(trial.shared[2 : len(grades) + 1]) > 0).all() and trial.objective > fit.objective:
                fit = trial
                break
        else:
            fit.converged = bool(gain < 1)
            break
    return fit


def _start(outcomes: Outcomes, grades: np.ndarray) -> GradedFit:
    """From the grades' normal scores, with a middling effect of taste."""
    item, grade, count = outcomes.item, outcomes.grade, outcomes.count
    typical = outcomes.typical()
    *counts, unrated = np.bincount(grade, count, len(grades) + 1)
    below = np.cumsum(counts) / sum(counts)
    scores, rated = (
        np.append(special.ndtri(below - np.divide(counts, 2 * sum(counts))), 0),
        grade < len(grades),
    )
    quality = np.bincount(item, count * scores[grade]) / (np.bincount(item, count * rated) + 1)
    shared = np.concatenate(
        [
            [min(1, typical["taste_variance"] ** -0.5), 0],
            special.ndtri(below[:-1]) * np.hypot(1, quality.std()),
        ]
    )
    own = quality[:, None]
    if unrated:
        own = np.column_stack([quality, 0 * quality])
        shared = np.append(shared, np.log(sum(counts) / unrated) * np.eye(len(grades))[0])
    return GradedFit(**typical, grades=grades, own=own, shared=shared, spreads=_FIRST_SPREADS[: own.shape[1]])


def _start_near(outcomes: Outcomes, near: GradedFit) -> GradedFit:
    outcomes = replace(outcomes, blur=near.outcomes.blur)
    fit = replace(near, **outcomes.typical(), shared=near.shared.copy(), converged=False)
    fit.shared[0] *= np.sqrt(near.taste_variance / fit.taste_variance)
    return fit


def _firsts(item: np.ndarray) -> np.ndarray:
    return np.flatnonzero(np.diff(item, prepend=-1))
