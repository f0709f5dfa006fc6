"""Whether weights of 1 / propensity can stand in for random arms."""

from dataclasses import replace
from typing import Any

import numpy as np

from selbias.bandits.iv.design import Design, Model
from selbias.bandits.iv.identify import usable_sums
from selbias.bandits.iv.sums import Sums
from selbias.checks import FAIL_Z, Check, Status, note
from selbias.logs.bandit import BanditLog

_CHECK = "weights"
FEWEST_ROWS, FEW_ROWS = 10, 100
RATIO_THAT_MATTERS = 1.25
_SHARE_THAT_MATTERS = 0.05


def weighted_sums(log: BanditLog, model: Model, cov_type: str, engine: str) -> Sums:
    """With weights of 1 / propensity, if the log has them."""
    if log.weighted and cov_type == "unadjusted":
        raise ValueError(
            "Propensity weights make the noise heteroskedastic, so they need robust or clustered errors."
        )
    # Weights remove a drift by themselves, unless an arm was not on offer for a while.
    if log.weighted and model.drift is not None and _shares(log, model)[1].min() > -FAIL_Z:
        model = replace(model, drift=model.drift[:0])
    sums = usable_sums(log, model, Design.of(model), cov_type, engine, own_instruments=bool(model.endog))
    return replace(sums, unseen=unseen_variance(log))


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
    return float(ratio) if ratio > RATIO_THAT_MATTERS else 1.0


def effective_rows(log: BanditLog) -> np.ndarray:
    """Kish's effective sample size, by arm."""
    assert log.weight_sums is not None
    totals, squares, _ = log.weight_sums.T
    return totals**2 / squares / unseen_variance(log)


def _shares(log: BanditLog, model: Model) -> tuple[np.ndarray, np.ndarray]:
    """Each arm's weights over the number of rows, which is 1 if it always had a chance; and the gap's z."""
    assert log.weight_sums is not None
    totals, squares, _ = log.weight_sums[model.free].T
    shares = totals / log.nobs
    variances = unseen_variance(log) * squares / np.minimum(shares, 1) - log.nobs
    return shares, (totals - log.nobs) / np.sqrt(variances.clip(1e-9 * log.nobs))


def left_by_weights(log: BanditLog, model: Model) -> str:
    """The caveat for weights that do not stand for all rows."""
    if log.weight_sums is None:
        return ""
    shares, z = _shares(log, model)
    gaps = np.abs(shares - 1) * (np.abs(z) > FAIL_Z) * (log.arm_sizes[model.free] >= FEWEST_ROWS)
    if gaps[worst := gaps.argmax()] < _SHARE_THAT_MATTERS:
        return ""
    cause = (
        "Either it had no chance in the others, which its estimates then leave out, or the "
        "propensities are wrong."
        if shares[worst] < 1
        else "Either rows were removed by their arm, or the propensities are wrong."
    )
    return (
        f"Selection is not corrected in full: the weights of arm {model.arms[model.free[worst]]!r} account "
        f"for {shares[worst]:.0%} of the rows. {cause}"
    )


def of_weights(log: BanditLog, model: Model) -> dict[str, Any]:
    """What a result keeps of any weights."""
    if log.weight_sums is None:
        return {}
    return {"caveat": left_by_weights(log, model), "weighted_rows": effective_rows(log)[model.free]}


def check_weights(log: BanditLog, model: Model, widens: bool = False) -> list[Check]:
    """If a fit `widens` its intervals for them, a few arms with lopsided weights do not fail it."""
    if log.weight_sums is None:
        return []
    rows, effective = log.arm_sizes[model.free], effective_rows(log)[model.free]
    # An arm that is small in any case is not the weights' fault.
    is_lopsided = effective < rows / 4
    worst = int(np.where(is_lopsided, effective, log.nobs + effective).argmin())
    message = (
        f"Weighted by 1 / propensity, the {rows[worst]:,} rows of arm {model.arms[model.free[worst]]!r} are "
        f"worth {effective[worst]:,.0f}."
    )
    if is_lopsided[worst] and effective[worst] < FEW_ROWS:
        advice = "Look for a propensity that was logged wrongly, or give every arm a larger chance."
        is_lost = is_lopsided & (effective < FEWEST_ROWS)
        status: Status = "fail" if is_lost.mean() >= (0.5 if widens else 1e-9) else "warn"
        return [
            note(_CHECK, status, f"{message} A few tiny propensities decide it. {advice}", effective[worst])
        ]
    if caveat := left_by_weights(log, model):
        return [note(_CHECK, "warn", caveat, effective[worst])]
    return [note(_CHECK, "pass", message, effective[worst])]
