"""What choosing by the estimates would gain over the logged decisions, out of sample.

Estimates b that both pick the arms and price them show a gain even between equal arms. So the two jobs
get independent estimates. If ξ has b's covariance V, then b + τξ and b − ξ/τ are independent, as fits to
two parts of the log would be (data fission: Leiner, Duan, Wasserman and Ramdas, 2023). The first picks,
the second prices, and the gain is averaged over many ξ:

    gain = mean of c(b + τξ)′(b − ξ/τ),   c(β) = the mean covariates by arm under β, less those logged

Its variance is c′V c plus a term for how c moves with b, by Stein's second-order formula.
"""

from typing import NamedTuple

import numpy as np

from selbias.compiled import compiled

# τ. The arms are picked as if from four fifths of the log.
_BLUR = 0.5
_DRAWS = 32


class Gain(NamedTuple):
    """Per decision."""

    estimate: float
    error: float


def draws(root: np.ndarray) -> np.ndarray:
    """The ξ, a row each, from the blocks of V's root. They are fixed, and as evenly spread as can be."""
    blocks, size, _ = root.shape
    left, _, right = np.linalg.svd(
        np.random.default_rng(0).standard_normal((_DRAWS, blocks * size)), full_matrices=False
    )
    normal = (left @ right * np.sqrt(max(_DRAWS, blocks * size))).reshape(_DRAWS, blocks, size)
    return np.einsum("bij,dbj->dbi", root, normal).reshape(_DRAWS, -1)


def switches(
    covariates: np.ndarray,
    logged: np.ndarray,
    barred: np.ndarray,
    coefficients: np.ndarray,
    noise: np.ndarray,
) -> list[np.ndarray]:
    """Sums over rows: the decisions and those that b would change; and n c(b ± τξ) by sign and draw.

    A row cannot switch to its `barred` arms. `coefficients` are by arm and term, and `noise` by draw too.
    """
    blur = np.ascontiguousarray(_BLUR * noise.transpose(1, 2, 0))
    centre = covariates.sum(axis=0) / max(len(logged), 1)
    reach = np.abs(blur).max(axis=2), np.abs(centre @ blur).max(axis=1)
    common, sums = np.zeros(coefficients.shape), np.zeros((2, *noise.shape))
    changed = _add_switches(covariates, logged, barred, coefficients, blur, centre, *reach, common, sums)
    return [np.array([len(logged), changed]), sums + common]


def gain(
    shifts: np.ndarray, places: np.ndarray, coefficients: np.ndarray, noise: np.ndarray, root: np.ndarray
) -> Gain:
    """`shifts` are c(b ± τξ), and `places` has each coefficient's position in V, or -1."""
    mean, slopes = shifts.mean(axis=(0, 1)), (shifts[0] - shifts[1]) / (2 * _BLUR)
    optimism = (slopes * noise).sum() / len(noise)
    changes = np.concatenate([mean[None], slopes])[:, places >= 0]
    contrasts = np.array([np.bincount(places[places >= 0], own) for own in changes]).reshape(
        -1, *root.shape[:2]
    )
    variances = (np.einsum("dbi,bij->dbj", contrasts, root) ** 2).sum(axis=(1, 2))
    return Gain((mean * coefficients).sum() - optimism, np.sqrt(variances[0] + variances[1:].mean()))


@compiled()
def _add_switches(
    covariates: np.ndarray,
    logged: np.ndarray,
    barred: np.ndarray,
    coefficients: np.ndarray,
    blur: np.ndarray,
    centre: np.ndarray,
    reach_by_term: np.ndarray,
    reach_at_centre: np.ndarray,
    common: np.ndarray,
    sums: np.ndarray,
) -> int:
    """A row whose best arm no draw can change goes to `common`, which spares it the draws."""
    (arms, terms, count), changed = blur.shape, 0
    rewards, reach, change = np.empty(arms), np.empty(arms), np.empty(count)
    top, pick = np.empty((2, count)), np.zeros((2, count), np.intp)
    for row in range(len(logged)):
        best = 0
        for arm in range(arms):
            reward, far = -np.inf if barred[row, arm] else 0.0, reach_at_centre[arm]
            for term in range(terms):
                reward += covariates[row, term] * coefficients[arm, term]
                far += abs(covariates[row, term] - centre[term]) * reach_by_term[arm, term]
            rewards[arm], reach[arm] = reward, far
            best = arm if reward > rewards[best] else best
        changed += rewards[best] > rewards[logged[row]]
        worst_of_best, rivals = rewards[best] - reach[best], 0
        for arm in range(arms):
            rivals += rewards[arm] + reach[arm] >= worst_of_best
        for term in range(terms):
            common[logged[row], term] -= covariates[row, term]
            common[best, term] += covariates[row, term] * (rivals == 1)
        if rivals == 1:
            continue
        top.fill(-np.inf)
        for arm in range(arms):
            if rewards[arm] + reach[arm] >= worst_of_best:
                change.fill(0.0)
                for term in range(terms):
                    for draw in range(count):
                        change[draw] += covariates[row, term] * blur[arm, term, draw]
                for side in range(2):
                    for draw in range(count):
                        reward = rewards[arm] + (1 - 2 * side) * change[draw]
                        pick[side, draw] = arm if reward > top[side, draw] else pick[side, draw]
                        top[side, draw] = max(top[side, draw], reward)
        for side in range(2):
            for draw in range(count):
                for term in range(terms):
                    sums[side, draw, np.uintp(pick[side, draw]), term] += covariates[row, term]
    return changed
