"""The position model: P(click) = exp(e(position)) · logistic(a_item + g(score)), with e = 0 at the top.

e and g are straight between knots. The item effects have a normal prior whose spread is estimated. Its mean
follows the item's mean position and score, so that only changes within an item tell of e and g (Mundlak,
1978). e's departures from a power of the position have such a prior too.

The fit is by Fisher scoring. Items meet only in the few shared parameters, so a step is one pass over the
rows.
"""

from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import special

from selbias.compiled import compiled
from selbias.linalg import whitening
from selbias.logs.impressions import Impressions
from selbias.logs.visits import grouped
from selbias.parallel import THREADS, in_parallel

_OWN_POSITIONS = 12
_MOST_STEPS = 60
_ROWS_AT_ONCE = 200_000
# Keeps a position with no click, or a flat score, finite.
_SLIGHT = 0.04
_SPREAD_RANGE, _WOBBLE_RANGE = (0.1, 3.0), (0.005, 1.0)
_LIKELY_WOBBLE = 0.15


class Knots(NamedTuple):
    """A value lies this `share` of the way from knot `below` to the next."""

    below: np.ndarray
    share: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray, knots: np.ndarray) -> "Knots":
        places = np.interp(values, knots, np.arange(len(knots)))
        below = np.minimum(places.astype(np.int8), len(knots) - 2)
        return cls(below, places - below)


def position_basis(positions: np.ndarray) -> Knots:
    """Each of the first positions is a knot. Later ones are interpolated, in the log of the position."""
    count = len(positions)
    last = max(count, _OWN_POSITIONS)
    later = np.geomspace(_OWN_POSITIONS, last, int(2 + 3 * np.log(last / _OWN_POSITIONS))).clip(max=count)
    knots = np.union1d(np.arange(min(count, _OWN_POSITIONS)), np.round(later) - 1).astype(np.intp)
    depth = np.log1p(positions - positions[0])
    return Knots.of(depth, depth[knots])


def _score_basis(log: Impressions) -> Knots:
    """Knots at quantiles, so the score's own scale hardly matters."""
    if log.score is not None:
        count = int(np.clip(log.clicked.sum() ** 0.25, 2, 9))
        knots = np.unique(np.quantile(log.score, special.ndtr(np.linspace(-3, 3, count))))
        if len(knots) > 1:
            return Knots.of(log.score, knots)
    return Knots(np.zeros(len(log.item), np.int8), np.zeros(len(log.item)))


class ClickSums(NamedTuple):
    """Parameters run: a_item, the knots of e, the knots of g. All but `shared` are by item."""

    information: np.ndarray
    """Between a_item and every parameter."""
    scores: np.ndarray
    rates: np.ndarray
    """Σ logistic."""
    slopes: np.ndarray
    """Its derivatives in every parameter."""
    shared: np.ndarray
    """The information among the knots, and last their scores."""


@dataclass
class ClickFit:
    log: Impressions
    by_position: Knots
    by_score: Knots
    traits: np.ndarray
    """By item, what the prior's mean follows."""
    effects: np.ndarray
    knots: np.ndarray
    spread: float
    wobble: float = 0.3
    """The prior standard deviation of a knot of e about a power of the position."""
    converged: bool = False

    @classmethod
    def of(cls, log: Impressions) -> "ClickFit":
        by_position, by_score = position_basis(log.positions), _score_basis(log)
        shown = np.bincount(log.item, minlength=len(log.items))
        depth, height = np.log1p(np.arange(len(log.positions)))[log.place], by_score.below + by_score.share
        traits = np.column_stack(
            [shown > 0, *(np.bincount(log.item, own, len(shown)) / shown.clip(1) for own in (depth, height))]
        )
        rates = (np.bincount(log.place, log.clicked, len(log.positions)) + 0.5) / (
            np.bincount(log.place, None, len(log.positions)) + 1
        )
        knots = np.zeros(by_position.below.max() + by_score.below.max() + 4)
        firsts = np.unique(np.ceil(by_position.below + by_position.share), return_index=True)[1]
        knots[: len(firsts)] = np.log(rates[firsts] / rates[0]).clip(-5, 0)
        effects = np.full(len(shown), special.logit(rates[0]))
        fit = cls(log, by_position, by_score, traits @ whitening(traits.T @ traits), effects, knots, 0.7)
        fit._solve()
        return fit

    @property
    def position_knots(self) -> int:
        return int(self.by_position.below.max()) + 2

    @property
    def to_curve(self) -> np.ndarray:
        """The map from the knots to e at each position."""
        (below, share), unit = self.by_position, np.eye(len(self.knots))
        return (1 - share[:, None]) * unit[below] + share[:, None] * unit[below + 1]

    @cached_property
    def _off_power(self) -> np.ndarray:
        """The projection of the knots on their departures from the nearest power of the position."""
        count, positions = self.position_knots, self.log.positions
        depth = np.log1p(positions - positions[0])
        knots = np.interp(np.arange(count), self.by_position.below + self.by_position.share, depth)
        line = np.linalg.qr(np.column_stack([np.ones(count), knots])).Q
        return np.pad(np.eye(count) - line @ line.T, (0, len(self.knots) - count))

    @property
    def roughness(self) -> np.ndarray:
        """The prior's precision for the knots and the traits' coefficients."""
        return np.pad(self._off_power / self.wobble**2, (0, self.traits.shape[1]))

    @cached_property
    def _rows_by_item(self) -> tuple[np.ndarray, ...]:
        order, _ = grouped(self.log.item)
        starts = np.append(0, np.bincount(self.log.item, minlength=len(self.effects)).cumsum())
        return starts, *(own.take(order) for own in (self.log.place, *self.by_score, self.log.clicked))

    def _sum(self) -> ClickSums:
        items, size = len(self.effects), len(self.knots)
        by_item = np.zeros((items, size + 1)), np.zeros(items), np.zeros(items), np.zeros((items, size + 1))
        add = partial(self._add, np.exp(self.to_curve @ self.knots), by_item)
        starts = self._rows_by_item[0]
        ends = [0, *starts.searchsorted(np.arange(_ROWS_AT_ONCE, starts[-1], _ROWS_AT_ONCE)).tolist(), items]
        return ClickSums(*by_item, np.sum(list(in_parallel(add, pairwise(ends), THREADS)), axis=0))

    def _add(self, curve: np.ndarray, by_item: tuple[np.ndarray, ...], span: tuple[int, int]) -> np.ndarray:
        shared = np.zeros((len(self.knots), len(self.knots) + 1))
        parameters = self.effects, curve, self.knots, self.position_knots
        _add_rows(*span, *self._rows_by_item, *self.by_position, *parameters, *by_item, shared)
        return shared

    def _solve(self) -> None:
        """Leaves `sums`, and what `_step` makes of them, at the solution."""
        for step in range(_MOST_STEPS):
            self.sums = self._sum()
            own, shared, gain = self._step()
            # The priors settle on the likelihood's quadratic, which takes no pass over the rows.
            for _ in range(20 if step > 1 else 0):
                if not self._retune(self.effects + own, self.knots + shared):
                    break
                own, shared, gain = self._step()
            if step > 1 and gain < 1e-4 * max(len(own) / 100, 1):
                self.converged = True
                break
            self.effects = self.effects + own.clip(-1, 1)
            self.knots = self.knots + shared / max(np.abs(shared).max(), 1)
        # A curve may depart from a power by as much as the noise hides, and the errors must allow for that.
        wobble, self.wobble = self.wobble, _WOBBLE_RANGE[1]
        self._step()
        noise = np.sqrt(abs((self.bread * self.roughness).sum()) / max(self.position_knots - 2, 1))
        self.wobble = float(np.hypot(wobble, min(1.5 * noise, _LIKELY_WOBBLE)))
        self._step()

    def _retune(self, effects: np.ndarray, knots: np.ndarray) -> bool:
        """By Fellner and Schall's update. Says whether the priors moved."""
        deviations = (effects - self.traits @ (self.traits.T @ effects))[self.traits.any(axis=1)]
        free = self.sums.information[:, 0] @ self.own_variances - self.traits.any(axis=0).sum()
        # One more item, a typical distance away, keeps a few items from shrinking to one.
        spread = np.clip(np.sqrt((deviations @ deviations + 0.25) / (max(free, 0) + 1)), *_SPREAD_RANGE)
        free = self.position_knots - 2 - (self.bread * self.roughness).sum()
        wobble = np.clip(np.sqrt(abs(knots @ self._off_power @ knots) / max(free, 1e-3)), *_WOBBLE_RANGE)
        if np.allclose([spread, wobble], [self.spread, self.wobble], rtol=0.01, atol=0):
            return False
        self.spread, self.wobble = float(spread), float(wobble)
        return True

    def _step(self) -> tuple[np.ndarray, np.ndarray, float]:
        """The prior's mean has a coefficient for each trait. Those join the knots as shared parameters."""
        sums, precision, size = self.sums, self.spread**-2, len(self.knots)
        deviations = self.effects - self.traits @ (self.traits.T @ self.effects)
        links = np.hstack([sums.information[:, 1:], -precision * self.traits])
        self.own_variances = 1 / (sums.information[:, 0] + precision)
        self.pull = links * self.own_variances[:, None]
        information = np.diag(np.append(np.full(size, _SLIGHT), np.full(self.traits.shape[1], precision)))
        information[:size, :size] += sums.shared[:, :-1]
        information += self.roughness
        is_free = np.ones(len(information), bool)
        is_free[[0, self.position_knots]] = False
        self.bread = np.zeros(information.shape)
        self.bread[np.ix_(is_free, is_free)] = np.linalg.inv(
            (information - links.T @ self.pull)[np.ix_(is_free, is_free)]
        )

        own_scores = sums.scores - precision * deviations
        scores = np.append(
            sums.shared[:, -1] - _SLIGHT * self.knots - self.roughness[:size, :size] @ self.knots,
            np.zeros(self.traits.shape[1]),
        )
        shared = self.bread @ (scores - own_scores @ self.pull)
        own = self.own_variances * own_scores - self.pull @ shared
        return own, shared[:size], float(own @ own_scores + shared @ scores)

    def residuals(self) -> tuple[np.ndarray, np.ndarray]:
        """Each row's score for its position, and for its item."""
        (below, share), log = self.by_score, self.log
        by_position, by_item = np.empty((2, len(below)))
        curve, heights = np.exp(self.to_curve @ self.knots), self.knots[self.position_knots :]
        _residuals(
            log.item, log.place, below, share, log.clicked, self.effects, curve, heights, by_position, by_item
        )
        return by_position, by_item


@compiled(inline="always")
def _chances(index: float, looked_at: float) -> tuple[float, float]:
    """Of a click if the position were the top, and where it is."""
    if_first = 1 / (1 + np.exp(-index))
    return if_first, min(looked_at * if_first, 0.999)


@compiled(error_model="numpy", fastmath=True)
def _add_rows(
    first: int,
    last: int,
    starts: np.ndarray,
    place: np.ndarray,
    score_below: np.ndarray,
    score_share: np.ndarray,
    clicked: np.ndarray,
    position_below: np.ndarray,
    position_share: np.ndarray,
    effects: np.ndarray,
    curve: np.ndarray,
    knots: np.ndarray,
    offset: int,
    information: np.ndarray,
    scores: np.ndarray,
    rates: np.ndarray,
    slopes: np.ndarray,
    shared: np.ndarray,
) -> None:
    for item in range(first, last):
        for row in range(starts[item], starts[item + 1]):
            at, knot, up = np.uintp(place[row]), offset + score_below[row], score_share[row]
            if_first, chance = _chances(
                effects[item] + (1 - up) * knots[knot] + up * knots[knot + 1], curve[at]
            )
            score, weight, rest = (clicked[row] - chance) / (1 - chance), chance / (1 - chance), 1 - if_first
            # The derivatives of log P in the two knots of e and the two of g around this row.
            where = np.intp(position_below[at]), position_below[at] + 1, knot, knot + 1
            rises = 1 - position_share[at], position_share[at], rest * (1 - up), rest * up
            for i in range(4):
                information[item, np.uintp(1 + where[i])] += weight * rest * rises[i]
                shared[np.uintp(where[i]), -1] += score * rises[i]
                for j in range(4):
                    shared[np.uintp(where[i]), np.uintp(where[j])] += weight * rises[i] * rises[j]
            information[item, 0] += weight * rest * rest
            scores[item] += score * rest
            rates[item] += if_first
            slopes[item, 0] += if_first * rest
            slopes[item, 1 + knot] += if_first * rises[2]
            slopes[item, 2 + knot] += if_first * rises[3]


@compiled(error_model="numpy", fastmath=True)
def _residuals(
    item: np.ndarray,
    place: np.ndarray,
    below: np.ndarray,
    share: np.ndarray,
    clicked: np.ndarray,
    effects: np.ndarray,
    curve: np.ndarray,
    heights: np.ndarray,
    by_position: np.ndarray,
    by_item: np.ndarray,
) -> None:
    for row in range(len(item)):
        height = (1 - share[row]) * heights[below[row]] + share[row] * heights[below[row] + 1]
        if_first, chance = _chances(effects[item[row]] + height, curve[place[row]])
        by_position[row] = (clicked[row] - chance) / (1 - chance)
        by_item[row] = by_position[row] * (1 - if_first)
