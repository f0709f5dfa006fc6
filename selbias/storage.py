"""Write files so that an interrupted run leaves the earlier ones whole."""

import json
import os
import shutil
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd


@contextmanager
def replacing(*paths: Path) -> Iterator[list[Path]]:
    """Drafts to write, which take the place of `paths` only once all of them are complete.

    A file keeps its mode, and its draft is private until then.
    """
    drafts = [path.with_name(f".{uuid.uuid4().hex[:8]}.{path.name}") for path in paths]
    for path in paths:
        if path.is_dir():
            raise IsADirectoryError(f"{path} is a folder, so it cannot be written as a file.")
        path.parent.mkdir(parents=True, exist_ok=True)
    try:
        replaced = [(draft, path) for draft, path in zip(drafts, paths, strict=True) if path.exists()]
        for draft, _ in replaced:
            draft.touch(0o600)
        yield drafts
        for draft, path in replaced:
            shutil.copymode(path, draft)
        for draft, path in zip(drafts, paths, strict=True):
            os.replace(draft, path)
    finally:
        for draft in drafts:
            draft.unlink(missing_ok=True)


def write_csv(table: pd.DataFrame, path: Path, separator: str = ",") -> None:
    """A label that a spreadsheet would run as a formula gets a leading apostrophe."""
    text = [str(name) for name in table if table[name].dtype.kind not in "biufM"]
    table.assign(**{name: table[name].astype(object).map(_as_text) for name in text}).to_csv(
        path, sep=separator, index=False
    )


def table_writer(path: Path) -> Callable[[pd.DataFrame, Path], object]:
    """The function that writes the format which `path` is named for."""
    writers: dict[str, Callable[[pd.DataFrame, Path], object]] = {
        ".csv": write_csv,
        ".tsv": partial(write_csv, separator="\t"),
        ".jsonl": partial(pd.DataFrame.to_json, orient="records", lines=True, double_precision=15),
        ".parquet": partial(pd.DataFrame.to_parquet, index=False),
    }
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix not in writers or path.name.lower().endswith(".parquet.gz"):
        raise ValueError(f"{path.name} must end in one of {', '.join(writers)}.")
    return writers[suffix]


def _as_text(cell: object) -> object:
    is_formula = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if is_formula else cell


def write_document(path: str | os.PathLike, kind: str, version: int, content: dict[str, Any]) -> None:
    document = {"format": kind, "format_version": version, **content}
    with replacing(Path(path)) as [draft]:
        draft.write_text(json.dumps(_plain(document), allow_nan=False), encoding="utf-8")


@contextmanager
def reading_document(
    path: str | os.PathLike,
    kind: str,
    version: int,
    migrations: Sequence[Callable[[dict[str, Any]], None]] = (),
) -> Iterator[dict[str, Any]]:
    """`migrations` bring a document from version 1 to 2, from 2 to 3, and so on."""
    try:
        document = json.loads(Path(path).read_text(encoding="utf-8"))
    except ValueError as error:
        raise ValueError(f"{path} is not a whole {kind} file: {error}") from None
    if not isinstance(document, dict) or document.pop("format", None) != kind:
        raise ValueError(f"{path} is not a {kind} file.")
    if (found := document.pop("format_version", None)) not in range(1, version + 1):
        raise ValueError(
            f"{path} has format version {found}, and this selbias reads {version}. Upgrade selbias."
        )
    try:
        for migrate in migrations[found - 1 :]:
            migrate(document)
        yield document
    except (LookupError, TypeError, AttributeError) as error:
        problem = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"{path} is not a whole {kind} file: {problem}.") from error


def _plain(value: Any) -> Any:
    """Strict JSON: NaN is null, and infinities are the strings that ``float`` reads back."""
    if isinstance(value, np.ndarray) and value.dtype.kind in "iuf" and np.isfinite(value).all():
        return value.tolist()
    if isinstance(value, np.ndarray | np.generic):
        value = value.astype(str).tolist() if value.dtype.kind in "mM" else value.tolist()
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float) and not np.isfinite(value):
        return None if np.isnan(value) else str(value)
    return value if value is None or isinstance(value, str | int | float) else str(value)
