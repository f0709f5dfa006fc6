"""The result of correcting for who bothers to rate."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from selbias.errors import listing
from selbias.logs.columns import Field
from selbias.logs.grades import nearest
from selbias.logs.rows import Rows
from selbias.logs.sources import Log, Source
from selbias.logs.sources.source import Block
from selbias.results.ratings import RatingResult, by_grade, in_words
from selbias.results.reweighting import by_row


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ResponseResult(RatingResult):
    """Each item's average rating if everyone had rated."""

    kind: ClassVar[str] = "response"
    response: dict[float, float]
    grade_counts: np.ndarray
    columns: dict[str, Any]

    @property
    def response_rates(self) -> pd.Series:
        """The chance that a buyer rates, by the grade that they would give."""
        return by_grade(self.response)

    def weights(self, log: Log) -> pd.Series:
        """For each row of `log`, the buyers that it stands for: 1 / response rate, or 0 if unrated."""
        grades, rates = np.array([*self.response.items()]).T

        def fields(source: Source) -> dict[str, Field]:
            return {
                "rating": source.field(self.columns["rating"], "rating", "rating", self.columns["missing"])
            }

        def weigh(block: Block, rows: Rows) -> np.ndarray:
            grade = nearest(grades, rows.numbers["rating"])
            if (unseen := np.abs(grades[grade] - rows.numbers["rating"]) > 1e-4).any():
                problem = f"holds a grade that the fit never saw (it knows {listing(self.response, 21)})"
                block.reject(block.frame.columns[0], rows.positions(unseen), problem)
            return 1 / rates[grade]

        return by_row(log, fields, weigh)

    def sensitivity(self, ties: Sequence[float] = (0.25, 0.5, 1, 2, 4), top: int = 10) -> pd.DataFrame:
        """How the level and the ranking move if response is tied to quality for reasons besides the grade.

        A tie of 2 has an item at the top of the scale rated twice as often as one at the bottom, among buyers
        who would give the same grade. The fit takes it as 1. The columns are the mean estimate, its change,
        the rank correlation with the fit's own estimates, and the share of the `top` items that stay there.
        """
        if top < 1 or not all(0 < tie < np.inf for tie in ties):
            raise ValueError(f"ties must be positive factors and top at least 1, not {ties!r} and {top!r}.")
        (grades, rates), rows = np.array([*self.response.items()]).T, {}
        ranks = self.params.round(10).rank(ascending=False, method="first")
        for tie in ties:
            # The fit has put the tie down to the grades, and tilted its weights by as much.
            weights = tie ** ((grades - grades[0]) / np.ptp(self.scale)) / rates
            estimates = self.grade_counts @ (weights * grades) / (self.grade_counts @ weights)
            moved = pd.Series(estimates, self.index).round(10).rank(ascending=False, method="first")
            change = (estimates - self.estimates).mean()
            rows[tie] = estimates.mean(), change, moved.corr(ranks), (moved[ranks <= top] <= top).mean()
        columns = ["level", "level_change", "rank_correlation", "top_kept"]
        return pd.DataFrame(rows.values(), pd.Index(rows, name="tie"), columns)

    def facts(self) -> dict[str, str]:
        change = self.sensitivity([2])["level_change"].item()
        tie = f"the estimates would be {change:.2g} higher on average"
        return in_words(self.response) | {"If the best items drew twice the response for other reasons": tie}
