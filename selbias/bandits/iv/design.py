"""From a decision's raw values to its row u of centred columns.

    u = (1, exogenous covariates, instruments, splines and products, shared covariates, drift,
         endogenous covariates, any controls, reward)

Every estimate and check is a function of sums of u u′ by arm. Centring first keeps those sums accurate
for columns such as Unix timestamps.
"""

import math
from collections import Counter
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate, chain
from typing import Any

import numpy as np
from scipy import linalg

from selbias import limits
from selbias.bandits.iv.basis import Atom, expansion
from selbias.compiled import compiled
from selbias.errors import LogError, listing
from selbias.logs.bandit import Decisions
from selbias.logs.samples import Distribution
from selbias.logs.terms import Variable, term_names

_ROWS_PER_INSTRUMENT = 10
_ROWS_AT_ONCE = 32_768


@dataclass(frozen=True)
class Model:
    """The arms and variables of a fit. Variables run: exogenous, instruments, endogenous, shared."""

    arms: list[Any]
    known: np.ndarray
    """Each arm's known reward, or NaN."""
    exog: list[Variable]
    instruments: list[Variable]
    endog: list[Variable]
    constant: bool
    reward_mean: float
    shared: list[Variable] = field(default_factory=list)
    drift: np.ndarray | None = None
    """`Timeline.pieces`, if the rows hold a time."""

    def __post_init__(self) -> None:
        if repeated := [term for term, count in Counter(self.terms + self.shared_terms).items() if count > 1]:
            advice = (
                "Leave that column out, or pass constant=False" if "const" in repeated else "Rename a column"
            )
            raise LogError(f"Two of each arm's terms would be called {repeated[0]!r}. {advice}.")

    def with_each(self, change: Callable[[Variable], Variable]) -> "Model":
        """The model with `change` made to every variable, in their order."""
        roles = self.exog, self.instruments, self.endog, self.shared
        exog, instruments, endog, shared = ([*map(change, own)] for own in roles)
        return replace(self, exog=exog, instruments=instruments, endog=endog, shared=shared)

    def without_bases(self, names: Container[str]) -> "Model":
        """Every level of these categories gets a column."""
        return self.with_each(lambda variable: replace(variable, has_base=variable.name not in names))

    def coded_for(self, sample: Mapping[str, np.ndarray]) -> "Model":
        """A base level stands for the constant. Without one, the first category keeps all its levels."""
        names = []
        for own in (self.endog, self.instruments):
            variables = [*self.exog, *own, *self.shared]
            numbers = [sample[variable.name] for variable in variables if variable.levels is None]
            if not self.constant and not _spans_constant(numbers):
                names += [variable.name for variable in variables if variable.levels is not None][:1]
        return self.without_bases(names) if names else self

    def place(self, arm: int) -> str:
        """For a message. A log with no arms has no place to name."""
        return "" if self.arms[arm] is None else f" in arm {self.arms[arm]!r}"

    @cached_property
    def free(self) -> np.ndarray:
        return np.isnan(self.known).nonzero()[0]

    @cached_property
    def terms(self) -> list[str]:
        return term_names(self.constant, [*self.exog, *self.endog])

    @cached_property
    def shared_terms(self) -> list[str]:
        return term_names(False, self.shared)

    @property
    def raw_columns(self) -> int:
        """How many come before the reward."""
        return sum(map(len, (self.exog, self.instruments, self.endog, self.shared))) + (
            self.drift is not None
        )

    def coefficient_name(self, position: int) -> str:
        """For a message."""
        slot, term = divmod(position, len(self.terms))
        if slot >= len(self.free):
            return self.shared_terms[position - len(self.free) * len(self.terms)]
        return f"{self.arms[self.free[slot]]}: " * (self.arms != [None]) + self.terms[term]

    @cached_property
    def instrument_names(self) -> list[str]:
        return term_names(self.constant, [*self.exog, *self.instruments])


def _spans_constant(columns: list[np.ndarray]) -> bool:
    """Whether the user brought a constant of their own, or dummies that add up to one."""
    if not columns or len(columns[0]) <= len(columns):
        return False
    matrix = np.column_stack([column / (np.abs(column).max() or 1) for column in columns])
    return np.allclose(matrix @ np.linalg.lstsq(matrix, np.ones(len(matrix)))[0], 1, rtol=0, atol=1e-10)


def distributions(model: Model, decisions: Decisions) -> dict[int, Distribution]:
    """Those of the numeric exogenous covariates and instruments, by raw column."""
    return {
        column: Distribution.of(decisions.columns[column])
        for column, variable in enumerate([*model.exog, *model.instruments])
        if variable.levels is None
    }


def known_rewards(arms: Sequence[Any], known: Mapping[Any, float] | None) -> np.ndarray:
    rewards = [math.nan] * len(arms)
    for arm, reward in (known or {}).items():
        matches = [i for i, label in enumerate(arms) if label == arm] or [
            i for i, label in enumerate(arms) if str(label) == str(arm)
        ]
        if not matches:
            raise LogError(f"known names the arm {arm!r}, but the arms are {listing(arms)}.")
        if not np.isfinite(reward):
            raise ValueError(f"The known reward of arm {arm!r} must be a finite number, not {reward!r}.")
        rewards[matches[0]] = reward
    if not any(map(math.isnan, rewards)):
        raise LogError("Every arm's reward is known, so there is nothing to estimate.")
    return np.array(rewards, dtype=float)


@dataclass(frozen=True)
class Design:
    atoms: np.ndarray
    """Rows of (raw column, low, high, centre), as in `Atom`. The first stands for the constant."""
    factors: np.ndarray
    """Each column of u is the product of two atoms."""
    offsets: np.ndarray
    """What is taken off the reward of each arm: its known value, or the mean."""
    regressors: np.ndarray
    """The columns of u that hold the covariates."""
    given: int
    """u[:given] are the instruments as given, and u[:basis] are all that is exogenous."""
    basis: int
    shared: range = range(0)
    """The columns of u that hold the shared covariates. So for `drift` and `controls`."""
    drift: range = range(0)
    controls: range = range(0)

    @classmethod
    def of(
        cls,
        model: Model,
        distributions: Mapping[int, Distribution] | None = None,
        size: int = 0,
        quadratic: bool = False,
        controls: Sequence[tuple[Atom, ...]] = (),
        carried: Sequence[tuple[Atom, ...]] = (),
    ) -> "Design":
        """With the `distributions` of the numeric variables, expand the instruments to about `size`.

        `controls` are made of further raw columns, which come just before the reward. So do those that are
        `carried` in u after the controls, and are no regressors.
        """
        plain = [
            [Atom(column, -np.inf, np.inf, variable.mean * model.constant)]
            if variable.levels is None
            else [Atom(column, code, code, 0.0) for code in variable.codes]
            for column, variable in enumerate([*model.exog, *model.instruments, *model.endog, *model.shared])
        ]
        outside = len(model.exog) + len(model.instruments)
        given = [()] * model.constant + [(atom,) for atoms in plain[:outside] for atom in atoms]
        added = (
            []
            if distributions is None
            else expansion(plain[:outside], len(model.exog), distributions, size - len(given), quadratic)
        )
        endog = [(atom,) for atoms in plain[outside:][: len(model.endog)] for atom in atoms]
        shared = [(atom,) for atoms in plain[outside + len(model.endog) :] for atom in atoms]
        drift = [] if model.drift is None else [(Atom(len(plain), *piece),) for piece in model.drift.tolist()]
        reward = max([model.raw_columns, *(atom.column + 1 for column in carried for atom in column)])
        last = [*carried, (Atom(reward, -np.inf, np.inf, 0.0),)]
        parts: list[Any] = [given, added, shared, drift, endog, controls, last]
        columns, ends = [*chain(*parts)], [*accumulate(map(len, parts))]
        limits.require_within(
            len(columns),
            limits.COLUMNS,
            "columns, counting categories",
            "Use fewer covariates or instruments.",
        )

        atoms: dict[Atom, int] = {}
        factors = np.zeros((len(columns), 2), np.intp)
        for position, column in enumerate(columns):
            for factor, atom in enumerate(column):
                factors[position, factor] = atoms.setdefault(atom, len(atoms) + 1)
        exog = model.constant + sum(map(len, plain[: len(model.exog)]))
        if exog + len(endog) == 0:
            raise LogError("There is nothing to estimate: name some covariates, or keep the constant.")
        return cls(
            np.fromiter(chain((0, 0, 0, 0), *atoms), float).reshape(-1, 4),
            factors,
            np.where(np.isnan(model.known), model.reward_mean * model.constant, model.known),
            np.array([*range(exog), *range(*ends[3:5])]),
            len(given),
            ends[3],
            shared=range(*ends[1:3]),
            drift=range(*ends[2:4]),
            controls=range(*ends[4:6]),
        )

    @property
    def width(self) -> int:
        return len(self.factors)

    @property
    def without_base(self) -> list[int]:
        """The variables whose first level has a column."""
        return [int(column) for column, low, high, _ in self.atoms[1:].tolist() if low == high == 0]

    @property
    def condense_below(self) -> int:
        """An arm with fewer random rows than this has too few to fit a first stage of its own."""
        return _ROWS_PER_INSTRUMENT * self.given if self.given > len(self.regressors) else 0

    @cached_property
    def centres(self) -> np.ndarray:
        """What was taken off each covariate."""
        return self.centres_of(self.regressors)

    def centres_of(self, columns: Any) -> np.ndarray:
        return self.atoms[self.factors[columns, 0], 3]

    @cached_property
    def uncentring(self) -> np.ndarray:
        """The map from an arm's coefficients on centred covariates to those in the log's own units."""
        transform = np.eye(len(self.regressors))
        transform[0] -= self.centres
        return transform

    def uncentring_of(self, arms: int) -> np.ndarray:
        """The same for several arms' coefficients and then the shared ones."""
        terms = len(self.regressors)
        transform = linalg.block_diag(*[self.uncentring] * arms, np.eye(len(self.shared)))
        transform[: arms * terms : terms, arms * terms :] = -self.centres_of(self.shared)
        return transform

    @property
    def covariates(self) -> np.ndarray:
        """The map from u to v."""
        return self.picking(self.regressors)

    def picking(self, columns: Any) -> np.ndarray:
        """The map from u to some of its columns."""
        return np.eye(self.width)[:, columns]

    def first(self, count: int) -> np.ndarray:
        """The map from u to ``u[:count]``."""
        return np.eye(self.width, count)

    def expand(self, raw: Any, group: np.ndarray | int) -> np.ndarray:
        """u for each row of the `raw` columns, as the columns of the result. `fill` is the same, compiled."""
        atoms = {0: 1.0} | {
            atom: _atom_of(raw[int(self.atoms[atom, 0])], *self.atoms[atom, 1:])
            for atom in set(self.factors[self.factors > 0].tolist())
        }
        u = np.empty((self.width, len(raw[0])))
        for column, (first, second) in zip(u, self.factors.tolist(), strict=True):
            np.multiply(atoms[first], atoms[second], out=column)
        u[-1] -= self.offsets[group % len(self.offsets) if np.ptp(self.offsets) else 0]
        return u

    def keeping(self, columns: Any) -> "Design":
        """A design whose u is only these columns and the reward, for sums over rows."""
        return replace(self, factors=self.factors[[*columns, -1]])

    def in_chunks(self, rows: Decisions) -> Iterator[tuple[slice, np.ndarray]]:
        """Spans of the rows that fit in the processor's cache, each with its u."""
        for start in range(0, len(rows.group), _ROWS_AT_ONCE):
            span = slice(start, start + _ROWS_AT_ONCE)
            yield span, self.expand([column[span] for column in rows.columns], rows.group[span])


def _atom_of(values: np.ndarray, low: float, high: float, centre: float) -> np.ndarray:
    if low == high:
        return values == low
    return (values if low == -np.inf else values.clip(low, high)) - centre


@compiled()
def fill(
    raw: np.ndarray, start: int, stop: int, atoms: np.ndarray, factors: np.ndarray, u: np.ndarray
) -> None:
    """Write u for ``raw[:, start:stop]``, leaving the reward's offset to the caller."""
    for column in range(len(factors)):
        first, second = factors[column]
        source, low, high, centre = atoms[first]
        values = raw[int(source)]
        for row in range(stop - start):
            u[column, row] = _atom(values[np.uintp(start + row)], low, high, centre) if first else 1.0
        source, low, high, centre = atoms[second]
        values = raw[int(source)]
        for row in range(stop - start if second else 0):
            u[column, row] *= _atom(values[np.uintp(start + row)], low, high, centre)


@compiled()
def _atom(value: float, low: float, high: float, centre: float) -> float:
    return (value == low) * 1.0 if low == high else min(max(value, low), high) - centre
