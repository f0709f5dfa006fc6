"""Covariates and features as named columns of numbers. A category has one for each level but its base."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from selbias.errors import LogError, listing
from selbias.logs.columns import Field, Labels
from selbias.logs.columns.labels import spelling
from selbias.logs.rows import Rows
from selbias.logs.sources.source import Block


@dataclass(frozen=True)
class Variable:
    """A covariate or an instrument: a number with its mean, or a category with its levels."""

    name: str
    mean: float = 0.0
    levels: tuple[Any, ...] | None = None
    has_base: bool = True
    """Whether the first level is the base of the others, and so has no column."""

    @property
    def codes(self) -> range:
        """The levels that have a column."""
        return range(self.has_base, len(self.levels or ()))

    @property
    def terms(self) -> list[str]:
        levels = self.levels
        return [self.name] if levels is None else [f"{self.name}[{levels[code]}]" for code in self.codes]

    def columns(self, values: np.ndarray) -> np.ndarray:
        """`values` are numbers, or positions among the levels."""
        return values[:, None] if self.levels is None else values[:, None] == np.array(self.codes)

    def row(self, value: Any) -> list[float]:
        """The terms for one value."""
        if self.levels is None:
            if not isinstance(value, Real) or not np.isfinite(float(value)):
                raise LogError(f"{self.name!r} must be a finite number, not {value!r}.")
            return [float(value)]
        [code] = positions_among(Labels(np.zeros(1, np.intp), np.fromiter([value], object)), self.levels)
        if code < 0:
            raise LogError(f"{self.name!r} has no category {value!r}. It has {listing(self.levels)}.")
        return [float(code == own) for own in self.codes]


@dataclass(frozen=True)
class Features:
    """Columns that describe a user or an item, as one row of numbers for each."""

    names: list[str]
    values: np.ndarray

    def centred(self) -> np.ndarray:
        return self.values - self.values.mean(axis=0)


def read_features(
    block: Block, rows: Rows, fields: Mapping[str, Field], owner: np.ndarray, side: str
) -> Features:
    names, columns = [], [np.empty((owner.max() + 1, 0))]
    for role, field in fields.items():
        labels = rows.labels[role].sorted() if role in rows.labels else None
        by_row = rows.numbers[role] if labels is None else labels.codes
        by_owner = np.empty(len(columns[0]), by_row.dtype)
        by_owner[owner] = by_row
        if (differs := by_row != by_owner[owner]).any():
            problem = f"must have one value for each {side}, but changes at"
            block.reject(field.column, rows.positions(differs), problem)
        variable = Variable(str(field.column), levels=None if labels is None else tuple(labels.values))
        names += variable.terms
        columns.append(variable.columns(by_owner))
    return Features(names, np.hstack(columns))


def term_names(constant: bool, variables: Sequence[Variable]) -> list[str]:
    return ["const"] * constant + [term for variable in variables for term in variable.terms]


def positions_among(labels: Labels, known: Sequence[Any]) -> np.ndarray:
    """Codes of new rows among a fit's labels, or -1. A file may spell a frame's number or date as text."""
    lookup = {key: code for code, label in enumerate(known) for key in (spelling(label), label)}
    codes = [lookup.get(value, lookup.get(spelling(value), -1)) for value in labels.values.tolist()]
    return np.array(codes, dtype=np.intp)[labels.codes]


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
