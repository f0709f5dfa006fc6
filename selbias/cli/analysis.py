"""``selbias analyze``."""

from pathlib import Path
from typing import Annotated

import typer

import selbias
from selbias.cli.common import option, plain_errors

_RATINGS, _SLATES, _BANDITS = "Rating logs", "Slate and impression logs", "Bandit logs"


def analyze(
    log: Annotated[
        Path,
        typer.Argument(help="A CSV, TSV, JSON Lines, Excel, Feather or Parquet file, or a Parquet folder."),
    ],
    out: Annotated[Path, option("Where to write the tables, result.json and report.html.", metavar="DIR")],
    estimator: Annotated[
        str | None,
        option(
            "relative, choice, bernoulli, response, position, crossed, naive, joint, arm-specific, "
            "control-function, ipw or ols. By default, the best that the log allows.",
            metavar="NAME",
        ),
    ] = None,
    strict: Annotated[
        bool, typer.Option(help="With --estimator, --no-strict writes the numbers even if a check fails.")
    ] = True,
    columns: Annotated[
        str | None, option("For a file with no header, such as user,item,rating.", metavar="NAMES")
    ] = None,
    encoding: Annotated[
        str | None, option("For text that is not UTF-8, such as cp1252.", metavar="NAME")
    ] = None,
    randomized: Annotated[
        str | None,
        option("True where the item or arm was ASSIGNED at random. For a random order, use --shuffled."),
    ] = None,
    time: Annotated[str | None, option("When the row happened. Give '' to leave a time column out.")] = None,
    item: Annotated[str | None, option("What was rated.", _RATINGS)] = None,
    label: Annotated[str | None, option("Titles to show for the items.", _RATINGS)] = None,
    rating: Annotated[str | None, option("The rating.", _RATINGS)] = None,
    missing: Annotated[
        list[str] | None,
        option("A code for 'not rated'. Repeat for more, or give '' for none.", _RATINGS, metavar="CODE"),
    ] = None,
    user: Annotated[str | None, option("Who rated.", _RATINGS)] = None,
    rank: Annotated[
        str | None, option("The rank at which the item was shown; 1 is the top.", _RATINGS)
    ] = None,
    score: Annotated[str | None, option("The score that was shown.", _RATINGS)] = None,
    feedback: Annotated[
        str | None, option("How the item compared with what the user expected.", _RATINGS)
    ] = None,
    n_items: Annotated[int | None, option("How many items were ranked.", _RATINGS, metavar="K")] = None,
    bonus: Annotated[
        str | None,
        option(
            "Rating points that liking an item adds, or 'estimate'. By default 1, if ratings agree.",
            _RATINGS,
            metavar="POINTS",
        ),
    ] = None,
    scale: Annotated[
        str | None,
        option(
            "Take ratings as 'graded' or 'continuous'. By default, as they look.", _RATINGS, metavar="KIND"
        ),
    ] = None,
    user_features: Annotated[
        list[str] | None, option("Describes the user. Repeat for more.", _RATINGS, "--user-feature")
    ] = None,
    item_features: Annotated[
        list[str] | None, option("Describes the item. Repeat for more.", _RATINGS, "--item-feature")
    ] = None,
    event: Annotated[str | None, option("The visit.", _SLATES)] = None,
    chosen: Annotated[str | None, option("True for an item that was chosen or clicked.", _SLATES)] = None,
    position: Annotated[str | None, option("The displayed order.", _SLATES)] = None,
    shuffled: Annotated[
        str | None,
        option(
            "True where only the ORDER was random, and the user still chose. It corrects clicks, not "
            "ratings.",
            _SLATES,
        ),
    ] = None,
    choice_only: Annotated[
        list[str] | None, option("Moves the choice but not the rating. Repeat for more.", _SLATES)
    ] = None,
    score_units: Annotated[
        str | None,
        option("'rating' if users add their taste to the score as shown.", _SLATES, metavar="UNITS"),
    ] = None,
    p: Annotated[
        str | None,
        option(
            "Like-or-not tastes with a 'common' p, or one for each 'item'.", _SLATES, "--p", metavar="KIND"
        ),
    ] = None,
    arm: Annotated[str | None, option("The arm that was played.", _BANDITS)] = None,
    no_arm: Annotated[
        bool, option("Fit all rows as one equation: ordinary IV.", _BANDITS, "--no-arm", metavar=None)
    ] = False,
    reward: Annotated[str | None, option("The reward.", _BANDITS)] = None,
    exog: Annotated[
        list[str] | None, option("A covariate unrelated to the noise. Repeat for more.", _BANDITS)
    ] = None,
    shared: Annotated[
        list[str] | None,
        option("Such a covariate with one coefficient for all arms. Repeat for more.", _BANDITS),
    ] = None,
    endog: Annotated[
        list[str] | None, option("A covariate that may be related to the noise. Repeat for more.", _BANDITS)
    ] = None,
    instruments: Annotated[
        list[str] | None,
        option("Moves those covariates, but not the noise. Repeat for more.", _BANDITS, "--instrument"),
    ] = None,
    categorical: Annotated[
        list[str] | None, option("Numbers to treat as categories. Repeat for more.", _BANDITS)
    ] = None,
    cluster: Annotated[
        list[str] | None, option("Groups of rows with correlated noise. Repeat for a second way.", _BANDITS)
    ] = None,
    propensity: Annotated[
        str | None, option("The probability that the policy gave to the arm it chose.", _BANDITS)
    ] = None,
    known: Annotated[
        list[str] | None,
        option("An arm whose reward is known. Repeat for more.", _BANDITS, metavar="ARM=REWARD"),
    ] = None,
    basis: Annotated[
        str | None, option("Instruments for joint 2SLS: auto, given or splines.", _BANDITS, metavar="KIND")
    ] = None,
) -> None:
    """Estimate from a log, print the summary, and write the results."""
    options = {name: value for name, value in locals().items() if value not in (None, [], ())}
    settings = {name: value for name, value in options.items() if name not in ("log", "out", "no_arm")}
    with plain_errors():
        from selbias import storage
        from selbias.report.page import result_page
        from selbias.report.text import paragraph

        if no_arm and settings.setdefault("arm", None) is not None:
            raise ValueError("Give --arm or --no-arm, not both.")
        if time == "":
            settings["time"] = None
        if bonus not in (None, "estimate"):
            settings["bonus"] = _number(bonus, "--bonus takes a number or 'estimate'")
        if missing:
            settings["missing"] = [code for codes in missing for code in codes.split(",") if code.strip()]
        if known:
            settings["known"] = {
                name: _number(value, "--known takes ARM=REWARD")
                for name, _, value in (pair.rpartition("=") for pair in known)
            }
        paths = [out / name for name in ("estimates.csv", "result.json", "report.html", "leaderboard.csv")]
        if log.resolve() in [path.resolve() for path in paths]:
            raise ValueError(f"Writing to {out} would replace the log itself. Choose another folder.")
        result = selbias.analyze(log, **settings)
        is_by_item = hasattr(result, "leaderboard")
        with storage.replacing(*paths[: 3 + is_by_item]) as (table, document, page, *board):
            storage.write_csv(result.to_frame().reset_index(), table)
            result.save(document)
            page.write_text(result_page(result, log.name), encoding="utf-8")
            for draft in board:
                storage.write_csv(result.leaderboard().reset_index(), draft)
    typer.echo("\n\n".join([*map(paragraph, result.reasons), str(result.summary())]))
    typer.echo(
        f"\nWrote estimates.csv, {'leaderboard.csv, ' * is_by_item}result.json and report.html to {out}"
    )


def _number(text: str | None, advice: str) -> float:
    try:
        return float(text or "")
    except ValueError:
        raise ValueError(f"{advice}, not {text!r}.") from None
