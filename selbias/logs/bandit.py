"""The bandit log: a row is a decision."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import numpy as np

from selbias import limits
from selbias.errors import LogError
from selbias.logs.columns import Field, Labels, require_level_limit
from selbias.logs.columns.labels import order_of
from selbias.logs.grades import Grades
from selbias.logs.reader import CHANGED, Reader
from selbias.logs.rows import Rows, require_rows
from selbias.logs.sources.source import Source
from selbias.logs.sums import Tally, add, merge_all
from selbias.logs.terms import Variable
from selbias.parallel import in_parallel

Summary = TypeVar("Summary")
_SAMPLE = 1024
# Below this a row is as good as left out of the other arms, and should not count for thousands.
_LEAST_CHANCE = 1e-3


@dataclass(frozen=True)
class Decisions:
    """Rows of a bandit log. `group` is the arm, plus the number of arms if the row was randomized."""

    columns: list[np.ndarray]
    """One for each variable, categories as codes, and last the reward."""
    group: np.ndarray
    weight: np.ndarray | None = None
    cluster: np.ndarray | None = None

    def __getitem__(self, rows: np.ndarray | slice) -> "Decisions":
        weight, cluster = (None if column is None else column[rows] for column in (self.weight, self.cluster))
        return Decisions([column[rows] for column in self.columns], self.group[rows], weight, cluster)

    def __add__(self, other: "Decisions") -> "Decisions":
        def join(first: np.ndarray | None, second: Any) -> Any:
            return None if first is None else np.concatenate([first, second])

        columns, group = [*map(join, self.columns, other.columns)], join(self.group, other.group)
        return Decisions(columns, group, join(self.weight, other.weight), join(self.cluster, other.cluster))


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

    `fields` hold the reward, a "variable 0" and so on for the `variables`, and any of the arm, the
    propensity, the randomized flag and the cluster. With no arm column, the one arm is None.
    """

    def __init__(self, source: Source, fields: Mapping[str, Field], variables: Sequence[str]) -> None:
        names = {f"variable {position}": name for position, name in enumerate(variables)}
        self._reader = Reader(source, fields)
        labels, sums, dropped, others = self._reader.reduce(
            partial(_survey, list(names)), partial(_merge, fields), "Surveying the log"
        )
        self.nobs, self.dropped = int(sum(labels["arm"].sums.flat)) if labels else 0, dict(dropped)
        require_rows(self.nobs, self.dropped)

        tidy = {role: tally.keys[order_of(tally.keys)] for role, tally in labels.items()}
        order = order_of(labels["arm"].keys)
        self.group_sizes = labels["arm"].sums[order].T.ravel().astype(np.int64)
        self.weight_sums = others["weights"].sums[order] if "weights" in others else None
        """By arm, the sums of 1 / p, 1 / p² and, where another arm had a chance, 1 / (1 − p)."""
        self.arms: list[Any] = tidy["arm"].tolist() if "arm" in fields else [None]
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
        self._decode = partial(_decisions, [*names, "reward"], tidy)
        self._kept = [*in_parallel(self._decode, self._reader.kept, self._reader.threads)]
        self._reader.kept = []

    def use_one_thread(self) -> None:
        """For summaries so large that several at once would fill the memory."""
        self._reader.threads = 1

    def reduce(self, sum_up: Callable[[Decisions], Summary], task: str) -> Summary:
        if self._kept:
            return merge_all(in_parallel(sum_up, self._kept, self._reader.threads), add)
        return self._reader.reduce(partial(_compose, sum_up, self._decode), add, task)

    def whole(self) -> Decisions:
        return self.reduce(lambda decisions: decisions, "Reading")


def _arm(rows: Rows) -> Labels:
    return rows.labels.get("arm") or Labels(np.zeros(rows.count, np.intp), np.zeros(1))


def _survey(variables: list[str], rows: Rows) -> list[Any]:
    if not rows.count:
        return [{}, {}, rows.dropped, {}]
    labels = {
        role: Tally(column.values, np.empty((len(column.values), 0))) for role, column in rows.labels.items()
    }
    arm = _arm(rows)
    _require_arm_limit(len(arm.values))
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
            _require_arm_limit(len(tally.keys))
        elif role != "cluster":
            require_level_limit(variables[role], len(tally.keys))
    return [labels, sums, dropped, others]


def _require_arm_limit(count: int) -> None:
    limits.require_within(count, limits.ARMS, "arms", "Check that the arm column names arms, or group them.")


def _decisions(roles: list[str], labels: Mapping[str, np.ndarray], rows: Rows) -> Decisions:
    coded = {
        role: own.positions_in(labels[role]) for role, own in (rows.labels | {"arm": _arm(rows)}).items()
    }
    if any(codes.min(initial=0) < 0 for codes in coded.values()):
        raise LogError(CHANGED)
    columns, group = rows.numbers | coded, coded["arm"]
    if "randomized" in columns:
        group = group + len(labels["arm"]) * (columns["randomized"] == 1)
    weight = 1 / columns["propensity"] if "propensity" in columns else None
    return Decisions([columns[role] for role in roles], group, weight, columns.get("cluster"))


def _compose(
    sum_up: Callable[[Decisions], Summary], decode: Callable[[Rows], Decisions], rows: Rows
) -> Summary:
    return sum_up(decode(rows))
