"""A linear control function, refitted after every row: reward = v′α_arm + γ′η + e, with η = d − π′z.

η is a fixed mix of u's columns once π is known, so the sums of u u′ by arm are all that it takes. Each arm's
covariates are partialled out of them once, when that arm gets a row.
"""

from typing import Any

import numpy as np

from selbias.compiled import compiled
from selbias.policies.triangular import least_squares


@compiled()
def partial_out(learner: Any, arm: int) -> None:
    chosen, random, out = learner.grams[arm], learner.grams[len(learner.slots) + arm], learner.partialled[arm]
    width = len(chosen)
    covariates = learner.responses[: (len(learner.responses) - 1) * (learner.slots[arm] >= 0)]
    rows = np.empty((len(covariates), len(covariates) + width))
    for i, covariate in enumerate(covariates):
        for j in range(rows.shape[1]):
            column = covariates[j] if j < len(covariates) else j - len(covariates)
            rows[i, j] = chosen[covariate, column] + random[covariate, column]
    slopes = least_squares(rows, len(covariates), np.arange(len(covariates), rows.shape[1]))
    for j in range(width):
        for i in range(width):
            out[i, j] = chosen[i, j] + random[i, j]
            for k in range(len(covariates)):
                out[i, j] -= rows[k, len(covariates) + i] * slopes[k, j]
        for k in range(len(covariates)):
            out[width + k, j] = slopes[k, j]


@compiled()
def solve_with_control(learner: Any) -> None:
    width, given = len(learner.factors), learner.given
    total = np.zeros((given, width))
    left = np.zeros((width, width))
    endog = np.arange(learner.basis, width - 1)
    for gram in learner.grams:
        for i in range(given):
            for j in range(width):
                total[i, j] += gram[i, j]
    for own in learner.partialled:
        for i in range(width):
            for j in range(width):
                left[i, j] += own[i, j]

    # Each η, and last the reward, as mixes of u.
    fitted, count = least_squares(total, given, endog), len(endog)
    mixes, normal = np.zeros((count + 1, width)), np.zeros((count, count + 1))
    for k in range(count + 1):
        mixes[k, learner.basis + k] = 1
        for i in range(given if k < count else 0):
            mixes[k, i] = -fitted[i, k]
    for k in range(count):
        for m in range(count + 1):
            for i in range(width):
                for j in range(width):
                    normal[k, m] += mixes[k, i] * left[i, j] * mixes[m, j]
    control = least_squares(normal, count, np.arange(count, count + 1))
    for k in range(count):
        for j in range(width):
            mixes[count, j] -= control[k, 0] * mixes[k, j]
    for arm, slot in enumerate(learner.slots):
        for term in range(len(learner.responses) - 1 if slot >= 0 else 0):
            learner.coefficients[slot + term] = 0.0
            for j in range(width):
                learner.coefficients[slot + term] += (
                    learner.partialled[arm, width + term, j] * mixes[count, j]
                )
