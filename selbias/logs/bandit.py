"""The bandit log: a row is a decision."""

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from selbias import limits
from selbias.compiled import compiled
from selbias.errors import LogError, listing
from selbias.logs.columns import Field, Labels, require_level_limit
from selbias.logs.columns.labels import order_of
from selbias.logs.grades import Grades
from selbias.logs.reader import CHANGED, Excerpt, Reader
from selbias.logs.rows import Rows, require_rows
from selbias.logs.samples import Distribution
from selbias.logs.sources.source import Source
from selbias.logs.sums import Tally, add, frozen, merge_all
from selbias.logs.terms import Variable
from selbias.logs.timeline import Timeline
from selbias.parallel import in_parallel

Summary = TypeVar("Summary")
_SAMPLE = 1024
# Below this a row is as good as left out of the other arms, and should not count for thousands.
LEAST_CHANCE = 1e-3
CLUSTERS = ("cluster", "cluster 2")


@dataclass(frozen=True)
class Decisions:
    """Rows of a bandit log. `group` is the arm, plus the number of arms if the row was randomized."""

    columns: list[np.ndarray]
    """One for each variable, categories as codes; then any time; and last the reward."""
    group: np.ndarray
    weight: np.ndarray | None = None
    cluster: np.ndarray | None = None
    other_cluster: np.ndarray | None = None
    period: np.ndarray | None = None

    def __getitem__(self, rows: np.ndarray | slice) -> "Decisions":
        rest: list[Any] = [None if column is None else column[rows] for column in self._rest]
        return Decisions([column[rows] for column in self.columns], *rest)

    def __add__(self, other: "Decisions") -> "Decisions":
        def join(first: np.ndarray | None, second: Any) -> Any:
            return None if first is None else np.concatenate([first, second])

        return Decisions([*map(join, self.columns, other.columns)], *map(join, self._rest, other._rest))

    @property
    def _rest(self) -> list[np.ndarray | None]:
        return [self.group, self.weight, self.cluster, self.other_cluster, self.period]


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


def bandit_fields(
    source: Source,
    variables: Sequence[str],
    categorical: Sequence[str],
    clusters: Sequence[str],
    *,
    arm: str | None,
    reward: str,
    time: str | None,
    propensity: str | None = None,
    randomized: str | None = None,
) -> dict[str, Field]:
    limits.require_within(len(variables), limits.COLUMNS, "columns", "Use fewer covariates or instruments.")
    if unused := [name for name in categorical if name not in variables]:
        raise ValueError(
            f"categorical names {listing(unused)}, which is neither a covariate nor an instrument."
        )
    if len(set(clusters)) < len(clusters) or len(clusters) > len(CLUSTERS):
        raise ValueError(f"cluster takes one column or two different ones, not {listing(clusters)}.")
    fields = {
        f"variable {position}": source.field(
            name, "covariate or instrument", "category" if name in categorical else "covariate"
        )
        for position, name in enumerate(variables)
    }
    fields = source.named(arm, "arm", "label") | {"reward": source.field(reward, "reward", "number")} | fields
    fields |= source.named(propensity, "propensity", "probability") | source.named(
        randomized, "randomized", "flag"
    )
    fields |= source.optional(time, "time", "time", fields)
    return fields | {
        role: source.field(name, "cluster", "label") for role, name in zip(CLUSTERS, clusters, strict=False)
    }


class BanditLog:
    """A first pass finds the arms, categories, clusters and means. `reduce` makes further passes.

    The reader's fields hold the reward, a "variable 0" and so on for the `variables`, and any of the arm,
    the propensity, the randomized flag, the `CLUSTERS` and the time. With no arm column, the one arm is None.
    """

    def __init__(self, reader: Reader | Excerpt, variables: Sequence[str], sums_weights: bool = True) -> None:
        names = {f"variable {position}": name for position, name in enumerate(variables)}
        self._reader, fields = reader, reader.fields
        labels, sums, dropped, others = self._reader.reduce(
            partial(_survey, list(names), sums_weights), partial(_merge, fields), "Surveying the log"
        )
        self.nobs, self.dropped = int(sum(labels["arm"].sums.flat)) if labels else 0, dict(dropped)
        require_rows(self.nobs, self.dropped)

        tidy = {role: tally.keys[order_of(tally.keys)] for role, tally in labels.items()}
        order = order_of(labels["arm"].keys)
        self.group_sizes = labels["arm"].sums[order].T.ravel().astype(np.int64)
        self.weight_sums = others["weights"].sums[order] if "weights" in others else None
        """By arm, the sums of 1 / p, 1 / p² and, where another arm had a chance, 1 / (1 − p)."""
        self.arms: list[Any] = tidy["arm"].tolist() if "arm" in fields else [None]
        self.cluster_counts = tuple(len(tidy[role]) for role in CLUSTERS if role in tidy)
        self.clusters = min(self.cluster_counts, default=None)
        self.timeline = Timeline.of(others["time"], self.nobs) if "time" in fields else None
        self.weighted = "propensity" in fields
        self.reward_mean = sums["reward"] / self.nobs
        self.reward_grades: Grades = others["grades"]
        self.grades = Grades(None, self.nobs) if variables else self.reward_grades
        """Those that each arm's estimate is a mean of."""
        self.sample = {names[role]: values for role, values in others["sample"].columns.items()}
        """Some rows of the variables that are numbers."""
        self.variables = [
            Variable(name, levels=tuple(tidy[role].tolist()))
            if role in tidy
            else Variable(name, sums[role] / self.nobs)
            for role, name in names.items()
        ]
        self.decode = partial(_decisions, list(names), tidy, self.timeline)
        self.arm_sizes = self.group_sizes.reshape(-1, len(self.arms)).sum(axis=0)
        """These stay as they are in a log `without` some arms."""
        self._kept = [*in_parallel(self.decode, self._reader.kept, self._reader.threads)]
        self._reader.kept = []

    def changed(self, change: Callable[[Decisions], Decisions]) -> "BanditLog":
        """The same log, with `change` made to its rows in every pass."""
        log = copy(self)
        log.decode = partial(_compose, change, self.decode)
        log._kept = [*in_parallel(change, self._kept, self._reader.threads)]
        return log

    def without(self, arms: np.ndarray) -> "BanditLog":
        """The arms in this mask stay, with no rows."""
        is_kept = np.resize(~arms, len(self.group_sizes))
        if not self.group_sizes[~is_kept].any():
            return self
        log = self.changed(partial(_of_groups, is_kept))
        log.group_sizes = self.group_sizes * is_kept
        return log

    def as_one_arm(self) -> "BanditLog":
        """All rows in one group, with no weights."""
        log = self.changed(_in_one_group)
        log.arms, log.weighted, log.weight_sums = [None], False, None
        log.group_sizes = log.arm_sizes = self.group_sizes.sum(keepdims=True)
        return log

    def as_arms(self) -> "BanditLog":
        """For rows that were `changed` to have the arm as their group, and no weights."""
        log = copy(self)
        log.group_sizes, log.weighted, log.weight_sums = self.arm_sizes, False, None
        return log

    def untimed(self) -> "BanditLog":
        """For sums that need no periods."""
        log = copy(self)
        log.timeline = None
        return log

    def use_one_thread(self) -> None:
        """For summaries so large that several at once would fill the memory."""
        self._reader.threads = 1

    def reduce(self, sum_up: Callable[[Decisions], Summary], task: str) -> Summary:
        if self._kept:
            return merge_all(in_parallel(sum_up, self._kept, self._reader.threads), add)
        return self._reader.reduce(partial(_compose, sum_up, self.decode), add, task)

    def whole(self) -> Decisions:
        return self.reduce(lambda decisions: decisions, "Reading")


def _in_one_group(rows: Decisions) -> Decisions:
    return replace(rows, group=np.zeros(len(rows.group), np.intp), weight=None)


def _of_groups(is_kept: np.ndarray, rows: Decisions) -> Decisions:
    return rows[np.flatnonzero(is_kept[rows.group])]


def _arm(rows: Rows) -> Labels:
    return rows.labels.get("arm") or Labels(np.zeros(rows.count, np.intp), np.zeros(1))


def _survey(variables: list[str], sums_weights: bool, rows: Rows) -> list[Any]:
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
    others: dict[str, Any] = {"sample": _Sample(sample), "grades": Grades.of(rows.numbers["reward"])}
    if "time" in rows.numbers:
        others["time"] = Distribution.of(rows.numbers["time"])
    if sums_weights and "propensity" in rows.numbers:
        sums = np.zeros((len(arm.values), 3))
        _add_weights(frozen(arm.codes.astype(np.intp, copy=False)), rows.numbers["propensity"], sums)
        others["weights"] = Tally(arm.values, sums)
    totals = {
        role: float(rows.numbers[role].sum()) for role in (*variables, "reward") if role in rows.numbers
    }
    return [labels, totals, rows.dropped, others]


@compiled(error_model="numpy")
def _add_weights(arm: np.ndarray, propensity: np.ndarray, sums: np.ndarray) -> None:
    for row in range(len(arm)):
        own, weight, rest = np.uintp(arm[row]), 1 / propensity[row], 1 - propensity[row]
        sums[own, 0] += weight
        sums[own, 1] += weight * weight
        sums[own, 2] += (rest > 0) / max(rest, LEAST_CHANCE)


def _merge(variables: Mapping[str, Field], first: list[Any], second: list[Any]) -> list[Any]:
    labels, sums, dropped, others = add(first, second)
    for role, tally in labels.items():
        if role == "arm":
            _require_arm_limit(len(tally.keys))
        elif role not in CLUSTERS:
            require_level_limit(variables[role], len(tally.keys))
    return [labels, sums, dropped, others]


def _require_arm_limit(count: int) -> None:
    limits.require_within(count, limits.ARMS, "arms", "Check that the arm column names arms, or group them.")


def _decisions(
    variables: list[str], labels: Mapping[str, np.ndarray], timeline: Timeline | None, rows: Rows
) -> Decisions:
    coded = {
        role: own.positions_in(labels[role]) for role, own in (rows.labels | {"arm": _arm(rows)}).items()
    }
    if any(codes.min(initial=0) < 0 for codes in coded.values()):
        raise LogError(CHANGED)
    columns, group = rows.numbers | coded, coded["arm"]
    if "randomized" in columns:
        group = group + len(labels["arm"]) * (columns["randomized"] == 1)
    weight = 1 / columns["propensity"] if "propensity" in columns else None
    raw = [columns[role] for role in (*variables, "time", "reward") if role in columns]
    period = None if timeline is None else timeline.period(columns["time"])
    return Decisions(raw, group, weight, columns.get("cluster"), columns.get("cluster 2"), period)


def _compose(then: Callable[[Decisions], Summary], first: Callable[[Rows], Decisions], rows: Rows) -> Summary:
    return then(first(rows))
