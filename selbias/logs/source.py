"""One way to read any log: summarise each block of rows, and merge the summaries."""

import os
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import partial, reduce
from pathlib import Path
from typing import Any, TypeVar

import pandas as pd
import pyarrow as pa

from selbias.errors import LogError, listing
from selbias.logs import files, headers
from selbias.logs.rows import Block, Field, Kind, Rows, read
from selbias.progress import track

Log = Any
"""A pandas, Polars or Dask frame, an Arrow table, or the path of a file or of a Parquet folder."""

Summary = TypeVar("Summary")


class Source:
    """A log wherever it is: in memory, on disk or on a cluster."""

    def __init__(self, log: Log) -> None:
        self.data: Any
        if isinstance(log, Source):
            self.data = log.data
        elif isinstance(log, pd.DataFrame):
            self.data = Block(log)
        elif isinstance(log, str | os.PathLike):
            self.data = files.open_file(Path(log).expanduser())
        elif isinstance(log, Block) or hasattr(log, "to_delayed"):
            self.data = log
        elif hasattr(log, "__arrow_c_stream__"):
            self.data = Block(files.from_arrow(pa.table(log)))
        else:
            raise LogError(f"A log is a data frame, an Arrow table or a path, not a {type(log).__name__}.")
        self.in_memory = isinstance(self.data, Block)
        self.on_cluster = hasattr(self.data, "to_delayed")
        self.from_text = not self.on_cluster and self.data.from_text
        if self.in_memory or self.on_cluster:
            self.header = (self.data.frame if self.in_memory else self.data).columns.tolist()
        else:
            self.header = self.data.header

    def has(self, name: Hashable) -> bool:
        return headers.find(self.header, name) is not None

    def field(self, name: Hashable, role: str, kind: Kind) -> Field:
        return Field(headers.require(self.header, name, role), kind)

    def optional(self, name: str | None, role: str, kind: Kind) -> dict[str, Field]:
        """A column that is used if it is there. Once the caller names it, it has to be there."""
        if name is None or (name == role and not self.has(name)):
            return {}
        return {role: self.field(name, role, kind)}

    def whole(self, columns: Sequence[Hashable], needed_by: str) -> Block:
        if self.on_cluster:
            raise LogError(f"{needed_by} needs the log in memory. Call .compute() on the Dask frame first.")
        return self.data if self.in_memory else files.join(list(self.blocks(columns, "Reading")), columns)

    def blocks(self, columns: Sequence[Hashable], task: str) -> Iterator[Block]:
        return track(self.data.read(columns), task, self.data.rows, lambda block: len(block.frame))


class Reader:
    """The columns in use of one log. A frame in memory is checked once, however many passes follow."""

    def __init__(self, source: Source, fields: Mapping[str, Field]) -> None:
        self.source, self.fields = source, fields
        self.columns = distinct_columns(fields)
        self.rows = read(source.data, fields) if source.in_memory else None

    def reduce(
        self, summarise: Callable[[Rows], Summary], merge: Callable[[Summary, Summary], Summary], task: str
    ) -> Summary:
        if self.rows is not None:
            return summarise(self.rows)
        if self.source.on_cluster:
            parts = self.source.data[self.columns].to_delayed()
            return _on_cluster(parts, partial(_summarise_frame, summarise, self.fields), merge)
        summaries = (summarise(read(block, self.fields)) for block in self.source.blocks(self.columns, task))
        first = next(summaries, None)
        if first is None:
            raise LogError("The log is empty.")
        return reduce(merge, summaries, first)


def distinct_columns(fields: Mapping[str, Field]) -> list[Hashable]:
    """The columns behind `fields`. Only the cluster may share its column with another role."""
    uses = [field.column for role, field in fields.items() if role != "cluster"]
    if len(set(uses)) < len(uses):
        repeated = [column for column, count in Counter(uses).items() if count > 1]
        raise LogError(f"Column {listing(repeated)} is given twice. Each column can play one role.")
    return list(dict.fromkeys(field.column for field in fields.values()))


def read_whole(source: Source, fields: Mapping[str, Field], needed_by: str) -> tuple[Block, Rows]:
    block = source.whole(distinct_columns(fields), needed_by)
    rows = read(block, fields)
    require_rows(rows.count, rows.dropped)
    return block, rows


def require_rows(count: int, dropped: Mapping[str, int]) -> None:
    if not count:
        reasons = ", ".join(f"{rows:,} {reason}" for reason, rows in dropped.items())
        raise LogError(f"The log has no complete row: {reasons}." if dropped else "The log is empty.")


def _summarise_frame(
    summarise: Callable[[Rows], Summary], fields: Mapping[str, Field], frame: pd.DataFrame
) -> Summary:
    return summarise(read(Block(frame), fields))


def _on_cluster(
    parts: Iterable[Any],
    summarise: Callable[[pd.DataFrame], Summary],
    merge: Callable[[Summary, Summary], Summary],
) -> Summary:
    from dask import delayed

    # Summaries are opaque to Dask, which would otherwise take their dataclasses apart.
    level = [delayed(_call)(delayed(summarise, traverse=False), part) for part in parts]
    while len(level) > 1:
        level = [delayed(reduce)(merge, level[start : start + 8]) for start in range(0, len(level), 8)]
    return level[0].compute()


def _call(function: Callable[[pd.DataFrame], Summary], frame: pd.DataFrame) -> Summary:
    return function(frame)
