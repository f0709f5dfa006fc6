"""From a caller's rows, or a whole log, to the numbers that a policy learns from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from selbias.errors import LogError, listing
from selbias.logs.bandit import Decisions
from selbias.logs.columns import Field
from selbias.logs.rows import Rows
from selbias.logs.sources import Source
from selbias.logs.terms import positions_among

# Fourth powers of anything larger would overflow.
LARGEST = 1e75


@dataclass
class RowCoder:
    names: list[str]
    """The variables, in the order of their raw columns."""
    levels: dict[str, dict[Any, float]]
    arms: dict[Any, int]

    def values(self, row: Mapping[str, Any]) -> list[float]:
        if not self.levels:
            try:
                values = [float(row[name]) for name in self.names]
                if sum(map(abs, values)) < LARGEST:
                    return values
            except (KeyError, TypeError, ValueError):
                pass  # The slower path below names the column.
        return [self._value(row, name) for name in self.names]

    def arm(self, arm: Any) -> int:
        if arm not in self.arms:
            raise LogError(f"There is no arm {arm!r}. The arms are {listing(self.arms)}.")
        return self.arms[arm]

    def fields(self, source: Source) -> dict[str, Field]:
        fields = {
            f"variable {position}": source.field(
                name, "covariate or instrument", "label" if name in self.levels else "number"
            )
            for position, name in enumerate(self.names)
        }
        fields |= {
            "arm": source.field("arm", "arm", "label"),
            "reward": source.field("reward", "reward", "number"),
        }
        return fields | source.optional("randomized", "randomized", "flag", fields)

    def decisions(self, rows: Rows) -> Decisions:
        columns = [
            _codes(rows, f"variable {position}", name, list(self.levels[name])) * 1.0
            if name in self.levels
            else rows.numbers[f"variable {position}"]
            for position, name in enumerate(self.names)
        ]
        group = _codes(rows, "arm", "arm", list(self.arms))
        if "randomized" in rows.numbers:
            group += len(self.arms) * (rows.numbers["randomized"] == 1)
        return Decisions([*columns, rows.numbers["reward"]], group)

    def _value(self, row: Mapping[str, Any], name: str) -> float:
        if name not in row:
            raise LogError(f"The row has no column {name!r}.")
        if name not in self.levels:
            return number(row[name], name)
        if row[name] not in self.levels[name]:
            raise _stranger(name, row[name], list(self.levels[name]))
        return self.levels[name][row[name]]


def number(value: Any, name: str) -> float:
    try:
        converted = float(value)
    except (TypeError, ValueError):
        raise LogError(
            f"{name!r} must be a number, not {value!r}. If it is a category, list its levels in categories."
        ) from None
    if not abs(converted) < LARGEST:
        raise LogError(f"{name!r} must be a finite number, not {value!r}.")
    return converted


def _codes(rows: Rows, role: str, name: str, known: Sequence[Any]) -> np.ndarray:
    labels = rows.labels[role]
    if (codes := positions_among(labels, known)).min(initial=0) < 0:
        raise _stranger(name, labels.values.tolist()[labels.codes[codes.argmin()]], known)
    return codes


def _stranger(name: str, value: Any, known: Sequence[Any]) -> LogError:
    advice = " Add it with add_arm." * (name == "arm")
    return LogError(
        f"Column {name!r} holds {value!r}, which is not among its categories: {listing(known)}.{advice}"
    )
