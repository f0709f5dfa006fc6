"""The ``selbias`` command. Libraries load inside each command, so that ``--help`` is instant."""

import atexit
import gc
import io
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

import selbias

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)

_RATINGS, _SLATES, _BANDITS = "Rating logs", "Slate logs", "Bandit logs"


def _option(help: str, panel: str | None = None, *names: str, metavar: str | None = "COL") -> Any:
    return typer.Option(*names, help=help, rich_help_panel=panel, metavar=metavar, show_default=False)


Scenario = Annotated[
    str,
    typer.Argument(
        help="marketplace, impressions, panel, two-arm, balanced or safe-risky.", show_default=False
    ),
]
Seed = Annotated[int, typer.Option(help="Fixes the random numbers.", min=0)]
Items = Annotated[int | None, typer.Option(help="How many items.", min=2)]
Server = Annotated[str | None, typer.Option(help="average, ucb, thompson, bernoulli, relative or oracle.")]
Tastes = Annotated[str | None, typer.Option(help="bernoulli, normal or gumbel.")]
Policy = Annotated[
    str | None,
    typer.Option(help="random, oracle, ols-greedy, ols-ucb, 2sls-greedy, iv-greedy or iv-greedy-published."),
]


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


@contextmanager
def _plain_errors() -> Iterator[None]:
    try:
        yield
    except (ValueError, OSError, MemoryError) as error:
        typer.echo(f"Error: {str(error) or 'There is not enough memory.'}", err=True)
        raise typer.Exit(1) from None


@app.command()
def analyze(
    log: Annotated[
        Path,
        typer.Argument(help="A CSV, TSV, JSON Lines, Excel, Feather or Parquet file, or a Parquet folder."),
    ],
    out: Annotated[
        Path, _option("Where to write estimates.csv, result.json and report.html.", metavar="DIR")
    ],
    estimator: Annotated[
        str | None,
        _option(
            "relative, choice, bernoulli, crossed, naive, joint, arm-specific or "
            "ols. By default, the best that the log allows.",
            metavar="NAME",
        ),
    ] = None,
    strict: Annotated[
        bool, typer.Option(help="With --estimator, --no-strict writes the numbers even if a check fails.")
    ] = True,
    columns: Annotated[
        str | None, _option("For a file with no header, such as user,item,rating.", metavar="NAMES")
    ] = None,
    encoding: Annotated[
        str | None, _option("For text that is not UTF-8, such as cp1252.", metavar="NAME")
    ] = None,
    randomized: Annotated[str | None, _option("True where the item or arm was assigned at random.")] = None,
    item: Annotated[str | None, _option("What was rated.", _RATINGS)] = None,
    rating: Annotated[str | None, _option("The rating.", _RATINGS)] = None,
    missing: Annotated[
        list[str] | None,
        _option("A code for 'not rated'. Repeat for more, or give '' for none.", _RATINGS, metavar="CODE"),
    ] = None,
    user: Annotated[str | None, _option("Who rated.", _RATINGS)] = None,
    rank: Annotated[
        str | None, _option("The rank at which the item was shown; 1 is the top.", _RATINGS)
    ] = None,
    score: Annotated[str | None, _option("The score that was shown.", _RATINGS)] = None,
    feedback: Annotated[
        str | None, _option("How the item compared with what the user expected.", _RATINGS)
    ] = None,
    time: Annotated[str | None, _option("When it was rated.", _RATINGS)] = None,
    n_items: Annotated[int | None, _option("How many items were ranked.", _RATINGS, metavar="K")] = None,
    bonus: Annotated[
        str | None,
        _option(
            "Rating points that liking an item adds, or 'estimate'. By default 1, if ratings agree.",
            _RATINGS,
            metavar="POINTS",
        ),
    ] = None,
    user_features: Annotated[
        list[str] | None, _option("Describes the user. Repeat for more.", _RATINGS, "--user-feature")
    ] = None,
    item_features: Annotated[
        list[str] | None, _option("Describes the item. Repeat for more.", _RATINGS, "--item-feature")
    ] = None,
    event: Annotated[str | None, _option("The visit.", _SLATES)] = None,
    chosen: Annotated[str | None, _option("True for the item that was chosen.", _SLATES)] = None,
    position: Annotated[str | None, _option("The displayed order.", _SLATES)] = None,
    choice_only: Annotated[
        list[str] | None, _option("Moves the choice but not the rating. Repeat for more.", _SLATES)
    ] = None,
    score_units: Annotated[
        str | None,
        _option("'rating' if users add their taste to the score as shown.", _SLATES, metavar="UNITS"),
    ] = None,
    p: Annotated[
        str | None,
        _option(
            "Like-or-not tastes with a 'common' p, or one for each 'item'.", _SLATES, "--p", metavar="KIND"
        ),
    ] = None,
    arm: Annotated[str | None, _option("The arm that was played.", _BANDITS)] = None,
    reward: Annotated[str | None, _option("The reward.", _BANDITS)] = None,
    exog: Annotated[
        list[str] | None, _option("A covariate unrelated to the noise. Repeat for more.", _BANDITS)
    ] = None,
    endog: Annotated[
        list[str] | None, _option("A covariate that may be related to the noise. Repeat for more.", _BANDITS)
    ] = None,
    instruments: Annotated[
        list[str] | None,
        _option("Moves those covariates, but not the noise. Repeat for more.", _BANDITS, "--instrument"),
    ] = None,
    categorical: Annotated[
        list[str] | None, _option("Numbers to treat as categories. Repeat for more.", _BANDITS)
    ] = None,
    cluster: Annotated[str | None, _option("Groups of rows with correlated noise.", _BANDITS)] = None,
    propensity: Annotated[
        str | None, _option("The probability that the policy gave to the arm it chose.", _BANDITS)
    ] = None,
    known: Annotated[
        list[str] | None,
        _option("An arm whose reward is known. Repeat for more.", _BANDITS, metavar="ARM=REWARD"),
    ] = None,
    basis: Annotated[
        str | None, _option("Instruments for joint 2SLS: auto, given or splines.", _BANDITS, metavar="KIND")
    ] = None,
) -> None:
    """Estimate from a log, print the summary, and write the results."""
    settings = {
        name: value
        for name, value in locals().items()
        if value not in (None, [], ())
        and name not in ("log", "out", "estimator", "strict", "columns", "encoding")
    }
    with _plain_errors():
        from selbias import storage
        from selbias.analysis import analyse
        from selbias.logs.sources import LogFile, open_log
        from selbias.report.page import result_page
        from selbias.report.text import paragraph, summarise
        from selbias.result_file import save_result

        if not strict and estimator is None:
            raise ValueError("--no-strict needs --estimator, since the checks are what chooses one.")
        if bonus not in (None, "estimate"):
            settings["bonus"] = _number(bonus, "--bonus takes a number or 'estimate'")
        if missing:
            settings["missing"] = [code for codes in missing for code in codes.split(",") if code.strip()]
        if known:
            settings["known"] = {
                name: _number(value, "--known takes ARM=REWARD")
                for name, _, value in (pair.rpartition("=") for pair in known)
            }
        paths = [out / name for name in ("estimates.csv", "result.json", "report.html")]
        if log.resolve() in [path.resolve() for path in paths]:
            raise ValueError(f"Writing to {out} would replace the log itself. Choose another folder.")
        source = open_log(LogFile(log, encoding, columns))
        analysis = analyse(source, settings, estimator, strict)
        result: Any = analysis.result
        impact = result.decision_impact(source) if getattr(result, "is_corrected", False) else None
        with storage.replacing(*paths) as (table, document, page):
            storage.write_csv(result.to_frame().reset_index(), table)
            save_result(
                result,
                document,
                {"reasons": analysis.reasons, **({} if impact is None else impact.to_dict())},
            )
            page.write_text(result_page(result, log.name, analysis.reasons, impact), encoding="utf-8")
    typer.echo("\n\n".join([*map(paragraph, analysis.reasons), str(summarise(result, impact=impact))]))
    typer.echo(f"\nWrote estimates.csv, result.json and report.html to {out}")


def _number(text: str | None, advice: str) -> float:
    try:
        return float(text or "")
    except ValueError:
        raise ValueError(f"{advice}, not {text!r}.") from None


@app.command()
def simulate(
    scenario: Scenario,
    out: Annotated[Path, _option("The log to write: .csv, .tsv, .jsonl or .parquet.", metavar="FILE")],
    truth: Annotated[Path | None, _option("Also write the true values here.", metavar="FILE")] = None,
    size: Annotated[
        int | None, typer.Option(help="Visits, ratings or decisions.", min=1, max=100_000_000)
    ] = None,
    seed: Seed = 0,
    items: Items = None,
    server: Server = None,
    tastes: Tastes = None,
    policy: Policy = None,
) -> None:
    """Write a simulated log whose truth is known."""
    with _plain_errors():
        from selbias import storage
        from selbias.simulate.named import named

        paths = [out] if truth is None else [out, truth]
        writers = [storage.table_writer(path) for path in paths]
        if len({path.resolve() for path in paths}) < len(paths):
            raise ValueError("--out and --truth must be different files.")
        world, draw = named(scenario, items=items, server=server, tastes=tastes, policy=policy)
        run = draw(seed, size or world.size)
        log = getattr(run, world.table)
        with storage.replacing(*paths) as drafts:
            for write, table, draft in zip(writers, [log, run.truth.reset_index()], drafts, strict=False):
                write(table, draft)
    columns = getattr(run, "columns", {})
    flags = {"--exog": "exog", "--endog": "endog", "--instrument": "instruments"}
    options = [
        word for flag, role in flags.items() for name in columns.get(role, []) for word in (flag, name)
    ]
    options += [
        word for arm, reward in columns.get("known", {}).items() for word in ("--known", f"{arm}={reward:g}")
    ]
    typer.echo(
        f"Wrote {len(log):,} rows to {out}. To analyse them:\n  "
        f"{shlex.join(['selbias', 'analyze', str(out), '--out', 'out', *options])}"
    )


@app.command()
def study(
    scenario: Scenario,
    out: Annotated[
        Path,
        _option("Where to write performance.csv, normality.csv, fits.csv and report.html.", metavar="DIR"),
    ],
    replications: Annotated[int, typer.Option(help="Logs to simulate at each size.", min=2)] = 200,
    size: Annotated[
        list[int] | None,
        typer.Option(help="Visits, ratings or decisions. Repeat for the convergence rate.", min=1),
    ] = None,
    jobs: Annotated[int, typer.Option(help="Worker processes; -1 is one for each core.")] = -1,
    seed: Seed = 0,
    items: Items = None,
    server: Server = None,
    tastes: Tastes = None,
    policy: Policy = None,
) -> None:
    """Measure the estimators' bias, coverage and normality on many simulated logs."""
    with _plain_errors():
        from functools import partial

        from selbias import storage
        from selbias.report.page import study_page
        from selbias.report.text import label
        from selbias.simulate.named import named

        world, draw = named(scenario, items=items, server=server, tastes=tastes, policy=policy)
        sizes = size or [world.size]
        found = selbias.monte_carlo(
            draw if len(sizes) > 1 else partial(draw, size=sizes[0]),
            world.estimators(draw(seed, min(sizes))),
            replications=replications,
            sizes=sizes if len(sizes) > 1 else None,
            seed=seed,
            n_jobs=jobs,
        )
        names = ("performance.csv", "normality.csv", "fits.csv", "report.html")
        with storage.replacing(*(out / name for name in names)) as (performance, normality, fits, page):
            for table, draft in ((found.performance, performance), (found.normality, normality)):
                storage.write_csv(
                    table.reset_index().assign(parameter=lambda rows: rows["parameter"].map(label)), draft
                )
            storage.write_csv(found.fits, fits)
            page.write_text(study_page(found, scenario), encoding="utf-8")
    typer.echo(f"{found.summary()}\n\nWrote {', '.join(names)} to {out}")
