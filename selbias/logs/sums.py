"""Summaries that add up over blocks of rows, in any order and on any machine."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd


@dataclass(frozen=True)
class Tally:
    """``sums[i]`` belongs to ``keys[i]``. Adding two tallies adds the sums of equal keys."""

    keys: np.ndarray
    sums: np.ndarray

    @classmethod
    def of(cls, keys: np.ndarray, *columns: np.ndarray) -> "Tally":
        """Each column's sum over the rows of each key."""
        codes, distinct = pd.factorize(keys)
        return cls(distinct, np.column_stack([np.bincount(codes, values) for values in columns]))

    def __add__(self, other: "Tally") -> "Tally":
        if not len(self.keys) or not len(other.keys):
            return self if len(self.keys) else other
        # Numbers beside text would otherwise be promoted to text.
        shared = None if self.keys.dtype == other.keys.dtype else object
        codes, keys = pd.factorize(np.concatenate([self.keys, other.keys], dtype=shared))
        places = codes[len(self.keys) :]
        is_new = places >= len(self.keys)
        sums = np.concatenate([self.sums, other.sums.compress(is_new, axis=0)], dtype=float)
        both = places[~is_new]
        sums[both] = self._combine(sums.take(both, axis=0), other.sums.compress(~is_new, axis=0))
        return type(self)(keys, sums)

    @staticmethod
    def _combine(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return first + second


def add(first: Any, second: Any) -> Any:
    """Merge two summaries: anything with ``+``, or lists and dictionaries of such."""
    if isinstance(first, list):
        return [add(*pair) for pair in zip(first, second, strict=True)]
    if type(first) is dict:
        return {
            **first,
            **second,
            **{key: add(first[key], second[key]) for key in first.keys() & second.keys()},
        }
    return first + second


def merge_all(summaries: Iterable[Any], merge: Callable[[Any, Any], Any]) -> Any:
    """In order, and None if there are none. Small ones join up first, so a large one is seldom copied."""
    stack: list[Any] = []
    for summary in summaries:
        while stack and 3 * _keys(summary) >= _keys(stack[-1]):
            summary = merge(stack.pop(), summary)
        stack.append(summary)
    return reduce(lambda later, earlier: merge(earlier, later), reversed(stack)) if stack else None


def _keys(summary: Any) -> int:
    if isinstance(summary, list | dict):
        return sum(map(_keys, summary.values() if isinstance(summary, dict) else summary))
    return len(summary.keys) if isinstance(summary, Tally) else 0


def frozen(values: np.ndarray) -> np.ndarray:
    """A read-only view, which protects the caller's data and gives compiled code a single array type."""
    view = np.ascontiguousarray(values).view()
    view.setflags(write=False)
    return view
