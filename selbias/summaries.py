"""Summaries that add up over blocks of rows, in any order and on any machine."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from selbias.compiled import compiled


@dataclass(frozen=True)
class Tally:
    """``sums[i]`` belongs to ``keys[i]``. Adding two tallies adds the sums of equal keys."""

    keys: np.ndarray
    sums: np.ndarray

    def __add__(self, other: "Tally") -> "Tally":
        if not len(self.keys) or not len(other.keys):
            return self if len(self.keys) else other
        # Numbers beside text would otherwise be promoted to text.
        shared = None if self.keys.dtype == other.keys.dtype else object
        codes, keys = pd.factorize(np.concatenate([self.keys, other.keys], dtype=shared))
        sums = np.zeros((len(keys), *self.sums.shape[1:]))
        sums[: len(self.keys)] = self.sums
        self._add_into(sums, codes[len(self.keys) :], np.ascontiguousarray(other.sums, dtype=float))
        return type(self)(keys, sums)

    @staticmethod
    def _add_into(sums: np.ndarray, targets: np.ndarray, added: np.ndarray) -> None:
        add_rows(sums.reshape(len(sums), -1), targets, added.reshape(len(added), -1))


@compiled()
def add_rows(sums: np.ndarray, targets: np.ndarray, rows: np.ndarray) -> float:
    """``sums[targets] += rows``, where targets may repeat. What it returns is of no use."""
    fetched = 0.0
    for start in range(0, len(targets), 64):
        # Reading ahead lets the processor fetch many far-flung rows at once.
        for target in targets[start : start + 64]:
            for column in range(0, sums.shape[1], 8):
                fetched += sums[np.uintp(target), column]
        for row, target in enumerate(targets[start : start + 64]):
            for column in range(sums.shape[1]):
                sums[np.uintp(target), column] += rows[np.uintp(start + row), column]
    return fetched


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


@compiled()
def _scramble(values: np.ndarray) -> np.ndarray:
    """A fixed pseudo-random 32-bit number for each value: samples by it ignore row order."""
    draws = np.empty(len(values), np.uint32)
    for row in range(len(values)):
        word = np.float64(values[row] + 0.0).view(np.uint64)
        word = (word ^ (word >> np.uint64(31))) * np.uint64(0xBF58476D1CE4E5B9)
        word = (word ^ (word >> np.uint64(31))) * np.uint64(0x94D049BB133111EB)
        draws[row] = word >> np.uint64(32)
    return draws


def in_sample(values: np.ndarray, share: np.ndarray | float) -> np.ndarray:
    """Positions of about `share` of the values. Equal values are all in or all out."""
    last = (np.ceil(share * 2**32) - 1).astype(np.uint32)
    return np.flatnonzero(_scramble(frozen(values.astype(float, copy=False))) <= last)


@dataclass(frozen=True)
class Distribution:
    """Exact counts for a bounded, order-free sample of a column's distinct values."""

    counts: Tally

    @classmethod
    def of(cls, column: np.ndarray) -> "Distribution":
        return cls._thinned(Tally(*np.unique(column + 0.0, return_counts=True)))

    @classmethod
    def _thinned(cls, counts: Tally, size: int = 4096) -> "Distribution":
        if len(counts.keys) <= size:
            return cls(counts)
        draws = _scramble(frozen(counts.keys))
        kept = draws < np.partition(draws, size)[size]
        return cls(Tally(counts.keys[kept], counts.sums[kept]))

    def __add__(self, other: "Distribution") -> "Distribution":
        return self._thinned(self.counts + other.counts)

    def knots(self, count: int) -> np.ndarray:
        """Up to `count` distinct quantiles, strictly inside the range of the values."""
        order = np.argsort(self.counts.keys)
        values, below = self.counts.keys[order], np.cumsum(self.counts.sums[order])
        if len(values) < 3:
            return values[:0]
        positions = np.searchsorted(below, below[-1] * np.arange(1, count + 1) / (count + 1))
        return values[np.unique(positions.clip(1, len(values) - 2))]
