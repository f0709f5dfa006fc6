"""What the commands share."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import typer


def option(help: str, panel: str | None = None, *names: str, metavar: str | None = "COL") -> Any:
    return typer.Option(*names, help=help, rich_help_panel=panel, metavar=metavar, show_default=False)


@contextmanager
def plain_errors() -> Iterator[None]:
    try:
        yield
    except (ValueError, OSError, MemoryError) as error:
        typer.echo(f"Error: {str(error) or 'There is not enough memory.'}", err=True)
        raise typer.Exit(1) from None
