"""Users' labels as short lines of plain text."""

import os
from collections import Counter
from collections.abc import Iterable
from typing import Any

from selbias.logs.terms import distinct_names


def label(value: Any, most: int = 40) -> str:
    """On one line, without the control characters that a terminal would obey. A long one keeps both ends."""
    text = ": ".join(map(str, value)) if isinstance(value, tuple) else str(value)
    text = "".join(character if character.isprintable() else " " for character in text)
    return text if len(text) <= most else f"{text[: most - most // 3 - 1]}…{text[-(most // 3) :]}"


def labels(values: Iterable[Any], most: int = 40) -> list[str]:
    """Those that shortening would make alike show the part in which they differ."""
    whole = [label(value, 10_000) for value in values]
    short = {text: label(text, most) for text in whole}
    for shared, count in Counter(short.values()).items():
        alike = [text for text, own in short.items() if own == shared] if count > 1 else []
        start = max(len(os.path.commonprefix(alike)) - 3, 0)
        short |= {text: f"{text[: most // 3]}…{text[start:][: most - most // 3 - 2]}…" for text in alike}
    distinct = dict(zip(short, distinct_names(short.values()), strict=True))
    return [distinct[text] for text in whole]
