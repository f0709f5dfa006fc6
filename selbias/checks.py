"""A check asks whether the log agrees with an estimator's assumptions."""

import math
from collections.abc import Iterable
from typing import Literal, NamedTuple

from scipy import special

from selbias.errors import AssumptionError, counted

# Only a check that could have gone the other way may pass. "untested" is an assumption on which this log
# is silent, and "info" is a fact about the fit that tests nothing.
Status = Literal["pass", "warn", "fail", "untested", "info"]

# Several checks share one fit, and together they may refuse fewer than 1 valid log in 500.
FAIL_LEVEL = 2e-4
WARN_LEVEL = 0.01
# At which a finding says that the naive estimates are off.
BIAS_LEVEL = 0.05
FEWEST_CLUSTERS = 5
# This share of missing outcomes can move an average by about a tenth of their spread at most.
FEW_GAPS = 0.05
TOO_LITTLE = "The log holds too little to test this."
FAIL_Z = float(-special.ndtri(FAIL_LEVEL / 2))


class Check(NamedTuple):
    name: str
    status: Status
    statistic: float
    pvalue: float
    message: str


def judge(
    name: str,
    statistic: float,
    pvalue: float,
    matters: bool,
    fine: str,
    problem: str,
    *,
    powered: bool,
    at_worst: Status = "fail",
) -> Check:
    """Fail a departure only when it is both significant and large enough to matter.

    `powered` says whether a gross departure would have failed. If not, finding none is no pass. A fit that
    allows for the departure, or says what it leaves uncorrected, is `at_worst` a warning.
    """
    status: Status = "pass"
    message = fine
    if matters and pvalue < WARN_LEVEL:
        status, message = at_worst if pvalue < FAIL_LEVEL else "warn", problem
    elif not powered:
        status, message = "untested", TOO_LITTLE
    return Check(name, status, float(statistic), float(pvalue), message)


def has_power(noncentrality: float, dof: float = 1) -> bool:
    """Whether a departure that adds this much to a chi-square statistic would usually fail it."""
    return bool(dof > 0 and noncentrality + dof > special.chdtri(dof, FAIL_LEVEL))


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


def check_converged(converged: bool, what: str, advice: str) -> list[Check]:
    message = f"{what} stopped short of a solution, so the estimates are not to be trusted. {advice}"
    return [] if converged else [note("convergence", "fail", message)]


def check_rated(unrated: int) -> list[Check]:
    message = f"There is no estimate for {counted(unrated, 'item')} that nobody rated."
    return [note("unrated items", "warn", message, unrated)] if unrated else []


def gaps_caveat(share: float, cause: str, effect: str) -> str:
    caveat = f"{cause} is not corrected: {share:.0%} of {effect}, and may differ from the rest."
    return caveat if share > FEW_GAPS else ""


def incomplete_caveat(share: float) -> str:
    return gaps_caveat(share, "Whatever left rows incomplete", "rows were left out")


def refuse_failures(checks: Iterable[Check], estimator: str) -> None:
    failures = [f"[{check.name}] {check.message}" for check in checks if check.status == "fail"]
    if failures:
        raise AssumptionError(f"{estimator} refuses this log. " + " ".join(failures))
