"""Findings in plain words, and the summaries that print in a terminal or a notebook."""

import textwrap
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from selbias.checks import Check
from selbias.results import RatingResult, Result

if TYPE_CHECKING:
    from selbias.diagnostics.bootstrap import Normality
    from selbias.diagnostics.study import Study

_WIDTH = 100


@dataclass(frozen=True, repr=False)
class Table:
    caption: str
    frame: pd.DataFrame

    @property
    def header(self) -> list[str]:
        return [label(name) for name in (*self.frame.index.names, *self.frame.columns)]

    @property
    def rows(self) -> list[list[str]]:
        keys = [key if self.frame.index.nlevels > 1 else (key,) for key in self.frame.index]
        return [
            [*map(label, key), *map(number, row)]
            for key, row in zip(keys, self.frame.itertuples(index=False), strict=True)
        ]

    def __str__(self) -> str:
        lines, labels = [self.header, *self.rows], self.frame.index.nlevels
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        aligned = (
            "  ".join(
                cell.ljust(width) if i < labels else cell.rjust(width)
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

    def as_text(self) -> str:
        facts = "\n".join(paragraph(f"{name}: {value}", "  ") for name, value in self.facts.items())
        checks = "\n".join(
            paragraph(f"[{check.status}] {check.name}: {check.message}", " " * 7) for check in self.checks
        )
        parts = [
            f"{self.title}\n{'=' * len(self.title)}",
            paragraph(" ".join(self.finding)),
            facts,
            *map(str, self.tables),
            checks,
        ]
        return "\n\n".join(filter(None, parts))

    __str__ = __repr__ = as_text

    def __contains__(self, text: str) -> bool:
        return " ".join(text.split()) in " ".join(self.as_text().split())

    def _repr_html_(self) -> str:
        from selbias.report.page import render

        return render("summary.html", summary=self)


def label(value: Any, most: int = 40) -> str:
    """A label on one line, without the control characters that a terminal would obey."""
    text = ": ".join(map(str, value)) if isinstance(value, tuple) else str(value)
    text = "".join(character if character.isprintable() else " " for character in text)
    return text if len(text) <= most else text[: most - 1] + "…"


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
    table = result.to_frame()
    if isinstance(result, RatingResult):
        finding, things = _rating_finding(result), "items"
    else:
        finding, things = _bandit_finding(result, impact), "coefficients"
        if (feedback := result.self_fulfilling_bias).notna().any():  # type: ignore[attr-defined]
            table.insert(6, "self-fulfilling", feedback)
    if any(check.status == "fail" for check in result.findings):
        finding.insert(0, "A check failed, so do not rely on these numbers.")
    caption = "Estimates with 95% intervals; bias is naive − estimate."
    if len(table) > most_rows:
        table = table.iloc[np.argsort(-result.counts, kind="stable")[:most_rows]]
        caption += f" These are the {most_rows} of {len(result.estimates):,} {things} with the most rows."
    dropped = ", ".join(f"{count:,} {reason}" for reason, count in result.dropped.items())
    facts = {
        "Estimates": result.estimand,
        "Rows": f"{result.nobs:,} used" + (f"; left out: {dropped}" if dropped else ""),
        **result.facts(),
    }
    return Summary(
        result.estimator,
        [*finding, *filter(None, [result.caveat])],
        facts,
        [Table(caption, table)],
        result.findings,
    )


def _rating_finding(result: RatingResult) -> list[str]:
    bias, count = result.baseline - result.estimates, len(result.estimates)
    if np.isnan(bias).all() or not bias.any():
        return [
            f"The {count:,} items' estimates run from {result.estimates.min():.2f} "
            f"to {result.estimates.max():.2f}."
        ]
    if result.caveat:
        finding = [
            f"The correction moves an item's average rating by {np.abs(bias).mean():.2f} "
            f"on average, up or down, over {count:,} items."
        ]
    else:
        direction = "overstate" if bias.mean() > 0 else "understate"
        finding = [
            f"Average ratings {direction} quality by {abs(bias.mean()):.2f} on average over {count:,} items. "
            f"The bias runs from {bias.min():.2f} to {bias.max():.2f}."
        ]
    moves = result.rank_movement()
    if moves["moved"].any():
        before, after = moves.iloc[0][["naive_rank", "rank"]]
        finding.append(
            f"The largest move in the ranking is item {label(moves.index[0])}, "
            f"from place {before:,} to {after:,}."
        )
        finding.append(f"Item {label(result.params.idxmax())} comes out best.")
    else:
        finding.append("The ranking of the items does not change.")
    return finding


def _bandit_finding(result: Any, impact: pd.Series | None) -> list[str]:
    bias = result.baseline - result.estimates
    if result.caveat:
        return [f"These are {len(bias):,} least-squares coefficients."]
    lower, upper = result.conf_int().to_numpy().T
    z = np.divide(
        np.abs(bias),
        result.bias_errors,
        out=np.zeros(len(bias)),
        where=result.bias_errors > 1e-9 * result.errors,
    )
    # With weak instruments the standard errors mislead, so only the intervals can show a gap.
    z[result.weak] *= ((result.baseline < lower) | (result.baseline > upper))[result.weak]
    worst = z.argmax()
    arm, term = result.index[worst]
    finding = ["The log shows no gap between least squares and the corrected coefficients beyond chance."]
    if z[worst] > 1.96:
        finding = [
            f"Least squares misses {(z > 1.96).sum()} of the {len(z)} coefficients by more than chance.",
            f"The clearest case is {label(term)} in arm {label(arm)}: "
            f"{result.baseline[worst]:.3g} against a corrected "
            f"{result.estimates[worst]:.3g}. The policy's own choices account for "
            f"{result.feedback_bias[worst]:+.2g} of that gap of {bias[worst]:+.2g}.",
        ]
    if len(result.weak):
        finding.append(
            f"The instruments are weak for {len(result.weak)} coefficients: read "
            "their intervals, not their standard errors."
        )
    if impact is not None and len(result.arms) > 1:
        finding.append(
            f"The corrected coefficients would change {impact['changed_share']:.1%} "
            "of the logged decisions. By their "
            f"account those forwent a reward of {impact['reward_forgone']:,.1f}, or "
            f"{impact['reward_forgone_per_decision']:.3g} a decision."
        )
    return finding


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
        Table(
            "Over all parameters; mcse is the Monte Carlo error.",
            overall[
                [
                    "replications",
                    "refused",
                    "failed",
                    "bias",
                    "rmse",
                    "se_over_spread",
                    "coverage",
                    "coverage_mcse",
                ]
            ],
        ),
        Table("The studentised estimates, which should be N(0, 1).", shape.drop(columns="shapiro_p")),
    ]
    if "size" in study.fits and study.fits["size"].nunique() > 1:
        finding.append(f"These are for logs of size {study.fits['size'].max():,}.")
        tables.append(Table("The power of T at which RMSE falls; −0.5 is 1/√T.", study.convergence))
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
            f"by {normality.unit}, {len(normality.studentised):,} times; "
            f"{normality.failed:,} more could not be fitted"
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
