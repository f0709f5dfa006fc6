"""Findings in plain words, and the summaries that print in a terminal or a notebook."""

import textwrap
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from selbias.checks import BIAS_LEVEL, Check
from selbias.intervals import critical_value
from selbias.results import ClickResult, CrossedEffectsResult, RatingResult, Result

if TYPE_CHECKING:
    from selbias.bandits.value import PolicyValue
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
        from selbias.report.templates import render

        return render("summary.html", summary=self, number=number)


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
    if impact is None and "lower" in result.analysis:
        impact = pd.Series(result.analysis)
    if isinstance(result, RatingResult):
        finding, things = _rating_finding(result, table), "items"
    else:
        finding, things = _bandit_finding(result, table, impact), "coefficients"
        if result.first_stage_f.notna().any() and result.index.nlevels > 1:  # type: ignore[attr-defined]
            table.insert(6, "self-fulfilling", result.self_fulfilling_bias)  # type: ignore[attr-defined]
    warned = [c.name for c in result.findings if c.status == "warn" and c.message not in result.caveat]
    doubts = f"The checks warn about: {', '.join(warned)}." if warned else ""
    finding = [result.caveat, *finding, doubts, result.assumes]
    if any(check.status == "fail" for check in result.findings):
        finding.insert(0, "A check failed, so do not rely on these numbers.")
    caption = "Estimates with 95% intervals; bias is naive less estimate."
    if len(table) > most_rows:
        table = table.iloc[np.argsort(-result.counts, kind="stable")[:most_rows]]
        caption += f" These are the {most_rows} of {len(result.estimates):,} {things} with the most rows."
    facts = {
        "Estimates": result.estimand,
        "Rows": _rows(result.nobs, result.dropped),
        **result.facts(),
    }
    return Summary(
        result.estimator, [*filter(None, finding)], facts, [Table(caption, table)], result.findings
    )


def _rating_finding(result: RatingResult, table: pd.DataFrame) -> list[str]:
    bias, count = result.baseline - result.estimates, len(result.estimates)
    if np.isnan(bias).all() or not bias.any():
        return [
            f"The {count:,} items' estimates run from {result.estimates.min():.2f} "
            f"to {result.estimates.max():.2f}."
        ]
    if isinstance(result, ClickResult):
        finding = [
            f"Shown first, an item would be clicked {result.estimates.mean():.2%} of the time, on "
            "average over "
            f"{count:,} items. Where they were shown, it was {result.baseline.mean():.2%}."
        ]
    elif isinstance(result, CrossedEffectsResult) and not result.has_level:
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
    else:
        finding.append("The ranking of the items does not change.")
    (lower, upper), best = table[["lower", "upper"]].to_numpy().T, result.estimates.argmax()
    if count > 1 and lower[best] > np.delete(upper, best).max():
        finding.append(f"Item {label(result.index[best])} comes out best, beyond chance.")
    return finding


def _bandit_finding(result: Any, table: pd.DataFrame, impact: pd.Series | None) -> list[str]:
    if not result.is_corrected:
        return [f"The table has {len(result.estimates):,} coefficients."]
    finding = ["The log shows no gap between least squares and the corrected coefficients beyond chance."]
    if np.isnan(result.bias_pvalue):
        finding = ["The log cannot test the gap between least squares and the corrected coefficients."]
    elif result.bias_pvalue < BIAS_LEVEL:
        finding = _gaps(result, table)
    if len(result.weak):
        finding.append(
            f"The log identifies {len(result.weak)} coefficients only weakly: read their intervals, "
            "not their "
            "standard errors."
        )
    if not result.covariates and len(result.estimates) > 1:
        finding.append(_best_arm(result, table.dropna(subset="estimate").droplevel("term")))
    if impact is not None and len(result.arms) > 1 and not np.isnan(impact["lower"]):
        finding.append(_gain(impact))
    return finding


def _best_arm(result: Any, table: pd.DataFrame) -> str:
    """The leader of many is beyond chance only if it beats each rival, at a level shared among the arms."""
    best, naive = table["estimate"].idxmax(), table["naive"].idxmax()
    rivals = [
        arm for arm in result.arms if arm != best and (arm in table.index or arm in result.settings["known"])
    ]
    level = 1 - 2 * BIAS_LEVEL / max(len(result.arms), 2)
    if not result.covariance_root.size or not all(
        result.compare(best, arm, level)["lower"] > 0 for arm in rivals
    ):
        return "The log does not show which arm is best."
    misled = f" Plain averages would pick arm {label(naive)}." if naive != best else ""
    return f"Arm {label(best)} comes out best, beyond chance.{misled}"


def _gaps(result: Any, table: pd.DataFrame) -> list[str]:
    """Once the test of all coefficients together has found a gap."""
    bias, lower, upper = table[["bias", "lower", "upper"]].to_numpy().T
    z = np.divide(
        np.abs(bias),
        result.bias_errors,
        out=np.zeros(len(bias)),
        where=result.bias_errors > 1e-9 * result.errors,
    )
    # With weak instruments the standard errors mislead, so only the intervals can show a gap.
    z[result.weak] *= ((result.baseline < lower) | (result.baseline > upper))[result.weak]
    if not (missed := z > critical_value(0.05, result.dof)).any():
        return ["Least squares is off by more than chance, though no single coefficient shows it."]
    worst = (z * missed).argmax()
    key = result.index[worst]
    case = label(key) if result.arms == [None] else f"{label(key[1])} in arm {label(key[0])}"
    gaps = [
        f"Least squares misses {missed.sum()} of the {len(z)} coefficients by more than chance.",
        f"The clearest case is {case}: {result.baseline[worst]:.3g} against a "
        f"corrected {result.estimates[worst]:.3g}.",
    ]
    if len(result.arms) > 1 and not np.isnan(result.conditional_f).all():
        gaps[-1] += (
            f" The policy's own choices account for {result.feedback_bias[worst]:+.2g} of that gap of "
            f"{bias[worst]:+.2g}."
        )
    return gaps


def _gain(impact: pd.Series) -> str:
    way = "by the model" if np.isnan(impact.get("effective_rows", np.nan)) else "by the propensities"
    figures = (
        f"{impact['reward_forgone_per_decision']:.3g} a decision out of sample, {way} (95% interval "
        f"{impact['lower']:.3g} to {impact['upper']:.3g})"
    )
    if impact["lower"] > 0:
        return (
            f"Choosing by the corrected coefficients would change {impact['changed_share']:.1%} of the "
            f"logged decisions, and gain {figures}."
        )
    return (
        f"The log does not show that choosing by the corrected coefficients would gain anything: {figures}."
    )


def summarise_value(value: "PolicyValue") -> Summary:
    table = pd.DataFrame([value.value, value.gain]).rename_axis("per decision")
    (estimate, _, lower, upper), (gain, _, least, most) = table.to_numpy()
    verdict = "more than" if least > 0 else "less than" if most < 0 else "no different, beyond chance, from"
    finding = [
        "A check failed, so do not rely on these numbers." * any(c.status == "fail" for c in value.findings),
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
