"""The two ways in which selbias says no."""

from collections.abc import Iterable


class LogError(ValueError):
    """The log cannot be read. The message names the column and the first bad rows."""


class AssumptionError(ValueError):
    """The log contradicts the estimator. The message says how, and what would work instead."""


class NotForThisLog(LogError):
    """The log is too large for this estimator or of another shape, though another may take it."""


def require_one_of(setting: str, value: object, allowed: Iterable[object]) -> None:
    """Reject a misspelt setting, listing the right spellings."""
    allowed = list(allowed)
    if value not in allowed:
        raise ValueError(f"{setting} must be one of {', '.join(map(repr, allowed))}, not {value!r}.")


def counted(count: int, noun: str) -> str:
    """Such as "1 item" or "1,200 items"."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def listing(values: Iterable[object], most: int = 5) -> str:
    """The first few values, for a message."""
    values = list(values)
    shown = ", ".join(repr(value)[:60] for value in values[:most])
    return shown if len(values) <= most else f"{shown} and {len(values) - most:,} more"
