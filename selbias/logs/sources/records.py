"""JSON Lines, or a JSON array of records."""

import json
import re
from collections.abc import Hashable, Iterator
from typing import Any

import pandas as pd
import pyarrow as pa

from selbias.errors import LogError
from selbias.logs.sources.frames import to_frame
from selbias.logs.sources.source import Block, Source
from selbias.logs.sources.text import TextFile

START = re.compile(r'\s*(\[\s*)?\{\s*["}]')


def open_records(file: TextFile) -> Source:
    """A first pass finds the keys, since any record may bring a new one."""
    from pyarrow.json import ParseOptions, read_json

    def chunks() -> Iterator[bytes]:
        yield from [b"".join(file.chunks())] if file.head.lstrip().startswith("[") else file.chunks()

    header: dict[Hashable, None] = {}
    schemas: list[pa.Schema | None] = []
    for chunk in chunks():
        chunk.decode()  # older pyarrow takes any bytes for text
        try:
            schemas.append(schema := read_json(pa.BufferReader(chunk)).schema)
            header |= dict.fromkeys(schema.names)
        except pa.ArrowInvalid:
            schemas.append(None)
            header |= dict.fromkeys(key for record in _records(file, chunk) for key in record)

    def read(columns: list[Any], _: object) -> Iterator[Block]:
        first = 1
        for chunk, schema in zip(chunks(), schemas, strict=True):
            if schema is None:
                cells = [[*map(record.get, columns)] for record in _records(file, chunk)]
                frame = pd.DataFrame(cells, pd.RangeIndex(first, first + len(cells)), columns, dtype=object)
            else:
                types = {
                    name: schema.field(name).type if name in schema.names else pa.string() for name in columns
                }
                # Text stays text, however much it looks like a date.
                types |= {name: pa.string() for name in columns if pa.types.is_timestamp(types[name])}
                options = ParseOptions(explicit_schema=pa.schema(types), unexpected_field_behavior="ignore")
                frame = to_frame(read_json(pa.BufferReader(chunk), parse_options=options), first)
            yield Block(frame, "record")
            first += len(frame)

    return Source(list(header), read)


def _records(file: TextFile, chunk: bytes) -> list[dict[str, Any]]:
    """For what Arrow's types cannot hold: an array, NaN, or a key with both numbers and text."""
    try:
        is_array = file.head.lstrip().startswith("[")
        records = (
            json.loads(chunk)
            if is_array
            else [json.loads(line) for line in chunk.splitlines() if line.strip()]
        )
    except json.JSONDecodeError as error:
        near = error.doc[max(error.pos - 60, 0) : error.pos + 20]
        raise LogError(f"{file.path.name} is not whole JSON records. {error.msg}, near {near!r}.") from None
    if not all(isinstance(record, dict) for record in records):
        raise LogError(f"{file.path.name} must hold one JSON object for each row.")
    return records
