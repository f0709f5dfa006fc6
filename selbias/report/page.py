"""``report.html``: one page with no script and no outside file."""

import base64
import io
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import pandas as pd

from selbias.checks import Check, note
from selbias.report.labels import label
from selbias.report.templates import render
from selbias.report.text import Table, at_largest_size, number, summarise, summarise_study, undercovers
from selbias.results import BernoulliResult, ClickResult, RatingResult, Result

if TYPE_CHECKING:
    from selbias.diagnostics.study import Study

_MOST_ROWS = 200
# Fewer cannot tell a coverage of 85% from one of 95%.
_FEWEST_REPLICATIONS = 50


def result_page(
    result: Result, source: str = "", reasons: Sequence[str] = (), impact: pd.Series | None = None
) -> str:
    """The report on a result. `reasons` say why this estimator was used, and `impact` is a
    `decision_impact`. A result from `analyze` brings both.
    """
    figures = [_figure(draw, result, caption) for draw, caption in _figures_of(result).items()]
    summary = summarise(result, _MOST_ROWS, impact)
    heading = f"Selection bias in {source}" if source else "Selection bias"
    return render(
        "page.html",
        heading=heading,
        summary=replace(summary, facts={"Estimator": result.estimator, **summary.facts}),
        figures=figures,
        number=number,
        reasons=reasons or result.reasons,
    )


def _figures_of(result: Result) -> dict[Callable[..., Any], str]:
    from selbias.report import figures

    captions: dict[Callable[..., Any], str] = {}
    if isinstance(result, RatingResult) and len(result.estimates) > figures.MOST_LABELLED:
        captions[figures.leaders] = "The leaders. An item with few rows is drawn toward the others."
    captions[figures.estimates] = (
        "Naive and corrected estimates. The distance between the two is the bias"
        + (
            ", and for items with few ratings also shrinkage."
            if getattr(result, "_is_shrunk", False)
            else "."
        )
    )
    if (
        isinstance(result, RatingResult)
        and result.rank_movement()["moved"].reindex(result.misjudged().index).any()
    ):
        captions[figures.rank_movement] = (
            "Items that are over-rated or under-rated beyond chance, and their places."
        )
    if isinstance(result, BernoulliResult):
        captions[figures.chosen_ranks] = "The ranks that users chose. The bars should follow the line."
    if isinstance(result, ClickResult):
        captions[figures.examination] = (
            "How often each position is looked at. A click lower down counts for more."
        )
    if getattr(result, "response", None):
        captions[figures.response] = "Who bothers to rate. A grade that is seldom reported counts for more."
    if len(getattr(result, "effective_rows", ())):
        captions[figures.weights] = "What each arm's rows are worth. Far below the line, a few rows decide."
    return captions


def study_page(study: "Study", source: str = "") -> str:
    """The report on a Monte Carlo study."""
    from selbias.report.study_figures import bias_by_size, coverage, density, qq

    captions: dict[Any, str] = {
        coverage: "How often intervals hold the truth: a dot a parameter. They should lie in the grey band.",
        qq: "Errors divided by their standard errors. Honest intervals follow the dashed line.",
        density: "The same as densities.",
    }
    if study.fits.get("size", pd.Series()).nunique() > 1:
        captions[bias_by_size] = "Error against the size of the log. A bias does not fall."
    summary = summarise_study(study)
    figures = [_figure(draw, study, caption) for draw, caption in captions.items()]
    overall = at_largest_size(study.overall.reset_index()).set_index("estimator")
    checks = [_verdict(label(name), row, study.level) for name, row in overall.iterrows()]
    columns = ["bias", "bias_mcse", "rmse", "spread", "se_over_spread", "coverage", "coverage_mcse"]
    by_parameter = Table(
        f"By parameter, up to {_MOST_ROWS} rows; performance.csv has them all.",
        study.performance[columns].head(_MOST_ROWS),
    )
    summary = replace(summary, checks=tuple(checks), tables=[*summary.tables, by_parameter])
    return render(
        "page.html",
        heading=f"Monte Carlo study of {source}" if source else summary.title,
        summary=summary,
        figures=figures,
        number=number,
        reasons=(),
    )


def _verdict(name: str, performance: pd.Series, level: float) -> Check:
    coverage = performance["coverage"]
    if not performance["replications"]:
        return note(
            name, "fail", "No fit succeeded. The reason is above: use another estimator on logs like these."
        )
    if undercovers(performance, level):
        return note(
            name,
            "fail",
            "Its intervals miss the truth too often. Do not use it on logs like these.",
            coverage,
        )
    if performance["replications"] < _FEWEST_REPLICATIONS:
        return note(name, "untested", "There are too few fits to judge its intervals.")
    return note(name, "pass", "Its intervals hold the truth as often as they promise.", coverage)


def _figure(draw: Callable[..., Any], subject: Any, caption: str) -> dict[str, str]:
    import matplotlib
    from matplotlib.figure import Figure

    figure, image = Figure(figsize=(5.4, 4.2), layout="constrained"), io.BytesIO()
    # The browser sets the text, so it has the glyphs that matplotlib's own font lacks.
    with (
        matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "selbias", "text.usetex": False}),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "Glyph .* missing")
        draw(subject, ax=figure.subplots())
        figure.savefig(
            image, format="svg", dpi=160, metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"])
        )
    return {
        "source": "data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode(),
        "caption": caption,
    }
