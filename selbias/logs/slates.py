"""The slate log: a row is an item shown in one visit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from selbias.checks import gaps_caveat
from selbias.compiled import compiled
from selbias.errors import AssumptionError, LogError, NotForThisLog
from selbias.logs.assigned import Assigned, require_assigned
from selbias.logs.columns import Field, Labels
from selbias.logs.grades import Grades
from selbias.logs.ratings import require_item_limit
from selbias.logs.reader import read_block, read_whole
from selbias.logs.rows import Rows, require_rows
from selbias.logs.sources.source import Block, Source
from selbias.logs.sums import frozen
from selbias.logs.visits import without_duplicates


@dataclass(frozen=True)
class Slates:
    """Slots grouped by visit and, within a visit, by falling score, then position."""

    items: np.ndarray
    item: np.ndarray
    score: np.ndarray
    position: np.ndarray | None
    extras: dict[str, np.ndarray | Labels]
    starts: np.ndarray
    """Visit v holds the slots from ``starts[v]`` up to ``starts[v + 1]``."""
    chosen: np.ndarray
    """Each visit's chosen slot, or -1."""
    rating: np.ndarray
    """Each visit's rating, or NaN."""
    grades: Grades
    user: np.ndarray | None
    time: np.ndarray | None
    """Each visit's time, or NaN, if every rated choice has one."""
    dropped: dict[str, int]
    assigned: Assigned | None
    """The ratings that were marked as randomized, which are in no visit."""
    set_aside: int
    """The rows that were, or that shared a visit with an assigned choice."""

    @cached_property
    def sizes(self) -> np.ndarray:
        return np.diff(self.starts)

    @cached_property
    def rated(self) -> np.ndarray:
        """The visits that ended in a rating."""
        return np.flatnonzero(~np.isnan(self.rating))

    @property
    def unrated_share(self) -> float:
        return 1 - len(self.rated) / np.count_nonzero(self.chosen >= 0)

    @property
    def caveat(self) -> str:
        return gaps_caveat(self.unrated_share, "Who bothers to rate", "choices have no rating")

    def by_slot(self, by_visit: np.ndarray) -> np.ndarray:
        return np.repeat(by_visit, self.sizes)

    def by_visit(self, by_slot: np.ndarray) -> np.ndarray:
        return np.add.reduceat(by_slot, self.starts[:-1], dtype=np.result_type(by_slot, np.intp))


def slate_fields(
    source: Source,
    columns: Mapping[str, Any],
    extras: Mapping[str, Field],
    missing: Sequence[Any] | None = None,
    needs_score: bool = True,
) -> dict[str, Field]:
    """`columns` names the event, item, score, chosen and rating, and any that are optional."""
    fields = {
        "event": source.field(columns["event"], "event", "label"),
        "item": source.field(columns["item"], "item", "label"),
        "chosen": source.field(columns["chosen"], "chosen flag", "flag"),
        "rating": source.field(columns["rating"], "rating", "rating", missing)._replace(may_be_missing=True),
        **extras,
    }
    if needs_score:
        fields["score"] = source.field(columns["score"], "score", "number")
    else:
        fields |= source.optional(columns["score"], "score", "number", fields)
    fields |= source.optional(columns.get("position"), "position", "number", fields)
    fields |= source.optional(columns.get("user"), "user", "label", fields)
    for role, field in source.optional(columns.get("time"), "time", "time", fields).items():
        fields[role] = field._replace(may_be_missing=True)
    fields |= source.named(columns.get("randomized"), "randomized", "flag")
    # An item that was assigned need not have been scored or placed.
    for role in fields.keys() & {"score", "position"} if "randomized" in fields else ():
        fields[role] = fields[role]._replace(may_be_missing=True)
    return fields


def read_slates(source: Source, fields: Mapping[str, Field], needed_by: str) -> Slates:
    block, rows = read_whole(source, fields, needed_by)
    rows = _usable(block, rows, fields)
    dropped, count, assigned = dict(+rows.dropped), rows.count, None
    if "randomized" in rows.numbers and rows.numbers["randomized"].any():
        require_assigned(rows, fields["randomized"])
        rows, assigned = _without_assigned(rows)
    scores = rows.numbers["score"] if "score" in fields else frozen(np.zeros(rows.count))
    event, item = (rows.labels[role].sorted() for role in ("event", "item"))
    require_item_limit(len(item.values))

    starts, position = np.append(0, np.cumsum(np.bincount(event.codes))), rows.numbers.get("position")
    order = np.argsort(event.codes, kind="stable")
    # Without positions the item breaks ties, so that row order cannot.
    tie_break = item.codes.astype(float) if position is None else position.copy()
    repeats = _order_within_visits(order, starts, scores, tie_break, item.codes, len(item.values))
    slots = _Ordered(block, rows, fields, order, starts)
    slots.reject("item", repeats, "shows an item twice in one visit")

    chosen = slots.chosen(needed_by)
    rating = np.where(chosen >= 0, rows.numbers["rating"][order[chosen]], np.nan)
    if np.isnan(rating).all():
        raise NotForThisLog(f"No chosen item has a value in column {fields['rating'].column!r}.")
    return Slates(
        items=item.values,
        item=item.codes[order],
        score=scores[order],
        position=None if position is None else position[order],
        extras=slots.extras(),
        starts=starts,
        chosen=chosen,
        rating=rating,
        grades=Grades.of(rating[~np.isnan(rating)]).without_codes(fields["rating"]),
        user=slots.users(),
        time=slots.times(~np.isnan(rating)),
        dropped=dropped,
        assigned=assigned,
        set_aside=count - rows.count,
    )


class _Ordered(NamedTuple):
    """The rows in the `order` of `Slates`, and what they say of each visit."""

    block: Block
    rows: Rows
    fields: Mapping[str, Field]
    order: np.ndarray
    starts: np.ndarray

    def reject(self, role: str, is_bad: np.ndarray, problem: str) -> None:
        if is_bad.any():
            self.block.reject(
                self.fields[role].column, self.rows.positions(np.sort(self.order[is_bad])), problem
            )

    def chosen(self, needed_by: str) -> np.ndarray:
        is_chosen = self.rows.numbers["chosen"][self.order] == 1
        choices = np.add.reduceat(is_chosen, self.starts[:-1], dtype=np.intp)
        is_one_of_two = is_chosen & np.repeat(choices > 1, np.diff(self.starts))
        try:
            self.reject("chosen", is_one_of_two, "marks two choices in one visit")
        except LogError as error:
            raise NotForThisLog(f"{needed_by} takes one choice a visit. {error}") from None
        chosen = np.full(len(choices), -1)
        chosen[choices == 1] = np.flatnonzero(is_chosen)
        return chosen

    def users(self) -> np.ndarray | None:
        if "user" not in self.rows.labels:
            return None
        by_slot = self.rows.labels["user"].codes[self.order]
        users = by_slot[self.starts[:-1]]
        self.reject("user", by_slot != np.repeat(users, np.diff(self.starts)), "names two users in one visit")
        return users

    def times(self, is_rated: np.ndarray) -> np.ndarray | None:
        if "time" not in self.rows.numbers:
            return None
        times = np.fmin.reduceat(self.rows.numbers["time"][self.order], self.starts[:-1])
        return None if np.isnan(times[is_rated]).any() else times

    def extras(self) -> dict[str, np.ndarray | Labels]:
        numbers, labels = self.rows.numbers, self.rows.labels
        return {
            str(field.column): (numbers[role] if role in numbers else labels[role].sorted())[self.order]
            for role, field in self.fields.items()
            if field.kind in ("covariate", "category")
        }


def _usable(block: Block, rows: Rows, fields: Mapping[str, Field]) -> Rows:
    for role in [role for role in ("score", "position") if role in fields and "randomized" in fields]:
        if (gaps := np.isnan(rows.numbers[role]) & (rows.numbers["randomized"] == 0)).any():
            rows = rows.only(~gaps, f"missing {fields[role].column}")
    rows = without_duplicates(_whole_visits(block, rows, fields["event"]))
    require_rows(rows.count, rows.dropped)
    return rows


def _without_assigned(rows: Rows) -> tuple[Rows, Assigned | None]:
    """A visit whose only choice was assigned shows nothing of choosing, so all of it goes."""
    visit, is_marked = rows.labels["event"].codes, rows.numbers["randomized"] == 1
    assigned, chose = (
        np.bincount(visit, rows.numbers["chosen"] * own) > 0 for own in (is_marked, ~is_marked)
    )
    if not (is_kept := ~is_marked & (chose | ~assigned)[visit]).any():
        raise AssumptionError(
            "Every rating is marked as randomized, so there is no choice to correct. Use NaiveMean."
        )
    rated = np.flatnonzero(is_marked & ~np.isnan(rows.numbers["rating"]))
    cluster = rows.labels.get("user", rows.labels["event"])[rated].codes
    found = Assigned(rows.labels["item"][rated], rows.numbers["rating"][rated], cluster)
    return rows.only(is_kept, ""), found if len(rated) else None


def _whole_visits(block: Block, rows: Rows, event: Field) -> Rows:
    """A visit that lost a row no longer shows what the user chose among, so all of it goes."""
    if rows.kept is None:
        return rows
    visit = read_block(block, {"event": event._replace(may_be_missing=True)}).labels["event"].codes
    whole = ~np.isin(visit[rows.kept], np.delete(visit, rows.kept))
    return rows.only(whole, "rest of an incomplete visit")


@compiled()
def _order_within_visits(
    order: np.ndarray,
    starts: np.ndarray,
    score: np.ndarray,
    tie_break: np.ndarray,
    item: np.ndarray,
    items: int,
) -> np.ndarray:
    """Sort `order` in place, and mark the slots that repeat an item."""
    repeats = np.zeros(len(order), dtype=np.bool_)
    last_shown = np.full(items, -1)
    for visit in range(len(starts) - 1):
        rows = order[starts[visit] : starts[visit + 1]]
        # Shell's sort needs no memory of its own, which matters over millions of short slates.
        gap = len(rows) // 6 + 1
        while gap:
            for slot in range(gap, len(rows)):
                row, place = rows[slot], slot
                while place >= gap and (-score[rows[place - gap]], tie_break[rows[place - gap]]) > (
                    -score[row],
                    tie_break[row],
                ):
                    rows[place] = rows[place - gap]
                    place -= gap
                rows[place] = row
            gap = 0 if gap == 1 else gap // 3 + 1
        for slot, row in enumerate(rows):
            repeats[starts[visit] + slot] = last_shown[item[row]] == visit
            last_shown[item[row]] = visit
    return repeats
