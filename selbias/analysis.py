"""What ``selbias analyze`` does: take the best estimator that the columns and the checks allow."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields
from typing import Any

import selbias as sb
from selbias.errors import AssumptionError, LogError, listing
from selbias.logs import headers
from selbias.logs.source import Source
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


@dataclass(frozen=True)
class Analysis:
    result: Result
    reasons: list[str]
    """Why each better estimator was passed over, and last why this one was taken."""


def analyse(source: Source, settings: Mapping[str, Any], estimator: str | None = None) -> Analysis:
    """`settings` holds only what the user gave. Each estimator takes those that it knows."""
    for role in (*_RATING_COLUMNS, "arm", "reward"):
        if role in settings:
            headers.require(source.header, settings[role], role)
    if "randomized" not in settings and source.has("randomized"):
        settings = {**settings, "randomized": "randomized"}
    if estimator is not None:
        name = _class_name(estimator)
        return Analysis(_fit(name, source, settings), [f"Using {name}, as asked."])

    is_bandit = any(name in settings for name in _BANDIT_SETTINGS) or (
        not any(name in settings for name in _RATING_COLUMNS) and source.has("arm") and source.has("reward")
    )
    reasons: list[str] = []
    fallback: Analysis | None = None
    for name, extra, why in (_bandit_candidates if is_bandit else _rating_candidates)(source, settings):
        if fallback is not None and name != "BernoulliDebiaser":
            break
        try:
            result = _fit(name, source, {**settings, **extra, "strict": True})
        except AssumptionError as refusal:
            reasons.append(str(refusal))
            continue
        analysis = Analysis(result, [*reasons, f"Using {name}, because {why}."])
        leaning = [
            check
            for check in result.findings
            if check.name == "tastes are continuous" and check.status == "warn"
        ]
        if not leaning:
            return analysis
        fallback = analysis
        reasons.append(f"{name} was passed over. {leaning[0].message}")
    if fallback is None:
        raise AssumptionError("No estimator can answer from this log.\n" + "\n".join(reasons))
    return fallback


def _class_name(estimator: str) -> str:
    for short, name in ESTIMATORS.items():
        if estimator.casefold().replace("_", "-") in (short, name.casefold()):
            return name
    raise ValueError(f"There is no estimator {estimator!r}. Choose from {', '.join(ESTIMATORS)}.")


def _fit(name: str, source: Source, settings: Mapping[str, Any]) -> Result:
    cls = getattr(sb, name)
    if name == "ArmOLS":
        settings = {**settings, "exog": [*settings.get("exog", []), *settings.get("endog", [])]}
    known = {field.name for field in fields(cls)}
    # The engines agree, and this one spares a command the second that linearmodels takes to load.
    return cls(**{key: value for key, value in {"engine": "stream", **settings}.items() if key in known}).fit(
        source
    )


def _rating_candidates(
    source: Source, settings: Mapping[str, Any]
) -> Iterator[tuple[str, dict[str, Any], str]]:
    def has(*roles: str) -> bool:
        return all(source.has(settings.get(role, role)) for role in roles)

    if not has("item") or not (has("rating") or has("feedback", "score")):
        raise LogError(
            f"The log has no {'rating' if has('item') else 'item'} column. Its "
            f"columns are {listing(source.header, 20)}. "
            "Name them with --item and --rating or, for a bandit log, with --arm and --reward."
        )
    if has("feedback", "score"):
        yield "RelativeFeedbackEstimator", {}, "the log has relative feedback and scores"
    if not has("rating"):
        return
    if has("event", "chosen", "score"):
        if "p" not in settings and "bonus" not in settings:
            yield "ChoiceDebiaser", {}, "the log has slates, and continuous tastes explain them best"
        for p in [settings["p"]] if "p" in settings else ["common", "item"]:
            why = "the log has slates that like-or-not tastes explain" + (
                ", with a p for each item" if p == "item" else ""
            )
            yield "BernoulliDebiaser", {"p": p}, why
    elif has("rank"):
        yield "BernoulliDebiaser", {}, "the log has the rank of each choice"
    if has("user"):
        yield (
            "CrossedEffectsEstimator",
            {},
            "the log says who rated, and has no usable feedback, slates or ranks",
        )
    yield (
        "NaiveMean",
        {},
        "nothing in the log supports a correction. Log users, ranks, slates or relative feedback to get one",
    )


def _bandit_candidates(
    source: Source, settings: Mapping[str, Any]
) -> Iterator[tuple[str, dict[str, Any], str]]:
    if "endog" not in settings and "instruments" not in settings:
        yield (
            "ArmOLS",
            {},
            "no instrument was named. Name the suspect covariates with "
            "--endog, and what moves them with --instrument",
        )
        return
    if "endog" not in settings or "instruments" not in settings:
        raise ValueError(
            "A correction needs both --endog and --instrument. For plain "
            "least squares, pass the covariates as --exog."
        )
    if "propensity" in settings:
        yield "ArmSpecific2SLS", {}, "the log has propensities"
    marked = (
        f", and column {settings['randomized']!r} marks the random rows" if "randomized" in settings else ""
    )
    yield "Joint2SLS", {}, f"it holds however the policy chose{marked}"
    if "propensity" not in settings:
        yield "ArmSpecific2SLS", {}, "the arms are as good as random"
        if source.has("propensity"):
            yield "ArmSpecific2SLS", {"propensity": "propensity"}, "the log has propensities"
