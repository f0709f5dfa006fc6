"""Find a column by its exact name, by a loose spelling of it, or by a usual name for its role."""

import re
from collections.abc import Hashable, Sequence
from functools import lru_cache

from selbias.errors import LogError, listing

USUAL_NAMES = {
    "item": "itemid movieid movie productid product sku asin bookid isbn filmid film",
    "user": "userid customerid customer reviewerid visitorid",
    "rating": "ratings stars starrating",
    "time": "timestamp datetime date",
    "event": "eventid visit visitid slateid requestid impressionid",
    "chosen": "choice clicked click selected",
    "position": "slot",
    "arm": "armid action treatment",
    "reward": "rewards outcome",
}


@lru_cache(maxsize=1024, typed=True)
def _plain(name: Hashable) -> str:
    return re.sub(r"[\s_.\-\ufeff]+", "", str(name)).casefold()


def find(header: Sequence[Hashable], name: Hashable) -> Hashable | None:
    """The column that `name` means, or None. Two equally good matches are an error."""
    if header.count(name) == 1:
        return header[header.index(name)]
    matches = [column for column in header if column == name]
    if not matches:
        wanted = _plain(name)
        matches = [column for column in header if _plain(column) == wanted]
    if not matches and name in USUAL_NAMES:
        usual = USUAL_NAMES[str(name)].split()
        matches = [column for column in header if _plain(column) in usual]
        if name == "time" and matches:
            # A date beside a timestamp is the same time, less exactly.
            finest = min((_plain(column) for column in matches), key=usual.index)
            matches = [column for column in matches if _plain(column) == finest]
    if len(matches) > 1:
        raise LogError(
            f"More than one column could be {name!r}: {listing(matches)}. "
            "Name the one you mean, or remove the repeat."
        )
    return matches[0] if matches else None


def spells(header: Sequence[Hashable], name: str) -> bool:
    """Whether a column has this very name, however loosely spelt."""
    return _plain(name) in map(_plain, header)


def require(header: Sequence[Hashable], name: Hashable, role: str) -> Hashable:
    column = find(header, name)
    if column is None:
        raise LogError(
            f"The log has no column {name!r} to use as the {role}. Its columns are {listing(header, 20)}."
        )
    return column


@lru_cache
def looks_like_id(name: Hashable) -> bool:
    return _plain(name) in {"user", *USUAL_NAMES["user"].split()} or bool(
        re.search(r"(?:^|[\s_.\-])(?i:id)$|[a-z]I[dD]$", str(name).strip())
    )
