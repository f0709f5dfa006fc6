"""IV-Greedy as an online policy (Li, Luo and Zhang): how it decides."""

import math
import os
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from selbias.bandits.iv.design import Model, known_rewards
from selbias.bandits.result import BanditResult
from selbias.checks import refuse_failures
from selbias.errors import AssumptionError, listing, require_one_of
from selbias.estimator import as_list
from selbias.logs.sources import Log
from selbias.logs.terms import Variable
from selbias.policies import saving, schedule
from selbias.policies.batches import with_log
from selbias.policies.estimates import result_of
from selbias.policies.learner import best_arms
from selbias.policies.memory import BUFFER, Memory, require_size
from selbias.policies.rows import RowCoder, number

_FEWEST_FOR_KNOTS = 20
_MOST_AWAITED = 2_000


class Decision(NamedTuple):
    """Log all three beside the row."""

    arm: Any
    propensity: float
    """The chance with which this arm was picked."""
    randomized: bool
    """Whether it was drawn without regard to the row."""


class IVGreedy:
    """Explore at random, then play the arm that the estimates favour, refitting after every reward.

    The cost of a step and the size of the policy do not grow with its age. It is not thread-safe:
    put one lock around all its methods.

    Parameters
    ----------
    arms
        The arms' labels.
    exog, endog, instruments, constant, known, basis
        As for `Joint2SLS`.
    categories
        The levels of each categorical column, such as ``{"region": ["north", "south"]}``.
    learner
        "joint" is joint 2SLS. "control-function" assumes more, as `ArmControlFunction` does, and that the
        control is linear. It learns far faster, and takes many arms.
    explore
        How many rewards from random arms to collect first. By default each arm gets 8 for every
        instrument, and at least 50. An arm that was unavailable meanwhile is explored when it appears.
    epsilon
        The chance that any later decision is random, which keeps every propensity above 0. By default the
        policy explores by Thompson sampling for as long as the rewards do not show that the best arm depends
        on the row, and is greedy once they do. 0 is always greedy.
    freeze_until
        Selects the published form: act on the exploration's estimates until this many rewards are in,
        then refit without the exploration rows. By default those rows are kept, which costs far less regret.
    seed
        Fixes the random arms.
    """

    def __init__(
        self,
        arms: Iterable[Any],
        *,
        exog: Sequence[str] = (),
        endog: Sequence[str],
        instruments: Sequence[str],
        categories: Mapping[str, Sequence[Any]] | None = None,
        constant: bool = True,
        known: Mapping[Any, float] | None = None,
        basis: str = "auto",
        learner: str = "joint",
        explore: int | None = None,
        epsilon: float | None = None,
        freeze_until: int | None = None,
        seed: int | None = None,
    ) -> None:
        self.arms = [*map(_plain, arms)]
        roles = [as_list(exog), as_list(instruments), as_list(endog)]
        names = [name for own in roles for name in own]
        levels = {name: tuple(values) for name, values in (categories or {}).items()}
        if not self.arms or len(set(self.arms)) < len(self.arms):
            raise ValueError(f"arms must be distinct labels, not {self.arms!r}.")
        if not all(roles[1:]) or len(set(names)) < len(names) or not levels.keys() <= set(names):
            raise ValueError(
                "IVGreedy needs endog and instruments, each column in one role, "
                "and categories for those columns only."
            )
        require_one_of("learner", learner, schedule.LEARNERS)
        schedule.require_epsilon(epsilon)
        controls = learner == "control-function"
        if controls and (
            not constant or basis != "auto" or freeze_until is not None or levels.keys() & set(roles[2])
        ):
            raise ValueError(
                "The control function needs the constant and numbers as endog, and takes no basis or "
                "freeze_until."
            )
        exogenous, given, endogenous = (
            [Variable(name, levels=levels.get(name)) for name in own] for own in roles
        )
        model = Model(self.arms, known_rewards(self.arms, known), exogenous, given, endogenous, constant, 0.0)
        require_size(model, basis, controls)
        self.basis, self.learner, self.freeze_until = basis, learner, freeze_until
        self.explore = schedule.default_exploration(model) if explore is None else explore
        self.epsilon = 0.0 if epsilon is None and freeze_until is not None else epsilon
        if self.explore < 0 or (freeze_until is not None and freeze_until < self.explore):
            raise ValueError("explore cannot be negative, and freeze_until cannot come before it.")

        codes = {name: {level: float(code) for code, level in enumerate(own)} for name, own in levels.items()}
        self._coder = RowCoder(names, codes, {})
        self._random = np.random.default_rng(seed)
        self._awaited: dict[int, int] = {}
        self._newcomers: list[int] = []
        groups = 2 * len(self.arms)
        self._take(Memory(model, names, basis, controls, freeze_until, [0] * groups, [0.0] * groups))

    def decide(self, row: Mapping[str, Any], available: Iterable[Any] | None = None) -> Decision:
        """The arm for `row`, which maps column names to values, among those `available`.

        It changes nothing but the random stream, so any copy of the policy may decide.
        """
        arm, propensity, randomized = self._decide(self._coder.values(row), available)
        return Decision(self.arms[arm], propensity, randomized)

    def choose(self, row: Mapping[str, Any], available: Iterable[Any] | None = None) -> Any:
        """The arm alone. The policy remembers its latest random choices, for `update`."""
        values = self._coder.values(row)
        arm, _, randomized = self._decide(values, available)
        if randomized:
            key = saving.fingerprint([*values, arm])
            self._awaited[key] = self._awaited.get(key, 0) + 1
            if len(self._awaited) > _MOST_AWAITED:
                self._awaited = dict(
                    islice(self._awaited.items(), len(self._awaited) - _MOST_AWAITED // 2, None)
                )
        return self.arms[arm]

    def update(self, row: Mapping[str, Any], arm: Any, reward: float, randomized: bool | None = None) -> None:
        """Learn from a reward, however late or out of order it comes.

        Pass the decision's `randomized`. Without it, a row counts as random if `choose` remembers it so, or
        if this policy could only have picked its arm at random. To replay other history, always say.
        """
        values, code, memory = self._coder.values(row), self._coder.arm(arm), self._memory
        key = saving.fingerprint([*values, code]) if self._awaited and randomized is not False else None
        is_random = bool(randomized) or key in self._awaited
        if randomized is None and not is_random:
            is_random = code in self._unexplored or self._exploration.share == 1
        memory.add([*values, number(reward, "reward")], code + len(self.arms) * is_random)
        if key is not None and (count := self._awaited.pop(key, 0)) > 1:
            self._awaited[key] = count - 1
        if is_random and self._unexplored:
            self._review_opening()
        if memory.learner is None or sum(memory.sizes) >= self._exploration.until:
            self._review()

    def update_many(self, log: Log) -> dict[str, int]:
        """Learn from a bandit log, such as a day's decisions. Gives the rows left out, by reason.

        The log has this policy's columns, ``arm``, ``reward`` and, if it can, ``randomized``. Without that,
        rows count as random only while this policy's own are, and if their arms do not follow their columns.
        Nothing is learned from a log that raises an error.
        """
        is_all_random = len(self._unexplored) == len(self.arms) or self._exploration.share == 1
        memory, dropped = with_log(self._memory, self._coder, log, is_all_random)
        self._take(memory)
        return dict(dropped)

    def add_arm(self, arm: Any, known: float | None = None) -> None:
        """Offer a new arm, with its reward if that is `known`. It is explored as the first arms were."""
        if arm in self._coder.arms:
            raise ValueError(f"There is an arm {arm!r} already.")
        memory = self._memory.with_arm(_plain(arm), math.nan if known is None else number(known, "known"))
        self._newcomers.append(len(self.arms))
        self._take(memory)

    def result(self, strict: bool = True) -> BanditResult:
        """The current estimates with robust standard errors and checks."""
        if self._memory.learner is None:
            raise AssumptionError(
                f"IVGreedy is still exploring, with {sum(self._memory.sizes)} of "
                f"{self.explore} rewards in. Ask again later."
            )
        settings = {
            "known": dict(self._known()),
            "randomized": "randomized",
            "categorical": list(self._coder.levels),
        }
        result = result_of(self._memory, self._columns() | settings | {"time": None})
        if strict:
            refuse_failures(result.findings, "IVGreedy")
        return result

    def save(self, path: str | os.PathLike) -> None:
        """Write a versioned JSON file, from which `load` resumes with identical decisions."""
        categories = {name: list(levels) for name, levels in self._coder.levels.items()}
        labels = [*self.arms, *(level for levels in categories.values() for level in levels)]
        if odd := [
            label for label in labels if not isinstance(label, str | int | float | np.number | np.bool_)
        ]:
            raise ValueError(
                f"Only text and numbers can be saved as labels, not {listing(odd)}. Use pickle instead."
            )
        settings = {
            name: getattr(self, name) for name in ("basis", "learner", "explore", "epsilon", "freeze_until")
        }
        content = {
            "arms": self.arms,
            "known": self._known(),
            "settings": self._columns() | {"categories": categories} | settings,
            "random_state": self._random.bit_generator.state,
            "awaited": list(self._awaited.items()),
            "newcomers": self._newcomers,
            "exploration": self._exploration._asdict(),
        }
        saving.write(path, content, self._memory)

    @classmethod
    def load(cls, path: str | os.PathLike, seed: int | None = None) -> "IVGreedy":
        """Resume a policy that `save` wrote. Give each worker its own `seed`, or all will draw alike."""
        with saving.reading(path) as saved:
            policy = cls(saved["arms"], known=dict(saved["known"]), **saved["settings"], seed=seed)
            if seed is None:
                policy._random.bit_generator.state = saved["random_state"]
            policy._awaited, policy._newcomers = dict(saved["awaited"]), saved["newcomers"]
            saving.restore(saved, policy._memory)
            policy._review_opening()
            if (own := saved["exploration"]) is None:
                policy._review()
            else:
                policy._exploration = schedule.Exploration(
                    own["share"], np.array(own["chances"]), own["until"]
                )
            return policy

    def _decide(self, values: list[float], available: Iterable[Any] | None) -> tuple[int, float, bool]:
        arms = self._all_arms if available is None else np.array(sorted({*map(self._coder.arm, available)}))
        if not len(arms):
            raise ValueError("No arm is available.")
        learner, (share, chances, _) = self._memory.learner, self._exploration
        if learner is None or (self._unexplored and not self._unexplored.isdisjoint(arms.tolist())):
            return int(arms[self._random.integers(len(arms))]), 1 / len(arms), True
        best: list[int] = []
        if share < 1:
            self._raw[:-1, 0] = values
            best = self._best[: best_arms(learner, self._raw, arms, self._best)].tolist()
        if not share and len(best) == 1:
            return best[0], 1.0, False
        below, draw = chances[arms].cumsum(), self._random.random()
        if is_random := draw < share:
            arm = int(arms[min(below.searchsorted(draw / share * below[-1], "right"), len(arms) - 1)])
        else:
            arm = best[self._random.integers(len(best))] if len(best) > 1 else best[0]
        chance = share * chances[arm] / below[-1] + ((1 - share) / len(best) if arm in best else 0)
        return arm, min(float(chance), 1.0), is_random

    def _take(self, memory: Memory) -> None:
        self._memory, self.arms = memory, memory.model.arms
        self._coder.arms = {arm: code for code, arm in enumerate(self.arms)}
        self._all_arms, self._best = np.arange(len(self.arms)), np.zeros(len(self.arms), np.intp)
        self._raw = np.zeros((len(memory.names) + 1, 1))
        self._review_opening()
        self._review()

    def _review_opening(self) -> None:
        """An offer that holds any of the unexplored arms gets a uniform choice."""
        model, random_rows = self._memory.model, self._memory.sizes[len(self.arms) :]
        self._unexplored = set(range(len(self.arms)))
        if sum(random_rows) >= self.explore:
            needed = np.full(len(self.arms), schedule.fewest_random_rows(model) if self.explore else 0)
            share = self.explore // (len(self.arms) - len(self._newcomers))
            needed[self._newcomers] = max(schedule.fewest_random_rows(model), share)
            self._unexplored = {int(arm) for arm in model.free if random_rows[arm] < needed[arm]}

    def _review(self) -> None:
        memory, rows = self._memory, sum(self._memory.sizes)
        enough = max(self.explore, BUFFER) if self._unexplored else _FEWEST_FOR_KNOTS
        if memory.learner is None and len(memory.recent) >= enough:
            memory.start()
            self._review_opening()
        if memory.learner is None or self.epsilon is not None:
            self._exploration = schedule.fixed(
                1.0 if memory.learner is None else self.epsilon or 0.0, len(self.arms), rows
            )
        else:
            counted = np.array(memory.sizes), np.array(memory.totals), min(memory.unlike)
            self._exploration = schedule.as_needed(memory.learner, *counted, self.explore)

    def _known(self) -> list[tuple[Any, float]]:
        rewards = zip(self.arms, self._memory.model.known.tolist(), strict=True)
        return [(arm, reward) for arm, reward in rewards if not math.isnan(reward)]

    def _columns(self) -> dict[str, Any]:
        model = self._memory.model
        names = {
            role: [own.name for own in getattr(model, role)] for role in ("exog", "endog", "instruments")
        }
        return names | {"constant": model.constant}


def _plain(arm: Any) -> Any:
    return arm.item() if isinstance(arm, np.generic) else arm
