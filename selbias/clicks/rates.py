"""Each item's click rate if shown first, with errors that are clustered by user or visit."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from selbias.clicks.model import ClickFit
from selbias.compiled import compiled
from selbias.intervals import weighted_effects
from selbias.logs.impressions import Impressions
from selbias.logs.visits import grouped

# An item's own rows say how alike a user's clicks are once they hold about this many clicks.
_CLICKS_IN_DOUBT = 30


class Rates(NamedTuple):
    """An estimate's error is its own, plus `loadings` times that of the fit's shared parameters."""

    values: np.ndarray
    rows: np.ndarray
    """How many impressions at the top would give its own error."""
    loadings: np.ndarray
    bias_variances: np.ndarray
    """The own part, for the plain click rate less the estimate."""


def shared_covariance(fit: ClickFit, by_position: np.ndarray, by_item: np.ndarray) -> np.ndarray:
    """Of the knots and the prior's mean, from the rows' `ClickFit.residuals`."""
    meat, log = np.zeros(fit.bread.shape), fit.log
    bases = *fit.by_position, *fit.by_score, fit.position_knots
    _add_clusters(*grouped(log.cluster), log.item, log.place, *bases, by_position, by_item, fit.pull, meat)
    # What the prior holds still, the rows cannot show to vary.
    held = np.hstack([np.zeros((len(fit.pull), len(fit.knots))), fit.traits]) + fit.pull
    clusters = log.clusters
    return (
        fit.bread
        @ (meat * clusters / max(clusters - 1, 1) + held.T @ held / fit.spread**2 + fit.roughness)
        @ fit.bread
    )


def modelled(fit: ClickFit, by_item: np.ndarray) -> Rates:
    """The mean of the logistic over the item's rows, less the prior's pull, which one Newton step undoes."""
    log, sums = fit.log, fit.sums
    shown, information = np.bincount(log.item), sums.information[:, 0].clip(1e-12)
    shrunk, slopes = sums.rates / shown, sums.slopes / shown[:, None]
    step = slopes[:, 0] / information
    loadings = np.pad(
        slopes[:, 1:] - step[:, None] * sums.information[:, 1:], [(0, 0), (0, fit.traits.shape[1])]
    )
    naive = np.bincount(log.item, log.clicked) / shown
    gaps = step[log.item] * by_item - (log.clicked - naive[log.item]) / shown[log.item]
    rows = shrunk * (1 - shrunk) / (step**2 * information * _crowding(log, by_item))
    return Rates((shrunk + step * sums.scores).clip(0, 1), rows, loadings, np.bincount(log.item, gaps**2))


def reweighted(log: Impressions, fit: ClickFit) -> Rates:
    """The mean of click / examination, which holds whatever the ranker knew. `fit` gives only the curve."""
    to_curve, shown = fit.to_curve, np.bincount(log.item)
    weights = np.exp(-to_curve @ fit.knots)[log.place]
    counted = log.clicked * weights
    means = np.bincount(log.item, counted) / shown
    values, residuals = means.clip(0, 1), counted - means[log.item]
    # The variance if the item were as good a match at every position.
    least = 0.25 / (shown + 1)
    rates = values.clip(least, 1 - least)
    rows = shown * (1 - rates) / (np.bincount(log.item, weights).clip(shown) / shown - rates)
    spread = rates * (1 - rates)
    effects = np.bincount(log.item, residuals**2) / shown**2 * rows / spread
    rows /= weighted_effects(effects, values, rows) * _crowding(log, residuals)
    by_place = sparse.csr_array((counted, (log.item, log.place)), (len(shown), len(to_curve)))
    loadings = np.pad(-(by_place @ to_curve) / shown[:, None], [(0, 0), (0, fit.traits.shape[1])])
    gaps = counted - log.clicked
    return Rates(
        values,
        rows,
        loadings,
        np.bincount(log.item, gaps**2) / shown**2 - (np.bincount(log.item, gaps) / shown) ** 2 / shown,
    )


def _crowding(log: Impressions, residuals: np.ndarray) -> np.ndarray | float:
    """How many times the rows' own variance that of each item's clusters is. Thin items take all items'."""
    if log.cluster is log.visit:
        return 1.0
    sums, count = sparse.csr_array((residuals, (log.cluster, log.item))), len(log.items)
    squares = np.bincount(log.item, residuals**2, count)
    together = np.bincount(sums.indices, sums.data**2, count)
    clicks, ratios = np.bincount(log.item, log.clicked, count), together / squares.clip(1e-300)
    typical = np.average(ratios, weights=clicks.clip(max=_CLICKS_IN_DOUBT))
    return ((clicks * ratios + _CLICKS_IN_DOUBT * typical) / (clicks + _CLICKS_IN_DOUBT)).clip(1)


@compiled(fastmath=True)
def _add_clusters(
    order: np.ndarray,
    starts: np.ndarray,
    item: np.ndarray,
    place: np.ndarray,
    position_below: np.ndarray,
    position_share: np.ndarray,
    score_below: np.ndarray,
    score_share: np.ndarray,
    offset: int,
    by_position: np.ndarray,
    by_item: np.ndarray,
    pull: np.ndarray,
    meat: np.ndarray,
) -> None:
    """Each cluster's scores for the shared parameters, less what its items' effects take up."""
    total = np.zeros(len(meat))
    for cluster in range(len(starts) - 1):
        total.fill(0.0)
        for row in order[starts[cluster] : starts[cluster + 1]]:
            knot, share = position_below[place[row]], position_share[place[row]]
            total[knot] += by_position[row] * (1 - share)
            total[knot + 1] += by_position[row] * share
            total[offset + score_below[row]] += by_item[row] * (1 - score_share[row])
            total[offset + score_below[row] + 1] += by_item[row] * score_share[row]
            for i in range(len(total)):
                total[i] -= by_item[row] * pull[np.uintp(item[row]), i]
        for i in range(len(total)):
            for j in range(len(total)):
                meat[i, j] += total[i] * total[j]
