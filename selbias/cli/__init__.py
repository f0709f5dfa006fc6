"""The ``selbias`` command. Libraries load inside each command, so that ``--help`` is instant."""

import atexit
import gc
import io
import sys
from typing import Annotated

import typer

import selbias
from selbias.cli.analysis import analyze
from selbias.cli.simulation import simulate, study

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
for command in (analyze, simulate, study):
    app.command()(command)


def _show_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"selbias {selbias.__version__}")
        raise typer.Exit


@app.callback()
def main(
    version: Annotated[
        bool, typer.Option("--version", help="Show the version.", callback=_show_version, is_eager=True)
    ] = False,
) -> None:
    """Measure and remove selection bias in logged recommendation data."""
    # Libraries make millions of lasting objects as they load. Searching those for garbage, then and again
    # at exit, would take a quarter of a short command's time.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Redirected output on Windows has no place for most of the world's letters.
        sys.stdout.reconfigure(errors="backslashreplace")
