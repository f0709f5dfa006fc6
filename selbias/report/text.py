"""Findings in plain words, and the summaries that print in a terminal or a notebook."""

import textwrap
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from selbias.checks import Check
from selbias.report.findings import bandit_finding, names, percent, rating_finding, top_of
from selbias.report.labels import label, labels
from selbias.results import RatingResult, Result

if TYPE_CHECKING:
    from selbias.bandits.value import PolicyValue
    from selbias.diagnostics.bootstrap import Normality
    from selbias.diagnostics.study import Study

_WIDTH = 100
_OVERALL = [
    "replications",
    "refused",
    "failed",
    "bias",
    "rmse",
    "se_over_spread",
    "coverage",
    "coverage_mcse",
]


@dataclass(frozen=True, repr=False)
class Table:
    caption: str
    frame: pd.DataFrame

    @property
    def header(self) -> list[str]:
        return [label(name) for name in (*self.frame.index.names, *self.frame.columns)]

    @property
    def rows(self) -> list[list[str]]:
        index = self.frame.index
        keys = zip(*(labels(index.get_level_values(level)) for level in range(index.nlevels)), strict=True)
        return [
            [*key, *map(number, row)]
            for key, row in zip(keys, self.frame.itertuples(index=False), strict=True)
        ]

    def __str__(self) -> str:
        lines, levels = [self.header, *self.rows], self.frame.index.nlevels
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        aligned = (
            "  ".join(
                cell.ljust(width) if i < levels else cell.rjust(width)
                for i, (cell, width) in enumerate(zip(line, widths, strict=True))
            )
            for line in lines
        )
        return "\n".join([paragraph(self.caption), *aligned])


@dataclass(frozen=True, repr=False)
class Summary:
    """Prints as text, and shows as HTML in a notebook."""

    title: str
    finding: list[str]
    facts: dict[str, str]
    tables: list[Table]
    checks: tuple[Check, ...] = field(default=())
    leaders: Table | None = None

    def as_text(self) -> str:
        facts = "\n".join(paragraph(f"{name}: {value}", "  ") for name, value in self.facts.items())
        checks = "\n".join(
            paragraph(f"[{check.status}] {check.name}: {check.message}", " " * 7) for check in self.checks
        )
        parts = [
            f"{self.title}\n{'=' * len(self.title)}",
            paragraph(" ".join(self.finding)),
            facts,
            str(self.leaders or ""),
            *map(str, self.tables),
            checks,
        ]
        return "\n\n".join(filter(None, parts))

    __str__ = __repr__ = as_text

    def __contains__(self, text: str) -> bool:
        return " ".join(text.split()) in " ".join(self.as_text().split())

    def _repr_html_(self) -> str:
        from selbias.report.templates import render

        return render("summary.html", summary=self, number=number)


def number(value: Any) -> str:
    if isinstance(value, int | np.integer):
        return f"{value:,}"
    if not isinstance(value, float):
        return label(value)
    if np.isnan(value):
        return "–"
    return f"{value:,.3f}" if value == 0 or 1e-3 <= abs(value) < 1e6 else f"{value:.2g}"


def paragraph(text: str, indent: str = "") -> str:
    return textwrap.fill(
        label(text, 10_000), _WIDTH, subsequent_indent=indent, break_on_hyphens=False, break_long_words=False
    )


def summarise(result: Result, most_rows: int = 20, impact: pd.Series | None = None) -> Summary:
    if isinstance(result, RatingResult):
        board = result.leaderboard(top_of(result))
        finding = rating_finding(result, board)
        leaders = _leaders(result, board)
        shown = board.index[:most_rows]
        table = result.to_frame().iloc[result.index.get_indexer(shown)]
        table.index = pd.Index(names(result, shown), name="item")
        order = f" These are the best {most_rows} of {len(board):,} items."
    else:
        if impact is None and "lower" in result.analysis:
            impact = pd.Series(result.analysis)
        table = _coefficients(result)
        finding, leaders = bandit_finding(result, table, impact), None
        order = f" These are the {most_rows} of {len(table):,} coefficients with the most rows."
        table = table.iloc[np.sort(np.argsort(-result.counts, kind="stable")[:most_rows])]
    caption = "Estimates with 95% intervals; bias is naive less estimate."
    caption += order if len(result.counts) > most_rows else ""
    warned = [
        own.name for own in result.findings if own.status == "warn" and own.message not in result.caveat
    ]
    doubts = f"The checks warn about: {', '.join(warned)}." if warned else ""
    finding = [_if_failed(result.findings), result.caveat, *finding, doubts, result.assumes]
    facts = {"Estimates": result.estimand, "Rows": _rows(result.nobs, result.dropped), **result.facts()}
    return Summary(
        result.estimator, [*filter(None, finding)], facts, [Table(caption, table)], result.findings, leaders
    )


def _if_failed(checks: tuple[Check, ...]) -> str:
    return "A check failed, so do not rely on these numbers." * any(own.status == "fail" for own in checks)


def _coefficients(result: Any) -> pd.DataFrame:
    table = result.to_frame()
    if result.first_stage_f.notna().any() and result.index.nlevels > 1:
        table.insert(6, "self-fulfilling", result.self_fulfilling_bias)
    return table


def _leaders(result: RatingResult, board: pd.DataFrame) -> Table:
    shown, top = board.iloc[:10], top_of(result)
    ranks = zip(shown["rank_lower"], shown["rank_upper"], strict=True)
    table = shown[["estimate", "lower", "upper"]].assign(
        rank=[f"{best:,}" + f" to {worst:,}" * (worst > best) for best, worst in ranks],
        **{"best" if top == 1 else f"in top {top}": [*map(percent, shown["top_chance"])]},
        n=shown["n"],
    )
    caption = (
        "The leaders, with the winner's luck taken out, and 95% intervals for their estimates and ranks."
    )
    return Table(caption, table.set_axis(pd.Index(names(result, shown.index), name="item")))


def summarise_value(value: "PolicyValue") -> Summary:
    table = pd.DataFrame([value.value, value.gain]).rename_axis("per decision")
    (estimate, _, lower, upper), (gain, _, least, most) = table.to_numpy()
    verdict = "more than" if least > 0 else "less than" if most < 0 else "no different, beyond chance, from"
    finding = [
        _if_failed(value.findings),
        value.caveat,
        f"The policy would earn {estimate:.4g} a decision ({value.level:.0%} interval {lower:.4g} to "
        f"{upper:.4g}). That is {verdict} the logged policy's {value.logged:.4g}: a gain of {gain:.3g} "
        f"({least:.3g} to {most:.3g}).",
        "It was learned on earlier stretches of the log than it was judged on." * bool(value.learned),
    ]
    facts = {"Rows": _rows(value.nobs, value.dropped), "Effective rows": f"{value.effective_rows:,.0f}"}
    caption = f"Doubly robust estimates, with {value.level:.0%} intervals."
    return Summary("Policy value", [*filter(None, finding)], facts, [Table(caption, table)], value.findings)


def _rows(used: int, dropped: dict[str, int]) -> str:
    reasons = ", ".join(f"{count:,} {reason}" for reason, count in dropped.items())
    return f"{used:,} used" + (f"; left out: {reasons}" if reasons else "")


def at_largest_size(table: pd.DataFrame) -> pd.DataFrame:
    return table[table["size"] == table["size"].max()] if "size" in table else table


def undercovers(performance: pd.Series, level: float) -> bool:
    return bool(level - performance["coverage"] > max(0.02, 2 * performance["coverage_mcse"]))


def summarise_study(study: "Study") -> Summary:
    overall, finding = study.overall, []
    for name, row in at_largest_size(overall.reset_index()).set_index("estimator").iterrows():
        unfitted = " and ".join(
            f"{int(row[status]):,} {status}" for status in ("refused", "failed") if row[status]
        )
        sentence = f"{label(name)} gave too few estimates to judge"
        if row["replications"] > 1:
            sentence = (
                f"{label(name)} has an RMSE of {row['rmse']:.3g}, and its {study.level:.0%} intervals "
                f"cover {'only ' if undercovers(row, study.level) else ''}{row['coverage']:.1%}"
            )
        finding.append(sentence + (f", with {unfitted} fits left out." if unfitted else "."))
    shape = study.normality.xs("(overall)", level="parameter")
    tables = [
        Table("Over all parameters; mcse is the Monte Carlo error.", overall[_OVERALL]),
        Table("The studentised estimates, which should be N(0, 1).", shape.drop(columns="shapiro_p")),
    ]
    if "size" in study.fits and study.fits["size"].nunique() > 1:
        finding.append(f"These are for logs of size {study.fits['size'].max():,}.")
        tables.append(Table("The power of T at which RMSE falls; -0.5 is 1/sqrt(T).", study.convergence))
    reasons = study.fits[study.fits["status"] != "fitted"].drop_duplicates(["estimator", "status"])
    facts = {
        f"{label(row.estimator)} {row.status}, as in replication {row.replication}": str(row.message)
        for row in reasons.itertuples()
    }
    return Summary("Monte Carlo study", finding, facts, tables)


def summarise_normality(normality: "Normality") -> Summary:
    table = normality.table
    verdicts = ", ".join(f"{count:,} {verdict}" for verdict, count in table["verdict"].value_counts().items())
    facts = {
        "Resampled": (
            f"by {normality.unit}, {len(normality.studentised):,} times; {normality.failed:,} more could not "
            "be fitted"
        )
    }
    shown = (
        table.iloc[np.lexsort((-table["n"], table["verdict"] != "not normal"))[:20]]
        if len(table) > 20
        else table
    )
    caption = "The studentised estimates." + (
        f" These are 20 of {len(table):,}, any that are not normal first." if len(table) > 20 else ""
    )
    columns = ["n", "sd", "skewness", "excess_kurtosis", "jarque_bera_p", "verdict"]
    return Summary(
        f"Normality of {normality.result.estimator}",
        [f"Verdicts: {verdicts}.", normality.caveat],
        facts,
        [Table(caption, shown[columns])],
    )
