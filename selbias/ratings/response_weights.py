"""The weights w = 1 / response rate that make each item's ratings add up to its buyers.

Item i has N_i rows, n_iy of them with grade y. If response depends on the grade alone, Σ w_y n_iy / N_i is 1
for every item, up to a wobble that has nothing to do with its quality. Items that differ in quality then pin
w down (a nonresponse instrument: Wang, Shao and Kim, 2014), by the moments

    Σ_i k_i Σ_rows z (w − 1 − κ log N_i) / N_i = 0,     w = 0 in an unrated row

z describes the item's *other* ratings, since a row's own grade would bring its noise with it. k is the
precision of an item's total, and κ takes up any part of the response that goes with popularity.
"""

from typing import NamedTuple

import numpy as np

from selbias.checks import Check, check_converged, chi2_tail, has_power, judge, note, two_sided
from selbias.linalg import whitening
from selbias.ratings.response_curve import response_basis

# In ratings: how far an item's description is pulled to that of all items.
_PULL = 10
# In items: what the assumed covariance of the moments is worth beside the observed one.
_ASSUMED = 20
_MOST_STEPS = 500
_FEWEST_ITEMS, _LEAST_SIGNAL = 8, 8.0
# Standard deviations of an item's response, as a share of what its grades predict.
_MOST_WOBBLE, _MOST_FROM_POPULARITY = 0.35, 0.1
_ADVICE = "Ask a random sample of buyers until they answer, or use NaiveMean and its caveat."


class Weights(NamedTuple):
    values: np.ndarray
    root: np.ndarray
    """L, where L L′ is the covariance of the `values`."""
    dof: float
    checks: list[Check]


def fit_weights(counts: np.ndarray, grades: np.ndarray) -> Weights:
    """`counts` are by item and grade, with the unrated rows last."""
    rows, (basis, priors) = counts.sum(axis=1), response_basis(len(grades))
    shares, popularity = counts / rows[:, None], np.log(rows) - np.log(rows).mean()
    priors, overall = np.append(priors, 1.0), counts.sum(axis=0) / rows.sum()
    instruments = _instruments(counts, grades, popularity) * shares[..., None]
    by_item = instruments.sum(axis=1)

    # The log-odds of rating on the basis, and last κ.
    theta, wobble = np.append(np.log(1 / overall[-1] - 1), np.zeros(len(grades))), 0.0
    for iteration in range(_MOST_STEPS):
        odds_against, level = np.exp(-basis @ theta[:-1]), 1 + theta[-1] * popularity
        weights = np.append(1 + odds_against, 0)
        residuals, noise = shares @ weights - level, overall @ (weights - overall @ weights) ** 2 / rows
        own_noise = (shares @ weights**2 - (shares @ weights) ** 2) / (rows - 1).clip(1)
        excess = np.where(rows > 1, residuals**2 - own_noise, 0)
        wobble = max(np.average(excess, weights=(wobble + noise) ** -2.0), 0)
        precision = 1 / (wobble + noise)

        scaling = whitening(by_item.T @ (precision[:, None] * by_item))
        moments = (weights @ instruments - level[:, None] * by_item) * precision[:, None] @ scaling
        by_weight = -odds_against[:, None] * basis
        slopes = scaling.T @ np.column_stack(
            [
                np.tensordot(precision, instruments[:, :-1], 1).T @ by_weight,
                -(precision * popularity) @ by_item,
            ]
        )
        inverse = np.linalg.inv(slopes.T @ slopes + np.diag(priors))
        gradient = slopes.T @ moments.sum(axis=0) + priors * theta
        step = -inverse @ gradient
        if converged := -step @ gradient < 1e-8:
            break
        # With few items the precisions move with w, and full steps can circle.
        theta += step / max(1 + iteration / 10, 2 * np.abs(step).max())

    dof = max(len(rows) - 4, 1)
    meat = (len(rows) * moments.T @ moments + _ASSUMED * np.eye(len(scaling))) / (dof + _ASSUMED)
    covariance = inverse @ (slopes.T @ meat @ slopes + np.diag(priors)) @ inverse
    checks = [
        _check_identified(counts[:, :-1], grades),
        _check_wobble(np.sqrt(wobble), residuals**2 / (noise + _MOST_WOBBLE**2), noise),
        _check_popularity(theta[-1] * popularity.std(), np.sqrt(covariance[-1, -1]) * popularity.std()),
        *check_converged(converged, "The fit of who rates", _ADVICE),
    ]
    return Weights(weights[:-1], by_weight @ np.linalg.cholesky(covariance)[:-1, :-1], dof, checks)


def _instruments(counts: np.ndarray, grades: np.ndarray, popularity: np.ndarray) -> np.ndarray:
    """By item and a row's outcome: 1, popularity, and the other ratings' mean, its square and spread."""
    overall = counts[:, :-1].sum(axis=0)
    scores = grades - np.average(grades, weights=overall)
    scores /= np.sqrt(np.average(scores**2, weights=overall))

    def of_others(values: np.ndarray) -> np.ndarray:
        own, is_rated = np.append(values, 0), np.append(np.ones(len(values)), 0)
        return ((counts @ own)[:, None] - own) / ((counts @ is_rated)[:, None] - is_rated + _PULL)

    mean = of_others(scores)
    return np.stack(
        np.broadcast_arrays(1.0, popularity[:, None], mean, mean**2, of_others(scores**2 - 1)), axis=-1
    )


def _check_identified(counts: np.ndarray, grades: np.ndarray) -> Check:
    """By how many of its standard errors the spread between items' means exceeds chance."""
    counts = counts[counts.sum(axis=1) > 0]
    sizes, means = counts.sum(axis=1), counts @ grades / counts.sum(axis=1)
    within = (counts * (grades - means[:, None]) ** 2).sum() / max(sizes.sum() - len(sizes), 1)
    between = sizes @ (means - np.average(means, weights=sizes)) ** 2
    signal = (between / max(within, 1e-12) - (len(sizes) - 1)) / np.sqrt(2 * len(sizes))
    if len(sizes) >= _FEWEST_ITEMS and signal > _LEAST_SIGNAL and sizes.sum() > 2 * len(sizes):
        return note("items differ", "pass", "Items differ enough in quality to show who rates.", signal)
    message = (
        f"Who rates is learned from items that differ in quality. That takes at least {_FEWEST_ITEMS}, with "
        f"enough ratings to tell them apart, and this log's {len(sizes):,} do not suffice. {_ADVICE}"
    )
    return note("items differ", "fail", message, signal)


def _check_wobble(wobble: float, squares: np.ndarray, noise: np.ndarray) -> Check:
    return judge(
        "response follows the rating",
        wobble,
        chi2_tail(squares[noise < 1].sum(), (noise < 1).sum()),
        wobble > _MOST_WOBBLE,
        f"Beyond what their grades explain, items' response rates differ by about {wobble:.0%}.",
        f"Items' response rates differ by about {wobble:.0%} beyond what their grades explain, so something "
        f"other than the rating drives who rates. {_ADVICE}",
        powered=has_power((1 / (noise + _MOST_WOBBLE**2))[noise < 1].sum(), (noise < 1).sum()),
    )


def _check_popularity(effect: float, error: float) -> Check:
    """`effect` is that of one standard deviation of log popularity."""
    return judge(
        "response ignores popularity",
        effect,
        two_sided(effect / max(error, 1e-12)),
        abs(effect) > _MOST_FROM_POPULARITY,
        "Popular items are rated about as often as others of their quality.",
        f"Popularity drives who rates: it moves items' response rates by about {abs(effect):.0%}, and what "
        f"goes with it cannot be told from quality. {_ADVICE}",
        powered=has_power((0.3 / max(error, 1e-12)) ** 2),
    )
