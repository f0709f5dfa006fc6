"""The columns of a fit, described without its rows.

A row's instruments, regressors and reward, s = (Z, X, y), are a linear map of its u. The map depends on the
row's group: its arm, and whether that was assigned at random. So sums of u u′ by group give those of s s′.
Each arm has an equation of its own, unless the arms share instruments or coefficients.
Arrays lead with the equation.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np


class Columns(NamedTuple):
    """``u′ mix`` in the rows of some `groups`, and zero in the others."""

    mix: np.ndarray
    groups: Sequence[int] = (0,)


@dataclass(frozen=True)
class System:
    groups: np.ndarray
    """The groups of rows in each equation."""
    maps: list[tuple[np.ndarray, np.ndarray]]
    """For each of an equation's groups, where s is not zero and the map from u to that part of it."""
    instruments: int
    regressors: int

    @classmethod
    def pooled(
        cls,
        groups: Sequence[int],
        regressors: list[Columns],
        instruments: list[Columns],
        reward: np.ndarray | None = None,
    ) -> "System":
        """One equation over the rows of these groups. `reward` is a mix in place of u's last column."""
        reward = np.eye(len(regressors[0].mix))[:, -1:] if reward is None else reward
        blocks = [*instruments, *regressors, Columns(reward, groups)]
        ends = np.cumsum([block.mix.shape[1] for block in blocks])
        places, maps = np.split(np.arange(ends[-1]), ends[:-1]), []
        for group in groups:
            own = [position for position, block in enumerate(blocks) if group in block.groups]
            maps.append((np.hstack([places[i] for i in own]), np.hstack([blocks[i].mix for i in own])))
        count = int(ends[len(instruments) - 1])
        return cls(np.array(groups)[None], maps, count, int(ends[-2]) - count)

    @classmethod
    def by_arm(
        cls,
        arms: np.ndarray,
        regressors: np.ndarray,
        instruments: np.ndarray,
        reward: np.ndarray | None = None,
    ) -> "System":
        """An equation on each arm's own rows."""
        one = cls.pooled([0], [Columns(regressors)], [Columns(instruments)], reward)
        return cls(arms[:, None], one.maps, one.instruments, one.regressors)

    @property
    def width(self) -> int:
        return self.instruments + self.regressors + 1

    def total(self, by_group: np.ndarray) -> np.ndarray:
        """From sums of u u′ by group to those of s s′ by equation."""
        sums = np.zeros((len(self.groups), *by_group.shape[1:-2], self.width, self.width))
        for groups, (places, mix) in zip(self.groups.T, self.maps, strict=True):
            sums[..., places[:, None], places] += mix.T @ by_group[groups] @ mix
        return sums

    def add_up(self, by_group: np.ndarray) -> np.ndarray:
        """From sums of u by group and period to those of s by equation and period."""
        sums = np.zeros((len(self.groups), by_group.shape[1], self.width))
        for groups, (places, mix) in zip(self.groups.T, self.maps, strict=True):
            sums[..., places] += by_group[groups] @ mix
        return sums

    def directions(self, weights: np.ndarray, groups: int) -> np.ndarray:
        """The combinations ``s′ weights`` as ones of u, by group, combination and column of u."""
        directions = np.zeros((groups, weights.shape[-1], len(self.maps[0][1])))
        for own, (places, mix) in zip(self.groups.T, self.maps, strict=True):
            directions[own] = (mix @ weights[:, places]).mT
        return directions

    def stack(self, u: np.ndarray, group: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """``s′ weights`` in each row, with the equations side by side and zero outside their own rows."""
        stacked = np.zeros((len(group), len(self.groups), weights.shape[-1]))
        for (equation, slot), own in np.ndenumerate(self.groups):
            rows, (places, mix) = np.flatnonzero(group == own), self.maps[slot]
            stacked[rows, equation] = u[:, rows].T @ (mix @ weights[equation, places])
        return stacked.reshape(len(group), -1)
