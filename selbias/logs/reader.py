"""One way to read any log: summarise each block of it, and merge the summaries."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing, suppress
from functools import partial, reduce
from itertools import chain
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from selbias.errors import LogError
from selbias.logs import rows
from selbias.logs.columns import Unsettled, settle, specimens
from selbias.logs.rows import Fields, Rows
from selbias.logs.sources.source import Block, Source, only
from selbias.logs.sums import merge_all
from selbias.parallel import THREADS, in_parallel

Summary = TypeVar("Summary")
Merge = Callable[[Any, Any], Any]
CELLS_KEPT = 14_000_000
CHANGED = "The log changed between two passes over it. Fit a copy that stays the same, as from .persist()."


class Reader:
    """The columns in use of one log, for any number of passes. Checked rows are kept while they are few."""

    def __init__(self, source: Source, fields: Fields) -> None:
        self.source, self.fields, self.threads = source, fields, THREADS
        self.kept: list[Rows] = []
        self._columns, self._checksum = rows.distinct_columns(fields), None

    def reduce(self, sum_up: Callable[[Rows], Summary], merge: Merge, task: str) -> Summary:
        if self.kept:
            return merge_all(in_parallel(sum_up, self.kept, self.threads), merge)
        while True:
            try:
                return self._pass(sum_up, merge, task)
            except Unsettled as doubt:
                if self._checksum is not None:
                    raise LogError(CHANGED) from None
                survey = partial(_specimens, self.fields, doubt.args)
                columns = list({self.fields[role].column: None for role in doubt.args})
                cells = self._over_blocks(survey, _unite, columns, (), "Surveying the columns")
                self.fields = {
                    **self.fields,
                    **{role: settle(cells[role], self.fields[role]) for role in cells},
                }

    def reduce_frames(
        self, sum_up: Callable[[pd.DataFrame, Rows], Summary], merge: Merge, task: str
    ) -> Summary:
        """A later pass that also gives each block with all its columns. A log in memory is one block."""
        source = self.source
        work = partial(_sum_frame, sum_up, self.fields, source.untyped)
        if source.in_memory:
            return work(source.whole(source.header, task))
        return self._over_blocks(work, merge, source.header, (), task)

    def _pass(self, sum_up: Callable[[Rows], Summary], merge: Merge, task: str) -> Summary:
        numbers = set(self._columns) - {
            field.column for field in self.fields.values() if not field.takes_floats
        }
        most = CELLS_KEPT // max(len(self.fields), 1)
        most *= (self.source.rows or 0) <= most
        work = partial(_sum_block, sum_up, self.fields, self.source.dask is not None)
        summary, forms, checksum, kept = self._over_blocks(
            work, partial(_merge, merge, self.fields, most), self._columns, numbers, task
        )
        for role, field in self.fields.items():
            if (role, "empty") in forms and (role, "false") not in forms:
                raise LogError(
                    f"Column {field.column!r} has empty cells and is never false, as after a join. If empty "
                    "means false, fill those cells in: fillna(False) in pandas, or COALESCE in SQL."
                )
        if self._checksum not in (None, checksum):
            raise LogError(CHANGED)
        self._checksum, self.kept = checksum, list(kept or ())
        return summary

    def _over_blocks(
        self, work: Callable[[Block], Any], merge: Merge, columns: list[Any], numbers: Any, task: str
    ) -> Any:
        if self.source.dask is not None:
            return _on_cluster(self.source.dask[columns].to_delayed(), work, merge)
        with closing(self.source.blocks(columns, numbers, task)) as blocks:
            summary = merge_all(in_parallel(work, blocks, self.threads), merge)
        if summary is None:
            raise LogError("The log is empty.")
        return summary


class Excerpt:
    """Some of a reader's rows, under other `roles`. Their values mean what they do in the whole log."""

    def __init__(
        self, reader: Reader, roles: Mapping[str, str], wanted: Callable[[Rows], np.ndarray] | None = None
    ) -> None:
        self.threads, self._reader = reader.threads, reader
        self.fields = {role: reader.fields[theirs] for role, theirs in roles.items()}
        self._cut = partial(_cut, roles, wanted)
        self.kept: list[Rows] = [*in_parallel(self._cut, reader.kept, self.threads)]

    def reduce(self, sum_up: Callable[[Rows], Summary], merge: Merge, task: str) -> Summary:
        if self.kept:
            return merge_all(in_parallel(sum_up, self.kept, self.threads), merge)
        return self._reader.reduce(partial(_sum_cut, sum_up, self._cut), merge, task)


def _cut(roles: Mapping[str, str], wanted: Callable[[Rows], np.ndarray] | None, read: Rows) -> Rows:
    return read.named(roles) if wanted is None else read.named(roles).only(wanted(read), "other rows")


def _sum_cut(sum_up: Callable[[Rows], Summary], cut: Callable[[Rows], Rows], read: Rows) -> Summary:
    return sum_up(cut(read))


def read_whole(source: Source, fields: Fields, needed_by: str) -> tuple[Block, Rows]:
    block = source.whole(rows.distinct_columns(fields), needed_by)
    return block, read_block(block, fields)


def read_block(block: Block, fields: Fields) -> Rows:
    """For a block that is the whole log."""
    return Reader(Source([], partial(only, block), in_memory=True), fields).reduce(lambda read: read, max, "")


def _sum_block(sum_up: Callable[[Rows], Any], fields: Fields, on_cluster: bool, block: Block) -> list[Any]:
    read, forms = rows.read(block, fields)
    return [sum_up(read), forms, *((_checksum(read), None) if on_cluster else (0, (read,)))]


def _sum_frame(sum_up: Callable[..., Any], fields: Fields, untyped: Any, block: Block) -> Any:
    frame = block.frame.copy(deep=False)
    for column in untyped:
        with suppress(ValueError):
            frame[column] = pd.to_numeric(frame[column].to_numpy(object, na_value=None))
    return sum_up(frame, rows.read(block, fields)[0])


def _merge(merge: Merge, fields: Fields, most_kept: int, first: list[Any], second: list[Any]) -> list[Any]:
    forms = first[1] | second[1]
    ways = Counter(role for role, _ in forms if fields[role].kind != "flag")
    if unlike := [role for role, count in ways.items() if count > 1]:
        raise Unsettled(*unlike)
    kept = first[3] and second[3] and first[3] + second[3]
    is_few = kept and sum(part.count for part in kept) <= most_kept
    return [merge(first[0], second[0]), forms, first[2] + second[2], kept if is_few else None]


def _specimens(fields: Fields, roles: Iterable[str], block: Block) -> dict[str, set[Any]]:
    return {role: specimens(block.frame[fields[role].column], fields[role]) for role in roles}


def _unite(first: dict[str, set[Any]], second: dict[str, set[Any]]) -> dict[str, set[Any]]:
    return {role: first[role] | second[role] for role in first}


def _checksum(read: Rows) -> int:
    """Of the rows, in any order. Dask computes a frame anew for each pass, and may get other rows."""
    hashed = (pd.util.hash_array(own.values).take(own.codes) for own in read.labels.values())
    mixed = np.zeros(read.count, np.uint64)
    for words in chain(hashed, (values.view(np.uint64) for values in read.numbers.values())):
        mixed += words
        mixed ^= mixed >> np.uint64(31)
        mixed *= np.uint64(0x9E3779B97F4A7C15)
    return int((mixed >> np.uint64(32)).sum()) + read.count


def _on_cluster(frames: Iterable[Any], work: Callable[[Block], Any], merge: Merge) -> Any:
    from dask import delayed

    # Summaries are opaque to Dask, which would otherwise take their dataclasses apart.
    work, merge = (delayed(function, traverse=False) for function in (work, merge))
    level = [delayed(_call)(work, frame) for frame in frames]
    while len(level) > 1:
        level = [delayed(reduce)(merge, level[start : start + 8]) for start in range(0, len(level), 8)]
    return level[0].compute()


def _call(work: Callable[[Block], Any], frame: pd.DataFrame) -> Any:
    return work(Block(frame))
