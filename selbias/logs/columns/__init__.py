"""What a column's values mean. It is settled for the whole column, wherever the blocks were cut.

`decode` reads plain cells at once, and leaves a block that holds any others `Unsettled`. The reader then
gathers `specimens` from every block, `settle` finds the one meaning that they allow, and the pass restarts.
"""

from collections.abc import Hashable
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.types import infer_dtype

from selbias import limits
from selbias.errors import LogError
from selbias.logs import headers
from selbias.logs.columns import dates, labels, numbers
from selbias.logs.columns.labels import Labels
from selbias.logs.columns.numbers import BadCells, Notation, forbid

Kind = Literal["number", "rating", "flag", "rank", "probability", "time", "label", "category", "covariate"]
_LABELS = ("label", "category")
_DECLARED = "categories"


class Field(NamedTuple):
    """A column in use. A "covariate" is a number or a category, whichever all its values are."""

    column: Hashable
    kind: Kind
    untyped: bool = False
    decimal_comma: bool = False
    missing: tuple[Any, ...] | None = None
    """Codes for "not rated", if the user has stated them."""
    may_be_missing: bool = False
    meaning: Any = None
    """Once settled: the label for each value, a `Notation`, or the order of a date's parts."""
    why_category: str = ""

    @property
    def takes_floats(self) -> bool:
        """Whether nothing is lost if a source parses its plain numbers."""
        return self.kind in ("number", "rating", "rank", "probability") and not (
            self.meaning or self.decimal_comma
        )


class Unsettled(Exception):
    """Only the whole column can say what these cells mean. The arguments are the fields' roles."""


def decode(column: pd.Series, field: Field) -> tuple[np.ndarray | Labels, str]:
    """Labels, or floats with NaN for a gap; and their form, in which all blocks must agree."""
    if field.kind in _LABELS:
        coded = _labels(column, field)
        return coded, coded.values.dtype.kind + infer_dtype(coded.values)
    if field.kind == "covariate" and field.meaning is None:
        name = field.column
        if _is_declared(column) or headers.looks_like_id(name) or headers.looks_like_postcode(name):
            raise Unsettled
    if column.dtype.kind == "M" and field.kind == "time":
        return dates.seconds(column), "dates"
    if column.dtype.kind in "mM":
        raise LogError(f"Column {field.column!r} holds dates or durations. Convert it to numbers first.")
    if column.dtype.kind in "biuf":
        return _checked(column.to_numpy(np.float64, na_value=np.nan), field), "numbers"
    values = (
        None if field.meaning or field.decimal_comma else numbers.plain(column, field.kind == "covariate")
    )
    if values is not None:
        return _checked(values, field), "numbers"
    codes, distinct = _factorize(column)
    try:
        values = _from_text(numbers.cells(distinct, field.missing), field)
    except BadCells as bad:
        raise BadCells(np.append(bad.where, False)[codes], bad.problem) from None
    return _checked(np.append(values, np.nan)[codes], field), "dates" if field.kind == "time" else "numbers"


def specimens(column: pd.Series, field: Field) -> set[Any]:
    """Enough of a block's cells to settle the column. Those of several blocks unite."""
    if field.kind in _LABELS:
        return set(np.asarray(_factorize(column)[1]))
    if field.kind == "covariate" and _is_declared(column):
        return {_DECLARED}
    if column.dtype.kind in "biuf":
        return {"1" if column.dropna().isin([0, 1]).all() else "2"}
    text = numbers.cells(_factorize(column)[1], field.missing).drop_null()
    return numbers.specimens(text) | (dates.specimens(text) if field.kind == "time" else set())


def settle(cells: set[Any], field: Field) -> Field:
    name, kind = field.column, field.kind
    if kind in _LABELS:
        return field._replace(meaning=labels.settle(cells, field.untyped, name))
    words = sorted(cell for cell in cells if not numbers.is_number(cell))
    is_binary = all(map(numbers.is_binary, cells.difference(words)))
    if kind == "time" and words:
        return field._replace(meaning=dates.settle(cells, name))
    if kind == "covariate":
        names = [word for word in words if word not in numbers.FLAGS or not is_binary]
        names += filter(numbers.is_padded, cells)
        if names or headers.looks_like_postcode(name):
            why = f" It is not read as numbers since it holds {names[0]!r}." if names else ""
            return field._replace(kind="category", why_category=why)
        if headers.looks_like_id(name) and not is_binary:
            raise LogError(
                f"Column {name!r} looks like an identifier, which has no slope. Pass it as the cluster, list "
                "it as categorical if it has few levels, or rename it if it really is a quantity."
            )
    return field._replace(meaning=numbers.settle(cells, field.decimal_comma, is_binary))


def require_level_limit(field: Field, count: int) -> None:
    advice = "An identifier, such as a user id, belongs in the cluster setting; otherwise group rare ones."
    what = f"categories in column {field.column!r}"
    limits.require_within(count, limits.CATEGORY_LEVELS, what, advice + field.why_category)


def _is_declared(column: pd.Series) -> bool:
    levels = getattr(column.dtype, "categories", None)
    return levels is not None and (levels.dtype.kind != "f" or bool(np.all(levels.to_numpy() % 1 == 0)))


def _factorize(column: pd.Series) -> tuple[np.ndarray, Any]:
    """Codes, and the distinct values: in Arrow if they are all text, and otherwise in NumPy."""
    try:
        codes, distinct = column.array.factorize()
        if isinstance(distinct, pd.Categorical):
            distinct = distinct.categories.take(distinct.codes).array
        if infer_dtype(distinct) == "string":
            return codes, pa.array(distinct, pa.large_string())
    except (TypeError, NotImplementedError, UnicodeError) as error:
        raise LogError(
            f"Column {column.name!r} must hold one plain label or number a row ({error})."
        ) from None
    # NumPy's own dates would come back as integers.
    return codes, np.asarray(distinct, object if distinct.dtype.kind in "mM" else None)


def _labels(column: pd.Series, field: Field) -> Labels:
    codes, distinct = _factorize(column)
    if field.meaning is not None:
        settled = (field.meaning.get(value, value) for value in np.asarray(distinct))
        merged, values = pd.factorize(np.fromiter(settled, object))
        codes = np.append(merged, -1)[codes]
    elif (values := labels.plain(distinct, field.untyped)) is None:
        raise Unsettled
    if field.kind == "category":
        require_level_limit(field, len(values))
    return Labels(codes, values)


def _from_text(text: pa.Array, field: Field) -> np.ndarray:
    if isinstance(field.meaning, Notation):
        return numbers.to_numbers(text, field.meaning)
    if field.kind == "flag":
        return numbers.to_numbers(text, Notation(field.decimal_comma, has_words=True))
    if field.kind == "time" and (field.meaning or dates.are_plain(text)):
        return dates.to_seconds(text, field.meaning or "year first")
    raise Unsettled


def _checked(values: np.ndarray, field: Field) -> np.ndarray:
    if codes := [code for code in field.missing or () if not isinstance(code, str)]:
        values = np.where(np.isin(values, codes), np.nan, values)
    if field.kind == "flag":
        forbid((values != 0) & (np.abs(values - 1) > 0), "must be true or false")
    elif field.kind == "rank":
        forbid(values < 1, "must count from 1, the top (add 1 to ranks that count from 0)")
        forbid(values > np.trunc(values), "must hold whole numbers")
        forbid(values > limits.ITEMS, f"holds a rank past the limit of {limits.ITEMS:,} items")
    elif field.kind == "probability":
        forbid((values <= 0) | (values > 1), "must be a probability above 0 and at most 1")
    return values
