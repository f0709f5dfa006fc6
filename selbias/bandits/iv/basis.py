"""Instrument bases: linear splines of the exogenous covariates and instruments, and their products."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from selbias.logs.samples import Distribution

_MOST_KNOTS = 40
_MOST_ADDED = 200


class Atom(NamedTuple):
    """``clip(raw column, low, high) − centre``, or the indicator of a category if low equals high."""

    column: int
    low: float
    high: float
    centre: float


def expansion(
    plain: Sequence[list[Atom]],
    n_exog: int,
    distributions: Mapping[int, Distribution],
    wanted: int,
    quadratic: bool,
) -> list[tuple[Atom, ...]]:
    """About `wanted` further columns, with as few knots as will give them, simplest columns first.

    `plain` has each variable's own atoms, exogenous covariates first. Products of an instrument with a
    covariate come before any others: they are how a binary instrument gives more than one column.
    `quadratic` splines follow a smooth curve more closely, at the price of more columns.
    """
    across = [
        (covariate, instrument) for instrument in range(n_exog, len(plain)) for covariate in range(n_exog)
    ]
    for count in range(2, _MOST_KNOTS + 1):
        ramps = [
            _ramps(column, distributions[column].knots(count)) if column in distributions else []
            for column in range(len(plain))
        ]
        columns: list[tuple[Atom, ...]] = [(atom,) for atoms in ramps for atom in atoms]
        if quadratic:
            columns += [
                (atom, atom) for own, atoms in zip(plain, ramps, strict=True) if atoms for atom in own + atoms
            ]
        columns += _products(plain, ramps, across)
        if len(columns) >= wanted:
            break
    else:
        columns += _products(
            plain, ramps, [pair for pair in combinations(range(len(plain)), 2) if pair not in across]
        )
    return columns[: min(max(2 * wanted, 30), _MOST_ADDED)]


def _ramps(column: int, knots: np.ndarray) -> list[Atom]:
    """With the variable itself, these span the continuous piecewise-linear functions."""
    ends = [*knots.tolist(), np.inf]
    return [Atom(column, low, high, low) for low, high in zip(ends, ends[1:], strict=False)]


def _products(
    plain: Sequence[list[Atom]], ramps: list[list[Atom]], pairs: list[tuple[int, int]]
) -> list[tuple[Atom, ...]]:
    return [
        (first, second)
        for left, right in ((plain, plain), (ramps, plain), (plain, ramps), (ramps, ramps))
        for i, j in pairs
        for first in left[i]
        for second in right[j]
    ]
