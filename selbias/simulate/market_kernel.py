"""The marketplace's loop. Python draws all the randomness, so this is deterministic."""

from typing import NamedTuple

import numpy as np

from selbias.compiled import compiled

AVERAGE, UCB, THOMPSON, BERNOULLI, RELATIVE, ORACLE = range(6)
ITEM, RANK, REACH = range(3)
SCORE, TASTE, RATING, REGRET = range(4)


class Rules(NamedTuple):
    server: int
    floor: bool
    shown: int
    outside: float
    score_noise: float
    position_effect: float
    highlight: int
    optimism: float


class Draws(NamedTuple):
    """A row for each visit. Arrays that the rules do not need have no rows."""

    tastes: np.ndarray
    """One for each item, then one for leaving if users may leave."""
    noise: np.ndarray
    """NaN where the user will not rate."""
    jitter: np.ndarray
    """The server's own noise in each score."""
    foreseen: np.ndarray
    """The part of each taste that the server can predict."""
    lottery: np.ndarray
    """Uniform numbers that pick a random slate."""


@compiled()
def play(
    rules: Rules,
    draws: Draws,
    quality: np.ndarray,
    arrivals: np.ndarray,
    first_visit: int,
    liked_at_top: np.ndarray,
    totals: np.ndarray,
    counts: np.ndarray,
    choices: np.ndarray,
    outcomes: np.ndarray,
    slates: np.ndarray,
) -> None:
    """Play one visit for each row of `draws`. `slates` records displayed scores if it has rows."""
    items = len(quality)
    beliefs, scores, pool = np.empty(items), np.empty(items), np.empty(items, np.intp)
    for item in range(items):
        beliefs[item] = _belief(rules, quality[item], totals[item], counts[item])
    last_arrival, leaves = arrivals.max(), rules.outside > -np.inf
    plain = not (len(draws.jitter) or len(draws.foreseen) or rules.highlight or rules.shown < items)

    for visit in range(len(draws.noise)):
        tastes = draws.tastes[visit]
        if plain and first_visit + visit >= last_arrival:
            for item in range(items):
                scores[item] = beliefs[item]
        else:
            _offer(rules, draws, visit, arrivals, first_visit + visit, beliefs, counts, pool, scores)
        top = _largest(scores)
        lowest = top - 0.999 if rules.floor else -np.inf
        for item in range(items):
            scores[item] = max(scores[item], lowest) if scores[item] > -np.inf else -np.inf

        leaving = rules.outside + tastes[items] if leaves else -np.inf
        chosen, best, ideal = -1, leaving, leaving
        for item in range(items):
            taste = tastes[item] + (draws.foreseen[visit, item] if len(draws.foreseen) else 0.0)
            if arrivals[item] <= first_visit + visit:
                ideal = max(ideal, quality[item] + taste)
            appeal = scores[item] + tastes[item]
            if rules.position_effect != 0 and appeal > -np.inf:
                appeal -= rules.position_effect * np.log(_rank(scores, item))
            if appeal >= best and (appeal > best or (chosen >= 0 and scores[item] > scores[chosen])):
                chosen, best = item, appeal
        if len(slates):
            for item in range(items):
                slates[visit, item] = scores[item]
        choices[ITEM, first_visit + visit] = chosen
        outcome = outcomes[:, first_visit + visit]
        if chosen < 0:
            outcome[SCORE], outcome[TASTE], outcome[RATING] = np.nan, np.nan, np.nan
            outcome[REGRET] = ideal - leaving if leaves else 0.0
            continue

        taste = tastes[chosen] + (draws.foreseen[visit, chosen] if len(draws.foreseen) else 0.0)
        rank, rating = _rank(scores, chosen), quality[chosen] + taste + draws.noise[visit]
        reach = _above(scores, top - 1) if rules.server == BERNOULLI else 0
        choices[RANK, first_visit + visit], choices[REACH, first_visit + visit] = rank, reach
        outcome[SCORE], outcome[TASTE], outcome[RATING] = scores[chosen], tastes[chosen], rating
        outcome[REGRET] = ideal - (quality[chosen] + taste)
        if not np.isnan(rating):
            if rules.server == BERNOULLI:
                rating -= liked_at_top[reach] if rank == 1 else 1.0
            totals[chosen] += rating - taste if rules.server == RELATIVE else rating
            counts[chosen] += 1
            beliefs[chosen] = _belief(rules, quality[chosen], totals[chosen], counts[chosen])


@compiled()
def _belief(rules: Rules, quality: float, total: float, count: float) -> float:
    if rules.server == ORACLE:
        return quality
    bonus = rules.optimism / np.sqrt(max(count, 0.25)) if rules.server == UCB else 0.0
    return total / max(count, 1) + bonus


@compiled()
def _offer(
    rules: Rules,
    draws: Draws,
    visit: int,
    arrivals: np.ndarray,
    time: int,
    beliefs: np.ndarray,
    counts: np.ndarray,
    pool: np.ndarray,
    scores: np.ndarray,
) -> None:
    """Write the score of each item shown, and −∞ for the others."""
    present = 0
    for item in range(len(scores)):
        scores[item] = -np.inf
        if arrivals[item] <= time:
            pool[present] = item
            present += 1
            scores[item] = beliefs[item] + (draws.foreseen[visit, item] if len(draws.foreseen) else 0.0)
            if len(draws.jitter):
                doubt = rules.optimism / np.sqrt(counts[item] + 1) if rules.server == THOMPSON else 0.0
                scores[item] += np.sqrt(doubt**2 + rules.score_noise**2) * draws.jitter[visit, item]
    if rules.highlight:
        top = _largest(scores)
        for item in pool[:present]:
            if counts[item] < rules.highlight:
                scores[item] = top + 1e-3
    for slot in range(rules.shown if rules.shown < present else 0):
        pick = slot
        if len(draws.lottery):
            pick += int(draws.lottery[visit, slot] * (present - slot))
        else:
            for other in range(slot + 1, present):
                if scores[pool[other]] > scores[pool[pick]]:
                    pick = other
        pool[slot], pool[pick] = pool[pick], pool[slot]
    for item in pool[rules.shown : present]:
        scores[item] = -np.inf


@compiled(inline="always")
def _largest(scores: np.ndarray) -> float:
    top = -np.inf
    for item in range(len(scores)):
        if scores[item] > top:
            top = scores[item]
    return top


@compiled(inline="always")
def _above(scores: np.ndarray, level: float) -> int:
    count = 0
    for item in range(len(scores)):
        count += scores[item] > level
    return count


@compiled(inline="always")
def _rank(scores: np.ndarray, item: int) -> int:
    """Tied items are shown in the order of the catalogue."""
    rank, own = 1, scores[item]
    for other in range(len(scores)):
        rank += (scores[other] > own) | ((scores[other] == own) & (other < item))
    return rank
