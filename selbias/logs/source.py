"""A log wherever it is, and its columns by name."""

import os
from collections import Counter
from collections.abc import Generator, Hashable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from selbias.errors import LogError, listing
from selbias.logs import files, headers
from selbias.logs.rows import Block, Field, Kind, Rows, read
from selbias.progress import track

Log = Any
"""A pandas, Polars or Dask frame, an Arrow table, or the path of a file or of a Parquet folder."""


class Source:
    """A log wherever it is: in memory, on disk or on a cluster."""

    def __init__(self, log: Log) -> None:
        self.data: Any
        self.used: set[Hashable] = set()
        """The columns that have been given a role."""
        if isinstance(log, Source):
            self.data, self.used = log.data, log.used
        elif isinstance(log, pd.DataFrame):
            self.data = Block(log)
        elif isinstance(log, str | os.PathLike):
            self.data = files.open_file(Path(log).expanduser())
        elif isinstance(log, Block) or hasattr(log, "to_delayed"):
            self.data = log
        elif hasattr(log, "__arrow_c_stream__"):
            self.data = files.from_arrow(pa.table(log))
        else:
            raise LogError(f"A log is a data frame, an Arrow table or a path, not a {type(log).__name__}.")
        self.in_memory = isinstance(self.data, Block)
        self.on_cluster = not self.in_memory and hasattr(self.data, "to_delayed")
        self.from_text = not self.on_cluster and self.data.from_text
        self.header = self.data.columns.tolist() if self.on_cluster else self.data.header

    def has(self, name: Hashable, besides: Iterable[Hashable] = ()) -> bool:
        """Whether `name` finds a column other than those that `besides` name."""
        column = headers.find(self.header, name)
        return column is not None and all(headers.find(self.header, other) != column for other in besides)

    def field(self, name: Hashable, role: str, kind: Kind) -> Field:
        column = headers.require(self.header, name, role)
        self.used.add(column)
        return Field(column, kind)

    def optional(
        self, name: str | None, role: str, kind: Kind, taken: Mapping[str, Field]
    ) -> dict[str, Field]:
        """A column that is used if it is there and not `taken`. Once the caller names it, it must be."""
        if name is None or (name == role and not self.has(name, (field.column for field in taken.values()))):
            return {}
        return {role: self.field(name, role, kind)}

    def whole(self, columns: Sequence[Hashable], needed_by: str) -> Block:
        if self.on_cluster:
            raise LogError(f"{needed_by} needs the log in memory. Call .compute() on the Dask frame first.")
        return self.data if self.in_memory else files.join(list(self.blocks(columns, "Reading")), columns)

    def blocks(self, columns: Sequence[Hashable], task: str) -> Generator[Block, None, None]:
        return track(self.data.read(columns), task, self.data.rows, lambda block: len(block.frame))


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
