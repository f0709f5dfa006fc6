"""Distributions of a user's private taste for each item."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike


@dataclass(frozen=True)
class Bernoulli:
    """A user likes an item, which adds 1, with probability `p`: one number, or one for each item."""

    p: ArrayLike

    def draw(self, random: np.random.Generator, visits: int, items: int) -> np.ndarray:
        p = np.asarray(self.p, dtype=float)
        if p.shape not in ((), (items,)) or not np.all((p >= 0) & (p <= 1)):
            raise ValueError(f"p must be a probability, or one for each of the {items} items.")
        if p.ndim or not 0 < p < 0.2:
            return (random.random((visits, items)) < p).astype(float)
        # Likes are rare, so it is cheaper to draw the gaps between them.
        tastes, last = np.zeros(visits * items), -1
        while last < len(tastes):
            gaps = random.standard_exponential(int(1.1 * p * len(tastes)) + 10) / -np.log1p(-p)
            likes = last + np.cumsum(gaps.clip(max=len(tastes)).astype(np.intp) + 1)
            tastes[likes[likes < len(tastes)]] = 1
            last = likes[-1]
        return tastes.reshape(visits, items)


@dataclass(frozen=True)
class Normal:
    """Normal tastes with mean 0."""

    sd: float = 1.0

    def draw(self, random: np.random.Generator, visits: int, items: int) -> np.ndarray:
        return self.sd * random.standard_normal((visits, items))


@dataclass(frozen=True)
class Gumbel:
    """Gumbel tastes shifted to mean 0, which give logit choices."""

    scale: float = 1.0

    def draw(self, random: np.random.Generator, visits: int, items: int) -> np.ndarray:
        return -self.scale * (np.log(random.standard_exponential((visits, items))) + np.euler_gamma)


@dataclass(frozen=True)
class Centred:
    """A frozen scipy distribution less its mean, so that quality is what a user of average taste gets."""

    distribution: Any
    mean: float

    def draw(self, random: np.random.Generator, visits: int, items: int) -> np.ndarray:
        return (
            np.asarray(self.distribution.rvs(size=(visits, items), random_state=random), dtype=float)
            - self.mean
        )


Tastes = Bernoulli | Normal | Gumbel | Centred


def as_tastes(preferences: Any) -> Tastes:
    if hasattr(preferences, "draw"):
        return preferences
    if not hasattr(preferences, "rvs") or not np.isfinite(preferences.mean()):
        raise ValueError(
            "preferences must be Bernoulli, Normal, Gumbel, or a frozen scipy distribution that has a mean."
        )
    return Centred(preferences, float(preferences.mean()))
