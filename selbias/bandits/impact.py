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

# τ. The arms are picked as if from four fifths of the log.
_BLUR = 0.5
_DRAWS = 32
_AT_ONCE = 2**16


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
    covariates: np.ndarray, logged: np.ndarray, coefficients: np.ndarray, noise: np.ndarray
) -> list[np.ndarray]:
    """Sums over rows: the decisions and those that b would change; and n c(b ± τξ) by sign and draw.

    `covariates` have a column for each row. `coefficients` are by arm and term, and `noise` by draw too.
    """
    blur, arms = _BLUR * noise, len(coefficients)
    centre = covariates.mean(axis=1, keepdims=True) if len(logged) else covariates[:, :0]
    changed, common, sums = 0, np.zeros(coefficients.shape), np.zeros((2, *noise.shape))
    for rows in _slices(len(logged), arms):
        v, rewards = covariates[:, rows], coefficients @ covariates[:, rows]
        was_logged = logged[rows] == np.arange(arms)[:, None]
        changed += int(np.count_nonzero(rewards.max(axis=0) > (rewards * was_logged).sum(axis=0)))
        # A row whose best arm no draw can change is spared the draws.
        reach = np.abs(blur @ centre).max(axis=0) + np.abs(blur).max(axis=0) @ np.abs(v - centre)
        may_win = rewards + reach >= (rewards - reach).max(axis=0)
        is_open = may_win.sum(axis=0) > 1
        common += ((may_win & ~is_open) * 1.0 - was_logged) @ v.T
        v = v[:, is_open]
        for some in _slices(v.shape[1], arms * 2 * len(noise)):
            blurred = np.array([coefficients + blur, coefficients - blur]) @ v[:, some]
            wins = blurred == blurred.max(axis=2, keepdims=True)
            sums += wins / wins.sum(axis=2, keepdims=True) @ v[:, some].T
    return [np.array([len(logged), changed]), sums + common]


def _slices(rows: int, numbers_a_row: int) -> list[slice]:
    """Few enough rows at a time to stay in the processor's cache."""
    size = max(_AT_ONCE // numbers_a_row, 16)
    return [slice(start, start + size) for start in range(0, rows, size)]


def gain(
    shifts: np.ndarray, priced: np.ndarray, coefficients: np.ndarray, noise: np.ndarray, root: np.ndarray
) -> Gain:
    """`shifts` are c(b ± τξ), and `priced` marks the coefficients that were estimated."""
    mean, slopes = shifts.mean(axis=(0, 1)), (shifts[0] - shifts[1]) / (2 * _BLUR)
    optimism = (slopes * noise).sum() / len(noise)
    contrasts = np.concatenate([mean[None], slopes])[:, priced].reshape(-1, *root.shape[:2])
    variances = (np.einsum("dbi,bij->dbj", contrasts, root) ** 2).sum(axis=(1, 2))
    return Gain((mean * coefficients).sum() - optimism, np.sqrt(variances[0] + variances[1:].mean()))
