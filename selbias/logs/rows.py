"""The complete rows of one block of a log, as checked arrays."""

from collections import Counter
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from selbias.errors import LogError, listing
from selbias.logs import columns
from selbias.logs.columns import BadCells, Field, Labels, Unsettled
from selbias.logs.sources.source import Block
from selbias.logs.sums import frozen

Fields = Mapping[str, Field]
Forms = set[tuple[str, str]]
"""For each role, the ways in which its cells were written."""


@dataclass(frozen=True)
class Rows:
    """Columns by role, with one mask applied to them all."""

    numbers: dict[str, np.ndarray]
    labels: dict[str, Labels]
    count: int
    dropped: Counter[str]
    kept: np.ndarray | None = None

    def positions(self, rows: np.ndarray) -> np.ndarray:
        """Where the masked `rows` stand in the block."""
        if self.kept is None:
            return np.flatnonzero(rows) if rows.dtype == bool else rows
        return self.kept[rows]

    def named(self, roles: Mapping[str, str]) -> "Rows":
        """Some of the columns, each under a new role."""
        numbers = {new: self.numbers[old] for new, old in roles.items() if old in self.numbers}
        labels = {new: self.labels[old] for new, old in roles.items() if old in self.labels}
        return replace(self, numbers=numbers, labels=labels)

    def only(self, mask: np.ndarray, reason: str) -> "Rows":
        kept = np.flatnonzero(mask)
        numbers = {role: frozen(values.take(kept)) for role, values in self.numbers.items()}
        labels = {role: values[kept] for role, values in self.labels.items()}
        dropped = self.dropped + Counter({reason: self.count - len(kept)})
        return Rows(numbers, labels, len(kept), dropped, self.positions(kept))


def read(block: Block, fields: Fields) -> tuple[Rows, Forms]:
    rows, forms, unsettled = Rows({}, {}, len(block.frame), Counter()), set(), []
    incomplete = None
    for role, field in fields.items():
        try:
            values, form = columns.decode(block.frame[field.column], field)
        except Unsettled:
            unsettled.append(role)
            continue
        except BadCells as bad:
            block.reject(field.column, bad.where, bad.problem)
        if isinstance(values, Labels):
            rows.labels[role], gap = values, values.codes < 0
        else:
            rows.numbers[role], gap = frozen(values), ~np.isfinite(values)
        has_gap = gap.any()
        if has_gap and role in rows.numbers and (infinite := np.isinf(rows.numbers[role])).any():
            block.reject(field.column, infinite, "holds an infinite value")
        if field.kind == "flag":
            forms |= {
                (role, sign)
                for sign, seen in {"empty": has_gap, "false": 0 in rows.numbers[role]}.items()
                if seen
            }
        elif field.meaning is None and not gap.all():
            forms.add((role, form))
        if has_gap and not field.may_be_missing:
            before = np.zeros(rows.count, bool) if incomplete is None else incomplete
            rows.dropped[f"missing {field.column}"] += int((gap & ~before).sum())
            incomplete = before | gap
    if unsettled:
        raise Unsettled(*unsettled)
    if incomplete is not None:
        rows = replace(rows.only(~incomplete, ""), dropped=+rows.dropped)
    return rows, forms


def distinct_columns(fields: Fields) -> list[Hashable]:
    """The columns behind `fields`. Only a cluster may share its column with another role."""
    uses = Counter(field.column for role, field in fields.items() if not role.startswith("cluster"))
    if repeated := [column for column, count in uses.items() if count > 1]:
        raise LogError(f"Column {listing(repeated)} is given twice. Each column can play one role.")
    return list(dict.fromkeys(field.column for field in fields.values()))


def require_rows(count: int, dropped: Mapping[str, int]) -> None:
    if not count:
        reasons = ", ".join(f"{rows:,} {reason}" for reason, rows in dropped.items())
        raise LogError(f"The log has no complete row: {reasons}." if dropped else "The log is empty.")
