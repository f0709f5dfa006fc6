"""A progress bar that shows only to a person, and never on standard output."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

Step = TypeVar("Step")


def track(
    steps: Iterable[Step], task: str, total: int | None, size: Callable[[Step], int] = lambda _: 1
) -> Iterator[Step]:
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    if not (console.is_terminal or console.is_jupyter):
        yield from steps
        return
    with Progress(console=console, transient=True) as bar:
        done = bar.add_task(task, total=total)
        for step in steps:
            yield step
            bar.advance(done, size(step))
