"""The bandit of Li, Luo and Zhang: an agent sees covariates that are correlated with the reward's noise."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from selbias.bandits.iv.design import Design, Model, distributions, known_rewards
from selbias.bandits.joint import joint_design
from selbias.compiled import compiled
from selbias.errors import require_one_of
from selbias.logs.bandit import Decisions
from selbias.logs.terms import Variable
from selbias.policies.iv_greedy import centred_on, default_exploration, fewest_random_rows
from selbias.policies.learner import Learner, expected_reward, row_of, update
from selbias.policies.triangular import forward_solve
from selbias.simulate.scenarios import SCENARIOS, Scenario

POLICIES = ("random", "oracle", "ols-greedy", "ols-ucb", "2sls-greedy", "iv-greedy", "iv-greedy-published")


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


def bandit(
    scenario: str | Scenario,
    decisions: int,
    *,
    policy: str = "iv-greedy",
    explore: int | None = None,
    freeze_until: int | None = None,
    epsilon: float = 0.0,
    optimism: float = 1.0,
    seed: int | None = None,
) -> BanditRun:
    """Simulate a policy's decisions in a named `scenario` or in a `Scenario` of your own.

    Parameters
    ----------
    policy
        "random"; "oracle"; greedy on least squares ("ols-greedy"), or on that plus
        ``optimism × √(log t · v′(V′V)⁻¹v)`` ("ols-ucb"); greedy on arm-specific 2SLS ("2sls-greedy");
        `IVGreedy` ("iv-greedy"); or its published form ("iv-greedy-published").
    explore
        The number of random decisions that a learning policy starts with: T1.
    freeze_until
        When the published form starts to refit: T2. By default twice `explore`.
    epsilon
        The chance that any later decision is random.
    """
    if not isinstance(scenario, Scenario):
        require_one_of("scenario", scenario, SCENARIOS)
        scenario = SCENARIOS[scenario]
    require_one_of("policy", policy, POLICIES)
    if decisions < 1 or not 0 <= epsilon <= 1 or (explore is not None and explore < 1):
        raise ValueError("decisions and explore must be at least 1, and epsilon a probability.")
    model, truth = _model(scenario)
    random = np.random.default_rng(seed)
    drawn = scenario.draw(random, decisions)
    names = [*scenario.exog, *scenario.instruments, *scenario.endog]
    if taken := {"arm", "reward", "randomized", "propensity", "noise"}.intersection(names):
        raise ValueError(f"The log has a column {min(taken)!r} of its own. Give the scenario's another name.")
    if absent := [name for name in [*names, "noise"] if name not in drawn]:
        raise ValueError(f"The scenario's draw gives no {absent[0]!r}.")
    raw = np.array([drawn[name] for name in [*names, "noise"]], dtype=float)
    if raw.shape[1:] != (decisions,) or not np.isfinite(raw).all():
        raise ValueError(f"The scenario's draw must give {decisions} finite values in each column.")
    covariates = np.vstack(
        [np.ones(decisions), raw[: len(scenario.exog)], raw[len(names) - len(scenario.endog) : -1]]
    )
    means = np.vstack([truth @ covariates, np.repeat(model.known[len(truth) :, None], decisions, axis=1)])

    arm = random.integers(len(model.arms), size=decisions)
    randomized = random.random(decisions) < (1 if policy == "random" else epsilon)
    chance_of_random = np.full(decisions, 1.0 if policy == "random" else epsilon)
    preferred, beliefs = means.argmax(axis=0), np.empty((0, truth.size))
    if policy not in ("random", "oracle"):
        forced = policy.startswith("ols") and scenario.forced_pulls is not None and explore is None
        opening = min(_opening(scenario, model, policy, explore, forced, arm), decisions)
        if forced:
            arm[:opening] = np.arange(opening) % len(truth)
        randomized[:opening] = chance_of_random[:opening] = not forced
        freeze = 0 if policy != "iv-greedy-published" else max(freeze_until or 2 * opening, opening + 1)
        preferred, beliefs = _learn(
            scenario, model, policy, raw, means, arm, randomized, opening, freeze, optimism
        )
    arm = np.where(randomized, arm, preferred)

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
            "propensity": chance_of_random / len(model.arms) + (1 - chance_of_random) * (arm == preferred),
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
    arm: np.ndarray,
    randomized: np.ndarray,
    opening: int,
    freeze_until: int,
    optimism: float,
) -> tuple[np.ndarray, np.ndarray]:
    raw, noise = raw.copy(), raw[-1]
    if policy.startswith("ols"):
        raw = np.delete(raw, len(model.exog) + np.arange(len(model.instruments)), axis=0)
        model = replace(model, exog=[*model.exog, *model.endog], instruments=[], endog=[])
    raw[-1, :opening] += means[arm[:opening], np.arange(opening)]
    first = Decisions(list(raw[:, :opening]), arm[:opening])
    joint = policy.startswith("iv")
    # Knowing that the constant is 0, an IV agent keeps it only as an instrument. OLS agents fit it and
    # ignore it.
    no_constant = scenario.acts_on_slope and not policy.startswith("ols")
    model = model if no_constant else centred_on(model, first)
    design = joint_design(model, "auto", lambda: distributions(model, first)) if joint else Design.of(model)
    learner = Learner.of(
        model, replace(design, regressors=design.regressors[no_constant:]), condense=policy == "iv-greedy"
    )

    origin = row_of(learner, np.zeros((len(raw), 1)), 0) if scenario.acts_on_slope else np.empty(0)
    preferred, centred = arm.copy(), np.empty((len(arm), len(learner.coefficients)))
    own = randomized if joint else np.ones_like(randomized)
    _play(
        learner,
        raw,
        noise,
        means,
        arm,
        randomized,
        own,
        opening,
        freeze_until,
        float(optimism) * (policy == "ols-ucb"),
        origin,
        preferred,
        centred,
    )
    beliefs = centred.reshape(len(arm), len(model.free), -1) @ design.uncentring.T[no_constant:]
    beliefs[..., 0] += design.offsets[model.free]
    return preferred, beliefs.reshape(len(arm), -1)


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
) -> None:
    for step in range(len(noise)):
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
