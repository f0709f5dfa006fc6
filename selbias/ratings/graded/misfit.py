"""Whether one set of cut points suits every item."""

from typing import NamedTuple

import numpy as np

from selbias.checks import Check, chi2_tail, has_power, judge
from selbias.linalg import diagonals
from selbias.ratings.graded.model import GradedFit
from selbias.ratings.graded.outcomes import firsts_of


class Misfit(NamedTuple):
    scatter: float
    """A factor on the variances."""
    share: float
    """Cohen's w, which is taken as the share of every correction that is in doubt."""
    check: Check


def misfit(fit: GradedFit) -> Misfit:
    """Pearson's test of each item's grades."""
    seen, fitted = np.zeros((2, len(fit.own), len(fit.grades) + fit.has_response))
    for rows in fit.parts():
        firsts = firsts_of(rows.item)
        fitted[rows.item[firsts]] += np.add.reduceat(rows.count * fit.chances(rows)[0], firsts, axis=1).T
        np.add.at(seen, (rows.item, rows.grade), rows.count)
    # An item's rare outcomes count as one.
    is_common = fitted >= 5
    seen, fitted = (
        np.column_stack([part * is_common, (part * ~is_common).sum(axis=1)]) for part in (seen, fitted)
    )
    counted = fitted >= 1
    counted &= counted.sum(axis=1, keepdims=True) > 2
    fitted_own = fit.own.shape[1] - diagonals(fit.own_covariance) @ fit.priors[0]
    dof = (
        counted.sum()
        - (1 + fitted_own) @ counted.any(axis=1)
        - (len(fit.grades) - 2) * (1 + fit.has_response)
    )
    statistic = ((seen - fitted)[counted] ** 2 / fitted[counted]).sum()
    scatter = statistic / max(dof, 1)
    check = judge(
        "grades fit",
        scatter,
        chi2_tail(statistic, dof),
        scatter > 1.2,
        "Each item's mix of grades is as one set of cut points predicts.",
        f"Items' mixes of grades stray {scatter:.1f} times as far as chance from one set of cut points, as "
        "when some items divide opinion. That is not corrected, and the intervals are widened for it.",
        powered=has_power(0.01 * seen.sum(), dof),
        at_worst="warn",
    )
    if check.status != "warn":
        return Misfit(1.0, 0.0, check)
    return Misfit(scatter, np.sqrt((statistic - dof) / seen[counted].sum()), check)
