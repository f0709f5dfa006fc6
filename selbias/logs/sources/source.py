"""What every source becomes: a header, and blocks of rows."""

from collections.abc import Callable, Collection, Generator, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NoReturn

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like

from selbias.errors import LogError, listing
from selbias.logs import headers
from selbias.logs.columns import Field, Kind
from selbias.logs.columns.numbers import as_code
from selbias.progress import track

CELLS, FEWEST_ROWS = 2_000_000, 50_000


def block_rows(columns: int) -> int:
    return max(CELLS // max(columns, 1), FEWEST_ROWS)


@dataclass(frozen=True)
class Block:
    """Some rows of a log. Messages point to a bad row by `place` and the frame's index."""

    frame: pd.DataFrame
    place: str = "row"

    def reject(self, column: Hashable, bad: np.ndarray, problem: str) -> NoReturn:
        """`bad` is a mask or positions."""
        cells = self.frame[column].iloc[bad]
        first = zip(cells.index[:3].tolist(), cells.iloc[:3].tolist(), strict=True)
        shown = ", ".join(f"{self.place} {row} ({listing([value])})" for row, value in first)
        raise LogError(f"Column {column!r} {problem}: {shown}{' and more' * (len(cells) > 3)}.")


def only(block: Block, *_: object) -> Iterator[Block]:
    """Reads a source that is one block."""
    yield block


@dataclass(frozen=True)
class Source:
    header: list[Hashable]
    read: Callable[[list[Hashable], Collection[Hashable]], Iterator[Block]]
    """Takes the columns wanted, and those among them that it may parse as numbers if that is quicker."""
    rows: int | None = None
    in_memory: bool = False
    dask: Any = None
    untyped: Collection[Hashable] = ()
    """The columns that are text only because the format has no types."""
    decimal_comma: bool = False
    """Whether the file shows signs of them."""

    def has(self, name: Hashable, besides: Iterable[Hashable] = ()) -> bool:
        """Whether `name` finds a column other than those that `besides` name."""
        column = headers.find(self.header, name)
        return column is not None and all(headers.find(self.header, other) != column for other in besides)

    def field(self, name: Hashable, role: str, kind: Kind, missing: Any = None) -> Field:
        column = headers.require(self.header, name, role)
        codes = (
            None if missing is None else tuple(map(as_code, missing if is_list_like(missing) else [missing]))
        )
        return Field(column, kind, column in self.untyped, self.decimal_comma, codes)

    def named(self, name: str | None, role: str, kind: Kind) -> dict[str, Field]:
        """A column that is used only if the caller names it."""
        return {} if name is None else {role: self.field(name, role, kind)}

    def optional(
        self, name: str | None, role: str, kind: Kind, taken: Mapping[str, Field], **settings: Any
    ) -> dict[str, Field]:
        """A column that is used if it is there and not `taken`. Once the caller names it, it must be."""
        if name is None or (name == role and not self.has(name, (field.column for field in taken.values()))):
            return {}
        return {role: self.field(name, role, kind, **settings)}

    def blocks(
        self, columns: list[Hashable], numbers: Collection[Hashable], task: str
    ) -> Generator[Block, None, None]:
        blocks = self.read(columns, numbers)
        yield from (
            blocks if self.in_memory else track(blocks, task, self.rows, lambda block: len(block.frame))
        )

    def require_local(self, needed_by: str) -> None:
        if self.dask is not None:
            raise LogError(f"{needed_by} needs the log in memory. Call .compute() on the Dask frame first.")

    def whole(self, columns: list[Hashable], needed_by: str) -> Block:
        self.require_local(needed_by)
        blocks = list(self.blocks(columns or self.header[:1], (), "Reading")) or [
            Block(pd.DataFrame(columns=columns))
        ]
        one_file = blocks[0].place == blocks[-1].place
        frame = pd.concat([block.frame for block in blocks], ignore_index=not one_file)
        return Block(frame, blocks[0].place if one_file else "row")

    def holding(self, block: Block) -> "Source":
        """This source with other rows, which come in one piece."""
        return replace(self, read=partial(only, block), rows=None, in_memory=True)
