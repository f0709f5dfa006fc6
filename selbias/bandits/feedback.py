"""The self-fulfilling bias: the part of OLS's bias that the policy's own choices add (Li, Luo and Zhang).

Regress the 2SLS residuals on the covariates. Within an arm that gives OLS − 2SLS. Over all rows it gives
the bias that OLS would have even with random arms. The self-fulfilling bias is the difference.
"""

import numpy as np

from selbias.bandits.sums import Sums
from selbias.compiled import compiled
from selbias.linalg import regress


def self_fulfilling_bias(sums: Sums, coefficients: np.ndarray, bias: np.ndarray) -> np.ndarray:
    """From the 2SLS `coefficients` on the centred covariates, and OLS's `bias` in the log's units."""
    design, free = sums.design, sums.model.free
    at_random = _pooled_fit(sums.by_arm(sums.grams), design.regressors, free, coefficients.ravel())
    return (bias.reshape(len(free), -1) - design.uncentring @ at_random).ravel()


@compiled()
def _pooled_fit(
    grams: np.ndarray, columns: np.ndarray, free: np.ndarray, coefficients: np.ndarray
) -> np.ndarray:
    terms = len(columns)
    pooled = np.zeros((terms, terms + 1))  # X′(X, e)
    for i, row in enumerate(columns):
        for arm in range(len(grams)):
            pooled[i, -1] += grams[arm, row, -1]
            for j, column in enumerate(columns):
                pooled[i, j] += grams[arm, row, column]
        for slot, arm in enumerate(free):
            for j, column in enumerate(columns):
                pooled[i, -1] -= grams[arm, row, column] * coefficients[slot * terms + j]
    return regress(pooled, terms, np.full(1, terms)).reshape(-1)
