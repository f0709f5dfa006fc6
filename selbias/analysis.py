"""What ``selbias analyze`` does: take the best estimator that the columns and the checks allow."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import partial
from typing import Any

import selbias as sb
from selbias.errors import AssumptionError, LogError, listing
from selbias.logs import headers
from selbias.logs.sources import Source
from selbias.results import Result

ESTIMATORS = {
    "relative": "RelativeFeedbackEstimator",
    "choice": "ChoiceDebiaser",
    "bernoulli": "BernoulliDebiaser",
    "crossed": "CrossedEffectsEstimator",
    "naive": "NaiveMean",
    "joint": "Joint2SLS",
    "arm-specific": "ArmSpecific2SLS",
    "ols": "ArmOLS",
}
_RATING_COLUMNS = (
    "item",
    "rating",
    "user",
    "rank",
    "score",
    "feedback",
    "time",
    "event",
    "chosen",
    "position",
)
_BANDIT_SETTINGS = ("arm", "reward", "exog", "endog", "instruments", "propensity", "known")
# These only say where a column is. Every other option asks for something of the fit.
_DESCRIPTIONS = {*_RATING_COLUMNS, "arm", "reward"}
_FLAGS = {"instruments": "instrument", "user_features": "user-feature", "item_features": "item-feature"}
_ARMS_AS_RANDOM = (
    "Selection on anything that the policy saw and did not log is not corrected: ArmSpecific2SLS takes the "
    "arms as random."
)


@dataclass(frozen=True)
class Analysis:
    result: Result
    reasons: list[str]
    """Why each better estimator was passed over, and last why this one was taken."""


@dataclass(frozen=True)
class _Candidate:
    name: str
    why: str
    settings: dict[str, Any] = field(default_factory=dict)
    ignores: tuple[str, ...] = ()
    """Settings of the estimator that do not apply to this shape of log."""
    is_fallback: bool = False
    """Whether it corrects less than those before it."""
    caveat: str = ""
    """What it leaves uncorrected as a fallback, if its result does not say."""

    @property
    def takes(self) -> set[str]:
        # To least squares, the suspect covariates are covariates like any other.
        extra = {"endog"} if self.name == "ArmOLS" else set()
        return ({own.name for own in fields(getattr(sb, self.name))} | extra) - set(self.ignores)

    def fit(self, source: Source, settings: Mapping[str, Any]) -> Result:
        # The engines agree, and this one spares a command the second that linearmodels takes to load.
        settings = {"engine": "stream", **settings, **self.settings}
        settings = {name: value for name, value in settings.items() if name in self.takes}
        if self.name == "ArmOLS":
            settings["exog"] = [*settings.get("exog", []), *settings.pop("endog", [])]
        return getattr(sb, self.name)(**settings).fit(source)


def analyse(
    source: Source, given: Mapping[str, Any], estimator: str | None = None, strict: bool = True
) -> Analysis:
    """Each of the settings that the user has `given` is used, or refused by name."""
    for role in (*_RATING_COLUMNS, "arm", "reward", "randomized", "cluster", "propensity"):
        if role in given:
            headers.require(source.header, given[role], role)
    settings = {"randomized": "randomized", **given} if _has(source, given, "randomized") else given
    if estimator is not None:
        asked = _Candidate(_class_name(estimator), "", {"strict": strict})
        if unused := given.keys() - asked.takes:
            raise ValueError(f"{asked.name} does not use {_flags(unused)}. Leave that out.")
        return Analysis(asked.fit(source, settings), [f"Using {asked.name}, as asked."])

    is_bandit = _is_bandit(source, given)
    candidates = [*(_bandit_candidates if is_bandit else _rating_candidates)(source, settings)]
    # In a bandit log, random rows and propensities are two ways to one end, and either will do.
    wishes = given.keys() - _DESCRIPTIONS - ({"randomized"} if is_bandit else set())
    reasons, refused = [], []
    leaning: Analysis | None = None
    for candidate in _granting(candidates, set(given), wishes):
        if leaning is not None and candidate.is_fallback:
            break
        try:
            result = candidate.fit(source, settings)
        except AssumptionError as refusal:
            reasons.append(str(refusal))
            refused.append(candidate.name)
            continue
        if candidate.is_fallback and refused and (caveat := f"{candidate.caveat} {result.caveat}".strip()):
            result = replace(result, caveat=f"{caveat} {refused[0]} corrects more, but refused this log.")
        taken = f"Using {candidate.name}, because {candidate.why}.{_unread(source, candidate, settings)}"
        analysis = Analysis(result, [*reasons, taken])
        doubts = [
            check
            for check in result.findings
            if check.name == "tastes are continuous" and check.status == "warn"
        ]
        if not doubts:
            return analysis
        leaning = analysis
        reasons.append(f"{candidate.name} was passed over. {doubts[0].message}")
    if leaning is None:
        raise AssumptionError("No estimator can answer from this log.\n" + "\n".join(reasons))
    return leaning


def _granting(candidates: list[_Candidate], given: set[str], wishes: set[str]) -> list[_Candidate]:
    """The candidates from the first that takes all the user's `wishes` on. It must correct no less for it."""
    best = candidates[0]
    if not (unused := given.difference(*(candidate.takes for candidate in candidates))):
        for position, candidate in enumerate(candidates):
            if wishes <= candidate.takes and (candidate is best or not candidate.is_fallback):
                return candidates[position:]
    raise ValueError(
        f"{best.name} does not use {_flags(unused or wishes - best.takes)}. Leave that out, or choose "
        f"another estimator with --estimator. This one was tried first because {best.why}."
    )


def _unread(source: Source, candidate: _Candidate, settings: Mapping[str, Any]) -> str:
    """What the user named, or the log offers, and the estimator that was taken has no use for."""
    is_bandit = "reward" in candidate.takes
    offered = {"propensity"} if is_bandit and _has(source, settings, "propensity") else set()
    unread = sorted((settings.keys() | offered) - candidate.takes)
    text = f" It does not use: {', '.join(unread)}." if unread else ""
    if is_bandit and "cluster" not in settings and _has(source, settings, "time"):
        text += " If a day's rows share shocks, its intervals need the day as --cluster."
    return text


def _flags(settings: Iterable[str]) -> str:
    return " or ".join(f"--{_FLAGS.get(name, name.replace('_', '-'))}" for name in sorted(settings))


def _has(source: Source, settings: Mapping[str, Any], *roles: str) -> bool:
    """A column that the user gave one role is not found for another."""
    lists = ("exog", "endog", "instruments", "choice_only", "user_features", "item_features")
    named = [settings[role] for role in (*_DESCRIPTIONS, "propensity") if role in settings]
    named += [name for role in lists for name in settings.get(role, ())]
    return all(role in settings or source.has(role, besides=named) for role in roles)


def _is_bandit(source: Source, settings: Mapping[str, Any]) -> bool:
    if settings.keys() & {*_BANDIT_SETTINGS, *_RATING_COLUMNS}:
        return not settings.keys().isdisjoint(_BANDIT_SETTINGS)
    # Beside ratings, columns such as "action" and "outcome" are about something else.
    if headers.spells(source.header, "arm") and headers.spells(source.header, "reward"):
        return True
    if _has(source, settings, "rating", "item") or not _has(source, settings, "arm", "reward"):
        return False
    # Items and clicks are a policy's arms and rewards, as in Open Bandit, only beside its propensities.
    return source.has("arm", besides=["item"]) or source.has("propensity")


def _class_name(estimator: str) -> str:
    for short, name in ESTIMATORS.items():
        if estimator.casefold().replace("_", "-") in (short, name.casefold()):
            return name
    raise ValueError(f"There is no estimator {estimator!r}. Choose from {', '.join(ESTIMATORS)}.")


def _rating_candidates(source: Source, settings: Mapping[str, Any]) -> Iterator[_Candidate]:
    has = partial(_has, source, settings)
    if not has("item") or not (has("rating") or has("feedback", "score")):
        raise LogError(
            f"The log has no {'rating' if has('item') else 'item'} column. Its "
            f"columns are {listing(source.header, 20)}. "
            "Name them with --item and --rating or, for a bandit log, with --arm and --reward. "
            "If those are data and the file has no header, name its columns with --columns."
        )
    if has("feedback", "score"):
        yield _Candidate("RelativeFeedbackEstimator", "the log has relative feedback and scores")
    if not has("rating"):
        return
    if has("score", "event", "chosen"):
        yield _Candidate("ChoiceDebiaser", "the log has slates, and continuous tastes explain them best")
        for p in [settings["p"]] if "p" in settings else ["common", "item"]:
            why = "the log has slates that like-or-not tastes explain"
            yield _Candidate(
                "BernoulliDebiaser",
                why + ", with a p for each item" * (p == "item"),
                {"p": p},
                ("rank", "n_items"),
            )
    elif has("rank"):
        for_slates = ("event", "score", "chosen", "position")
        yield _Candidate("BernoulliDebiaser", "the log has the rank of each choice", ignores=for_slates)
    if has("user"):
        why = "the log says who rated, and has no usable feedback, slates or ranks"
        yield _Candidate("CrossedEffectsEstimator", why + _lacking(source, settings), is_fallback=True)
    why = "nothing in the log supports a correction"
    yield _Candidate("NaiveMean", why + _lacking(source, settings), is_fallback=True)


def _lacking(source: Source, settings: Mapping[str, Any]) -> str:
    """The columns that a better estimator needs, in case the log has them under other names."""
    roles = ("user", "rank", "event", "chosen", "score", "feedback")
    if not (absent := [role for role in roles if not _has(source, settings, role)]):
        return ""
    known = [headers.find(source.header, settings.get(role, role)) for role in ("item", "rating", "user")]
    spare = [column for column in source.header if column not in known]
    advice = f". If any of {listing(spare, 12)} is one, name it, as with --{absent[0]}" if spare else ""
    return f". It lacks these columns: {', '.join(absent)}{advice}"


def _bandit_candidates(source: Source, settings: Mapping[str, Any]) -> Iterator[_Candidate]:
    if "endog" not in settings and "instruments" not in settings:
        why = (
            "no instrument was named. Name suspect covariates with --endog, "
            "and what moves them with --instrument"
        )
        yield _Candidate("ArmOLS", why)
        return
    if "endog" not in settings or "instruments" not in settings:
        raise ValueError(
            "A correction needs both --endog and --instrument. For plain "
            "least squares, pass the covariates as --exog."
        )
    weighted = _Candidate(
        "ArmSpecific2SLS",
        "the log has propensities",
        {"propensity": settings.get("propensity", "propensity")},
    )
    marked = (
        f", and column {settings['randomized']!r} marks the random rows" if "randomized" in settings else ""
    )
    joint = _Candidate("Joint2SLS", f"it allows for a policy that chose by the covariates{marked}")
    if "propensity" in settings:
        yield from (weighted, joint)
        return
    yield joint
    if _has(source, settings, "propensity"):
        yield weighted
    yield _Candidate("ArmSpecific2SLS", "the arms look random", is_fallback=True, caveat=_ARMS_AS_RANDOM)
