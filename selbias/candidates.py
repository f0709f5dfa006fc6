"""The estimators that could answer a log, best first, by the columns that it has."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, fields
from functools import partial
from typing import Any

from selbias.bandits.arm_ipw import ArmIPW
from selbias.bandits.arm_ols import ArmOLS
from selbias.bandits.arm_specific import ArmSpecific2SLS
from selbias.bandits.control.estimator import ArmControlFunction
from selbias.bandits.joint import Joint2SLS
from selbias.clicks.debiaser import PositionDebiaser
from selbias.errors import LogError, listing
from selbias.logs import headers
from selbias.logs.reader import Reader
from selbias.logs.rows import Rows
from selbias.logs.sources import Source
from selbias.logs.sums import add
from selbias.ratings.bernoulli.debiaser import BernoulliDebiaser
from selbias.ratings.choice.debiaser import ChoiceDebiaser
from selbias.ratings.crossed.estimator import CrossedEffectsEstimator
from selbias.ratings.naive import NaiveMean
from selbias.ratings.relative import RelativeFeedbackEstimator
from selbias.ratings.response import ResponseDebiaser
from selbias.results import CrossedEffectsResult, Result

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
    "shuffled",
)
LISTS = ("exog", "shared", "endog", "instruments", "choice_only", "user_features", "item_features")
_BANDIT_SETTINGS = ("arm", "reward", "exog", "shared", "endog", "instruments", "propensity", "known")
# These only say where a column is. Every other option asks for something of the fit.
DESCRIPTIONS = {*_RATING_COLUMNS, "arm", "reward"}
_MANY_UNRATED = 0.1
_AMONG_BUYERS = "Who chooses an item is not corrected, only who then rates it."
_AMONG_CLICKERS = (
    "That people rate what they chose to click is not corrected, so the level that all items share is not "
    "measured, and is too high. That needs ratings of assigned items, marked as randomized."
)
_FOR_CLICKS = "For click rates with position taken out, use --estimator position (PositionDebiaser)."
_PLAIN_CLICKS = "Position is not corrected: these are plain click rates."
_ARMS_AS_RANDOM = (
    "Selection on anything that the policy saw and did not log is not corrected: ArmSpecific2SLS takes the "
    "arms as random."
)


@dataclass(frozen=True)
class Candidate:
    estimator: Any
    why: str
    settings: dict[str, Any] = field(default_factory=dict)
    ignores: tuple[str, ...] = ()
    """Settings of the estimator that do not apply to this shape of log."""
    is_fallback: bool = False
    """Whether it corrects less than those before it."""
    caveat: str = ""
    """What it leaves uncorrected as a fallback, if its result does not say."""
    applies: Callable[[], bool] = lambda: True
    """Asked only when its turn comes, since it may read the log."""
    finding: Callable[[Any], str] | None = None
    """Gives the caveat, in place of the result's own."""
    is_for_weak: bool = False
    """Whether it is worth trying after a fit whose instruments were weak."""

    @property
    def name(self) -> str:
        return self.estimator.__name__

    @property
    def takes(self) -> set[str]:
        # To least squares, the suspect covariates are covariates like any other.
        extra = {"endog"} if self.estimator is ArmOLS else set()
        return ({own.name for own in fields(self.estimator)} | extra) - set(self.ignores)

    def fit(self, source: Source, settings: Mapping[str, Any]) -> Result:
        settings = {
            name: value for name, value in {**settings, **self.settings}.items() if name in self.takes
        }
        if self.estimator is ArmOLS:
            settings["exog"] = [*settings.get("exog", []), *settings.pop("endog", [])]
        return self.estimator(**settings).fit(source)


def has_columns(source: Source, settings: Mapping[str, Any], *roles: str) -> bool:
    """A column that the user gave one role is not found for another."""
    named = [settings[role] for role in (*DESCRIPTIONS, "propensity") if settings.get(role) is not None]
    named += [name for role in LISTS for name in settings.get(role, ())]
    return all(
        settings[role] is not None if role in settings else source.has(role, besides=named) for role in roles
    )


def is_bandit_log(source: Source, settings: Mapping[str, Any]) -> bool:
    given = {name for name, value in settings.items() if value is not None or name == "arm"}
    if given & {*_BANDIT_SETTINGS, *_RATING_COLUMNS} - {"time"}:
        return not given.isdisjoint(_BANDIT_SETTINGS)
    # Beside ratings, columns such as "action" and "outcome" are about something else.
    if headers.spells(source.header, "arm") and headers.spells(source.header, "reward"):
        return True
    if has_columns(source, settings, "rating", "item") or not has_columns(source, settings, "arm", "reward"):
        return False
    # Items and clicks are a policy's arms and rewards, as in Open Bandit, only beside its propensities.
    return source.has("arm", besides=["item"]) or source.has("propensity")


def rating_candidates(source: Source, settings: Mapping[str, Any]) -> Iterator[Candidate]:
    has = partial(has_columns, source, settings)
    is_shown = has("event", "item", "chosen") and not has("feedback", "score")
    if is_shown and not (has("rating") and _count_ratings(source, settings)[0]):
        if has("position"):
            yield Candidate(PositionDebiaser, "the log has clicks and their positions, and no ratings")
        clicks = {"rating": settings.get("chosen", "chosen")}
        why = "the log has clicks, and no usable position"
        yield Candidate(NaiveMean, why, clicks, is_fallback=True, finding=lambda _: _PLAIN_CLICKS)
        return
    if not has("item") or not (has("rating") or has("feedback", "score")):
        raise LogError(
            f"The log has no {'rating' if has('item') else 'item'} column. Its "
            f"columns are {listing(source.header, 20)}. "
            "Name them with --item and --rating or, for a bandit log, with --arm and --reward. "
            "If those are data and the file has no header, name its columns with --columns."
        )
    if has("feedback", "score"):
        yield Candidate(RelativeFeedbackEstimator, "the log has relative feedback and scores")
    if not has("rating"):
        return
    if has("event", "chosen") and (has("score") or not has("rank")):
        yield Candidate(ChoiceDebiaser, "the log has slates, and continuous tastes explain them best")
        for p in ([settings["p"]] if "p" in settings else ["common", "item"]) * has("score"):
            why = "the log has slates that like-or-not tastes explain"
            yield Candidate(
                BernoulliDebiaser,
                why + ", with a p for each item" * (p == "item"),
                {"p": p},
                ("rank", "n_items"),
                # It would take assigned ratings for choices.
                applies=lambda: not _marks_any(source, settings),
            )
    elif has("rank"):
        for_slates = ("event", "score", "chosen", "position")
        yield Candidate(BernoulliDebiaser, "the log has the rank of each choice", ignores=for_slates)
    # Items that were only shown have no rating either. And random ratings show the level with less to assume.
    wants_crossed = not settings.keys().isdisjoint({"user_features", "item_features", "popularity"})
    if not (has("chosen") or has("randomized", "user") or wants_crossed):
        why, applies = "many of the rows have no rating", partial(_has_many_unrated, source, settings)
        yield Candidate(ResponseDebiaser, why, is_fallback=True, caveat=_AMONG_BUYERS, applies=applies)
    if has("event", "chosen"):
        yield from _among_clickers(source, settings)
        return
    if has("user"):
        why = "the log says who rated, and has no usable feedback, slates or ranks"
        yield Candidate(
            CrossedEffectsEstimator, why + _lacking(source, settings), ignores=("score",), is_fallback=True
        )
    why = "nothing in the log supports a correction"
    yield Candidate(NaiveMean, why + _lacking(source, settings), is_fallback=True)


def _among_clickers(source: Source, settings: Mapping[str, Any]) -> Iterator[Candidate]:
    """For an impression log that no model of one choice answers."""
    has = partial(has_columns, source, settings)
    columns = {"user": settings.get("user", "user") if has("user") else settings.get("event", "event")}
    columns["score"] = settings.get("score", "score") if has("score") else None
    corrected = "how generous each rater is" + ", and how well the score matched them to the item" * has(
        "score"
    )

    def finding(result: Result) -> str:
        if getattr(result, "has_level", False):
            return ""
        taken_out = (
            f"Taken out: {corrected}."
            if isinstance(result, CrossedEffectsResult)
            else "These are plain averages."
        )
        return " ".join([_AMONG_CLICKERS, taken_out, *[_FOR_CLICKS] * has("position")])

    why = "the log has ratings of what was clicked, and no model of one choice a visit fits it"
    yield Candidate(CrossedEffectsEstimator, why, columns, is_fallback=True, finding=finding)
    yield Candidate(NaiveMean, "nothing in the log supports a correction", is_fallback=True, finding=finding)


def _marks_any(source: Source, settings: Mapping[str, Any]) -> bool:
    fields = source.named(settings.get("randomized"), "randomized", "flag")
    return bool(fields) and bool(Reader(source, fields).reduce(_marked, add, "Counting random rows"))


def _marked(rows: Rows) -> float:
    return rows.numbers["randomized"].sum()


def _has_many_unrated(source: Source, settings: Mapping[str, Any]) -> bool:
    rated, unrated = _count_ratings(source, settings)
    return unrated > _MANY_UNRATED * (rated + unrated)


def _count_ratings(source: Source, settings: Mapping[str, Any]) -> list[int]:
    """The rows with one, and those without."""
    rating = source.field(settings.get("rating", "rating"), "rating", "rating", settings.get("missing"))
    return Reader(source, {"rating": rating}).reduce(_rated_and_not, add, "Counting ratings")


def _rated_and_not(rows: Rows) -> list[int]:
    return [rows.count, rows.dropped.total()]


def _lacking(source: Source, settings: Mapping[str, Any]) -> str:
    """The columns that a better estimator needs, in case the log has them under other names."""
    roles = ("user", "rank", "event", "chosen", "score", "feedback")
    if not (absent := [role for role in roles if not has_columns(source, settings, role)]):
        return ""
    known = [headers.find(source.header, settings.get(role, role)) for role in ("item", "rating", "user")]
    spare = [column for column in source.header if column not in known]
    advice = f". If any of {listing(spare, 12)} is one, name it, as with --{absent[0]}" if spare else ""
    return f". It lacks these columns: {', '.join(absent)}{advice}"


def bandit_candidates(source: Source, settings: Mapping[str, Any]) -> Iterator[Candidate]:
    has_propensity = settings.get("arm", "") is not None and has_columns(source, settings, "propensity")
    weights = {"propensity": settings.get("propensity") or "propensity"} if has_propensity else {}
    if "endog" not in settings and "instruments" not in settings:
        if has_propensity:
            yield Candidate(ArmIPW, "the log has propensities, and no instrument was named", weights)
        why = (
            "there are no usable propensities, and no instrument was named. Name them with --propensity, or "
            "suspect covariates with --endog and what moves them with --instrument"
        )
        yield Candidate(ArmOLS, why, is_fallback=True)
        return
    if "endog" not in settings or "instruments" not in settings:
        raise ValueError(
            "A correction needs both --endog and --instrument. For plain least squares, pass the covariates "
            "as --exog."
        )
    if settings.get("arm", "") is None:
        yield Candidate(Joint2SLS, "with no arms it is ordinary 2SLS")
        return
    weighted = Candidate(ArmSpecific2SLS, "the log has propensities", weights)
    marked = (
        f", and column {settings['randomized']!r} marks the random rows" if settings.get("randomized") else ""
    )
    joint = Candidate(Joint2SLS, f"it allows for a policy that chose by the covariates{marked}")
    if settings.get("propensity") is not None:
        yield from (weighted, joint)
    else:
        yield from (joint, weighted) if has_propensity else (joint,)
        yield Candidate(ArmSpecific2SLS, "the arms look random", is_fallback=True, caveat=_ARMS_AS_RANDOM)
    why = (
        "one instrument is enough for it, however many the arms. It assumes more than 2SLS: that the policy "
        "saw only what is logged, and that the instruments move only the covariates' mean and spread"
    )
    yield Candidate(ArmControlFunction, why, weights, is_for_weak=True)
