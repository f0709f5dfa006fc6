"""Sizes past which selbias refuses at once, before memory is spent. docs/logs.md lists them."""

from selbias.errors import LogError

ITEMS = 10_000_000
ITEMS_WITH_OWN_P = 5_000
ITEMS_IN_COV = 10_000
POSITIONS = 10_000
ARMS = 1_000
CATEGORY_LEVELS = 250
COLUMNS = 500
JOINT_COEFFICIENTS = 300
POOLED_COEFFICIENTS = 1_000
CROSS_PRODUCTS = 25_000_000


def require_within(count: int, limit: int, what: str, advice: str, error: type[LogError] = LogError) -> None:
    if count > limit:
        raise error(f"{count:,} {what} are past the limit of {limit:,}. {advice}")
