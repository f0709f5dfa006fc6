"""Dates as people write them. Day and month are never guessed."""

import threading
import warnings
from collections.abc import Hashable

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.tseries.api import guess_datetime_format

from selbias.errors import LogError, listing
from selbias.logs.columns.numbers import forbid, matches

_PARTS = r"(?P<start>^|\s)(?P<a>\d{1,2})[/.-] ?(?P<b>\d{1,2})[/.-] ?(?P<c>\d{4}|\d{2})\b"
_ORDERS = {"day first": r"\1\4-\3-\2", "month first": r"\1\4-\2-\3", "year first": r"\1\2-\3-\4"}
# Two threads that change the warning filters at once can leave them changed.
_WARNINGS_LOCK = threading.Lock()


def seconds(dates: pd.Series) -> np.ndarray:
    since = pd.to_datetime(dates, utc=True) - pd.Timestamp(0, tz="UTC")
    return since.dt.total_seconds().to_numpy(np.float64, na_value=np.nan, copy=True)


def are_plain(text: pa.Array) -> bool:
    return bool(matches(text.drop_null(), r"^\d{4}-\d\d-\d\d").all())


def specimens(text: pa.Array) -> set[str]:
    """Each day that is written in short numbers."""
    days = pc.replace_substring_regex(text.filter(matches(text, _PARTS)), f".*?{_PARTS}.*", r"\2/\3/\4")
    return set(days.unique().to_pylist())


def settle(some: set[str], name: Hashable) -> str:
    """The order that reads the most days and, of those, spreads them over the fewest years."""
    days = pa.array(sorted(specimens(pa.array(list(some)))), pa.string())
    read = {
        order: pd.to_datetime(_year_first(days, order).to_pandas(), format="%Y-%m-%d", errors="coerce")
        for order in _ORDERS
    }
    merit = {order: (dates.count(), -dates.dt.year.nunique()) for order, dates in read.items()}
    best, *others = (order for order in _ORDERS if merit[order] == max(merit.values()))
    for other in others if read[best].count() == len(days) else ():
        if not read[best].rank().equals(read[other].rank()):
            twofold = days.filter((read[best] != read[other]).to_numpy()).to_pylist()
            raise LogError(
                f"Column {name!r} may be {best} or {other} (write 2024-01-31): {listing(twofold, 3)}."
            )
    return best


def to_seconds(text: pa.Array, order: str) -> np.ndarray:
    written = pc.utf8_upper(_year_first(text, order)).to_pandas()
    values, left = np.full(len(text), np.nan), np.asarray(text.is_valid())
    forbid(matches(text, r"^-?\d*[.,]?\d*$|^\d\d?[/-]\d\d?(\s|$)"), "must hold dates, with their year")
    with _WARNINGS_LOCK, warnings.catch_warnings(action="ignore"):
        # From the quickest to the most lenient. None of them has a day and a month left to confuse.
        for spelling in ("ISO8601", None, "mixed"):
            if left.any():
                spelling = spelling or guess_datetime_format(written[left].iloc[0]) or "mixed"
                if "%d-%m" not in spelling:
                    values[left] = seconds(
                        pd.to_datetime(written[left], format=spelling, errors="coerce", utc=True)
                    )
                left = left & np.isnan(values)
    forbid(left, "must hold dates")
    return values


def _year_first(text: pa.Array, order: str) -> pa.Array:
    if not matches(text, _PARTS).any():
        return text
    text = pc.replace_substring_regex(text, _PARTS, _ORDERS[order])
    text = pc.replace_substring_regex(text, r"(^|\s)([0-6]\d-\d\d?-\d)", r"\120\2")
    return pc.replace_substring_regex(text, r"(^|\s)([7-9]\d-\d\d?-\d)", r"\119\2")
