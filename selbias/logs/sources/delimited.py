"""Delimited text. Cells stay text until their role is known, so that an id of 007 is not 7."""

import csv
import io
import re
from collections.abc import Collection, Hashable, Iterator, Sequence
from itertools import chain
from operator import itemgetter
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow.csv import ConvertOptions, ParseOptions, ReadOptions, read_csv

from selbias.errors import LogError
from selbias.logs.sources import layout
from selbias.logs.sources.frames import to_frame
from selbias.logs.sources.source import Block, Source
from selbias.logs.sources.text import ENCODING_ADVICE, TextFile
from selbias.parallel import THREADS, in_parallel

_CONTROL = re.compile(r"[\x00-\x08\x0e-\x19]")


def open_delimited(file: TextFile, columns: Sequence[str] | None) -> Source:
    if len(_CONTROL.findall(file.head[:1000])) > len(file.head[:1000]) / 50:
        raise LogError(
            f"{file.path.name} is not in a format that selbias reads: Parquet, Feather, Excel, or delimited "
            f"text or JSON, also as .gz, .bz2, .xz, .zst or .zip. {ENCODING_ADVICE}"
        )
    found = layout.layout_of(file.head, columns)

    def read(wanted: list[Any], numbers: Collection[Hashable]) -> Iterator[Block]:
        line, chunks = found.lines_above_data + 1, file.chunks(found.lines_above_data)
        parsed = in_parallel(
            lambda chunk: (chunk, _a_row_a_line(chunk, found, wanted, numbers)), chunks, THREADS
        )
        chunk = b""
        for chunk, table in parsed:
            if table is not None:
                frame, line = to_frame(table, line), line + len(table)
            else:
                following = chain([chunk], (chunk for chunk, _ in parsed))
                frame, line = _any_rows(following, line, found, wanted, file.path.name)
            yield Block(frame, "line")
        layout.refuse_total(chunk[-20_000:].decode(errors="replace").splitlines(), file.path.name)

    return Source(list(found.names), read, untyped=found.names, decimal_comma=found.decimal_comma)


def _a_row_a_line(
    chunk: bytes, found: layout.Layout, wanted: list[Any], numbers: Collection[Hashable]
) -> pa.Table | None:
    """Arrow's parser is quick, but silent about stray quotes. It is trusted where each line is a full row."""
    is_quoted = b'"' in chunk
    if found.separator == " " or (is_quoted and f'{found.separator} "'.encode() in chunk):
        return None
    for typed in (numbers, ()):
        try:
            table = read_csv(
                # The empty line becomes a row, unless a quote is still open.
                pa.BufferReader(chunk.removesuffix(b"\n") + b"\n\n" if is_quoted else chunk),
                ReadOptions(column_names=found.names, use_threads=False, block_size=2**19),
                ParseOptions(
                    delimiter=found.separator, newlines_in_values=is_quoted, ignore_empty_lines=False
                ),
                ConvertOptions(
                    column_types={name: pa.float64() if name in typed else pa.string() for name in wanted},
                    include_columns=wanted,
                    null_values=["", "NA"],
                ),
            )
            break
        except pa.ArrowInvalid:
            if not typed:
                return None
    if is_quoted:
        table = table[:-1]
        if len(table) != np.count_nonzero(np.frombuffer(chunk, np.uint8)[:-1] == ord("\n")) + 1:
            return None
    blank = None
    for name in sorted(wanted, key=lambda name: name not in typed):
        empty = table[name].is_null() if name in typed else pc.equal(pc.utf8_trim_whitespace(table[name]), "")
        blank = empty if blank is None else pc.and_(blank, empty)
        if not pc.any(blank).as_py():
            return table
    return None if _has_blank_row(chunk, found.separator) else table


def _has_blank_row(chunk: bytes, separator: str) -> bool:
    """Such a row is skipped, but one that is empty only in the columns in use is a row with gaps."""
    lines = chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n").removesuffix(b"\n")
    return bool(re.search(rb'\n[ \t"\x1a\xc2\xa0%s]*\n' % re.escape(separator.encode()), b"\n%s\n" % lines))


def _any_rows(
    chunks: Iterator[bytes], first: int, found: layout.Layout, wanted: list[Any], name: str
) -> tuple[pd.DataFrame, int]:
    """The rows until one ends where a chunk does, and the number of the next line."""
    lines: list[str] = []

    def feed() -> Iterator[str]:
        for chunk in chunks:
            lines.extend(more := list(io.StringIO(chunk.decode(errors="surrogateescape"), newline="")))
            yield from more

    reader, rows, done = layout.split(feed(), found.separator), {}, 0
    while not done or done < len(lines):
        try:
            row = next(reader)
            if reader.line_num > done + 1:
                _require_one_row(lines[done : reader.line_num], found)
        except csv.Error:
            problem = "opens a quote that takes in the rows below it. Close or remove it"
            raise LogError(f"Line {first + done} of {name} {problem}.") from None
        if "".join(row).strip(" \t\xa0\x1a"):
            if len(row) != len(found.names):
                problem = f"has {len(row)} fields where the table has {len(found.names)}"
                raise LogError(f"Line {first + done} of {name} {problem}: {lines[done].strip()[:100]!r}.")
            rows[first + done] = row
        done = reader.line_num
    cells = {column: [*map(itemgetter(found.names.index(column)), rows.values())] for column in wanted}
    try:
        table = pa.table(cells, pa.schema(dict.fromkeys(cells, pa.string())))
    except UnicodeEncodeError as error:
        line = next(line for line, row in rows.items() if error.object in row)
        raise LogError(
            f"Line {line} of {name} is not UTF-8, and may need mending. {ENCODING_ADVICE}"
        ) from None
    return to_frame(table, 0).set_axis(list(rows)), first + done


def _require_one_row(lines: list[str], found: layout.Layout) -> None:
    """A stray quote is closed badly or never, or else by chance, around lines that all look like rows."""
    next(layout.split(lines, found.separator, strict=True))
    alone = [line.split(found.separator) for line in lines if line.strip()]
    if len(alone) > 1 and all(len(cells) == len(found.names) for cells in alone):
        columns = zip(*alone, strict=True)
        if len(alone) > 3 or any(all(map(layout.NUMBER.fullmatch, column)) for column in columns):
            raise csv.Error
