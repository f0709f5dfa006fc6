"""The bandit log: a row is a decision."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from selbias import limits
from selbias.errors import LogError
from selbias.logs.batch import Batch
from selbias.logs.columns import Field, enforce_levels
from selbias.logs.columns.labels import order_of
from selbias.logs.grades import Grades
from selbias.logs.reader import CHANGED, Reader
from selbias.logs.rows import Rows, require_rows
from selbias.logs.sources.source import Source
from selbias.logs.terms import Variable
from selbias.summaries import Tally, add

Summary = TypeVar("Summary")
_SAMPLE = 1024
# Below this a row is as good as left out of the other arms, and should not count for thousands.
_LEAST_CHANCE = 1e-3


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
        self, source: Source, variables: Sequence[tuple[str, Field]], fields: Mapping[str, Field]
    ) -> None:
        names = {f"variable {position}": name for position, (name, _) in enumerate(variables)}
        by_role = {role: field for role, (_, field) in zip(names, variables, strict=True)}
        self._reader = Reader(source, {**fields, **by_role})
        labels, sums, dropped, others = self._reader.reduce(
            partial(_survey, list(names)), partial(_merge, by_role), "Surveying the log"
        )
        self.nobs, self.dropped = int(sum(labels["arm"].sums.flat)) if labels else 0, dict(dropped)
        require_rows(self.nobs, self.dropped)

        tidy = {role: tally.keys[order_of(tally.keys)] for role, tally in labels.items()}
        order = order_of(labels["arm"].keys)
        self.group_sizes = labels["arm"].sums[order].T.ravel().astype(np.int64)
        self.weight_sums = others["weights"].sums[order] if "weights" in others else None
        """By arm, the sums of 1 / p, 1 / p² and, where another arm had a chance, 1 / (1 − p)."""
        self.arms: list[Any] = tidy["arm"].tolist()
        self.clusters = len(tidy["cluster"]) if "cluster" in tidy else None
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
        self._to_batch = partial(_to_batch, [*names, "reward"], tidy)
        self.whole = self._to_batch(self._reader.kept[0]) if len(self._reader.kept) == 1 else None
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
    some = np.random.default_rng(0).choice(rows.count, min(rows.count, _SAMPLE), replace=False)
    sample = {role: rows.numbers[role][some] for role in variables if role in rows.numbers}
    others: dict[str, Any] = {"sample": _Sample(sample)}
    if not variables:
        others["grades"] = Grades.of(rows.numbers["reward"])
    if "propensity" in rows.numbers:
        weight, rest = 1 / rows.numbers["propensity"], 1 - rows.numbers["propensity"]
        passed_up = (rest > 0) / rest.clip(_LEAST_CHANCE)
        sums = [np.bincount(arm.codes, values) for values in (weight, weight**2, passed_up)]
        others["weights"] = Tally(arm.values, np.column_stack(sums))
    totals = {role: float(values.sum()) for role, values in rows.numbers.items()}
    return [labels, totals, rows.dropped, others]


def _merge(variables: Mapping[str, Field], first: list[Any], second: list[Any]) -> list[Any]:
    labels, sums, dropped, others = add(first, second)
    for role, tally in labels.items():
        if role == "arm":
            _enforce_arms(len(tally.keys))
        elif role != "cluster":
            enforce_levels(variables[role], len(tally.keys))
    return [labels, sums, dropped, others]


def _enforce_arms(count: int) -> None:
    limits.enforce(count, limits.ARMS, "arms", "Check that the arm column names arms, or group them.")


def _to_batch(roles: list[str], labels: Mapping[str, np.ndarray], rows: Rows) -> Batch:
    if not rows.count:
        columns = dict.fromkeys([*roles, *labels], np.empty(0, np.intp))
    else:
        columns = rows.numbers | {role: own.positions_in(labels[role]) for role, own in rows.labels.items()}
    if any(columns[role].min(initial=0) < 0 for role in labels):
        raise LogError(CHANGED)
    batch = Batch([columns[role] for role in roles], columns["arm"])
    if "randomized" in rows.numbers:
        batch = replace(batch, group=batch.group + len(labels["arm"]) * (rows.numbers["randomized"] == 1))
    if "propensity" in rows.numbers:
        batch = replace(batch, weight=1 / rows.numbers["propensity"])
    return replace(batch, cluster=columns["cluster"]) if "cluster" in labels else batch


def _compose(summarise: Callable[[Batch], Summary], to_batch: Callable[[Rows], Batch], rows: Rows) -> Summary:
    return summarise(to_batch(rows))
