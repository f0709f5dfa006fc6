"""Click rates with position taken out (after Craswell and others, 2008, and Joachims and others, 2017)."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from selbias.checks import Check, check_clusters, check_converged, note, refuse_failures
from selbias.clicks import checks
from selbias.clicks.model import ClickFit
from selbias.clicks.rates import modelled, reweighted, shared_covariance
from selbias.errors import AssumptionError
from selbias.estimator import Estimator
from selbias.intervals import trials_for
from selbias.logs.columns import Field
from selbias.logs.impressions import Impressions, read_impressions
from selbias.logs.sources import Log, Source, open_log
from selbias.logs.visits import resampling_unit
from selbias.results import ClickResult
from selbias.results.shared_errors import SharedErrors

_ESTIMAND = "Each item's click rate had it been shown first, among the users to whom it was shown."
_ASSUMES = "It assumes that position decides only whether an item is looked at, alike for every item."
_BY_SCORE = " It also assumes that the score holds all that the ranker knew."
_NOT_THE_RANKERS = "The score does not explain the order, so the shuffled visits alone give the curve."
_FEWEST_CLICKS = 20


@dataclass(frozen=True, kw_only=True)
class PositionDebiaser(Estimator[ClickResult]):
    """Fit P(click) = examination(position) × logistic(item + g(score)), with examination 1 at the top.

    An item's rate is the mean of the logistic over its rows. A personalised ranker puts good matches first,
    which looks like position, so the log needs the ranker's `score` or some `shuffled` visits. With only the
    latter, or if the two disagree, they alone give the curve, and a rate is the mean of click / examination.

    Parameters
    ----------
    event, item, position, chosen
        Column names: the visit, what was shown, where (the lowest number is the top), and whether it was
        clicked. A visit may have any number of clicks.
    score
        What the ranker sorted by. Used if it is there.
    shuffled
        True in visits whose ORDER was random, while the user still chose what to click. Used if it is there.
        That is not ``randomized``, which marks ratings of items that the user was assigned.
    user
        Errors are clustered by it if it is there, and otherwise by visit.
    """

    event: str = "event"
    item: str = "item"
    position: str = "position"
    chosen: str = "chosen"
    score: str | None = "score"
    shuffled: str | None = "shuffled"
    user: str | None = "user"

    def fit(self, log: Log) -> ClickResult:
        source = open_log(log)
        shown = read_impressions(source, self._fields(source))
        if shown.clicked.all() or not shown.clicked.any():
            raise AssumptionError(
                f"{'Every' if shown.clicked.any() else 'No'} row is a click, so position shows nothing."
            )
        refuse_failures(checks.check_movement(shown), "PositionDebiaser")

        fit, on_ranker = _curve(shown)
        by_position, by_item = fit.residuals()
        with ThreadPoolExecutor(1) as helper:
            pending = helper.submit(shared_covariance, fit, by_position, by_item)
            rates = modelled(fit, by_item) if fit.log is shown else reweighted(shown, fit)
            rivalry, covariance = checks.check_rivalry(fit.log, by_position), pending.result()
        shared = (rates.loadings @ covariance * rates.loadings).sum(axis=1)
        inside = rates.values.clip(0.25 / (rates.rows + 1), 1 - 0.25 / (rates.rows + 1))
        variances, counts = inside * (1 - inside) / rates.rows + shared, np.bincount(shown.item)

        clusters = fit.log.clusters
        dof, size = np.full(len(counts), clusters - 1.0), len(fit.knots)
        left = [check for check in (*on_ranker, rivalry) if check.status == "warn"]
        uses_score = fit.log is shown and shown.score is not None and not shown.is_all_shuffled
        result = ClickResult(
            estimator="PositionDebiaser",
            estimand=_ESTIMAND,
            caveat=" ".join(check.message for check in left),
            assumes=_ASSUMES + _BY_SCORE * uses_score,
            items=shown.items,
            estimates=rates.values,
            errors=np.sqrt(variances),
            shared=SharedErrors(rates.loadings, covariance),
            dof=dof,
            scale=(0.0, 1.0),
            trials=trials_for(inside, variances, dof, (0, 1)),
            baseline=np.bincount(shown.item, shown.clicked) / counts,
            bias_errors=np.sqrt(rates.bias_variances.clip(0) + shared),
            counts=counts,
            findings=(
                checks.check_apart(fit),
                *on_ranker,
                rivalry,
                *check_clusters(clusters),
                *check_converged(
                    fit.converged,
                    "The position model",
                    "Look for a position or a score that gives the click away.",
                ),
            ),
            nobs=len(shown.item),
            left_out=shown.dropped,
            positions=shown.positions,
            log_examination=fit.to_curve @ fit.knots,
            log_examination_errors=np.sqrt(
                (fit.to_curve @ covariance[:size, :size] * fit.to_curve).sum(axis=1)
            ),
            columns={"position": self.position},
        )
        return self._checked(result)

    def _fields(self, source: Source) -> dict[str, Field]:
        fields = {
            "event": source.field(self.event, "event", "label"),
            "item": source.field(self.item, "item", "label"),
            "position": source.field(self.position, "position", "number"),
            "chosen": source.field(self.chosen, "chosen flag", "flag"),
        }
        fields |= source.optional(self.score, "score", "number", fields)
        fields |= source.optional(self.shuffled, "shuffled", "flag", fields)
        return fields | source.optional(self.user, "user", "label", fields)

    def _resampling_unit(self, source: Source) -> tuple[str, ...]:
        return resampling_unit(source, self.user, self.event)


def _curve(log: Impressions) -> tuple[ClickFit, list[Check]]:
    """The fit to all rows if that can be trusted, and otherwise the one to the shuffled visits."""
    if log.is_all_shuffled:
        return ClickFit.of(log), []
    mixed = None if log.shuffled is None else log.only(log.shuffled)
    alone = ClickFit.of(mixed) if mixed is not None and mixed.clicked.sum() >= _FEWEST_CLICKS else None
    if log.score is None:
        return (
            (alone, []) if alone else (ClickFit.of(log), [note("the ranker", "warn", checks.UNSEEN_RANKER)])
        )
    fit, order = ClickFit.of(log), checks.check_order(log)
    if alone is None:
        return fit, [order]
    if order.status == "warn" and checks.check_apart(alone).status == "pass":
        return alone, [order._replace(status="info", message=_NOT_THE_RANKERS)]
    agreement = checks.check_against_shuffled(fit, alone, shared_covariance(alone, *alone.residuals()))
    return (
        (alone, [agreement._replace(status="info")])
        if agreement.status == "warn"
        else (fit, [order, agreement])
    )
