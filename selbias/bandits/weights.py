"""Whether weights of 1 / propensity can stand in for random arms."""

import numpy as np

from selbias.bandits.iv.design import Model
from selbias.checks import FAIL_Z, Check, Status, note
from selbias.logs.bandit import BanditLog

_CHECK = "weights"
_FEWEST_ROWS, _FEW_ROWS = 10, 100
_RATIO_THAT_MATTERS = 1.25


def unseen_variance(log: BanditLog) -> float:
    """How many times the sandwich the variance is, for the large weights that happened not to turn up.

    Σ w² should come to the sum over rows and arms of 1 / propensity. A row whose arm was all but certain
    shows that the others' were tiny, even if no row ever drew one.
    """
    if log.weight_sums is None:
        return 1.0
    totals, squares, passed_up = log.weight_sums.sum(axis=0)
    # The least it can be is with the rest of the chance split evenly. Fewer arms may have been on offer.
    others = min(len(log.arms), max(totals / log.nobs, 2)) - 1
    ratio = (totals + others**2 * passed_up) / squares
    return float(ratio) if ratio > _RATIO_THAT_MATTERS else 1.0


def effective_rows(log: BanditLog) -> np.ndarray:
    """Kish's effective sample size, by arm."""
    assert log.weight_sums is not None
    totals, squares, _ = log.weight_sums.T
    return totals**2 / squares / unseen_variance(log)


def check_weights(log: BanditLog, model: Model) -> list[Check]:
    if log.weight_sums is None:
        return []
    (totals, squares, _), rows = log.weight_sums[model.free].T, log.group_sizes[model.free]
    effective = effective_rows(log)[model.free]
    # An arm that is small in any case is not the weights' fault.
    worst = int(np.where(effective < rows / 4, effective, log.nobs + effective).argmin())
    message = (
        f"Weighted by 1 / propensity, the {rows[worst]:,} rows of arm {model.arms[model.free[worst]]!r} are "
        f"worth {effective[worst]:,.0f}."
    )
    if effective[worst] < min(_FEW_ROWS, rows[worst] / 4):
        advice = (
            "Look for a propensity that was logged wrongly, give every arm a larger chance, or use Joint2SLS."
        )
        status: Status = "fail" if effective[worst] < _FEWEST_ROWS else "warn"
        return [
            note(_CHECK, status, f"{message} A few tiny propensities decide it. {advice}", effective[worst])
        ]

    # If an arm always had a chance, its weights add up to the number of rows.
    shares = totals / log.nobs
    is_short = (shares < 0.8) & (log.nobs - totals > FAIL_Z * np.sqrt((squares / shares - log.nobs).clip(0)))
    if is_short.any():
        worst = int(np.where(is_short, shares, 1).argmin())
        message = (
            f"The weights of arm {model.arms[model.free[worst]]!r} account for {shares[worst]:.0%} of "
            "the rows. Either it had no chance in the others, which its estimates then leave out, or the "
            "propensities are wrong."
        )
        return [note(_CHECK, "warn", message, shares[worst])]
    return [note(_CHECK, "pass", message, effective[worst])]
