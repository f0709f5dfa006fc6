"""Excel and OpenDocument workbooks."""

from functools import partial
from pathlib import Path

import pandas as pd

from selbias.errors import LogError, listing
from selbias.logs.sources import layout
from selbias.logs.sources.source import Block, Source, only


def open_workbook(path: Path) -> Source:
    sheets = pd.read_excel(
        path, sheet_name=None, header=None, dtype=object, na_filter=False, engine="calamine"
    )
    sheets = {name: sheet.map(_as_text) for name, sheet in sheets.items()}
    found = {
        name: layout.header_row(sheet[: layout.LOOK_AHEAD].values.tolist()) for name, sheet in sheets.items()
    }
    tables = {name: row for name, row in found.items() if row is not None}
    if not tables:
        raise LogError(layout.NO_HEADER)
    if len(tables) > 1:
        raise LogError(
            f"{path.name} has a table on several sheets ({listing(tables)}). Save the log on its own."
        )
    [(name, row)] = tables.items()
    names, cells = sheets[name].iloc[row].tolist(), sheets[name].iloc[row + 1 :]
    cells = cells.set_axis(names, axis=1).set_axis(cells.index + 1)[(cells != "").any(axis=1).to_numpy()]
    layout.refuse_total([*map("\t".join, cells[-layout.LOOK_AHEAD :].to_numpy())], path.name)
    return Source(names, partial(only, Block(cells)), in_memory=True, untyped=names)


def _as_text(cell: object) -> str:
    # A sheet keeps 15 digits of a number, so a longer one must not pass for an exact id.
    return f"{cell:.14e}" if isinstance(cell, int) and abs(cell) >= 10**15 else str(cell).strip()
