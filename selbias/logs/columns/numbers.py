"""Numbers, flags and thumbs as people write them."""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

GAPS = ("", "-", ".", "?", "na", "n/a", "#n/a", "nan", "nat", "null", "none", "<na>", "\\n")
FLAGS = dict.fromkeys(["true", "t", "yes", "y"], 1) | dict.fromkeys(["false", "f", "no", "n"], 0)
_WORDS = {
    **FLAGS,
    **dict.fromkeys(["up", "thumbs up", "thumbs_up", "like", "liked", "\N{THUMBS UP SIGN}"], 1),
    **dict.fromkeys(["down", "thumbs down", "thumbs_down", "dislike", "disliked", "\N{THUMBS DOWN SIGN}"], 0),
}
_WITH_POINT = r"^[+-]?((([1-9]\d{0,2}(,\d{3})+|\d+)(\.\d*)?|\.\d+)(e[+-]?\d+)?|inf|infinity)$"
_WITH_COMMA = r"^[+-]?((([1-9]\d{0,2}(\.\d{3})+|\d+)(,\d+)?|,\d+)(e[+-]?\d+)?|inf|infinity)$"
_BINARY, _PADDED, _MARKED = r"^[01]([.,]0+)?$", r"^0\d+$", "[.,]"

is_number = re.compile(f"{_WITH_POINT}|{_WITH_COMMA}", re.ASCII).match
is_binary, is_padded = re.compile(_BINARY).match, re.compile(_PADDED).match


class BadCells(Exception):
    def __init__(self, where: np.ndarray, problem: str) -> None:
        self.where, self.problem = where, problem


class Notation(NamedTuple):
    decimal_comma: bool
    has_words: bool
    doubt: tuple[str, str] | None = None
    """The cells that could be read in two ways, and why."""


def forbid(bad: np.ndarray, problem: str) -> None:
    if bad.any():
        raise BadCells(bad, problem)


def matches(text: pa.Array, pattern: str) -> np.ndarray:
    return np.asarray(pc.match_substring_regex(text, pattern).fill_null(False))


def as_code(code: Any) -> float | str:
    """A code for "not rated", as the cells that hold it will be read."""
    try:
        return float(code)
    except (TypeError, ValueError):
        return str(code).strip().lower()


def plain(column: pd.Series, may_be_codes: bool) -> np.ndarray | None:
    """The quick way, for text that holds nothing but plain numbers and empty cells."""
    if not isinstance(column.array, pd.arrays.ArrowExtensionArray):
        return None
    text = pa.array(column.array)
    try:
        if pc.min(lengths := pc.binary_length(text)).as_py() == 0:
            text = pc.if_else(pc.equal(lengths, 0), None, text)
        # Failures are slow, so a few cells go first.
        text[:20].cast(pa.float64())
        values = np.asarray(text.cast(pa.float64()))
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return None
    if may_be_codes and matches(text.filter(values == np.trunc(values)).unique(), f"{_PADDED}|[iI]").any():
        return None
    return values


def cells(distinct: Any, missing: Iterable[Any] | None) -> pa.Array:
    """As trimmed text in lower case, null where it says that nothing is there."""
    text = pa.array(map(str, distinct), pa.string()) if isinstance(distinct, np.ndarray) else distinct
    text = pc.replace_substring(pc.utf8_lower(pc.utf8_trim_whitespace(text)), "\N{MINUS SIGN}", "-")
    gaps = [*GAPS, *(code for code in missing or () if isinstance(code, str))]
    return pc.if_else(pc.is_in(text, pa.array(gaps, text.type)), None, text)


def specimens(text: pa.Array) -> set[str]:
    """One cell of each sort."""
    sorts = np.asarray(pc.is_in(text, pa.array(list(FLAGS), text.type))).astype(np.uint8)
    for pattern in (_WITH_POINT, _WITH_COMMA, _BINARY, _PADDED, ",", r"\."):
        sorts = 2 * sorts + matches(text, pattern)
    return set(text.take(np.unique(sorts, return_index=True)[1]).to_pylist())


def settle(some: set[str], file_has_commas: bool, is_binary: bool) -> Notation:
    text = pa.array(list(some), pa.string())
    as_point, as_comma = matches(text, _WITH_POINT), matches(text, _WITH_COMMA)
    point_only, comma_only = (as_point & ~as_comma).any(), (as_comma & ~as_point).any()
    has_comma, has_point = ((as_point & matches(text, mark)).any() for mark in (",", r"\."))
    if comma_only and point_only:
        return Notation(False, False, (",", "mixes decimal commas with decimal points"))
    if comma_only or point_only:
        return Notation(comma_only, is_binary)
    # Only numbers such as 1,234 and 1.234 are left, which the file's other columns may bear out.
    if (has_comma or has_point) and has_comma != file_has_commas:
        return Notation(False, False, (_MARKED, "has a mark that may be a decimal or may group thousands"))
    return Notation(file_has_commas, is_binary)


def to_numbers(text: pa.Array, notation: Notation) -> np.ndarray:
    if notation.doubt is not None:
        forbid(matches(text, notation.doubt[0]), notation.doubt[1])
    valid = matches(text, _WITH_COMMA if notation.decimal_comma else _WITH_POINT)
    digits = pc.replace_substring(
        pc.utf8_ltrim(text.filter(valid), "+"), "." if notation.decimal_comma else ",", ""
    )
    values = np.full(len(text), np.nan)
    values[valid] = pc.replace_substring(digits, ",", ".").cast(pa.float64())
    others = ~valid & np.asarray(text.is_valid())
    if notation.has_words:
        values[others] = [_WORDS.get(word, np.nan) for word in text.filter(others).to_pylist()]
    forbid(others & np.isnan(values), "must hold numbers")
    return values
