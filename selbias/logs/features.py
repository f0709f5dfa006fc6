"""Columns that describe a user or an item, as one row of numbers for each."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from selbias.logs.rows import Block, Field, Rows


@dataclass(frozen=True)
class Features:
    names: list[str]
    values: np.ndarray

    def centred(self) -> np.ndarray:
        return self.values - self.values.mean(axis=0)


def read_features(
    block: Block, rows: Rows, fields: Mapping[str, Field], owner: np.ndarray, side: str
) -> Features:
    """A category gives a column for each level but its first."""
    names: list[str] = []
    columns = [np.empty((owner.max() + 1, 0))]
    for role, field in fields.items():
        labels = rows.labels[role].sorted(block.from_text) if role in rows.labels else None
        by_row = rows.numbers[role] if labels is None else labels.codes
        by_owner = np.empty(len(columns[0]), by_row.dtype)
        by_owner[owner] = by_row
        if (differs := by_row != by_owner[owner]).any():
            block.reject(
                field.column, rows.positions(differs), f"must have one value for each {side}, but changes at"
            )
        if labels is None:
            names.append(str(field.column))
            columns.append(by_owner[:, None])
        else:
            names += [f"{field.column}[{level}]" for level in labels.values[1:]]
            columns.append(by_owner[:, None] == np.arange(1, len(labels.values)))
    return Features(names, np.hstack(columns))
