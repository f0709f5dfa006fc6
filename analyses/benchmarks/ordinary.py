"""Ordinary logs that the papers' worlds leave out, for the accuracy tables and the tests.

Each takes a seed, and none uses selbias's simulators.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

STARS, THUMBS = (-1.5, -0.9, -0.2, 0.5), (0.0,)
"""The values at which one grade gives way to the next."""
KEEN = (0.15, 0.07, 0.08, 0.2, 0.45)
"""The chance of rating at each of five stars."""


class Run(NamedTuple):
    log: pd.DataFrame
    truth: pd.Series


def graded(values: np.ndarray, cuts: tuple[float, ...] | None) -> np.ndarray:
    return values if cuts is None else np.searchsorted(cuts, values) + float(len(cuts) > 1)


def mean_grade(quality: np.ndarray, spread: np.ndarray | float, cuts: tuple[float, ...] | None) -> pd.Series:
    if cuts is None:
        return pd.Series(quality)
    return pd.Series(sum(special.ndtr((quality - cut) / spread) for cut in cuts) + (len(cuts) > 1))


def by_arm(coefficients: np.ndarray, *terms: str) -> pd.Series:
    return pd.DataFrame(coefficients, columns=["const", *terms]).stack()


def scrolling(seed: int, cuts: tuple[float, ...] | None = None, stop: float = 0.2, rows: int = 10_000) -> Run:
    """Users take whatever is in front of them when they stop, so the plain averages are right."""
    random = np.random.default_rng(seed)
    quality, item = random.normal(0, 0.4, 40), random.integers(40, size=rows)
    rank = (random.geometric(stop, rows) - 1) % 24 + 1
    log = pd.DataFrame({"item": item, "rank": rank, "rating": graded(random.normal(quality[item]), cuts)})
    return Run(log, mean_grade(quality, 1, cuts))


def fans(seed: int, cuts: tuple[float, ...] | None = None, bonus: float = 1, rows: int = 4000) -> Run:
    """Like-or-not tastes among 8 items, in a fresh order for every visit."""
    random, quality = np.random.default_rng(seed), np.linspace(-0.8, 0.2, 8)
    order, likes = random.random((rows, 8)).argsort(axis=1), random.random((rows, 8)) < 0.12
    place = likes.argmax(axis=1)
    item, noise = order[np.arange(rows), place], random.normal(0, 0.5, rows)
    rating = graded(quality[item] + bonus * likes.any(axis=1) + noise, cuts)
    columns = {"item": item, "rank": place + 1, "score": -0.1 * place, "rating": rating}
    log = pd.DataFrame({**columns, "feedback": quality[item] + noise + 0.1 * place})
    return Run(log, mean_grade(quality, 0.5, cuts))


def shelves(
    seed: int,
    cuts: tuple[float, ...] | None = None,
    items: int = 20,
    visits: int = 12_000,
    divisive: float = 0.0,
    tail: float = 0.0,
    response: tuple[float, ...] | None = None,
) -> Run:
    """One choice among four under normal tastes, whose spread differs by item if `divisive`."""
    random = np.random.default_rng(seed)
    quality, spread = random.uniform(-0.7, 0.4, items), random.lognormal(0, divisive, items)
    waits = random.exponential(size=(visits, items)) * np.arange(1, items + 1) ** tail
    item = waits.argpartition(4)[:, :4]
    score, taste = random.normal(quality[item], 0.8), random.normal(0, spread[item])
    chosen = (score + taste).argmax(axis=1)[:, None] == np.arange(4)
    rating = np.where(chosen, graded(random.normal(quality[item] + 0.8 * taste, 0.5), cuts), np.nan)
    if response is not None:
        grade = np.nan_to_num(rating, nan=1).astype(int) - (len(response) > 2)
        rating[random.random(rating.shape) > np.array(response)[grade]] = np.nan
    columns = {"item": item, "score": score, "chosen": chosen, "rating": rating}
    log = pd.DataFrame({name: values.ravel() for name, values in columns.items()})
    return Run(log.assign(event=log.index // 4), mean_grade(quality, np.hypot(0.8 * spread, 0.5), cuts))


def purchases(
    seed: int,
    response: tuple[float, ...] = KEEN,
    items: int = 150,
    rows: int = 150_000,
    wobble: float = 0.15,
    fame: float = 0.0,
    spread: float = 0.5,
) -> Run:
    """Buyers rate by their grade. With `fame`, response is also a power of sales, which go with quality."""
    random, cuts = np.random.default_rng(seed), STARS if len(response) > 2 else THUMBS
    quality = random.normal(0, spread, items)
    sales = random.lognormal(quality, 0.6)
    item = random.choice(items, rows, p=sales / sales.sum())
    # Logistic noise, so that nothing here is the probit of the graded model.
    grade = np.searchsorted(cuts, random.logistic(quality[item], 0.5))
    chance = np.array(response)[grade] * (random.lognormal(0, wobble, items) * sales**fame)[item]
    log = pd.DataFrame(
        {"item": item, "rating": np.where(random.random(rows) < chance, grade + (len(cuts) > 1), np.nan)}
    )
    return Run(log, pd.Series(sum(special.expit((quality - cut) / 0.5) for cut in cuts) + (len(cuts) > 1)))


def catalogue(seed: int, cuts: tuple[float, ...] | None = STARS) -> Run:
    """No selection, and 1,000 items that have 1 to 12 ratings each."""
    random = np.random.default_rng(seed)
    quality, item = random.normal(0.3, 0.4, 1000), np.arange(1000).repeat(random.zipf(1.6, 1000).clip(1, 12))
    log = pd.DataFrame({"item": item, "rating": graded(random.normal(quality[item]), cuts)})
    return Run(log, mean_grade(quality, 1, cuts))


def towns(seed: int, count: int = 80, travellers: int = 0) -> Run:
    """In each town, 15 people rate its 8 items. `travellers` ratings link one town to another."""
    random = np.random.default_rng(seed)
    user = np.append(np.arange(15 * count).repeat(8), random.integers(15 * count, size=travellers))
    item = user // 15 * 8 + np.arange(len(user)) % 8
    item[len(item) - travellers :] = random.integers(8 * count, size=travellers)
    quality, generosity = random.normal(0, 0.6, 8 * count), random.normal(0, 1, 15 * count)
    rating = random.normal(quality[item] + generosity[user], 0.6)
    return Run(pd.DataFrame({"user": user, "item": item, "rating": rating}), pd.Series(quality))


def shop(seed: int, most_variants: int = 6) -> Run:
    """Stars for 600 products, each of which shows its reviews under every one of its variants."""
    random = np.random.default_rng(seed)
    quality, variants = random.normal(0.3, 0.4, 600), random.integers(1, most_variants + 1, 600)
    product = np.arange(600).repeat(random.zipf(1.5, 600).clip(1, 150))
    user = random.integers(len(product) // 2, size=len(product))
    stars = graded(random.normal(quality[product] + random.normal(0, 0.5, len(user))[user], 0.9), STARS)
    rows = np.arange(len(product)).repeat(variants[product])
    item = 10 * product[rows] + np.arange(len(rows)) % variants[product[rows]]
    truth, items = mean_grade(quality, np.hypot(0.5, 0.9), STARS).to_numpy(), np.unique(item)
    log = pd.DataFrame({"user": user[rows], "item": item, "rating": stars[rows]})
    return Run(log, pd.Series(truth[items // 10], items))


def clicks(seed: int, rows: int = 500, days: int = 0) -> Run:
    """20 arms with rates under 1%. With `days`, each arm's rate varies by day around its mean."""
    random = np.random.default_rng(seed)
    rates, arm = random.uniform(0.002, 0.01, 20), np.arange(20).repeat(rows)
    day = random.integers(max(days, 1), size=len(arm))
    chance = rates[arm] * (random.gamma(2, 0.5, (20, days))[arm, day] if days else 1)
    log = pd.DataFrame({"arm": arm, "day": day, "reward": random.binomial(1, chance)})
    return Run(log, by_arm(rates[:, None]))


def decisions(
    seed: int,
    rows: int = 4000,
    gap: float = 1.0,
    explore: float = 1.0,
    unlogged: float = 0.0,
    boldness: float = 0.0,
    shops: int = 0,
) -> Run:
    """Two arms whose slopes on d differ by `gap`, with x exogenous and z the instrument.

    The policy is random with chance `explore`, and otherwise greedy on all it sees, which includes an
    `unlogged` gain from arm 1. With `boldness` its odds follow the noise instead. `shops` share shocks.
    """
    random = np.random.default_rng(seed)
    shop_of = random.integers(shops or rows, size=rows)
    x, z, hidden, noise = random.normal(size=(4, rows))
    if shops:
        z, noise = (np.sqrt(0.5) * (own + random.normal(size=shops)[shop_of]) for own in (z, noise))
    d = z + 0.6 * hidden
    advantage = gap * d + random.normal(0, unlogged, rows)
    randomized = random.random(rows) < explore
    chance = explore / 2 + (1 - explore) * (advantage > 0)
    arm = np.where(randomized, random.random(rows) < 0.5, advantage > 0)
    if boldness:
        chance = special.expit(boldness * (d + noise))
        arm = random.random(rows) < chance
    reward = 1 + x + arm * advantage + 0.7 * hidden + 0.7 * noise
    columns = {"arm": arm * 1, "reward": reward, "x": x, "d": d, "z": z, "shop": shop_of}
    log = pd.DataFrame({**columns, "randomized": randomized, "propensity": np.where(arm, chance, 1 - chance)})
    return Run(log, by_arm(np.array([[1, 1, 0], [1, 1, gap]]), "x", "d"))
