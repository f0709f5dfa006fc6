"""Studies, as rows of a table of accuracy and one of checks."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

import selbias as sb
from analyses.output import write_table

REPLICATIONS = 1000
# Every estimator gets the full count on its main logs. Slower variants, found by these words, get fewer.
_FEWER = {
    "500,000": 60,
    "no score floor": 200,
    "p from": 400,
    "K = 25, T = 5,000": 200,
    "twice": 200,
    "rounded": 200,
    "fixed order": 200,
    "Gumbel tastes": 300,
    "90%": 200,
    "position effect": 200,
    "personalised": 300,
    "exponential tastes": 100,
    "Student": 100,
    "mixture": 100,
    "2,000 visits": 300,
    "3,000 visits": 200,
    "feedback ignores": 200,
    "arms, OLS greedy": 200,
    "two-arm, published": 300,
    "F near 2": 300,
    "20% random": 200,
    "3,000 users": 300,
}
HOLD, FAIL = "hold", "**fail**"
# These state a fact about the log, so they have no false alarms.
_NOTICES = (
    "common level",
    "bias by item",
    "personalised scores",
    "clusters",
    "unrated items",
    "repeat ratings",
    "copied reviews",
    "graded ratings",
    "thin coefficients",
)


@dataclass
class Section:
    """Rows for one table of accuracy and one of checks."""

    accuracy: list[list[Any]] = field(default_factory=list)
    valid: list[pd.DataFrame] = field(default_factory=list)
    power: list[list[str]] = field(default_factory=list)
    refusals: list[tuple[int, int]] = field(default_factory=list)

    def study(
        self,
        log: str,
        draw: Callable[[int], Any],
        estimators: dict[str, tuple[Any, str]],
        aims_at: tuple[str, ...] = (),
    ) -> Any:
        """`estimators` say whether their assumptions hold. `aims_at` names the checks that should notice."""
        count = next((count for words, count in _FEWER.items() if words in log), REPLICATIONS)
        study = sb.monte_carlo(
            draw,
            {name: pair[0] for name, pair in estimators.items()},
            replications=count,
            seed=len(self.accuracy),
        )
        shapes, checks = study.normality.xs("(overall)", level="parameter"), study.checks
        for name, (_, assumptions) in estimators.items():
            row, z, fits = study.overall.loc[name], shapes.loc[name], study.fits.query("estimator == @name")
            if row["failed"]:
                raise RuntimeError(fits.query("status == 'failed'")["message"].iloc[0])
            refused = int((fits["message"] != "").sum())
            self.accuracy.append(
                [
                    log,
                    name,
                    assumptions,
                    f"{count:,}",
                    f"{refused / count:.1%}",
                    f"{row['bias']:+.3f}",
                    f"{row['rmse']:.3f}",
                    f"{100 * row['coverage']:.1f} ± {100 * row['coverage_mcse']:.1f}",
                    f"{z['mean']:+.2f}",
                    f"{z['sd']:.2f}",
                    f"{z['skewness']:+.2f}",
                    f"{z['excess_kurtosis']:+.2f}",
                    f"{z['standard_normal_p']:.2f}",
                ]
            )
            self.accuracy[-1] = [cell.replace("+nan", "–").replace("nan", "–") for cell in self.accuracy[-1]]
            own = checks.loc[name] if name in checks.index else checks.iloc[:0]
            if assumptions == HOLD and len(own):
                self.valid.append(own.drop(list(_NOTICES), errors="ignore").mul(count).assign(fits=count))
                self.refusals.append((refused, count))
            elif assumptions != HOLD:
                self.power += [
                    [check, log, *_rates(own.loc[check])] for check in aims_at if check in own.index
                ]
        print(log, flush=True)
        return study

    def write(self, name: str) -> None:
        header = [
            "Log",
            "Estimator",
            "Assumptions",
            "Logs",
            "Refused",
            "Bias",
            "RMSE",
            "Coverage, %",
            "z mean",
            "z sd",
            "z skew",
            "z kurt.",
            "N(0, 1) p",
        ]
        write_table(f"accuracy-{name}", header, self.accuracy)
        alarms = pd.concat(self.valid).groupby("check", sort=False).sum()
        rows = [
            [check, f"valid: {sums['fits']:,.0f} fits", *_rates(sums / sums["fits"])]
            for check, sums in alarms.iterrows()
        ]
        order = list(dict.fromkeys(row[0] for row in rows + self.power))
        total = "In all, {:,} of {:,} fits on valid logs were refused.".format(*np.sum(self.refusals, axis=0))
        write_table(
            f"checks-{name}",
            ["Check", "Log", "Warns", "Fails", "p < 0.05"],
            sorted(rows + self.power, key=lambda row: order.index(row[0])),
            total,
        )


def _rates(rates: pd.Series) -> list[str]:
    return [
        f"{rates['warn']:.2%}",
        f"{rates['fail']:.2%}",
        f"{rates['significant']:.1%}" if rates["significant"] else "–",
    ]


@dataclass
class View:
    """Part of a result, shifted so that its error is the part's error."""

    table: pd.DataFrame
    shift: Any

    def __post_init__(self) -> None:
        self.params, self.std_errors = self.table["estimate"] + self.shift, self.table["std_error"]

    def conf_int(self, level: float) -> pd.DataFrame:
        return self.table[["lower", "upper"]].add(self.shift, axis=0)
