"""From a log and a policy to its value: read, learn what must be learned, score, and judge."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from selbias.bandits.value import targets
from selbias.bandits.value.errors import judged
from selbias.bandits.value.result import PolicyValue
from selbias.bandits.value.rewards import RewardModel
from selbias.bandits.value.scores import ScoreSums, summed_scores
from selbias.bandits.value.stages import staging
from selbias.checks import incomplete_caveat, refuse_failures
from selbias.estimator import Estimator, as_list
from selbias.intervals import tail_of
from selbias.logs.bandit import BanditLog, Decisions, bandit_fields
from selbias.logs.columns import Field
from selbias.logs.reader import Excerpt, Reader
from selbias.logs.rows import Rows, require_rows
from selbias.logs.sources import Log, Source, open_log
from selbias.logs.sums import add

_TASK = "Valuing the policy"


def policy_value(
    log: Log,
    policy: Any,
    *,
    propensity: str = "propensity",
    exog: Sequence[str] = (),
    categorical: Sequence[str] = (),
    arm: str = "arm",
    reward: str = "reward",
    cluster: str | Sequence[str] | None = None,
    time: str | None = "time",
    level: float = 0.95,
    strict: bool = True,
) -> PolicyValue:
    """What `policy` would have earned on this log's rows, and its gain over what they did earn.

    Raises `AssumptionError` if the log cannot speak for the policy, as when it rarely or never played what
    the policy would.

    Parameters
    ----------
    policy
        The name of a column of arms; a mapping from arm to probability; a function from a DataFrame to arms,
        or to a DataFrame with each arm's probability; or a bandit estimator, whose best arm is then learned
        on other rows. A column or a function must not have been fitted to this log. For a file or a Dask
        frame, the function gets a block of rows at a time.
    propensity
        A column with the probability that the logging policy gave to the arm it chose.
    exog, categorical
        Covariates from before the decision that predict the reward. They only narrow the intervals.
    arm, reward, cluster, time
        As for the bandit estimators. An estimator's own settings stand for any that are left as they are.
    level
        That of the intervals.
    strict
        False returns the numbers even if a check fails.
    """
    source, tail, learns = open_log(log), tail_of(level), isinstance(policy, Estimator)
    names, categorical = as_list(exog), as_list(categorical)
    if learns:
        if getattr(policy, "arm", None) is None:
            raise ValueError("An estimator can be the policy only if it is a bandit estimator with arms.")
        names = names or policy._covariates
        categorical += [name for name in as_list(policy.categorical) if name in names]
        arm, reward = policy.arm if arm == "arm" else arm, policy.reward if reward == "reward" else reward
        cluster, time = cluster or policy.cluster, policy.time if time == "time" else time
    if propensity is None:
        raise ValueError("policy_value needs a propensity column.")
    fields = bandit_fields(
        source, names, categorical, as_list(cluster), arm=arm, reward=reward, time=time, propensity=propensity
    )
    own_roles = {role: role for role in fields}
    policy_roles = _merge_into(fields, _policy_fields(source, policy))
    reader = Reader(source, fields)
    decisions = BanditLog(Excerpt(reader, own_roles), [*map(str, names)], sums_weights=False)
    arms, (stages, stage_of) = decisions.arms, staging(decisions, learns)
    model = RewardModel.of(decisions, stages, stage_of)
    periods = len(decisions.timeline.starts) if decisions.timeline else 0
    score = partial(summed_scores, model, stage_of, decisions.cluster_counts, periods)
    decode, fits = partial(_decode, decisions.decode, own_roles), {}
    if learns:
        stage_of_rows = partial(_stage, stage_of, decode)
        fits = targets.learn(policy, reader, policy_roles, stages, stage_of_rows)
        roles = {
            f"covariate {position}": policy_roles[f"variable {policy._names.index(name)}"]
            for position, name in enumerate(policy._covariates)
        }
        target = partial(targets.from_fits, fits, roles, arms, stage_of_rows)
        sums = reader.reduce(partial(_on_block, score, decode, target), add, _TASK)
    elif isinstance(policy, str):
        target = partial(targets.from_column, arms, policy_roles["target"])
        sums = reader.reduce(partial(_on_block, score, decode, target), add, _TASK)
    elif isinstance(policy, Mapping):
        chances = targets.chances_by_arm(policy, np.array([[*policy.values()]], float), arms)
        sums = decisions.reduce(partial(_on_all_alike, score, chances), _TASK)
    else:
        target = partial(targets.from_function, policy, arms)
        sums = reader.reduce_frames(partial(_on_block, score, decode, target), add, _TASK)

    rows = int(ScoreSums(*sums["totals"]).rows)
    dropped = Counter(decisions.dropped)
    dropped[targets.TRAINING if learns else targets.UNANSWERED] = decisions.nobs - rows
    require_rows(rows, +dropped)
    incomplete = (dropped.total() - dropped[targets.TRAINING]) / (dropped.total() + rows)
    value = PolicyValue(
        **judged(sums, decisions, tail),
        level=level,
        nobs=rows,
        dropped=dict(+dropped),
        caveat=incomplete_caveat(incomplete),
        learned=tuple(fits.values()),
    )
    if strict:
        refuse_failures(value.findings, "policy_value")
    return value


def _on_block(
    score: Callable[..., Any], decode: Callable[[Rows], Decisions], target: Any, *block: Any
) -> Any:
    """`block` is the rows, after their frame if the `target` needs it."""
    return score(decode(block[-1]), target(*block))


def _on_all_alike(score: Callable[..., Any], chances: np.ndarray, rows: Decisions) -> Any:
    return score(rows, targets.Target(np.zeros(len(rows.group), np.intp), chances))


def _policy_fields(source: Source, policy: Any) -> dict[str, Field]:
    if isinstance(policy, Estimator):
        return policy._fields(source)
    if isinstance(policy, str):
        return {"target": source.field(policy, "policy (for one arm always, give {arm: 1})", "label")}
    if not (isinstance(policy, Mapping) or callable(policy)) or isinstance(policy, type):
        raise ValueError(
            "policy must be a column's name, a mapping from arm to probability, a function or an estimator, "
            f"not a {type(policy).__name__}. For a result that was fitted to another log, pass its best_arm."
        )
    return {}


def _merge_into(fields: dict[str, Field], more: Mapping[str, Field]) -> dict[str, str]:
    """Add the columns that `fields` lack, and say under which role each of `more` is read."""
    read = {
        (field.column, field.kind): role for role, field in fields.items() if role != "arm" or "arm" in more
    }
    roles = {
        role: read.get((field.column, field.kind), f"{role} of the policy") for role, field in more.items()
    }
    fields |= {roles[role]: field for role, field in more.items()}
    return roles


def _decode(decode: Callable[[Rows], Decisions], roles: Mapping[str, str], rows: Rows) -> Decisions:
    return decode(rows.named(roles))


def _stage(
    stage_of: Callable[[Decisions], np.ndarray], decode: Callable[[Rows], Decisions], rows: Rows
) -> np.ndarray:
    return stage_of(decode(rows))
