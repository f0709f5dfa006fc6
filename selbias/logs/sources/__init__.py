"""Every kind of log, opened by its library as blocks of the columns in use."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from selbias.errors import LogError
from selbias.logs.sources import columnar, delimited, frames, records, text, workbook
from selbias.logs.sources.source import Source

Log = Any
"""A pandas, Polars or Dask frame, an Arrow table, a path or a `LogFile`."""

__all__ = ["Log", "LogFile", "Source", "open_log"]
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


@dataclass(frozen=True)
class LogFile:
    """A text file that needs more than its path to be read. It is taken wherever a log is.

    Parameters
    ----------
    path
        The file.
    encoding
        Such as "cp1252", for a file that is not UTF-8 and has no byte-order mark.
    columns
        Names for the first columns of a file that has no header, such as ``["user", "item", "rating"]``.
    """

    path: str | os.PathLike
    encoding: str | None = None
    columns: Sequence[str] | None = None


def open_log(log: Log) -> Source:
    if isinstance(log, Source):
        return log
    if isinstance(log, str | os.PathLike):
        log = LogFile(log)
    if isinstance(log, LogFile):
        path = Path(log.path).expanduser()
        if not (path.is_file() or path.is_dir()):
            raise LogError(f"There is no file or folder {str(path)!r}.")
        with text.reading(path):
            return _open_path(path, log.encoding, log.columns)
    if isinstance(log, pd.DataFrame):
        return frames.from_pandas(log)
    if hasattr(log, "to_delayed"):
        return frames.from_dask(log)
    if hasattr(log, "get_column"):
        return frames.from_polars(log)
    if hasattr(log, "__arrow_c_stream__"):
        return frames.from_arrow(log)
    raise LogError(f"A log is a data frame, an Arrow table or a path, not a {type(log).__name__}.")


def _open_path(path: Path, encoding: str | None, columns: Sequence[str] | None) -> Source:
    opener = workbook.open_workbook if path.suffix.lower() in _WORKBOOKS else columnar.opener_for(path)
    if opener is not None:
        if encoding is not None or columns is not None:
            raise LogError(f"encoding and columns are for text files, and {path.name} is none.")
        return opener(path)
    file = text.TextFile(path, encoding)
    if not file.head.strip():
        raise LogError("The log is empty.")
    is_json = records.START.match(file.head) or re.search(r"(?i)\.(nd)?jsonl?(\.\w+)?$", path.name)
    if not is_json:
        return delimited.open_delimited(file, columns)
    if columns is not None:
        raise LogError(f"{path.name} is JSON, which names its own columns. Leave columns out.")
    return records.open_records(file)
