"""Find a column by its exact name, by a loose spelling of it, or by a usual name for its role."""

import re
from collections.abc import Hashable, Sequence
from functools import lru_cache

from selbias.errors import LogError, listing

# A comma sets off names that count only if none before it is there.
USUAL_NAMES = {
    "item": "itemid movieid movie productid product sku asin bookid isbn filmid film, parentasin businessid",
    "user": "userid customerid customer reviewerid visitorid",
    "rating": "ratings stars starrating, overall bookrating",
    "time": "timestamp, datetime, date, unixreviewtime",
    "event": "eventid visit visitid slateid requestid impressionid",
    "chosen": "choice clicked click selected",
    "position": "slot",
    "arm": "armid action treatment, itemid",
    "reward": "rewards outcome, click",
    "propensity": "propensityscore pscore",
}
_KNOWN = {*USUAL_NAMES, *" ".join(USUAL_NAMES.values()).replace(",", "").split()}


@lru_cache(maxsize=1024, typed=True)
def _plain(name: Hashable) -> str:
    """Without case, spaces, or the type that RecBole writes after a colon."""
    return re.sub(r"[\s_.\-\ufeff]+|:(token|float)(_seq)?\s*$", "", str(name).casefold())


def find(header: Sequence[Hashable], name: Hashable) -> Hashable | None:
    """The column that `name` means, or None. Two equally good matches are an error."""
    matches = [column for column in header if column == name]
    for names in [[_plain(name)], *map(str.split, USUAL_NAMES.get(str(name), "").split(","))]:
        matches = matches or [column for column in header if _plain(column) in names]
    if len(matches) > 1:
        raise LogError(
            f"More than one column could be {name!r}: {listing(matches)}. "
            "Name the one you mean, or remove the repeat."
        )
    return matches[0] if matches else None


def count_roles(names: Sequence[Hashable]) -> int:
    """How many of the `names` are a role's own or usual name."""
    return len(_KNOWN.intersection(map(_plain, names)))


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
        re.search(r"(?:^|[\s_.\-])(?i:id)$|[a-z]I[dD]$", str(name).strip().removesuffix(":token"))
    )


def looks_like_postcode(name: Hashable) -> bool:
    return bool(re.search(r"^zip5?$|(zip|post|postal)code$", _plain(name)))
