"""The marketplace of Schmit and Riquelme.

User t sees scores s, holds private tastes θ, picks argmax (s + θ) and rates it Q + θ + ε. Regret is the
running sum of max (Q + θ) less the Q + θ of the pick.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import special

from selbias.errors import require_one_of
from selbias.ratings.bernoulli.rank_law import RankLaw, chance_liked
from selbias.simulate import market_kernel as kernel
from selbias.simulate.grading import Grading
from selbias.simulate.tastes import Bernoulli, Tastes, as_tastes

SERVERS = ("average", "ucb", "thompson", "bernoulli", "relative", "oracle")
_DRAWS_AT_ONCE = 2**15


def marketplace(
    quality: ArrayLike | Mapping[Any, float],
    visits: int,
    *,
    preferences: Any = None,
    server: str = "average",
    noise: float = 0.5,
    floor: bool = True,
    shown: int | None = None,
    slate: Literal["top", "random"] = "top",
    outside: float | None = None,
    arrivals: ArrayLike | None = None,
    highlight: int = 0,
    optimism: float = 1.0,
    score_noise: float = 0.0,
    position_effect: float = 0.0,
    personalisation: float = 0.0,
    rated: float = 1.0,
    users: int | None = None,
    generosity: float = 0.0,
    cuts: ArrayLike | None = None,
    response: ArrayLike | None = None,
    seed: int | None = None,
) -> "MarketRun":
    """Simulate `visits` users choosing among items.

    Parameters
    ----------
    quality
        Each item's quality. A Series or a dict names the items.
    preferences
        `Bernoulli`, `Normal`, `Gumbel`, or a frozen scipy distribution, which is centred on its mean.
        By default Bernoulli(log K / 2K).
    server
        What the scores are: the "average" rating; that plus ``optimism × √(log T / n)`` ("ucb") or
        plus ``optimism × N(0, 1 / (n + 1))`` ("thompson"); the average of ratings debiased by rank
        ("bernoulli") or by relative feedback ("relative"); or the true qualities ("oracle").
    noise
        Standard deviation of the rating noise.
    floor
        Whether low scores are raised to 0.999 below the top, which keeps every item within reach.
    shown, slate
        Show only this many items: the "top" scored, or a "random" set.
    outside
        The score of leaving with no choice. Under continuous tastes, leaving has a taste of its own.
    arrivals
        The visit, from 0, at which each item becomes available.
    highlight
        Items with fewer ratings than this are shown at the top.
    score_noise
        Standard deviation of noise added to each score in each visit, which varies the slates.
    position_effect
        An item loses this much appeal, but no rating, per unit of log position.
    personalisation
        Standard deviation of a further, normal part of each taste that the server knows and adds to
        the score.
    rated
        The chance that a choice is rated.
    users, generosity
        Draw each visit's user from this many, whose ratings are shifted with this standard deviation.
    cuts, response
        Log grades: the values at which one gives way to the next, such as `STARS` or `THUMBS`, and the chance
        that a user reports each. The server still learns from all the values behind them.
    """
    require_one_of("server", server, SERVERS)
    require_one_of("slate", slate, ("top", "random"))
    labels = pd.Series(quality).index if isinstance(quality, Mapping | pd.Series) else None
    values = np.array(list(quality.values()) if isinstance(quality, Mapping) else quality, dtype=float)
    if values.ndim != 1 or not len(values) or not np.isfinite(values).all():
        raise ValueError("quality must be a list of finite numbers, one for each item.")
    items = len(values)
    first_visits = np.zeros(items, dtype=np.intp) if arrivals is None else np.array(arrivals, dtype=np.intp)
    if first_visits.shape != values.shape or first_visits.min() > 0:
        raise ValueError(
            "arrivals must give a visit for each item, and some item must be there from visit 0."
        )
    if (
        visits < 1
        or noise < 0
        or not 0 < rated <= 1
        or (shown is not None and shown < 1)
        or (users is not None and users < 1)
    ):
        raise ValueError(
            "visits, shown and users must be at least 1, noise at least 0, and rated a probability above 0."
        )
    if generosity and users is None:
        raise ValueError("generosity belongs to users, so it needs their number.")
    if response is not None and cuts is None:
        raise ValueError("response is by grade, so it needs cuts. For one chance of rating, use rated.")
    grading = None if cuts is None else Grading.of(cuts, response)
    rules = kernel.Rules(
        SERVERS.index(server),
        bool(floor),
        min(int(shown or items), items),
        -np.inf if outside is None else float(outside),
        float(score_noise),
        float(position_effect),
        int(highlight),
        float(optimism * np.sqrt(np.log(visits)) if server == "ucb" else optimism),
    )
    tastes = as_tastes(Bernoulli(np.log(items) / (2 * items)) if preferences is None else preferences)
    entropy = np.random.SeedSequence(seed).entropy
    world = _World(
        values,
        int(visits),
        tastes,
        rules,
        first_visits,
        noise,
        slate == "random",
        personalisation,
        rated,
        users,
        generosity,
        entropy,
    )
    return MarketRun(world, labels, *world.play(record_slates=False)[:3], grading)


@dataclass(frozen=True)
class _World:
    quality: np.ndarray
    visits: int
    tastes: Tastes
    rules: kernel.Rules
    arrivals: np.ndarray
    noise: float
    random_slates: bool
    personalisation: float
    rated: float
    users: int | None
    generosity: float
    entropy: Any

    def play(self, record_slates: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray | None, list[Any]]:
        """Draw a batch of visits at a time, so that memory does not grow with items × visits."""
        random, items = np.random.default_rng(self.entropy), len(self.quality)
        noise, user = self.noise * random.standard_normal(self.visits), None
        if self.users is not None:
            user = random.integers(self.users, size=self.visits)
            noise += self.generosity * random.standard_normal(self.users)[user]
        if self.rated < 1:
            noise[random.random(self.visits) >= self.rated] = np.nan
        choices, outcomes = np.zeros((3, self.visits), dtype=np.intp), np.empty((4, self.visits))
        totals, counts, slates = np.zeros(items), np.zeros(items), []
        debiases, liked_at_top, next_fit = self.rules.server == kernel.BERNOULLI, np.ones(items + 1), 0

        start = 0
        while start < self.visits:
            stop = min(start + max(_DRAWS_AT_ONCE // items, 1), self.visits)
            if debiases:
                if start == next_fit:
                    liked_at_top = chance_liked(_estimate_p(choices[:, :start], items), np.arange(items + 1))
                    next_fit = max(4 * start, 2 * items)
                stop = min(stop, next_fit)
            scores = np.empty((record_slates * (stop - start), items))
            kernel.play(
                self.rules,
                self._draw(random, noise[start:stop]),
                self.quality,
                self.arrivals,
                start,
                liked_at_top,
                totals,
                counts,
                choices,
                outcomes,
                scores,
            )
            if record_slates:
                order = np.argsort(-scores, axis=1, kind="stable")[:, : self.rules.shown]
                visit, slot = np.nonzero(np.take_along_axis(scores, order, axis=1) > -np.inf)
                slates.append(
                    (start + visit, order[visit, slot], scores[visit, order[visit, slot]], slot + 1)
                )
            start = stop
        return choices, outcomes, user, slates

    def _draw(self, random: np.random.Generator, noise: np.ndarray) -> kernel.Draws:
        visits, items, rules = len(noise), len(self.quality), self.rules
        tastes, unused = self.tastes.draw(random, visits, items), np.empty((0, 0))
        if rules.outside > -np.inf:
            for_leaving = (
                np.zeros((visits, 1))
                if isinstance(self.tastes, Bernoulli)
                else self.tastes.draw(random, visits, 1)
            )
            tastes = np.hstack([tastes, for_leaving])
        return kernel.Draws(
            tastes,
            noise,
            random.standard_normal((visits, items))
            if rules.server == kernel.THOMPSON or rules.score_noise
            else unused,
            random.normal(0, self.personalisation, (visits, items)) if self.personalisation else unused,
            random.random((visits, rules.shown)) if self.random_slates else unused,
        )


def _estimate_p(choices: np.ndarray, items: int) -> float:
    """What the debiasing server believes, from the ranks chosen so far."""
    rank, reach = choices[kernel.RANK], choices[kernel.REACH]
    if not (rank > 1).any():
        return float(np.log(max(items, 2)) / (2 * items))
    reaches, counts = np.unique(np.where(rank == 1, reach, np.inf)[rank > 0], return_counts=True)
    law = RankLaw(float((rank - 1).clip(0).sum()), counts, np.ones(len(counts)), reaches)
    logits = np.linspace(-12, 4, 801)
    return float(special.expit(logits[law.log_likelihood(logits).argmax()]))


@dataclass(frozen=True, repr=False, eq=False)
class MarketRun:
    """One path of the marketplace. Tables are built when first asked for."""

    _world: _World
    _labels: pd.Index | None
    _choices: np.ndarray
    _outcomes: np.ndarray
    _user: np.ndarray | None
    _grading: Grading | None

    @cached_property
    def truth(self) -> pd.Series:
        """Each item's quality or, with grades, the mean grade over all users' tastes, likes left out."""
        world, truth = self._world, self._world.quality
        if self._grading is not None:
            tastes = np.zeros(1)
            if not isinstance(world.tastes, Bernoulli):
                draws = world.tastes.draw(np.random.default_rng(0), 2**20, 1)
                tastes = np.sort(draws, axis=None).reshape(512, -1).mean(axis=1)
            spread = np.linalg.norm([world.noise, world.generosity, world.personalisation])
            truth = np.mean(
                [self._grading.expected(truth + taste, float(spread)) for taste in tastes], axis=0
            )
        index = pd.RangeIndex(len(truth)) if self._labels is None else self._labels
        return pd.Series(truth, index.rename("item"), name="truth", copy=True)

    @cached_property
    def regret(self) -> np.ndarray:
        """Cumulative regret after each visit."""
        return np.cumsum(self._outcomes[kernel.REGRET])

    @cached_property
    def log(self) -> pd.DataFrame:
        """The rating log: time, item, rating, rank and score, relative feedback unless ratings are
        grades, and the user if there are users.
        """
        (score, taste, *_), rating = self._outcomes, self._ratings
        time = np.flatnonzero(~np.isnan(rating))
        columns = {
            "item": self._label(self._choices[kernel.ITEM][time]),
            "rating": rating[time],
            "rank": self._choices[kernel.RANK][time],
            "score": score[time],
        }
        if self._grading is None:
            columns["feedback"] = (rating - score - taste)[time]
        return pd.DataFrame({"time": time, **self._users(time), **columns}, copy=False)

    @cached_property
    def slates(self) -> pd.DataFrame:
        """The slate log, from replaying the run: event, time, item, score, position, chosen and rating."""
        event, item, score, position = map(
            np.concatenate, zip(*self._world.play(record_slates=True)[3], strict=True)
        )
        chosen = item == self._choices[kernel.ITEM][event]
        rating = np.where(chosen, self._ratings[event], np.nan)
        columns = {
            "item": self._label(item),
            "score": score,
            "position": position,
            "chosen": chosen,
            "rating": rating,
        }
        return pd.DataFrame({"event": event, "time": event, **self._users(event), **columns}, copy=False)

    @cached_property
    def _ratings(self) -> np.ndarray:
        values = self._outcomes[kernel.RATING]
        return (
            values
            if self._grading is None
            else self._grading.rate(values, np.random.default_rng([self._world.entropy, 1]))
        )

    def _label(self, codes: np.ndarray) -> Any:
        return codes if self._labels is None else self._labels[codes]

    def _users(self, visits: np.ndarray) -> dict[str, np.ndarray]:
        return {} if self._user is None else {"user": self._user[visits]}
