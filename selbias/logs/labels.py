"""Labels are never positions: codes for arithmetic, and the labels as they went in."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numba
import numpy as np
import pandas as pd
import pyarrow as pa

from selbias.logs import short_text
from selbias.logs.text import MISSING
from selbias.summaries import frozen

_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")


@dataclass(frozen=True)
class Labels:
    """``values[codes]`` is the column, and a code of -1 is a missing label."""

    codes: np.ndarray
    values: np.ndarray

    @classmethod
    def of(cls, column: Any, from_text: bool = False) -> "Labels":
        """From a NumPy or pandas array."""
        codes, values = _factorize(column)
        if values.dtype != object or not (from_text or "" in values.tolist()):
            return cls(codes, values)
        tidy = _tidy_text(values) if from_text else np.where(values == "", None, values)  # type: ignore[call-overload]
        if (tidy == values).all():
            return cls(codes, values)
        merged, values = pd.factorize(tidy)
        return cls(np.append(merged, -1)[codes], values)

    def __getitem__(self, rows: np.ndarray) -> "Labels":
        """The chosen rows, without the labels that none of them has."""
        codes, used = self.codes.take(rows), np.zeros(len(self.values), dtype=bool)
        used[codes] = True
        return Labels(codes if used.all() else (np.cumsum(used) - 1).take(codes), self.values[used])

    def sorted(self, from_text: bool) -> "Labels":
        """The same column, coded in the order of its labels, so that row order changes nothing."""
        order, values = in_order(self.values, from_text)
        return Labels(np.argsort(order)[self.codes], values)

    def positions_in(self, values: np.ndarray) -> np.ndarray:
        """Each row's position in another list of labels, or -1."""
        if len(values) > 100:
            positions = to_index(values).get_indexer(to_index(self.values))
        else:
            known = {value: position for position, value in enumerate(values.tolist())}
            positions = np.array([known.get(value, -1) for value in self.values.tolist()], dtype=np.intp)
        return positions.take(self.codes)


def _factorize(column: Any) -> tuple[np.ndarray, np.ndarray]:
    if isinstance(column, np.ndarray) and column.dtype.kind == "i" and len(column):
        codes, values = _close_together(frozen(column.astype(np.intp, copy=False)))
        if len(values):
            return codes, values.astype(column.dtype)
    if isinstance(column, pd.arrays.ArrowExtensionArray):
        stored = column.__arrow_array__()
        if stored.type in (pa.string(), pa.large_string()):
            return short_text.encode(stored.chunk(0) if stored.num_chunks == 1 else stored.combine_chunks())
    codes, distinct = pd.factorize(column)
    return codes, np.asarray(distinct)


@numba.njit(cache=True, nogil=True)
def _close_together(column: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Codes and distinct values without hashing, or nothing if the integers lie too far apart for that."""
    smallest = largest = column[0]
    for row in range(len(column)):
        smallest, largest = min(smallest, column[row]), max(largest, column[row])
    # As floats, since hashed ids span more than an integer can hold.
    if float(largest) - float(smallest) >= len(column):
        return np.empty(0, np.intp), np.empty(0, np.intp)
    code_of, count = np.zeros(largest - smallest + 1, np.intp), 0
    for row in range(len(column)):
        code_of[np.uintp(column[row] - smallest)] = 1
    codes, values = np.empty(len(column), np.intp), np.empty(len(code_of), np.intp)
    for offset, present in enumerate(code_of):
        code_of[offset], values[count] = count, smallest + offset
        count += present
    for row in range(len(column)):
        codes[row] = code_of[np.uintp(column[row] - smallest)]
    return codes, values[:count]


def _tidy_text(values: np.ndarray) -> np.ndarray:
    tidy = [value.strip() for value in values]
    # NA is a gap among numbers, but among names it may be Namibia.
    among_numbers = all(value.isdigit() or value.lower() in MISSING for value in tidy)
    gaps = set(MISSING) if among_numbers else {""}
    return np.array([None if value.lower() in gaps else value for value in tidy], dtype=object)


def in_order(values: np.ndarray, from_text: bool) -> tuple[np.ndarray, np.ndarray]:
    """The order of distinct labels, and the labels in it.

    Text from a file becomes integers only if nothing is lost, so ``007`` and ``7`` stay apart.
    """
    if from_text and values.dtype == object and all(_INTEGER.fullmatch(value) for value in values):
        values = values.astype(np.int64)
    try:
        order = values.argsort()
    except TypeError:
        order = np.argsort([f"{type(value).__name__} {value}" for value in values])
    return order, values[order]


def distinct_names(names: Iterable[str], reserved: Iterable[str] = ()) -> list[str]:
    """A name that is reserved or has come before gets the suffix " (2)", or the next that is free."""
    taken, distinct = set(reserved), []
    for name in names:
        free, copy = name, 1
        while free in taken:
            copy += 1
            free = f"{name} ({copy})"
        taken.add(free)
        distinct.append(free)
    return distinct


def to_index(values: np.ndarray, name: str | None = None) -> pd.Index:
    return pd.Index(values.tolist() if values.dtype == object else values, name=name, tupleize_cols=False)
