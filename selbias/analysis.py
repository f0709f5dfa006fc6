"""Which estimator answers a log: take the best estimator that the columns and the checks allow."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from selbias.bandits.arm_ipw import ArmIPW
from selbias.bandits.arm_ols import ArmOLS
from selbias.bandits.arm_specific import ArmSpecific2SLS
from selbias.bandits.control.estimator import ArmControlFunction
from selbias.bandits.joint import Joint2SLS
from selbias.bandits.result import BanditResult
from selbias.candidates import (
    DESCRIPTIONS,
    LISTS,
    Candidate,
    bandit_candidates,
    has_columns,
    is_bandit_log,
    rating_candidates,
)
from selbias.clicks.debiaser import PositionDebiaser
from selbias.errors import AssumptionError, NotForThisLog
from selbias.estimator import as_list
from selbias.logs import headers
from selbias.logs.sources import Log, LogFile, Source, open_log
from selbias.logs.titles import read_titles
from selbias.ratings.bernoulli.debiaser import BernoulliDebiaser
from selbias.ratings.choice.debiaser import ChoiceDebiaser
from selbias.ratings.crossed.estimator import CrossedEffectsEstimator
from selbias.ratings.naive import NaiveMean
from selbias.ratings.relative import RelativeFeedbackEstimator
from selbias.ratings.response import ResponseDebiaser
from selbias.results import ChoiceResult, RatingResult, Result

ESTIMATORS: dict[str, Any] = {
    "relative": RelativeFeedbackEstimator,
    "choice": ChoiceDebiaser,
    "bernoulli": BernoulliDebiaser,
    "response": ResponseDebiaser,
    "position": PositionDebiaser,
    "crossed": CrossedEffectsEstimator,
    "naive": NaiveMean,
    "joint": Joint2SLS,
    "arm-specific": ArmSpecific2SLS,
    "control-function": ArmControlFunction,
    "ipw": ArmIPW,
    "ols": ArmOLS,
}
_COLUMNS = {*DESCRIPTIONS, "randomized", "cluster", "propensity"}
_OPTIONS = {"instruments": "instrument", "user_features": "user_feature", "item_features": "item_feature"}


def analyze(
    log: Log,
    *,
    estimator: str | None = None,
    strict: bool = True,
    columns: Sequence[str] | None = None,
    encoding: str | None = None,
    label: str | None = None,
    **settings: Any,
) -> Any:
    """Fit the best estimator that the log's columns and the checks allow, as ``selbias analyze`` does.

    ``result.reasons`` says why each better one was passed over. Raises `AssumptionError` if none can answer.

    Parameters
    ----------
    estimator
        Forces a choice, by its class name or as "relative", "choice", "bernoulli", "response", "position",
        "crossed", "naive", "joint", "arm-specific", "control-function", "ipw" or "ols". Only then may
        `strict` be False.
    columns, encoding
        As for `LogFile`.
    label
        A column of titles, which the summary, the figures and the leaderboard show for the items.
    settings
        Those of the estimators, such as ``item="sku"`` or ``instruments=["promo"]``. Each is used, or refused
        by name.
    """
    if not strict and estimator is None:
        raise ValueError(
            "strict=False (--no-strict) needs an estimator (--estimator): the checks are what chooses one."
        )
    if columns is not None or encoding is not None:
        if not isinstance(log, str | os.PathLike):
            raise ValueError("columns and encoding are for the path of a text file. Leave them out.")
        log = LogFile(log, encoding, columns)
    source = open_log(log)
    for name, option in _OPTIONS.items():
        if name not in settings and option in settings:
            settings[name] = settings.pop(option)
    settings |= {name: as_list(settings[name]) for name in LISTS if settings.get(name) is not None}
    # None is no wish, and for a column says that the log has none.
    given = {name for name, value in settings.items() if value is not None}
    settings = {name: value for name, value in settings.items() if name in given or name in _COLUMNS}
    for role in given.intersection(_COLUMNS):
        for name in as_list(settings[role]) if role == "cluster" else [settings[role]]:
            headers.require(source.header, name, role)
    if has_columns(source, settings, "randomized") and settings.get("arm", "") is not None:
        settings = {"randomized": "randomized", **settings}
    if label is not None:
        headers.require(source.header, label, "label")

    if estimator is None:
        result, reasons = _best(source, settings, given)
    else:
        asked = Candidate(_named(estimator), "", {"strict": strict})
        if unused := given - asked.takes:
            raise ValueError(f"{asked.name} does not use {_spelt(unused)}. Leave that out.")
        result, reasons = asked.fit(source, settings), [f"Using {asked.name}, as asked."]
    if label is not None:
        if not isinstance(result, RatingResult):
            raise ValueError(
                "--label (label=) is for items. For a bandit log, name the column of titles as the arm."
            )
        result = replace(
            result, titles=read_titles(source, settings.get("item", "item"), label, result.items)
        )
    impact = {}
    if isinstance(result, BanditResult) and result.is_corrected and result.arms != [None]:
        impact = result.decision_impact(source).to_dict()
    return replace(result, analysis={"reasons": reasons, **impact})


def _best(source: Source, settings: Mapping[str, Any], given: set[str]) -> tuple[Result, list[str]]:
    is_bandit = is_bandit_log(source, settings)
    candidates = [*(bandit_candidates if is_bandit else rating_candidates)(source, settings)]
    # In a bandit log, random rows and propensities are two ways to one end, and either will do.
    wishes = given - DESCRIPTIONS - ({"randomized"} if is_bandit else set())
    reasons, refused, runner_up, is_misshapen = [], [], None, False
    for candidate in _granting(candidates, given, wishes):
        # Slates that one model of a choice cannot read, none can.
        if is_misshapen and not candidate.is_fallback:
            continue
        if runner_up is not None and (candidate.is_fallback or (is_bandit and not candidate.is_for_weak)):
            continue
        if not candidate.applies():
            continue
        try:
            result = candidate.fit(source, settings)
        except (AssumptionError, NotForThisLog) as refusal:
            reasons.append(str(refusal))
            refused.append(candidate.name)
            is_misshapen |= isinstance(refusal, NotForThisLog) and not is_bandit
            continue
        if candidate.finding is not None:
            result = replace(result, caveat=candidate.finding(result))
        elif candidate.is_fallback and refused and (caveat := f"{candidate.caveat} {result.caveat}".strip()):
            result = replace(result, caveat=f"{caveat} {refused[0]} corrects more, but refused this log.")
        taken = f"Using {candidate.name}, because {candidate.why}.{_unread(source, candidate, settings)}"
        if not (doubt := _doubt(result)):
            return result, [*reasons, taken]
        runner_up = result, [*reasons, taken]
        reasons.append(f"{candidate.name} was passed over, since {doubt}.")
    if runner_up is None:
        raise AssumptionError("No estimator can answer from this log.\n" + "\n".join(reasons))
    return runner_up


def _doubt(result: Result) -> str:
    """Why a later estimator may do better than this fit."""
    if isinstance(result, ChoiceResult) and result.like_or_not_gain > 0:
        return "like-or-not tastes fit this log better"
    if isinstance(result, BanditResult) and len(result.weak) and len(result.arms) > 1:
        return f"it identifies {len(result.weak)} of its coefficients only weakly"
    return ""


def _granting(candidates: list[Candidate], given: set[str], wishes: set[str]) -> list[Candidate]:
    """The candidates from the first that takes all the user's `wishes` on. It must correct no less for it."""
    if not (unused := given.difference(*(candidate.takes for candidate in candidates))):
        for position, candidate in enumerate(candidates):
            if wishes <= candidate.takes and (position == 0 or not candidate.is_fallback):
                return candidates[position:]
    best = next(candidate for candidate in candidates if candidate.applies())
    raise ValueError(
        f"{best.name} does not use {_spelt(unused or wishes - best.takes)}. Leave that out, or choose "
        f"another estimator (--estimator). This one was tried first because {best.why}."
    )


def _unread(source: Source, candidate: Candidate, settings: Mapping[str, Any]) -> str:
    """What the user named, or the log offers, and the estimator that was taken has no use for."""
    is_bandit = "reward" in candidate.takes
    offered = {"propensity"} if is_bandit and has_columns(source, settings, "propensity") else set()
    unread = sorted(({name for name in settings if settings[name] is not None} | offered) - candidate.takes)
    return f" It does not use: {', '.join(unread)}." if unread else ""


def _spelt(settings: Iterable[str]) -> str:
    names = sorted(settings)
    options = " or ".join(f"--{_OPTIONS.get(name, name).replace('_', '-')}" for name in names)
    return f"{options} ({'=, '.join(names)}=)"


def _named(estimator: str) -> Any:
    for short, cls in ESTIMATORS.items():
        if str(estimator).casefold().replace("_", "-") in (short, cls.__name__.casefold()):
            return cls
    raise ValueError(f"There is no estimator {estimator!r}. Choose from {', '.join(ESTIMATORS)}.")
