"""The bandit log: a row is a decision."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from selbias import limits
from selbias.errors import LogError
from selbias.logs.batch import Batch
from selbias.logs.grades import Grades
from selbias.logs.labels import Labels, in_order
from selbias.logs.reader import Reader
from selbias.logs.rows import Field, Rows, enforce_levels
from selbias.logs.source import Source, require_rows
from selbias.summaries import Tally, add

Summary = TypeVar("Summary")
_SAMPLE = 1024
# Below this a row is as good as left out of the other arms, and should not count for thousands.
_LEAST_CHANCE = 1e-3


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


@dataclass(frozen=True)
class _Sample:
    """A few rows from all over the log, which show any relation that holds in every row."""

    columns: dict[str, np.ndarray]

    def __add__(self, other: "_Sample") -> "_Sample":
        both = {
            role: np.concatenate([values, other.columns.get(role, [])])
            for role, values in self.columns.items()
        }
        return _Sample({role: values[:: len(values) // (2 * _SAMPLE) + 1] for role, values in both.items()})


class BanditLog:
    """A first pass finds the arms, categories, clusters and means. `reduce` makes further passes.

    `variables` are the covariates and instruments, by name. `fields` hold the arm and the reward and, if they
    are in use, the propensity, the randomized flag and the cluster.
    """

    def __init__(
        self,
        source: Source,
        variables: Sequence[tuple[str, Field]],
        fields: Mapping[str, Field],
        in_parts: bool,
    ) -> None:
        names = {f"variable {position}": name for position, (name, _) in enumerate(variables)}
        by_role = {role: field for role, (_, field) in zip(names, variables, strict=True)}
        by_role["reward"] = fields["reward"]
        in_place = {role: Field(field.column, field.kind, in_place=True) for role, field in by_role.items()}
        self._reader = Reader(source, {**fields, **in_place}, in_parts)
        labels, sums, dropped, others = self._reader.reduce(
            partial(_survey, list(names)), partial(_merge, self._reader.fields), "Surveying the log"
        )
        self.nobs, self.dropped = int(sum(labels["arm"].sums.flat)) if labels else 0, dict(dropped)
        require_rows(self.nobs, self.dropped)

        raw, tidy = {}, {}
        for role, tally in labels.items():
            order, tidy[role] = in_order(tally.keys, source.from_text)
            raw[role] = tally.keys[order]
            if role == "arm":
                self.group_sizes = tally.sums[order].T.ravel().astype(np.int64)
                self.weight_sums = others["weights"].sums[order] if "weights" in others else None
                """By arm, the sums of 1 / p, 1 / p² and, where another arm had a chance, 1 / (1 − p)."""
        self.arms: list[Any] = tidy["arm"].tolist()
        self.clusters = len(raw["cluster"]) if "cluster" in raw else None
        self.weighted = "propensity" in fields
        self.reward_mean = sums["reward"] / self.nobs
        self.grades: Grades = others.get("grades", Grades(None, self.nobs))
        """Of the rewards, if there are no covariates."""
        self.sample = {names[role]: values for role, values in others["sample"].columns.items()}
        """Some rows of the variables that are numbers."""
        self.variables = [
            Variable(name, levels=tuple(tidy[role].tolist()))
            if role in tidy
            else Variable(name, sums[role] / self.nobs)
            for role, name in names.items()
        ]
        self._to_batch = partial(_to_batch, [*names, "reward"], raw)
        rows = self._reader.whole
        self.whole = None if rows is None else self._to_batch(rows)
        """All the decisions, if they are in memory in one piece."""

    def use_one_thread(self) -> None:
        """For summaries so large that several at once would fill the memory."""
        self._reader.threads = 1

    def reduce(self, summarise: Callable[[Batch], Summary], task: str) -> Summary:
        if self.whole is not None:
            return summarise(self.whole)
        return self._reader.reduce(partial(_compose, summarise, self._to_batch), add, task)


def _survey(variables: list[str], rows: Rows) -> list[Any]:
    if not rows.count:
        return [{}, {}, rows.dropped, {}]
    labels = {
        role: Tally(column.values, np.empty((len(column.values), 0))) for role, column in rows.labels.items()
    }
    arm = rows.labels["arm"]
    _enforce_arms(len(arm.values))
    sizes = np.bincount(arm.codes)[:, None]
    if "randomized" in rows.numbers:
        at_random = np.bincount(arm.codes, rows.numbers["randomized"])[:, None]
        sizes = np.hstack([sizes - at_random, at_random])
    labels["arm"] = Tally(arm.values, sizes)

    # Every so many rows would miss what alternates.
    some = rows.positions(
        np.random.default_rng(0).choice(rows.count, min(rows.count, _SAMPLE), replace=False)
    )
    sample = {role: rows.numbers[role][some] for role in variables if role in rows.numbers}
    others: dict[str, Any] = {"sample": _Sample(sample)}
    if not variables:
        others["grades"] = Grades.of(rows.numbers["reward"][slice(None) if rows.kept is None else rows.kept])
    if "propensity" in rows.numbers:
        weight, rest = 1 / rows.numbers["propensity"], 1 - rows.numbers["propensity"]
        passed_up = (rest > 0) / rest.clip(_LEAST_CHANCE)
        sums = [np.bincount(arm.codes, values) for values in (weight, weight**2, passed_up)]
        others["weights"] = Tally(arm.values, np.column_stack(sums))
    return [labels, rows.totals, rows.dropped, others]


def _merge(fields: Mapping[str, Field], first: list[Any], second: list[Any]) -> list[Any]:
    labels, sums, dropped, others = add(first, second)
    for role, tally in labels.items():
        if role in sums:
            raise LogError(
                f"Column {fields[role].column!r} holds numbers in one part of the log and text in another. "
                "Mend it, or list it as categorical."
            )
        if role == "arm":
            _enforce_arms(len(tally.keys))
        elif role != "cluster":
            enforce_levels(fields[role].column, len(tally.keys))
    return [labels, sums, dropped, others]


def _enforce_arms(count: int) -> None:
    limits.enforce(count, limits.ARMS, "arms", "Check that the arm column names arms, or group them.")


def _to_batch(roles: list[str], labels: Mapping[str, np.ndarray], rows: Rows) -> Batch:
    if not rows.count:
        columns = dict.fromkeys([*roles, *labels], np.empty(0, np.intp))
    else:
        columns = rows.numbers | {role: own.positions_in(labels[role]) for role, own in rows.labels.items()}
    kept = rows.kept if rows.count else None
    if kept is not None and not labels.keys().isdisjoint(roles):
        # Categories come without the incomplete rows, so the numbers beside them must too.
        columns, kept = columns | {role: columns[role][kept] for role in roles if role not in labels}, None
    batch = Batch([columns[role] for role in roles], columns["arm"], rows=kept)
    if "randomized" in rows.numbers:
        batch = replace(batch, group=batch.group + len(labels["arm"]) * (rows.numbers["randomized"] == 1))
    if "propensity" in rows.numbers:
        batch = replace(batch, weight=1 / rows.numbers["propensity"])
    return replace(batch, cluster=columns["cluster"]) if "cluster" in labels else batch


def _compose(summarise: Callable[[Batch], Summary], to_batch: Callable[[Rows], Batch], rows: Rows) -> Summary:
    return summarise(to_batch(rows))


def positions_among(labels: Labels, known: Sequence[Any]) -> np.ndarray:
    """Codes of new rows among a fit's labels, or -1. A file may spell a frame's number as text."""
    lookup = {spelling: code for code, label in enumerate(known) for spelling in (str(label), label)}
    codes = [lookup.get(value, lookup.get(str(value), -1)) for value in labels.values.tolist()]
    return np.array(codes, dtype=np.intp)[labels.codes]
