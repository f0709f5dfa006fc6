"""Like-or-not tastes with a p for each item, from slates.

A choice at rank r has probability p_r ∏_{j<r} (1 − p_j). At rank 1 add ∏_j (1 − p_j) over the items
within reach, for the user who likes none. Whether a top choice was liked is the one thing unseen, so
EM applies. Newton steps finish the job, since EM crawls when the order seldom changes.
"""

from dataclasses import dataclass

import numpy as np
from scipy import linalg, sparse, special

from selbias.ratings.bernoulli.reach import Visits

# Half a like at the common rate keeps an item that nobody chose away from p = 0.
_PRIOR_LIKES = 0.5
_MOST_STEPS = 200


@dataclass(frozen=True)
class ItemLaw:
    likes: np.ndarray
    dislikes: np.ndarray
    top_item: np.ndarray
    within_reach: sparse.csr_array
    """A row for each top choice, marking the items that were within reach."""
    common_p: float

    @classmethod
    def of(cls, visits: Visits, common_p: float) -> "ItemLaw":
        slates, rank, items = visits.slates, visits.slot_rank, len(visits.slates.items)
        sure_picks = slates.chosen[(visits.tied > 0) & ~visits.at_top]
        likes = np.bincount(slates.item[sure_picks], minlength=items)
        dislikes = np.bincount(slates.item[rank < slates.by_slot(visits.ahead)], minlength=items)
        reach = visits.reach * visits.at_top
        columns = slates.item[rank < slates.by_slot(reach)]
        rows = np.append(0, np.cumsum(reach[visits.at_top]))
        within_reach = sparse.csr_array((np.ones(len(columns)), columns, rows), shape=(len(rows) - 1, items))
        return cls(likes, dislikes, slates.item[slates.chosen[visits.at_top]], within_reach, common_p)

    def liked(self, p: np.ndarray) -> np.ndarray:
        """The chance that each top choice was liked."""
        return p[self.top_item] / self._chance_of_top(p)

    def log_likelihood(self, p: np.ndarray) -> float:
        return self.likes @ np.log(p) + self.dislikes @ np.log1p(-p) + np.log(self._chance_of_top(p)).sum()

    def by_em(self, steps: int) -> np.ndarray:
        p = np.full(len(self.likes), self.common_p)
        for _ in range(steps):
            likes, trials = self._completed(p)
            p = (likes + _PRIOR_LIKES) / (trials + _PRIOR_LIKES / self.common_p)
        return p

    def fit(self) -> tuple[np.ndarray, bool]:
        """Each item's p, and whether the fit converged."""
        from scipy.optimize import minimize

        prior_trials = _PRIOR_LIKES / self.common_p

        def loss(logit: np.ndarray) -> tuple[float, np.ndarray]:
            p = special.expit(logit.clip(-30, 30))
            likes, trials = self._completed(p)
            prior = (_PRIOR_LIKES * np.log(p) + (prior_trials - _PRIOR_LIKES) * np.log1p(-p)).sum()
            return -self.log_likelihood(p) - prior, (trials + prior_trials) * p - likes - _PRIOR_LIKES

        def curvature(logit: np.ndarray) -> np.ndarray:
            p = special.expit(logit.clip(-30, 30))
            return self._information(p) + np.diag(prior_trials * p * (1 - p))

        start, options = special.logit(self.by_em(20)), {"maxiter": _MOST_STEPS}
        found = minimize(loss, start, jac=True, hess=curvature, method="trust-exact", options=options)
        # On a long log, rounding ends the search before the optimiser's own tolerance is met.
        gain = found.jac**2 @ (1 / np.abs(found.hess.diagonal()))
        return special.expit(found.x), bool(gain < 1e-3)

    def errors(self, p: np.ndarray, averages: sparse.csr_array) -> tuple[np.ndarray, np.ndarray]:
        """p's errors, and a root of ``averages @ liked(p)``'s covariance. Infinite if unidentified."""
        try:
            root = linalg.cholesky(self._information(p) + 1e-6 * np.eye(len(p)), lower=True)
        except linalg.LinAlgError:
            return np.full(len(p), np.inf), np.full((averages.shape[0], 1), np.inf)
        whiten = linalg.solve_triangular(root, np.eye(len(p)), lower=True)
        liked = self.liked(p)
        gradients = averages @ sparse.diags_array(liked * (1 - liked)) @ self._log_odds_gradient(p)
        return p * (1 - p) * np.linalg.norm(whiten, axis=0), gradients @ whiten.T

    def _chance_of_top(self, p: np.ndarray) -> np.ndarray:
        return p[self.top_item] + np.exp(self.within_reach @ np.log1p(-p))

    def _completed(self, p: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Expected likes and trials by item."""
        liked = self.liked(p)
        likes = self.likes + np.bincount(self.top_item, liked, len(p))
        return likes, likes + self.dislikes + (1 - liked) @ self.within_reach

    def _log_odds_gradient(self, p: np.ndarray) -> sparse.csr_array:
        """How the log odds that a top choice was liked move with each logit of p."""
        rows = np.arange(len(self.top_item))
        own = sparse.csr_array((1 - p[self.top_item], (rows, self.top_item)), shape=self.within_reach.shape)
        return own + self.within_reach @ sparse.diags_array(p)

    def _information(self, p: np.ndarray) -> np.ndarray:
        """Louis's formula: the complete information less that lost with the unseen likes."""
        liked, gradient = self.liked(p), self._log_odds_gradient(p)
        lost = gradient.T @ sparse.diags_array(liked * (1 - liked)) @ gradient
        return np.diag(self._completed(p)[1] * p * (1 - p)) - lost.toarray()
