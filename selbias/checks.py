"""A check asks whether the log agrees with an estimator's assumptions."""

import math
from collections.abc import Iterable
from typing import Literal, NamedTuple

from scipy import special

from selbias.errors import AssumptionError

Status = Literal["pass", "warn", "fail"]

# Several checks share one fit, and together they may refuse fewer than 1 valid log in 500.
FAIL_LEVEL = 2e-4
WARN_LEVEL = 0.01
FEWEST_CLUSTERS = 5


class Check(NamedTuple):
    name: str
    status: Status
    statistic: float
    pvalue: float
    message: str


def judge(name: str, statistic: float, pvalue: float, matters: bool, fine: str, problem: str) -> Check:
    """Fail a departure only when it is both significant and large enough to matter."""
    status: Status = "pass"
    if matters and pvalue < WARN_LEVEL:
        status = "fail" if pvalue < FAIL_LEVEL else "warn"
    return Check(name, status, float(statistic), float(pvalue), fine if status == "pass" else problem)


def note(name: str, status: Status, message: str, statistic: float = math.nan) -> Check:
    """A finding that comes from no significance test."""
    return Check(name, status, float(statistic), math.nan, message)


def two_sided(z: float) -> float:
    return float(2 * special.ndtr(-abs(z)))


def chi2_tail(statistic: float, dof: float) -> float:
    return float(special.chdtrc(dof, max(statistic, 0))) if dof > 0 else 1.0


def check_clusters(clusters: int | None) -> list[Check]:
    if clusters is None or clusters >= 30:
        return []
    if clusters < FEWEST_CLUSTERS:
        message = (
            f"There are only {clusters} clusters, and clustered errors need at least {FEWEST_CLUSTERS}. "
            "Cluster by a finer unit, or not at all."
        )
        return [note("clusters", "fail", message, clusters)]
    message = f"With {clusters} clusters the standard errors are rough, so the intervals use Student's t."
    return [note("clusters", "warn", message, clusters)]


def enforce(checks: Iterable[Check], estimator: str) -> None:
    failures = [f"[{check.name}] {check.message}" for check in checks if check.status == "fail"]
    if failures:
        raise AssumptionError(f"{estimator} refuses this log. " + " ".join(failures))
