"""Labels are never positions: codes for arithmetic, and the labels as they went in."""

import re
import unicodedata
from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from selbias.errors import LogError
from selbias.logs.columns.numbers import GAPS, is_number, matches

# As integers and floats are written, and as R writes 100000.
_WHOLE = re.compile(r"(0|-?[1-9][0-9]{0,38})(\.0+)?|[1-9](\.[0-9])?e\+(0[5-9]|10)")
_ROUNDED = re.compile(r"-?\d(\.\d+e\+?|e\+)(1[1-9]|[23]\d)|-?(9\d{15}|\d{17,})\.0+", re.IGNORECASE)
_DOUBTFUL = rf"(?i)^ | $|^(-?[\d.]+(\.0+|e\+?\d+)?|{'|'.join(map(re.escape, GAPS))})$"


@dataclass(frozen=True)
class Labels:
    """``values[codes]`` is the column, and a code of -1 is a missing label."""

    codes: np.ndarray
    values: np.ndarray

    def __getitem__(self, rows: np.ndarray) -> "Labels":
        """The chosen rows, without the labels that none of them has."""
        codes, used = self.codes.take(rows), np.zeros(len(self.values), dtype=bool)
        used[codes] = True
        return Labels(codes if used.all() else (np.cumsum(used) - 1).take(codes), self.values[used])

    def sorted(self) -> "Labels":
        """The same column, coded in the order of its labels, so that row order changes nothing."""
        order = order_of(self.values)
        return Labels(np.argsort(order)[self.codes], self.values[order])

    def positions_in(self, values: np.ndarray) -> np.ndarray:
        """Each row's position in another list of labels, or -1."""
        return to_index(values).get_indexer(to_index(self.values)).take(self.codes)


def plain(distinct: Any, untyped: bool) -> np.ndarray | None:
    """The labels, unless one may be a gap, a rounded id or another's twin."""
    if not isinstance(distinct, np.ndarray):
        if untyped and (integers := _plain_integers(distinct)) is not None:
            return integers
        values, is_ascii = np.asarray(distinct), np.asarray(pc.ascii_is_printable(distinct))
        is_doubtful = matches(distinct, _DOUBTFUL) & ~np.asarray(pc.ascii_is_decimal(distinct))
        return (
            None if is_doubtful.any() or any(text != spelling(text) for text in values[~is_ascii]) else values
        )
    if distinct.dtype == object:
        return None if any(isinstance(value, str | int | float) for value in distinct) else distinct
    return None if len(distinct) and _is_rounded(abs(distinct).max()) else distinct


def settle(values: set[Any], untyped: bool, name: Hashable) -> dict[Any, Any]:
    """The label that each value stands for, or None for a gap. Values that are spelt alike are one label."""
    if rounded := sorted(map(str, filter(_is_rounded, values))):
        raise LogError(
            f"Column {name!r} holds ids that a float has rounded, such as {rounded[0]}, so that several may "
            "have become one. Export them as whole numbers or as text."
        )
    keys = {value: spelling(value) for value in values}
    # Among numbers NA is a gap, and among names it may be Namibia. "none" is a likely arm beside either.
    gaps = {key for key in keys.values() if key.lower() in GAPS and key != "none"}
    if not (others := set(keys.values()) - gaps) or not all(map(is_number, others)):
        gaps = {""}
    keys = {value: key for value, key in keys.items() if key not in gaps}
    # Text becomes integers only if all of it can, so that 007 and 7 stay apart.
    if all(map(_WHOLE.fullmatch, keys.values())):
        whole = {value: int(Decimal(key)) for value, key in keys.items()}
        if untyped or not all(isinstance(value, str) for value in whole):
            return dict.fromkeys(values) | whole
        if len(set(whole.values())) < len(whole):
            return dict.fromkeys(values) | {value: str(number) for value, number in whole.items()}
    twins = Counter(keys.values())
    labels = {value: key if untyped or twins[key] > 1 else value for value, key in keys.items()}
    return dict.fromkeys(values) | labels


def spelling(value: Any) -> str:
    """A label as text, without what does not show: padding, the kind of space, and how accents are stored."""
    text = str(int(value) if isinstance(value, float | np.floating) and value.is_integer() else value)
    if not text.isascii():
        text = unicodedata.normalize("NFKC" if text.strip().isdecimal() else "NFC", text).replace("\xa0", " ")
    return text.strip().strip("\0")


def order_of(values: np.ndarray) -> np.ndarray:
    try:
        return values.argsort()
    except TypeError:
        return np.argsort([f"{type(value).__name__} {value}" for value in values])


def to_index(values: np.ndarray, name: str | None = None) -> pd.Index:
    return pd.Index(values.tolist() if values.dtype == object else values, name=name, tupleize_cols=False)


def _plain_integers(text: pa.Array) -> np.ndarray | None:
    try:
        integers = text.cast(pa.int64())
    except pa.ArrowInvalid:
        return None
    return np.asarray(integers) if integers.cast(text.type).equals(text) else None


def _is_rounded(value: Any) -> bool:
    if isinstance(value, float | np.floating):
        return not abs(float(value)) < 2.0 ** (np.finfo(type(value)).nmant + 1)
    return isinstance(value, str) and bool(_ROUNDED.fullmatch(value.strip()))
