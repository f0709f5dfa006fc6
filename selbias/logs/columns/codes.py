"""Ratings that look like a code for "not rated": a usual code, set apart from the other values."""

from collections import Counter

import numpy as np

from selbias.errors import LogError
from selbias.logs.columns import Field

_NINES = {sign * (10**digits - 1) for digits in range(1, 10) for sign in (1, -1)}
_CODES = {0, -1, -2, -7, -8, 98, 255, 998, *_NINES}
_FAR = 98
_FEWEST_ROWS = 30


def landmarks(ratings: np.ndarray) -> Counter[float]:
    """Where there are too many values to count: 0, the codes at either end, and the ends within those."""
    found = Counter({0.0: int(np.count_nonzero(ratings == 0))})
    for end in (np.min, np.max):
        while len(ratings) and (value := float(end(ratings))) in _CODES:
            others = ratings[ratings != value]
            found[value], ratings = len(ratings) - len(others), others
        if len(ratings):
            found[value] = 1
    return +found


def refuse_codes(field: Field, counts: Counter[float], rows: int, are_grades: bool) -> None:
    """`counts` are of every grade, or else `landmarks`. Once codes are stated, only far ones are refused."""
    is_wary = field.missing is None and rows >= _FEWEST_ROWS
    codes: list[float] = []
    while apart := _apart(sorted(counts.keys() - set(codes)), counts, are_grades, is_wary):
        codes += apart
    rest = counts.keys() - set(codes)
    if is_wary and not are_grades and 0 in rest and max(rest) > 1 and counts[0] > max(rows / 5, _FEWEST_ROWS):
        codes.append(0)
    if codes and field.missing != ():
        shown = ",".join(f"{code:.0f}" for code in sorted(codes))
        count = sum(counts[code] for code in codes)
        raise LogError(
            f"Column {field.column!r} holds {shown.replace(',', ' or ')} in {count:,} of {rows:,} rows, "
            f'which looks like a code for "not rated". If so, pass missing=[{shown}] (--missing {shown}). '
            "If it is a rating, pass missing=[] (--missing '')."
        )


def _apart(values: list[float], counts: Counter[float], are_grades: bool, is_wary: bool) -> list[float]:
    for inwards in (values[::-1], values):
        for size in range(1, min(len(values), 4)):
            codes, rest = inwards[:size], inwards[size:]
            if not _CODES.issuperset(codes):
                break
            code, gap, spread = codes[-1], abs(codes[-1] - rest[0]), abs(rest[-1] - rest[0])
            if abs(code) >= _FAR and gap > 2 * spread and min(map(abs, rest)) <= 10:
                return codes
            if is_wary and spread and code != -rest[-1]:
                is_repeated_outlier = counts[code] >= 5 and gap > spread / 10
                if _is_off_the_scale(code, rest, counts) if are_grades else is_repeated_outlier:
                    return codes
    return []


def _is_off_the_scale(code: float, rest: list[float], counts: Counter[float]) -> bool:
    """`rest` are the other grades, from the nearest."""
    steps = abs(code - rest[0]) / np.abs(np.diff(rest)).min()
    if code > rest[0] or code > 0:
        return code > max(rest[0], 0) and steps > 3.5 and counts[rest[0]] >= 10
    if code < 0 <= rest[0] and steps > 1.5:
        return True
    # A heap below the lowest grade, unless the counts just go on falling. Five stars seldom start at 0.
    heap, beside = counts[code], counts[rest[0]] * (steps < 1.5)
    ratio = 1 if code < 0 else 1.5 if rest[-1] == 5 else 3
    is_heap = heap - ratio * beside > 3.5 * np.sqrt(heap + ratio**2 * beside)
    mean = np.average(rest, weights=[counts[value] for value in rest])
    return bool(is_heap and rest[-1] >= 3 and mean - rest[0] > (rest[-1] - rest[0]) / 3)
