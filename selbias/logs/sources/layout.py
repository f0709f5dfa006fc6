"""Where the table is in a text file or sheet: its separator and its header row."""

import csv
import io
import itertools
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from selbias.errors import LogError
from selbias.logs import headers
from selbias.logs.columns.numbers import GAPS

LOOK_AHEAD = 200
NUMBER = re.compile(r"\s*[+-]?[\d.,]*\d[\d.,]*([eE][+-]?\d+)?\s*")
NO_HEADER = (
    "No header row was found. The table needs a first row that names its columns. For a text file, you can "
    'name them yourself: --columns user,item,rating, or sb.LogFile(path, columns=["user", "item", "rating"]).'
)
_THOUSANDS = re.compile(r"\s*[+-]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?\s*")
_TOTAL = re.compile(r'[\s",;|]*(grand total|totals?|sum|average):?[" ]*[\t,;|]', re.IGNORECASE)
_LONGEST_CELL = 2**24


@dataclass(frozen=True)
class Layout:
    separator: str
    names: list[str]
    lines_above_data: int
    decimal_comma: bool = False


def split(lines: Iterable[str], separator: str, strict: bool = False) -> Any:
    csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_CELL))
    spaced = (line.strip(" \r\n") + "\n" for line in lines)
    return csv.reader(
        spaced if separator == " " else lines, delimiter=separator, skipinitialspace=True, strict=strict
    )


def header_row(rows: list[list[str]]) -> int | None:
    """The row that names the most roles or else the most columns. A title or a note above it names fewer."""
    numbers = [{column for column, cell in enumerate(row) if NUMBER.fullmatch(cell)} for row in rows]
    roles = [0 if own else headers.count_roles(row) for row, own in zip(rows, numbers, strict=True)]
    if max(roles, default=0) >= 2:
        return roles.index(max(roles))
    names = [
        sum(cell.strip().lower() not in GAPS for cell in row) - len(own)
        for row, own in zip(rows, numbers, strict=True)
    ]
    if (most := max(names, default=0)) < 2:
        return None
    header = names.index(most)
    data = [row for row in range(header + 1, len(rows)) if numbers[row]]
    if not data or any(names[row] and not numbers[row] for row in range(data[0], len(rows) - 1)):
        return header
    # All the data have numbers, so the header is the last wide row above them, unless it is one of them.
    header = max(row for row in range(header, data[0]) if names[row] == most)
    return None if numbers[data[0]] <= numbers[header] else header


def refuse_total(last_lines: list[str], name: str) -> None:
    *others, last = ["", *(line for line in last_lines if re.search(r"\w", line))]
    if _TOTAL.match(last) and not any(map(_TOTAL.match, others)):
        raise LogError(
            f"The last row of {name} is a total, and no part of the log. Remove it: {last[:100]!r}."
        )


def layout_of(head: str, columns: Sequence[str] | None) -> Layout:
    names = (
        None
        if columns is None
        else [name.strip() for name in (columns.split(",") if isinstance(columns, str) else columns)]
    )
    if re.match(r"\s*\w+::\w+::[\d.]+(::\d+)?\s", head[:200] + "\n"):
        # MovieLens: no header, and "::" is a colon either side of an empty field.
        spread = ",,".join(names or ["user", "item", "rating", "time"]).split(",")
        return Layout(":", (spread + [""] * 6)[: head[:200].split()[0].count(":") + 1], 0)
    # Spaces also stand between words, so they come last.
    marks = [mark for mark in "\t;|," if mark in head]
    for tried in (marks, [" "] * (names is not None or not marks)):
        if found := [*filter(None, (_try_separator(head, mark, names) for mark in tried))]:
            return max(found, key=lambda candidate: candidate[0])[1]
    raise LogError(
        f"The file has fewer than the {len(names)} columns that you named." if names else NO_HEADER
    )


def _try_separator(
    head: str, separator: str, names: list[str] | None
) -> tuple[tuple[int, int], Layout] | None:
    reader = split(io.StringIO(head, newline=None), separator)
    rows, lines = map(
        list, zip(*((row, reader.line_num) for row in itertools.islice(reader, LOOK_AHEAD)), strict=True)
    )
    if names is not None:
        header, width = -1, next((len(row) for row in rows if "".join(row).strip()), 0)
        if width < len(names):
            return None
        names = names + [""] * (width - len(names))
    elif (found := header_row(rows)) is not None:
        header, names = found, [name.strip() for name in rows[found]]
    else:
        return None
    body = [row for row in rows[header + 1 :] if "".join(row).strip()]
    fit = sum(1 if len(row) == len(names) else -2 for row in body)
    numbers = [cell for row in body for cell in row if NUMBER.fullmatch(cell)]
    with_comma = [cell for cell in numbers if "," in cell]
    decimal_comma = any(not _THOUSANDS.fullmatch(cell) for cell in with_comma) or (
        separator == ";" and bool(with_comma) and not any("." in cell for cell in numbers)
    )
    return (fit, len(names)), Layout(separator, names, [0, *lines][header + 1], decimal_comma)
