"""What a policy has learned: sums over its rows, and the few recent rows that are not yet in all of them."""

import math
import warnings
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from selbias import limits
from selbias.bandits.iv.design import Design, Model, distributions
from selbias.bandits.joint import joint_design
from selbias.errors import LogError
from selbias.logs.bandit import Decisions
from selbias.policies import learner as learning
from selbias.policies.fourth_moments import fourth_moments, residual_columns
from selbias.policies.learner import Learner
from selbias.policies.outliers import range_of_rows, range_of_sums

BUFFER = 256
_SHORT = 20_000


@dataclass
class Memory:
    """Groups are the arms, and then the arms when randomized."""

    model: Model
    names: list[str]
    basis: str
    controls: bool
    freeze_until: int | None
    sizes: list[int]
    totals: list[float]
    """Of the rewards."""
    unlike: list[int] = field(default_factory=lambda: [0, 0])
    """How many rewards were not 0, and not 1."""
    recent: list[list[float]] = field(default_factory=list)
    """Each row's raw values, and last its group."""
    design: Design | None = None
    learner: Learner | None = None
    moments: Any = None
    credible: list[list[float]] | None = None
    """The lowest and the highest value that each raw column may take."""

    @property
    def keeps_exploration(self) -> bool:
        return self.freeze_until is None or sum(self.sizes) < self.freeze_until

    def add(self, values: list[float], group: int) -> None:
        """`values` end with the reward."""
        if self.credible is not None:
            for value, lowest, highest in zip(values, *self.credible, strict=True):
                if not lowest <= value <= highest:
                    self.refuse_absurd(np.array([values, values]).T, np.array(self.credible))
        self._count(values[-1], group, 1)
        self.recent.append([*values, group])
        if self.learner is not None:
            self._learn(np.array(values)[:, None], 0, group)
            if len(self.recent) >= BUFFER:
                self.flush()

    def start(self) -> None:
        """Fix centres and knots from the first rows, and learn from them."""
        rows = np.array(self.recent)
        lowest, highest = range_of_rows(rows.T[:-1])
        if (is_absurd := ((rows[:, :-1] < lowest) | (rows[:, :-1] > highest)).any(axis=1)).any():
            warnings.warn(
                f"IVGreedy left out {is_absurd.sum()} of its first rows for an absurd value.", stacklevel=3
            )
            for *_, reward, group in rows[is_absurd].tolist():
                self._count(reward, int(group), -1)
            self.recent = rows[~is_absurd].tolist()
        batch = self.recent_batch()
        # Taking an absurd reward off again may have left rounding error behind.
        self.totals = np.bincount(batch.group, batch.columns[-1], len(self.sizes)).tolist()
        self.prepare(batch)
        raw = np.array(batch.columns)
        for column, group in enumerate(batch.group.tolist()):
            self._learn(raw, column, group)
        self.flush()

    def prepare(self, first: Decisions) -> None:
        self.model = self.model.coded_for(dict(zip(self.names, first.columns, strict=False)))
        model = centred_on(self.model, first)
        self.design = design_for(model, self.basis, self.controls, first)
        self.learner = Learner.of(model, self.design, self.freeze_until is None, self.controls)
        self.moments = self.summed(first[:0])[0][:, :-1]

    def flush(self) -> None:
        self.moments, self.recent = self.all_moments(), []
        assert self.design is not None and self.learner is not None
        self.credible = range_of_sums(self.design, self.learner.grams, sum(self.sizes)).tolist()

    def all_moments(self) -> np.ndarray:
        return self.moments + self.summed(self.recent_batch())[0][:, :-1]

    def summed(self, rows: Decisions) -> list[np.ndarray]:
        """What `add_sums` takes."""
        assert self.design is not None
        columns, reward = residual_columns(self.design, self.controls), rows.columns[-1]
        by_group = partial(np.bincount, rows.group, minlength=len(self.sizes))
        return [
            fourth_moments(self.design, columns, len(reward) > _SHORT, rows),
            by_group(),
            by_group(reward),
            np.array([np.count_nonzero(reward), np.count_nonzero(reward != 1)]),
        ]

    def add_sums(
        self, moments: np.ndarray, sizes: np.ndarray, totals: np.ndarray, unlike: np.ndarray
    ) -> None:
        assert self.learner is not None
        self.sizes, self.totals = (self.sizes + sizes).tolist(), (self.totals + totals).tolist()
        self.unlike, self.moments = (self.unlike + unlike).tolist(), self.moments + moments[:, :-1]
        self.learner.grams[:] += moments[:, -1]
        self.learner.own_rows[:] += sizes[len(sizes) // 2 :]
        self.flush()
        self._refit()

    def with_arm(self, arm: Any, known: float) -> "Memory":
        count = len(self.model.arms)
        model = replace(self.model, arms=[*self.model.arms, arm], known=np.append(self.model.known, known))
        require_size(model, self.basis, self.controls)

        def widened(by_group: Any) -> np.ndarray:
            return np.insert(by_group, [count, 2 * count], 0, axis=0)

        recent = [[*values, group + (group >= count)] for *values, group in self.recent]
        memory = replace(
            self,
            model=model,
            sizes=widened(self.sizes).tolist(),
            totals=widened(self.totals).tolist(),
            recent=recent,
        )
        if self.learner is not None and self.design is not None:
            offset = self.design.offsets[self.model.free[0]] if math.isnan(known) else known
            memory.design = replace(self.design, offsets=np.append(self.design.offsets, offset))
            memory.learner = Learner.of(model, memory.design, self.freeze_until is None, self.controls)
            memory.learner.grams[:], memory.moments = widened(self.learner.grams), widened(self.moments)
            memory.learner.own_rows[:-1] = self.learner.own_rows
            memory.learner.coefficients[: len(self.learner.coefficients)] = self.learner.coefficients
            memory._refit()
        return memory

    def refuse_absurd(self, extremes: np.ndarray, credible: np.ndarray) -> None:
        """`extremes` are each raw column's lowest and highest value."""
        if (is_absurd := (extremes < credible[0, :, None]) | (extremes > credible[1, :, None])).any():
            column, end = np.argwhere(is_absurd)[0]
            raise LogError(
                f"{[*self.names, 'reward'][column]!r} is {extremes[column, end]:g}, which would outweigh all "
                f"other rows for good: they allow {credible[0, column]:.3g} to {credible[1, column]:.3g}. "
                "Nothing was learned. Mend the value, or leave that row out."
            )

    def _count(self, reward: float, group: int, rows: int) -> None:
        self.sizes[group] += rows
        self.totals[group] += rows * reward
        self.unlike[0] += rows * (reward != 0)
        self.unlike[1] += rows * (reward != 1)

    def _learn(self, raw: np.ndarray, column: int, group: int) -> None:
        own, arm = divmod(group, len(self.model.arms))
        keep_own = self.keeps_exploration
        frozen = self.freeze_until is not None and keep_own and not own
        learning.update(self.learner, raw, column, arm, bool(own), not frozen, keep_own)

    def _refit(self) -> None:
        """While the published form is frozen, it acts on the random rows alone."""
        assert self.learner is not None
        if self.freeze_until is not None and self.keeps_exploration:
            grams = self.learner.grams * np.repeat([0, 1], len(self.model.arms))[:, None, None]
            learning.refit(self.learner._replace(grams=grams), True)
        else:
            learning.refit(self.learner, self.keeps_exploration)

    def recent_batch(self) -> Decisions:
        *columns, group = np.array(self.recent, dtype=float).reshape(-1, len(self.names) + 2).T
        return Decisions(columns, group.astype(np.intp))


def design_for(model: Model, basis: str, controls: bool, first: Decisions) -> Design:
    """A control function takes the instruments as they are."""
    return Design.of(model) if controls else joint_design(model, basis, lambda: distributions(model, first))


def centred_on(model: Model, batch: Decisions) -> Model:
    """The model with the means of these rows as its centres."""
    means = iter([float(column.mean()) for column in batch.columns])
    centred = model.with_each(lambda variable: replace(variable, mean=next(means)))
    return replace(centred, reward_mean=next(means))


def require_size(model: Model, basis: str, controls: bool) -> None:
    limits.require_within(len(model.arms), limits.ARMS, "arms", "Group them.")
    coefficients = len(model.free) * len(model.terms)
    limits.require_within(coefficients * controls, limits.POOLED_COEFFICIENTS, "coefficients", "Group arms.")
    spread_out = Decisions([np.arange(100.0)] * model.raw_columns, np.zeros(100, dtype=np.intp))
    design = design_for(model, basis, controls, spread_out)
    responses = len(residual_columns(design, controls))
    count = len(model.arms) * responses * (responses + 1) * design.width**2
    what = "cross-products (arms × terms² × columns²)"
    limits.require_within(count, limits.CROSS_PRODUCTS, what, "Use fewer arms or columns.")
