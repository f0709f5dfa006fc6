"""Sandwich errors from each user's, or visit's, influence on every item's estimate, through both steps.

An item's influence is its *own* part plus its loadings on a few parameters that all items share. The choice
step enters the own part through the item's constant alone: the fit makes expected picks match actual ones, so
that constant absorbs what rivals' errors do to the item's mean m.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from selbias.logs.slates import Slates
from selbias.ratings.choice.model import ChoiceFit
from selbias.ratings.means import Means
from selbias.results.shared_errors import SharedErrors

_ITEMS_WITH_COVARIANCE = 300


class Influence(NamedTuple):
    """Of the rating step, whose rows are some `visits`, each with the `item` that was chosen."""

    visits: np.ndarray
    item: np.ndarray
    own: np.ndarray
    shared: np.ndarray
    loadings: np.ndarray
    by_taste: np.ndarray
    """How the item's estimate moves with each row's m."""
    by_score: np.ndarray | float
    """How it moves with the item's mean score."""
    by_choice: list[np.ndarray]
    """The gradients of the first shared parameters in the choice coefficients."""
    priors: Sequence[tuple[np.ndarray, np.ndarray]] = ()
    """Further independent errors: their own parts, one for each item or none, and their shared parts."""


@dataclass(frozen=True)
class Errors:
    variances: np.ndarray
    dof: np.ndarray
    shared: SharedErrors
    bias_variances: np.ndarray
    converged: bool

    @property
    def level_error(self) -> float:
        return float(np.sqrt(max((self.variances + self.shared.sums()).sum(), 0)) / len(self.dof))


def sandwich(
    choice: ChoiceFit,
    slates: Slates,
    estimated: np.ndarray,
    surprise: np.ndarray,
    step: Influence,
    noise: Means,
) -> Errors:
    """`noise` is the least that the ratings' own noise can be. The bias's variance is what lies beyond it."""
    own, shared, clusters, converged = _by_cluster(choice, slates, estimated, surprise, step)
    count, scale = len(estimated), clusters / max(clusters - 1, 1)
    seen = np.bincount(step.item, step.own**2) + sum(part**2 for part, _ in step.priors if len(part))
    own_squares, with_own = np.bincount(own.indices, own.data**2, count), own.T @ shared
    products, unit = shared.T @ shared, np.eye(shared.shape[1])
    variances = scale * (
        own_squares + ((2 * with_own + step.loadings @ products) * step.loadings).sum(axis=1)
    )
    variances = (variances + (noise.variances - seen).clip(0)).clip(0)

    between = SharedErrors(
        np.hstack([with_own, step.loadings]), scale * np.block([[0 * unit, unit], [unit, products]])
    )
    if count <= _ITEMS_WITH_COVARIANCE:
        between += SharedErrors.dense(scale * (own.T @ own).toarray())
    else:
        # Two of many items share too few visits for that to count, except in the sum over all.
        sums = scale * (own.T @ own.sum(axis=1) - own_squares)
        between += SharedErrors.additive((sums - sums.sum() / (2 * count - 2)) / (count - 2))
    beyond_noise = (variances - noise.variances).clip(0)
    return Errors(
        variances, np.minimum(noise.widened(beyond_noise).dof, clusters - 1), between, beyond_noise, converged
    )


def _by_cluster(
    choice: ChoiceFit, slates: Slates, estimated: np.ndarray, surprise: np.ndarray, step: Influence
) -> tuple[sparse.csr_array, np.ndarray, int, bool]:
    """The own and the shared parts of every independent error; the clusters; and whether the solves ended."""
    alternatives, at, visits = choice.alternatives, choice.at, len(slates.chosen)
    cluster = np.arange(visits) if slates.user is None else slates.user
    membership = sparse.csr_array((np.ones(visits), (cluster, np.arange(visits))))

    # How far each item's estimate moves with the score of its own constant, and with its mean score.
    pull, by_score = np.zeros((2, len(slates.items)))
    own_gradient = np.bincount(
        step.item, step.by_taste * (at.taste_scale * alternatives.by_visit(at.v))[step.visits]
    )
    pull[estimated] = own_gradient / (choice.information + choice.ridge)[estimated]
    by_score[estimated] = step.by_score / np.bincount(slates.item)[estimated]
    slots = np.delete(at.gradient, alternatives.starts[1:] - 1) if alternatives.leaves else at.gradient.copy()
    slots *= pull[slates.item]
    slots += by_score[slates.item] * surprise
    slots[slates.chosen[step.visits]] += step.own
    by_slot = sparse.csr_array((slots, slates.item, slates.starts), shape=(visits, len(slates.items)))

    solutions, solved = zip(*map(choice.solve, step.by_choice), strict=True)
    shared, from_constants = np.zeros((visits, step.shared.shape[1])), np.zeros(step.loadings.shape)
    shared[step.visits] = step.shared
    for column, solution in enumerate(solutions):
        shared[:, column] += alternatives.by_visit(at.gradient * (alternatives.design @ solution))
        from_constants[:, column] = solution[estimated]

    # Shrinking the constants trades noise for a bias, which counts as one more independent error each.
    shrinkage = (
        choice.ridge[0] * np.sqrt(min(choice.constant_variance, 1 / choice.ridge[0])) * step.by_taste.any()
    )
    owns = [(membership @ by_slot)[:, estimated], sparse.diags_array(shrinkage * pull[estimated])]
    shares = [membership @ shared, shrinkage * from_constants]
    for own, part in step.priors:
        owns.append(sparse.diags_array(own) if len(own) else sparse.csr_array((len(part), len(estimated))))
        shares.append(part)
    return (
        sparse.vstack(owns, format="csr"),
        np.vstack(shares),
        membership.shape[0],
        choice.converged and all(solved),
    )
