"""What slate and impression logs share: rows that belong to visits, and that a join may have repeated."""

import numpy as np
import pandas as pd
from scipy import sparse

from selbias.logs.rows import Rows
from selbias.logs.sources import Source

DUPLICATES = "exact duplicates"


def grouped(codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows in order of code, by a counting sort, and where each code's start."""
    table = sparse.csr_array((np.ones(len(codes), bool), (codes, np.arange(len(codes)))))
    return table.indices, table.indptr


def resampling_unit(source: Source, user: str | None, event: str) -> tuple[str, ...]:
    return (user, event) if user is not None and source.has(user) else (event,)


def without_duplicates(rows: Rows) -> Rows:
    """Of rows that agree in every column in use, the first."""
    event, item = rows.labels["event"], rows.labels["item"]
    if not rows.count:
        return rows
    # Only an item that a visit shows twice can be a copy, and most logs have none.
    shown = sparse.csr_array((np.ones(rows.count, np.float32), (event.codes, item.codes)))
    if shown.nnz == rows.count:
        return rows
    suspects = np.flatnonzero(shown[event.codes, item.codes] > 1)
    columns = rows.numbers | {role: own.codes for role, own in rows.labels.items()}
    is_first = np.ones(rows.count, bool)
    is_first[suspects] = ~pd.DataFrame({role: own[suspects] for role, own in columns.items()}).duplicated()
    return rows if is_first.all() else rows.only(is_first, DUPLICATES)
