"""The bandit of Li, Luo and Zhang: an agent sees covariates that are correlated with the reward's noise."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from selbias.bandits.iv.design import Design, Model, known_rewards
from selbias.compiled import compiled
from selbias.errors import require_one_of
from selbias.logs.bandit import Decisions
from selbias.logs.terms import Variable
from selbias.policies import schedule
from selbias.policies.learner import Learner, expected_reward, row_of, update
from selbias.policies.memory import centred_on, design_for
from selbias.policies.schedule import default_exploration, fewest_random_rows
from selbias.policies.triangular import forward_solve
from selbias.simulate.scenarios import SCENARIOS, Scenario

POLICIES = (
    "random",
    "oracle",
    "ols-greedy",
    "ols-ucb",
    "2sls-greedy",
    "iv-greedy",
    "iv-greedy-published",
    "control-function",
)
_ADAPTING = ("iv-greedy", "control-function")


@dataclass(frozen=True, eq=False, repr=False)
class BanditRun:
    """One path of a bandit."""

    log: pd.DataFrame
    """arm, reward, the covariates and instruments, randomized, and the propensity of the chosen arm."""
    truth: pd.Series
    """The coefficients, by arm and term."""
    regret: np.ndarray
    """Cumulative expected regret after each decision."""
    columns: dict[str, Any]
    """Settings for the 2SLS estimators: ``Joint2SLS(**run.columns)``."""
    _beliefs: np.ndarray

    @cached_property
    def beliefs(self) -> pd.DataFrame:
        """The policy's own estimates after each decision; no rows for a policy that does not learn."""
        return pd.DataFrame(self._beliefs, columns=self.truth.index)


class _Path(NamedTuple):
    """A decision is `randomized`, and takes the `drawn` arm, if its `lot` is under its `share`."""

    drawn: np.ndarray
    lot: np.ndarray
    share: np.ndarray
    chances: np.ndarray
    """Of each arm being the one drawn. One row, if they never change."""
    randomized: np.ndarray
    preferred: np.ndarray


def bandit(
    scenario: str | Scenario,
    decisions: int,
    *,
    policy: str = "iv-greedy",
    explore: int | None = None,
    freeze_until: int | None = None,
    epsilon: float | None = 0.0,
    optimism: float = 1.0,
    seed: int | None = None,
) -> BanditRun:
    """Simulate a policy's decisions in a named `scenario` or in a `Scenario` of your own.

    Parameters
    ----------
    policy
        "random"; "oracle"; greedy on least squares ("ols-greedy"), or on that plus
        ``optimism × √(log t · v′(V′V)⁻¹v)`` ("ols-ucb"); greedy on arm-specific 2SLS ("2sls-greedy");
        `IVGreedy` ("iv-greedy"); its published form ("iv-greedy-published"); or the same with
        ``learner="control-function"`` ("control-function").
    explore
        The number of random decisions that a learning policy starts with: T1.
    freeze_until
        When the published form starts to refit: T2. By default twice `explore`.
    epsilon
        The chance that any later decision is random. None explores as `IVGreedy` does by default, for the two
        policies that it offers.
    """
    if not isinstance(scenario, Scenario):
        require_one_of("scenario", scenario, SCENARIOS)
        scenario = SCENARIOS[scenario]
    require_one_of("policy", policy, POLICIES)
    schedule.require_epsilon(epsilon)
    if decisions < 1 or (explore is not None and explore < 1):
        raise ValueError("decisions and explore must be at least 1.")
    if epsilon is None and policy not in _ADAPTING:
        raise ValueError(f"epsilon=None is for {' and '.join(_ADAPTING)}. Give {policy} a number.")
    model, truth = _model(scenario)
    random = np.random.default_rng(seed)
    names = [*scenario.exog, *scenario.instruments, *scenario.endog]
    raw = _drawn(scenario, names, random, decisions)
    covariates = np.vstack(
        [np.ones(decisions), raw[: len(scenario.exog)], raw[len(names) - len(scenario.endog) : -1]]
    )
    means = np.vstack([truth @ covariates, np.repeat(model.known[len(truth) :, None], decisions, axis=1)])

    drawn_arm, lot = random.integers(len(model.arms), size=decisions), random.random(decisions)
    share = np.full(decisions, 1.0 if policy == "random" else epsilon or 0.0)
    chances = np.full((decisions if epsilon is None else 1, len(model.arms)), 1 / len(model.arms))
    path = _Path(drawn_arm, lot, share, chances, lot < share, means.argmax(axis=0))
    beliefs = np.empty((0, truth.size))
    if policy not in ("random", "oracle"):
        forced = policy.startswith("ols") and scenario.forced_pulls is not None and explore is None
        opening = min(_opening(scenario, model, policy, explore, forced, drawn_arm), decisions)
        if forced:
            drawn_arm[:opening] = np.arange(opening) % len(truth)
        path.randomized[:opening] = share[:opening] = not forced
        freeze = 0 if policy != "iv-greedy-published" else max(freeze_until or 2 * opening, opening + 1)
        beliefs = _learn(
            scenario, model, policy, raw, means, path, opening, freeze, optimism, epsilon is None
        )
    arm, randomized = np.where(path.randomized, drawn_arm, path.preferred), path.randomized
    chance = np.broadcast_to(chances, (decisions, len(model.arms)))[np.arange(decisions), arm]

    expected = means[arm, np.arange(decisions)]
    log = pd.DataFrame(
        {
            "arm": pd.Index(model.arms)[arm],
            "reward": expected + raw[-1],
            **{
                name: raw[names.index(name)]
                for name in [*scenario.exog, *scenario.endog, *scenario.instruments]
            },
            "randomized": randomized,
            "propensity": share * chance + (1 - share) * (arm == path.preferred),
        }
    )
    columns: dict[str, Any] = {
        role: list(getattr(scenario, role)) for role in ("exog", "endog", "instruments")
    }
    index = pd.MultiIndex.from_product([list(scenario.coefficients), model.terms], names=["arm", "term"])
    return BanditRun(
        log,
        pd.Series(truth.ravel(), index, name="truth"),
        np.cumsum(means.max(axis=0) - expected),
        columns | ({"known": dict(scenario.known)} if scenario.known else {}),
        beliefs,
    )


def _drawn(scenario: Scenario, names: list[str], random: np.random.Generator, decisions: int) -> np.ndarray:
    """A row for each of the `names`, and last the noise."""
    drawn = scenario.draw(random, decisions)
    if taken := {"arm", "reward", "randomized", "propensity", "noise"}.intersection(names):
        raise ValueError(f"The log has a column {min(taken)!r} of its own. Give the scenario's another name.")
    if absent := [name for name in [*names, "noise"] if name not in drawn]:
        raise ValueError(f"The scenario's draw gives no {absent[0]!r}.")
    raw = np.array([drawn[name] for name in [*names, "noise"]], dtype=float)
    if raw.shape[1:] != (decisions,) or not np.isfinite(raw).all():
        raise ValueError(f"The scenario's draw must give {decisions} finite values in each column.")
    return raw


def _model(scenario: Scenario) -> tuple[Model, np.ndarray]:
    arms = [*scenario.coefficients, *scenario.known]
    exog, instruments, endog = (
        [Variable(name) for name in names] for names in (scenario.exog, scenario.instruments, scenario.endog)
    )
    model = Model(arms, known_rewards(arms, scenario.known), exog, instruments, endog, True, 0.0)
    if len(set(arms)) < len(arms) or any(
        len(row) != len(model.terms) for row in scenario.coefficients.values()
    ):
        raise ValueError(
            f"Each arm needs either a known reward or one coefficient for each of {model.terms}."
        )
    return model, np.array(list(scenario.coefficients.values()), dtype=float)


def _opening(
    scenario: Scenario, model: Model, policy: str, explore: int | None, forced: bool, arm: np.ndarray
) -> int:
    """How many decisions come before the first greedy one. As in `IVGreedy`, every arm needs a few."""
    if forced:
        return (scenario.forced_pulls or 1) * len(model.free)
    fewest = len(model.terms) if policy.startswith("ols") else fewest_random_rows(model)
    enough = [
        np.append(np.flatnonzero(arm == free), [len(arm)] * fewest)[fewest - 1] + 1 for free in model.free
    ]
    return int(max(explore or scenario.explore or default_exploration(model), *enough))


def _learn(
    scenario: Scenario,
    model: Model,
    policy: str,
    raw: np.ndarray,
    means: np.ndarray,
    path: _Path,
    opening: int,
    freeze_until: int,
    optimism: float,
    adapts: bool,
) -> np.ndarray:
    """Fills in the `path`, and gives the beliefs along it."""
    raw, noise, arm, controls = raw.copy(), raw[-1], path.drawn, policy == "control-function"
    if policy.startswith("ols"):
        raw = np.delete(raw, len(model.exog) + np.arange(len(model.instruments)), axis=0)
        model = replace(model, exog=[*model.exog, *model.endog], instruments=[], endog=[])
    raw[-1, :opening] += means[arm[:opening], np.arange(opening)]
    first = Decisions(list(raw[:, :opening]), arm[:opening])
    joint = controls or policy.startswith("iv")
    # Knowing that the constant is 0, an IV agent keeps it only as an instrument. OLS agents fit it and
    # ignore it.
    no_constant = scenario.acts_on_slope and not policy.startswith("ols")
    model = model if no_constant else centred_on(model, first)
    design = design_for(model, "auto", controls, first) if joint else Design.of(model)
    learner = Learner.of(
        model, replace(design, regressors=design.regressors[no_constant:]), policy == "iv-greedy", controls
    )

    origin = row_of(learner, np.zeros((len(raw), 1)), 0) if scenario.acts_on_slope else np.empty(0)
    path.preferred[:], centred = arm, np.empty((len(arm), len(learner.coefficients)))
    own = path.randomized if joint else np.ones_like(path.randomized)
    settings = opening, freeze_until, float(optimism) * (policy == "ols-ucb"), origin
    play = partial(
        _play, learner, raw, noise, means, arm, path.randomized, own, *settings, path.preferred, centred
    )
    play(0, opening if adapts else len(arm))
    if adapts:
        _adapt(learner, raw[-1], path, opening, play)
    beliefs = centred.reshape(len(arm), len(model.free), -1) @ design.uncentring.T[no_constant:]
    beliefs[..., 0] += design.offsets[model.free]
    return beliefs.reshape(len(arm), -1)


def _adapt(
    learner: Learner, rewards: np.ndarray, path: _Path, opening: int, play: Callable[..., None]
) -> None:
    """Play on from one review of the exploration to the next."""
    arms, start, stop = len(learner.slots), 0, opening
    (sizes, totals), unlike = np.zeros((2, 2 * arms)), np.zeros(2, np.intp)
    while stop < len(rewards):
        done = slice(start, stop)
        group = np.where(path.randomized[done], arms + path.drawn[done], path.preferred[done])
        sizes += np.bincount(group, None, 2 * arms)
        totals += np.bincount(group, rewards[done], 2 * arms)
        unlike += (rewards[done, None] != [0, 1]).sum(axis=0)
        share, chances, until = schedule.as_needed(learner, sizes, totals, unlike.min(), opening)
        start, stop = stop, min(until, len(rewards))
        lot, ahead = path.lot[start:stop], slice(start, stop)
        path.share[ahead], path.chances[ahead], path.randomized[ahead] = share, chances, lot < share
        path.drawn[ahead] = (share * chances.cumsum()).searchsorted(lot, "right").clip(max=arms - 1)
        play(start, stop)


@compiled()
def _play(
    learner: Learner,
    raw: np.ndarray,
    noise: np.ndarray,
    means: np.ndarray,
    random_arm: np.ndarray,
    randomized: np.ndarray,
    own: np.ndarray,
    opening: int,
    freeze_until: int,
    optimism: float,
    origin: np.ndarray,
    preferred: np.ndarray,
    beliefs: np.ndarray,
    start: int,
    stop: int,
) -> None:
    for step in range(start, stop):
        if step >= opening:
            u, best = row_of(learner, raw, step), -np.inf
            for arm in range(len(means)):
                appeal = expected_reward(learner, u, arm)
                if learner.slots[arm] >= 0 and len(origin):
                    appeal -= expected_reward(learner, origin, arm)
                if learner.slots[arm] >= 0 and optimism:
                    appeal += optimism * np.sqrt(np.log(step + 1) * _leverage(learner, u, arm))
                if appeal > best:
                    preferred[step], best = arm, appeal
        arm = random_arm[step] if randomized[step] else preferred[step]
        raw[-1, step] = means[arm, step] + noise[step]
        frozen = step + 1 < freeze_until
        update(learner, raw, step, arm, own[step], own[step] or not frozen, frozen or freeze_until == 0)
        for term in range(len(learner.coefficients)):
            beliefs[step, term] = learner.coefficients[term]


@compiled()
def _leverage(learner: Learner, u: np.ndarray, arm: int) -> float:
    covariates = np.zeros((len(learner.root), 1))
    for term in range(len(learner.responses) - 1):
        covariates[learner.slots[arm] + term, 0] = u[learner.responses[term]]
    forward_solve(learner.root, len(covariates), covariates)
    return (covariates**2).sum()
