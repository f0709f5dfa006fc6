"""Loops that numba compiles when they are first used."""

from collections.abc import Callable
from typing import Any

import numba


def compiled(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """The machine code is kept on disk, unless nowhere can be written, as in a locked container."""

    def decorate(loop: Callable[..., Any]) -> Any:
        try:
            return numba.njit(cache=True, nogil=True, **options)(loop)
        except RuntimeError:
            return numba.njit(nogil=True, **options)(loop)

    return decorate
