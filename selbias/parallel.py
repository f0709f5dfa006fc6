"""Work on several blocks at once, in bounded memory."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice
from typing import TypeVar

Part = TypeVar("Part")
Outcome = TypeVar("Outcome")
# Each thread holds a block, so more of them would let memory grow with the machine.
THREADS = min(os.cpu_count() or 1, 4)


def in_parallel(work: Callable[[Part], Outcome], parts: Iterable[Part], threads: int) -> Iterator[Outcome]:
    """Like `map`, and never more than one part ahead of the threads."""
    parts, pending = iter(parts), deque[Future[Outcome]]()
    if len(first := list(islice(parts, 2))) < 2:
        yield from map(work, first)
        return
    with ThreadPoolExecutor(threads) as pool:
        for part in chain(first, parts):
            pending.append(pool.submit(work, part))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
