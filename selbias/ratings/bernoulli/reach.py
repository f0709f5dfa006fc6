"""What each visit of a slate log reveals under like-or-not tastes.

A liked item wins only if its score plus the bonus beats the top score, so each visit has its own
number of items within reach. If some visits end with no choice, leaving is either unrelated to
tastes, or an option with a score of its own that a user takes when nothing beats it.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from selbias.checks import Check, chi2_tail, has_power, judge, note
from selbias.logs.slates import Slates
from selbias.ratings.bernoulli.rank_law import RankLaw


@dataclass(frozen=True)
class Visits:
    slates: Slates
    informative: np.ndarray
    """Visits whose outcome depends on tastes."""
    reach: np.ndarray
    falls_back: np.ndarray
    """Whether a user who likes nothing takes the top item, as opposed to leaving."""
    ahead: np.ndarray
    """Items ranked above the choice; every item within reach if the user left."""
    tied: np.ndarray
    """Items that the log cannot order against the choice, itself included; 0 if the user left."""
    leaving_log_likelihood: float

    @cached_property
    def at_top(self) -> np.ndarray:
        """Choices that a user may have made without liking the item."""
        return (self.ahead == 0) & (self.tied > 0) & self.falls_back

    @cached_property
    def fallback_reach(self) -> np.ndarray:
        return np.where(self.at_top, self.reach, np.inf)

    @cached_property
    def law(self) -> RankLaw:
        chose = self.tied > 0
        base = self.slates.sizes.max() + 1
        kinds, counts = np.unique((self.tied * base + self.reach * self.at_top)[chose], return_counts=True)
        tied, reach = np.divmod(kinds, base)
        return RankLaw(
            float(self.ahead[self.informative].sum()), counts, tied, np.where(reach > 0, reach, np.inf)
        )

    @cached_property
    def log_likelihood(self) -> float:
        return self.law.modes()[0][0] + self.leaving_log_likelihood

    @cached_property
    def slot_rank(self) -> np.ndarray:
        """Each slot's rank, from 0."""
        return np.arange(len(self.slates.item)) - self.slates.by_slot(self.slates.starts[:-1])

    def slot_chances(self, p: np.ndarray) -> np.ndarray:
        """The chance that each slot is chosen, given each item's p."""
        slates, firsts = self.slates, self.slates.starts[:-1]
        within = self.slot_rank < slates.by_slot(self.reach * self.informative)
        log_q = np.log1p(-p)[slates.item] * within
        passed = np.cumsum(log_q) - log_q
        chances = within * p[slates.item] * np.exp(passed - slates.by_slot(passed[firsts]))
        chances[firsts] += (self.falls_back & self.informative) * np.exp(slates.by_visit(log_q))
        return chances

    def expected_ranks(self, p: np.ndarray) -> np.ndarray:
        return np.bincount(self.slot_rank, self.slot_chances(p))

    def observed_ranks(self, p: float) -> np.ndarray:
        """Choices by rank. A choice among ties is placed as the law would place it."""
        chose = self.tied > 0
        tied, fallback = self.tied[chose], (1 - p) ** self.fallback_reach[chose]
        evenly = np.arange(len(tied)) * 0.6180339887 % 1
        liked_by = (evenly * (1 - (1 - p) ** tied + fallback) - fallback).clip(0)
        ranks = self.ahead[chose] + np.minimum(np.log1p(-liked_by) // np.log1p(-p), tied - 1).astype(int)
        return np.bincount(ranks, minlength=self.slates.sizes.max()).astype(float)

    def check_common_p(self, p: float) -> Check:
        """Each item's picks against what one p predicts from the ranks at which it was shown."""
        slates = self.slates
        chance = self.slot_chances(np.full(len(slates.items), p))
        counted = _tie_groups(slates)[1] == 1
        picks = slates.chosen[slates.chosen >= 0]

        def by_item(slots: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
            return np.bincount(slates.item[slots], weights, len(slates.items))

        seen, expected = by_item(picks[counted[picks]]), by_item(counted, chance[counted])
        noise = by_item(counted, (chance * (1 - chance))[counted])
        enough = noise >= 5
        seen, expected, noise = seen[enough], expected[enough], noise[enough]
        statistic = ((seen - expected) ** 2 / noise).sum()
        spread = np.sqrt(max(statistic - len(seen), 0) / max((expected**2 / noise).sum(), 1))
        return judge(
            "common p",
            statistic,
            chi2_tail(statistic, len(seen)),
            spread > 0.1,
            "Items are picked as often as one p for all of them predicts.",
            f"Items differ in how often they are liked: their picks stray by about {spread:.0%} from what "
            'one p predicts. Use BernoulliDebiaser(p="item"), or ChoiceDebiaser if tastes are continuous.',
            powered=has_power((0.5**2 * expected**2 / noise).sum(), len(seen)),
        )


def _tie_groups(slates: Slates) -> tuple[np.ndarray, np.ndarray]:
    """For each slot, the first slot and the size of the group that the log cannot put in order."""
    opens = np.append(True, np.diff(slates.score) != 0)
    if slates.position is not None:
        opens[1:] |= np.diff(slates.position) != 0
    opens[slates.starts[:-1]] = True
    firsts = np.flatnonzero(opens)
    sizes = np.diff(firsts, append=len(opens))
    return np.repeat(firsts, sizes), np.repeat(sizes, sizes)


def read_visits(slates: Slates, bonus: float | None) -> tuple[Visits, Check]:
    """Without a `bonus` in the scores' units, the reach is the furthest that any user went."""
    chose = slates.chosen >= 0
    top, taken = slates.score[slates.starts[:-1]], slates.score[slates.chosen]
    shortfall = (top - taken)[chose]
    # Rounding in an export can push a floored score just out of reach.
    too_far = np.zeros(len(shortfall), dtype=bool) if bonus is None else shortfall > 1.02 * bonus
    distance = max(shortfall[~too_far].max(initial=0), 0 if bonus is None else bonus * (1 - 1e-9))
    allowed = max(2, 0.002 * len(too_far))
    if bonus is None:
        check = note(
            "reach", "untested", "An estimated bonus sets no limit on how far down users may choose."
        )
    elif too_far.sum() > allowed:
        message = (
            f"{too_far.mean():.1%} of choices score more than the bonus ({bonus:g}) below the top, which "
            'like-or-not tastes forbid. Use ChoiceDebiaser for continuous tastes, or bonus="estimate" for '
            "other units."
        )
        check = note("reach", "fail", message, too_far.mean())
    elif (top - slates.score[slates.starts[1:] - 1] > 1.02 * bonus)[chose].sum() < 10 * allowed:
        check = note(
            "reach", "untested", "Hardly any item was shown more than the bonus below the top score."
        )
    else:
        check = note("reach", "pass", "Choices stay within the bonus of the top score.", too_far.mean())

    first, size = (values[slates.chosen] for values in _tie_groups(slates))
    ahead, tied = first - slates.starts[:-1], size * chose

    def visits(leaving_score: float, distance: float) -> Visits:
        within = slates.by_slot(np.maximum(top, leaving_score)) - slates.score <= distance * (1 + 1e-12)
        reach = np.maximum(slates.by_visit(within), (ahead + tied) * chose)
        if leaving_score > -np.inf:
            return Visits(
                slates,
                np.ones_like(chose),
                reach,
                top > leaving_score,
                np.where(chose, ahead, reach),
                tied,
                0.0,
            )
        outcomes = np.array([chose.sum(), (~chose).sum()])
        leaving = special.xlogy(outcomes, outcomes / len(chose)).sum()
        return Visits(slates, chose, reach, np.ones_like(chose), ahead * chose, tied, float(leaving))

    candidates = [visits(-np.inf, distance)]
    if not chose.all():
        # Leaving scores at least as much as any top item that was left, and is within reach of any choice.
        lowest, worst_taken = top[~chose].max(), taken[chose].min()
        if bonus is None:
            distance = max(distance, lowest - worst_taken)
        if lowest - worst_taken <= distance:
            candidates += [visits(score, distance) for score in (lowest, max(lowest, worst_taken + distance))]
    return max(candidates, key=lambda candidate: candidate.log_likelihood), check


def check_ties(visits: Visits, p_by_item: bool) -> Check:
    """Averaging over tied orders is right only if ties were shown at random, which the log cannot say."""
    slates, chose = visits.slates, visits.tied > 0
    unordered = (visits.tied > 1) & (visits.at_top | p_by_item)
    item = slates.item[slates.chosen[chose]]
    picks, doubtful = np.bincount(item), np.bincount(item, unordered[chose])
    if (doubtful > np.maximum(0.1 * picks, np.maximum(np.sqrt(picks), 5))).any():
        message = (
            f"{unordered.sum():,} choices were among items with tied scores, and the correction depends on "
            "which was shown first. Add a position column with the displayed order."
        )
        return note("tied scores", "fail", message, unordered.sum())
    return note("tied scores", "pass", "Tied scores leave no doubt that matters.", unordered.sum())
