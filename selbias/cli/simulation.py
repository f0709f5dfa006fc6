"""``selbias simulate`` and ``selbias study``."""

import shlex
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

import selbias
from selbias.cli.common import option, plain_errors

Scenario = Annotated[
    str,
    typer.Argument(
        help="marketplace, impressions, clicks, orders, panel, experiment, two-arm, balanced or safe-risky.",
        show_default=False,
    ),
]
Seed = Annotated[int, typer.Option(help="Fixes the random numbers.", min=0)]
Items = Annotated[int | None, typer.Option(help="How many items, or arms of an experiment.", min=2)]
Server = Annotated[str | None, typer.Option(help="average, ucb, thompson, bernoulli, relative or oracle.")]
Tastes = Annotated[str | None, typer.Option(help="bernoulli, normal or gumbel.")]
Grades = Annotated[str | None, typer.Option(help="continuous, stars or thumbs.")]
Response = Annotated[str | None, typer.Option(help="Who rates: all, delighted, j-shaped or flat.")]
Policy = Annotated[
    str | None,
    typer.Option(
        help="random, oracle, ols-greedy, ols-ucb, 2sls-greedy, iv-greedy, iv-greedy-published or "
        "control-function. For an experiment, thompson or random."
    ),
]


def simulate(
    scenario: Scenario,
    out: Annotated[Path, option("The log to write: .csv, .tsv, .jsonl or .parquet.", metavar="FILE")],
    truth: Annotated[Path | None, option("Also write the true values here.", metavar="FILE")] = None,
    size: Annotated[
        int | None, typer.Option(help="Visits, ratings or decisions.", min=1, max=100_000_000)
    ] = None,
    seed: Seed = 0,
    items: Items = None,
    server: Server = None,
    tastes: Tastes = None,
    grades: Grades = None,
    response: Response = None,
    policy: Policy = None,
) -> None:
    """Write a simulated log whose truth is known."""
    with plain_errors():
        from selbias import storage
        from selbias.simulate.named import named

        paths = [out] if truth is None else [out, truth]
        writers = [storage.table_writer(path) for path in paths]
        if len({path.resolve() for path in paths}) < len(paths):
            raise ValueError("--out and --truth must be different files.")
        world, draw = named(
            scenario,
            items=items,
            server=server,
            tastes=tastes,
            grades=grades,
            response=response,
            policy=policy,
        )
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


def study(
    scenario: Scenario,
    out: Annotated[
        Path,
        option("Where to write performance.csv, normality.csv, fits.csv and report.html.", metavar="DIR"),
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
    grades: Grades = None,
    response: Response = None,
    policy: Policy = None,
) -> None:
    """Measure the estimators' bias, coverage and normality on many simulated logs."""
    with plain_errors():
        from selbias import storage
        from selbias.report.page import study_page
        from selbias.report.text import label
        from selbias.simulate.named import named

        world, draw = named(
            scenario,
            items=items,
            server=server,
            tastes=tastes,
            grades=grades,
            response=response,
            policy=policy,
        )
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
