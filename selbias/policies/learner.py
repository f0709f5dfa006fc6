"""2SLS refitted after every row, at a cost that does not grow. The policy and the simulator share it.

A row goes either to its arm's *own* block of instruments, as is valid when the arm was random, or to
the block that all arms *share*. Each block adds X′Z (Z′Z)⁻¹ Z′(X, y) to the normal equations, and only
the blocks that changed are recomputed. `joint_fit` defines the same blocks for a whole log.

The control function's learner keeps the same sums, and `control.py` solves them.
"""

from typing import NamedTuple

import numpy as np

from selbias.bandits.iv.design import Design, Model, fill
from selbias.compiled import compiled
from selbias.policies.control import partial_out, solve_with_control
from selbias.policies.triangular import backward_solve, cholesky, forward_solve, least_squares


class Learner(NamedTuple):
    atoms: np.ndarray
    factors: np.ndarray
    offsets: np.ndarray
    responses: np.ndarray
    """The columns of u that hold the covariates and, last, the reward."""
    slots: np.ndarray
    """Where each arm's coefficients start, or -1 for a known arm."""
    given: int
    basis: int
    condense_below: int
    own_rows: np.ndarray
    grams: np.ndarray
    """Σ u u′ over each arm's shared rows, then over each arm's own rows."""
    shared: np.ndarray
    own: np.ndarray
    coefficients: np.ndarray
    root: np.ndarray
    """The Cholesky factor of the normal equations."""
    partialled: np.ndarray
    """For a control function, by arm: Σ u u′ beyond the covariates, and below it u's coefficients on them."""

    @classmethod
    def of(cls, model: Model, design: Design, condense: bool, controls: bool = False) -> "Learner":
        arms, terms = len(model.arms), len(design.regressors)
        size = len(model.free) * terms
        slots = np.full(arms, -1)
        slots[model.free] = np.arange(0, size, terms)
        return cls(
            design.atoms,
            design.factors,
            design.offsets,
            np.append(design.regressors, design.width - 1),
            slots,
            design.given,
            design.basis,
            design.condense_below * condense,
            np.zeros(arms),
            np.zeros((2 * arms, design.width, design.width)),
            np.zeros((size + 1, size + 1)),
            np.zeros((arms, terms + 1, terms + 1)),
            np.zeros(size),
            np.zeros((size, size)),
            np.zeros((arms * controls, design.width + terms, design.width)),
        )


@compiled()
def row_of(learner: Learner, raw: np.ndarray, column: int) -> np.ndarray:
    u = np.empty((len(learner.factors), 1))
    fill(raw, column, column + 1, learner.atoms, learner.factors, u)
    return u.reshape(-1)


@compiled()
def expected_reward(learner: Learner, u: np.ndarray, arm: int) -> float:
    reward, slot = learner.offsets[arm], learner.slots[arm]
    if slot >= 0:
        for term in range(len(learner.responses) - 1):
            reward += learner.coefficients[slot + term] * u[learner.responses[term]]
    return reward


@compiled()
def best_arms(learner: Learner, raw: np.ndarray, available: np.ndarray, best: np.ndarray) -> int:
    """Put those of the highest expected reward at the start of `best`, and say how many they are."""
    u, count, best_reward = row_of(learner, raw, 0), 0, -np.inf
    for arm in available:
        reward = expected_reward(learner, u, arm)
        if reward > best_reward:
            count, best_reward = 0, reward
        if reward == best_reward:
            best[count] = arm
            count += 1
    return count


@compiled()
def update(
    learner: Learner, raw: np.ndarray, column: int, arm: int, own: bool, solves: bool, keep_own: bool
) -> None:
    """Take in one row of `raw`. If it `solves` again, that is with or without the arms' own blocks."""
    u = row_of(learner, raw, column)
    u[-1] -= learner.offsets[arm]
    gram = learner.grams[arm + own * len(learner.slots)]
    for i in range(len(u)):
        for j in range(len(u)):
            gram[i, j] += u[i] * u[j]
    learner.own_rows[arm] += own
    if len(learner.partialled):
        partial_out(learner, arm)
        solve_with_control(learner)
        return
    if not own:
        _project_shared(learner)
    elif learner.own_rows[arm] >= learner.condense_below:
        _project_own(learner, arm, np.eye(learner.given))
    if solves and keep_own:
        _project_condensed(learner)
    if solves:
        _solve(learner, keep_own)


def refit(learner: Learner, keep_own: bool) -> None:
    """Solve again, after a change to any of the sums."""
    arms = range(len(learner.slots))
    if len(learner.partialled):
        for arm in arms:
            partial_out(learner, arm)
        solve_with_control(learner)
        return
    _project_shared(learner)
    for arm in arms:
        if learner.own_rows[arm] >= learner.condense_below:
            _project_own(learner, arm, np.eye(learner.given))
    _project_condensed(learner)
    _solve(learner, keep_own)


@compiled()
def _project_condensed(learner: Learner) -> None:
    """Every row moves the first stage behind these blocks."""
    fitted = np.empty((0, 0))
    for arm, slot in enumerate(learner.slots):
        if slot >= 0 and 0 < learner.own_rows[arm] < learner.condense_below:
            if not len(fitted):
                total = np.zeros((learner.given, len(learner.factors)))
                for gram in learner.grams:
                    for i in range(len(total)):
                        for j in range(len(gram)):
                            total[i, j] += gram[i, j]
                fitted = least_squares(total, learner.given, learner.responses[:-1])
            _project_own(learner, arm, fitted)


@compiled()
def _project_own(learner: Learner, arm: int, mixes: np.ndarray) -> None:
    """The instruments are the given ones times `mixes`."""
    gram, count = learner.grams[len(learner.slots) + arm], mixes.shape[1]
    mixed = np.zeros((count, len(gram)))
    instruments = np.zeros((count, count))
    moments = np.empty((count, len(learner.responses)))
    for i in range(count):
        for k in range(learner.given):
            for j in range(len(gram) if mixes[k, i] else 0):
                mixed[i, j] += mixes[k, i] * gram[k, j]
        for k in range(learner.given):
            for j in range(i + 1):
                instruments[i, j] += mixed[i, k] * mixes[k, j]
        for term, response in enumerate(learner.responses):
            moments[i, term] = mixed[i, response]
    _project(instruments, moments, learner.own[arm])


@compiled()
def _project_shared(learner: Learner) -> None:
    size, responses = learner.basis, learner.responses
    instruments, moments = np.zeros((size, size)), np.zeros((size, len(learner.shared)))
    for arm, slot in enumerate(learner.slots):
        gram = learner.grams[arm]
        for i in range(size):
            for j in range(i + 1):
                instruments[i, j] += gram[i, j]
            moments[i, -1] += gram[i, -1]
            for term in range(len(responses) - 1 if slot >= 0 else 0):
                moments[i, slot + term] = gram[i, responses[term]]
    _project(instruments, moments, learner.shared)


@compiled()
def _project(instruments: np.ndarray, moments: np.ndarray, result: np.ndarray) -> None:
    """``result = moments′ instruments⁻¹ moments``."""
    root = np.empty((len(moments), len(moments)))
    cholesky(instruments, len(moments), root)
    forward_solve(root, len(moments), moments)
    for i in range(len(result)):
        for j in range(i + 1):
            total = 0.0
            for k in range(len(moments)):
                total += moments[k, i] * moments[k, j]
            result[i, j] = result[j, i] = total


@compiled()
def _solve(learner: Learner, keep_own: bool) -> None:
    """Solve for the change, so that a coefficient that the rows do not identify keeps its last value."""
    normal, coefficients, root = learner.shared.copy(), learner.coefficients, learner.root
    size, terms = len(coefficients), len(learner.responses) - 1
    for arm, slot in enumerate(learner.slots):
        for i in range(terms if keep_own and slot >= 0 else 0):
            normal[slot + i, size] += learner.own[arm, i, terms]
            for j in range(terms):
                normal[slot + i, slot + j] += learner.own[arm, i, j]
    change = np.empty((size, 1))
    for i in range(size):
        change[i, 0] = normal[i, size]
        for j in range(size):
            change[i, 0] -= normal[i, j] * coefficients[j]
    cholesky(normal, size, root)
    forward_solve(root, size, change)
    backward_solve(root, size, change)
    for i in range(size):
        coefficients[i] += change[i, 0]
