"""IV-Greedy as an online policy (Li, Luo and Zhang)."""

import math
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from selbias import limits, storage
from selbias.bandits.iv.design import Design, Model, distributions, known_rewards
from selbias.bandits.iv.inference import two_stage_result
from selbias.bandits.iv.sums import Sums
from selbias.bandits.joint import Joint2SLS, joint_design, joint_fit
from selbias.bandits.result import BanditResult
from selbias.checks import refuse_failures
from selbias.errors import AssumptionError, LogError, listing
from selbias.estimator import as_list
from selbias.logs.bandit import Decisions
from selbias.logs.terms import Variable
from selbias.policies import learner, saving
from selbias.policies.fourth_moments import FromMoments, fourth_moments
from selbias.policies.learner import Learner

_BUFFER = 256
_FEWEST_FOR_KNOTS = 20
_MOST_AWAITED = 1_000_000


class IVGreedy:
    """Explore at random, then play the arm that joint 2SLS favours, refitting after every reward.

    The cost of a step and the size of the policy do not grow with its age. It is not thread-safe:
    put one lock around `choose`, `update` and `save`.

    Parameters
    ----------
    arms
        The arms' labels.
    exog, endog, instruments, constant, known, basis
        As for `Joint2SLS`.
    categories
        The levels of each categorical column, such as ``{"region": ["north", "south"]}``.
    explore
        How many rewards from random arms to collect first. By default each arm gets 8 for every
        instrument, and at least 50. An arm that was unavailable meanwhile is explored when it appears.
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
        explore: int | None = None,
        freeze_until: int | None = None,
        seed: int | None = None,
    ) -> None:
        self.arms = [arm.item() if isinstance(arm, np.generic) else arm for arm in arms]
        self._codes = {arm: code for code, arm in enumerate(self.arms)}
        roles = [as_list(exog), as_list(instruments), as_list(endog)]
        self._names = [name for names in roles for name in names]
        levels = {name: tuple(values) for name, values in (categories or {}).items()}
        if not self.arms or len(self._codes) < len(self.arms):
            raise ValueError(f"arms must be distinct labels, not {self.arms!r}.")
        if (
            not all(roles[1:])
            or len(set(self._names)) < len(self._names)
            or not levels.keys() <= set(self._names)
        ):
            raise ValueError(
                "IVGreedy needs endog and instruments, each column in one role, "
                "and categories for those columns only."
            )
        limits.require_within(len(self.arms), limits.ARMS, "arms", "Group them.")
        variables = ([Variable(name, levels=levels.get(name)) for name in names] for names in roles)
        self._model = Model(self.arms, known_rewards(self.arms, known), *variables, constant, 0.0)  # type: ignore[call-arg, arg-type]
        self._levels = {
            name: {level: float(code) for code, level in enumerate(values)} for name, values in levels.items()
        }
        self.basis, self.freeze_until = basis, freeze_until
        self.explore = default_exploration(self._model) if explore is None else explore
        if self.explore < 0 or (freeze_until is not None and freeze_until < self.explore):
            raise ValueError("explore cannot be negative, and freeze_until cannot come before it.")
        self._check_size()

        self._random = np.random.default_rng(seed)
        self._all_arms = np.arange(len(self.arms))
        self._raw = np.zeros((len(self._names) + 1, 1))
        self._sizes = [0] * (2 * len(self.arms))
        self._awaited: dict[tuple[float, ...], int] = {}
        self._recent: list[list[float]] = []
        self._design: Design | None = None
        self._learner: Learner | None = None
        self._moments = np.empty(0)
        self._review_exploration()

    def choose(self, row: Mapping[str, Any], available: Iterable[Any] | None = None) -> Any:
        """The arm to play for `row`, which maps column names to values, among those `available`."""
        values = self._values(row)
        arms = (
            self._all_arms if available is None else np.array(sorted({self._code(arm) for arm in available}))
        )
        if not len(arms):
            raise ValueError("No arm is available.")
        if self._learner is None or (self._unexplored and not self._unexplored.isdisjoint(arms.tolist())):
            arm = int(arms[self._random.integers(len(arms))])
            key = (*values, arm)
            self._awaited[key] = self._awaited.get(key, 0) + 1
            if len(self._awaited) > _MOST_AWAITED:
                self._awaited = dict(list(self._awaited.items())[_MOST_AWAITED // 2 :])
            return self.arms[arm]
        self._raw[:-1, 0] = values
        return self.arms[learner.greedy_arm(self._learner, self._raw, arms)]

    def update(self, row: Mapping[str, Any], arm: Any, reward: float, randomized: bool | None = None) -> None:
        """Learn from a reward, however late or out of order it comes.

        The policy remembers which of its own choices were random. To replay other history, say with
        `randomized` whether the arm was assigned at random.
        """
        values, code = self._values(row), self._code(arm)
        reward = _number(reward, "reward")
        if self._awaited and randomized is not False and (key := (*values, code)) in self._awaited:
            randomized = True
            self._awaited[key] -= 1
            if not self._awaited[key]:
                del self._awaited[key]
        group = code + len(self.arms) * bool(randomized)
        self._sizes[group] += 1
        values.append(reward)
        self._recent.append([*values, group])
        if self._learner is not None:
            self._raw[:, 0] = values
            self._learn(self._raw, 0, group)
            if len(self._recent) >= _BUFFER:
                self._moments += self._recent_moments()
                self._recent = []
        if randomized:
            self._review_exploration()
        enough = max(self.explore, _BUFFER) if self._unexplored else _FEWEST_FOR_KNOTS
        if self._learner is None and len(self._recent) >= enough:
            self._start()

    def result(self, strict: bool = True) -> BanditResult:
        """The current estimates with robust standard errors and checks, as from `Joint2SLS`."""
        if self._learner is None or self._design is None:
            raise AssumptionError(
                f"IVGreedy is still exploring, with {sum(self._sizes)} of "
                f"{self.explore} rewards in. Ask again later."
            )
        used = np.repeat([True, self._keeps_exploration()], len(self.arms))
        grams, sizes = self._learner.grams * used[:, None, None], np.array(self._sizes) * used
        moments = (self._moments + self._recent_moments()) * used[:, None, None, None]
        # The policy keeps its covariates' means only through the constant's cross-products.
        model = self._model.with_each(lambda variable: replace(variable, mean=math.nan))
        sums = Sums(model, self._design, sizes, grams, FromMoments(moments, self._design, grams, sizes))
        left_out = sum(self._sizes) - int(sizes.sum())
        settings: dict[str, Any] = self._columns() | {"basis": self.basis, "known": dict(self._known())}
        batch = Joint2SLS(**settings, randomized="randomized", categorical=list(self._levels))
        description = batch._description({"exploration": left_out} if left_out else {})
        description.update(estimator="IVGreedy", is_online=True)
        result = two_stage_result(joint_fit(sums), {}, **description)
        if strict:
            refuse_failures(result.findings, "IVGreedy")
        return result

    def save(self, path: str | os.PathLike) -> None:
        """Write a versioned JSON file, from which `load` resumes with identical decisions."""
        labels = [*self.arms, *(level for levels in self._levels.values() for level in levels)]
        if odd := [
            label for label in labels if not isinstance(label, str | int | float | np.number | np.bool_)
        ]:
            raise ValueError(
                f"Only text and numbers can be saved as labels, not {listing(odd)}. Use pickle instead."
            )
        categories = {name: list(levels) for name, levels in self._levels.items()}
        settings = {
            "categories": categories,
            "basis": self.basis,
            "explore": self.explore,
            "freeze_until": self.freeze_until,
        }
        content = {
            "arms": self.arms,
            "known": self._known(),
            "settings": self._columns() | settings,
            "random_state": self._random.bit_generator.state,
            "sizes": self._sizes,
            "awaited": list(self._awaited.items()),
            "recent": self._recent,
        }
        if self._learner is not None and self._design is not None:
            content |= saving.learned_part(self._design, self._learner, self._moments)
        storage.write_document(path, saving.FORMAT, saving.FORMAT_VERSION, content)

    @classmethod
    def load(cls, path: str | os.PathLike) -> "IVGreedy":
        """Resume a policy that `save` wrote."""
        with storage.reading_document(path, saving.FORMAT, saving.FORMAT_VERSION) as saved:
            return cls._from_document(saved)

    @classmethod
    def _from_document(cls, saved: dict[str, Any]) -> "IVGreedy":
        policy = cls(saved["arms"], known=dict(saved["known"]), **saved["settings"])
        policy._random.bit_generator.state = saved["random_state"]
        policy._sizes, policy._recent = saved["sizes"], saved["recent"]
        policy._awaited = {tuple(key): count for key, count in saved["awaited"]}
        if learned := saving.read_learned(saved, policy._model, policy.freeze_until is None):
            policy._design, policy._learner, policy._moments = learned
            policy._model = policy._model.without_bases(
                [policy._names[column] for column in policy._design.without_base]
            )
        policy._review_exploration()
        return policy

    def _start(self) -> None:
        """Fix centres and knots from the first rows, and learn from them."""
        batch = self._recent_batch()
        self._model = self._model.coded_for(dict(zip(self._names, batch.columns, strict=False)))
        model = centred_on(self._model, batch)
        self._design = joint_design(model, self.basis, lambda: distributions(model, batch))
        self._learner = Learner.of(model, self._design, self.freeze_until is None)
        raw = np.array(batch.columns)
        for column, group in enumerate(batch.group.tolist()):
            self._learn(raw, column, group)
        self._moments, self._recent = self._recent_moments(), []
        self._review_exploration()

    def _learn(self, raw: np.ndarray, column: int, group: int) -> None:
        assert self._learner is not None
        own, arm = divmod(group, len(self.arms))
        keep_own = self._keeps_exploration()
        frozen = self.freeze_until is not None and keep_own and not own
        learner.update(self._learner, raw, column, arm, bool(own), not frozen, keep_own)

    def _keeps_exploration(self) -> bool:
        return self.freeze_until is None or sum(self._sizes) < self.freeze_until

    def _review_exploration(self) -> None:
        """An offer that holds any of these arms gets a random choice."""
        random_rows = self._sizes[len(self.arms) :]
        self._unexplored = set(range(len(self.arms)))
        if sum(random_rows) >= self.explore:
            fewest = fewest_random_rows(self._model) if self.explore else 0
            self._unexplored = {int(arm) for arm in self._model.free if random_rows[arm] < fewest}

    def _recent_batch(self) -> Decisions:
        *columns, group = np.array(self._recent, dtype=float).reshape(-1, len(self._raw) + 1).T
        return Decisions(columns, group.astype(np.intp))

    def _recent_moments(self) -> np.ndarray:
        assert self._design is not None
        return fourth_moments(self._design, len(self._sizes), self._recent_batch())

    def _check_size(self) -> None:
        spread_out = Decisions([np.arange(100.0)] * len(self._names), np.zeros(100, dtype=np.intp))
        design = joint_design(self._model, self.basis, lambda: distributions(self._model, spread_out))
        responses = len(design.regressors) + 1
        count = len(self.arms) * responses * (responses + 1) * design.width**2
        limits.require_within(
            count,
            limits.CROSS_PRODUCTS,
            "cross-products (arms × terms² × columns²)",
            "Use fewer arms or columns.",
        )

    def _values(self, row: Mapping[str, Any]) -> list[float]:
        if not self._levels:
            try:
                values = [float(row[name]) for name in self._names]
                if abs(sum(values)) < 1e75:
                    return values
            except (KeyError, TypeError, ValueError):
                pass  # The slower path below names the column.
        return [self._value(row, name) for name in self._names]

    def _value(self, row: Mapping[str, Any], name: str) -> float:
        if name not in row:
            raise LogError(f"The row has no column {name!r}.")
        if name not in self._levels:
            return _number(row[name], name)
        if row[name] not in self._levels[name]:
            raise LogError(
                f"Column {name!r} holds {row[name]!r}, which is not among its "
                f"categories: {listing(self._levels[name])}."
            )
        return self._levels[name][row[name]]

    def _code(self, arm: Any) -> int:
        if arm not in self._codes:
            raise LogError(f"There is no arm {arm!r}. The arms are {listing(self.arms)}.")
        return self._codes[arm]

    def _known(self) -> list[tuple[Any, float]]:
        return [
            (arm, float(reward))
            for arm, reward in zip(self.arms, self._model.known, strict=True)
            if not math.isnan(reward)
        ]

    def _columns(self) -> dict[str, Any]:
        names = {
            role: [variable.name for variable in getattr(self._model, role)]
            for role in ("exog", "endog", "instruments")
        }
        return names | {"constant": self._model.constant}


def _number(value: Any, name: str) -> float:
    try:
        number = float(value)
    except (TypeError, ValueError):
        raise LogError(
            f"{name!r} must be a number, not {value!r}. If it is a category, list its levels in categories."
        ) from None
    # Fourth powers of anything larger would overflow, and spoil the sums for good.
    if not abs(number) < 1e75:
        raise LogError(f"{name!r} must be a finite number, not {value!r}.")
    return number


def default_exploration(model: Model) -> int:
    return len(model.arms) * max(50, 8 * len(model.instrument_names))


def fewest_random_rows(model: Model) -> int:
    return max(len(model.instrument_names), len(model.terms)) + 2


def centred_on(model: Model, batch: Decisions) -> Model:
    """The model with the means of these rows as its centres."""
    means = iter([float(column.mean()) for column in batch.columns])
    centred = model.with_each(lambda variable: replace(variable, mean=next(means)))
    return replace(centred, reward_mean=next(means))
