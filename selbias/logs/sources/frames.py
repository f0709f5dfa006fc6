"""Logs that the caller holds: pandas, Polars and Dask frames, and Arrow tables."""

from collections.abc import Callable, Hashable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from selbias.errors import LogError
from selbias.logs.sources.source import Block, Source, block_rows


def from_pandas(frame: pd.DataFrame) -> Source:
    def take(columns: list[Any], span: slice) -> pd.DataFrame:
        # Column by column, since selecting several at once would copy them.
        return pd.DataFrame(
            {name: frame[name].array[span] for name in columns}, frame.index[span], copy=False
        )

    return _sliced(frame.columns.tolist(), len(frame), take)


def from_dask(frame: Any) -> Source:
    return Source(frame.columns.tolist(), lambda *_: iter(()), dask=frame)


def from_polars(frame: Any) -> Source:
    def take(columns: list[Any], span: slice) -> pd.DataFrame:
        series = {name: frame.get_column(name)[span] for name in columns}
        if objects := [name for name in columns if series[name].dtype.base_type().__name__ == "Object"]:
            raise LogError(f"Column {objects[0]!r} holds Python objects. Cast it to text or numbers.")
        return to_frame(pa.table({name: series[name].to_arrow() for name in columns}), span.start)

    return _sliced(frame.columns, len(frame), take)


def from_arrow(log: Any) -> Source:
    table = pa.table(log)
    return _sliced(
        table.column_names,
        len(table),
        lambda columns, span: to_frame(table.select(columns)[span], span.start),
    )


def _sliced(header: list[Hashable], rows: int, take: Callable[[list[Any], slice], pd.DataFrame]) -> Source:
    def read(columns: list[Hashable], _: object) -> Iterator[Block]:
        # Equal blocks, and an even number of them, leave no core idle at the end.
        count = max(-(-rows // block_rows(len(columns))), 1)
        for ends in pairwise(np.linspace(0, rows, count + (count > 1 and count % 2) + 1, dtype=int).tolist()):
            yield Block(take(columns, slice(*ends)))

    return Source(header, read, rows, in_memory=True)


def to_frame(table: pa.Table, first_row: int) -> pd.DataFrame:
    columns = {}
    for name, column in zip(table.column_names, table.columns, strict=True):
        if column.type == pa.string_view():
            column = column.cast(pa.large_string())
        elif pa.types.is_dictionary(column.type):
            # Polars' codes are unsigned, which older pyarrow cannot hand to pandas.
            column = column.cast(pa.dictionary(pa.int32(), column.type.value_type))
        # NumPy would turn integers with gaps into floats, and text into Python objects.
        is_text = column.type in (pa.string(), pa.large_string())
        keep = is_text or (pa.types.is_integer(column.type) and column.null_count)
        columns[name] = pd.arrays.ArrowExtensionArray(column) if keep else column.to_pandas().array
    return pd.DataFrame(columns, pd.RangeIndex(first_row, first_row + len(table)), copy=False)
