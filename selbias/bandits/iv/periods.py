"""What shocks add to the scatter of the sums Σ e s: their variance times Σ S S′ − Σ s s′.

S is a period's Σ s, and the second sum is what the sandwich has already counted.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from selbias.bandits.iv.design import Design
from selbias.bandits.iv.scatter import Request
from selbias.bandits.iv.sweep import Sweep, sweep
from selbias.bandits.iv.system import System
from selbias.bandits.shocks import Spread, crowding_of, spreads
from selbias.linalg import whitening
from selbias.logs.bandit import BanditLog, Decisions
from selbias.logs.sums import Tally
from selbias.logs.timeline import Timeline


def by_period(design: Design, plain: Sweep, streams: bool, periods: int, rows: Decisions) -> list[Any]:
    """The `plain` sweep, with any Σ w² u u′; and by group and period, Σ u, any Σ w u, and the rows."""
    assert rows.period is not None
    groups, is_weighted = len(plain.directions), len(plain.pairs) > 1
    wanted = plain._replace(
        pairs=np.array([(0, 0), (0, 1), (1, 1)][: 1 + 2 * is_weighted]), scored=1 + is_weighted
    )
    grams, _, by_cell = sweep(design, wanted, streams, replace(rows, cluster=rows.period))
    return [grams, by_cell, np.bincount(rows.group * periods + rows.period, None, groups * periods)]


@dataclass(frozen=True)
class Periods:
    timeline: Timeline
    counts: np.ndarray
    """By group and period."""
    sums: np.ndarray
    """Σ u and then any Σ w u, by group and period."""
    grams: np.ndarray
    """Σ u u′ and then any Σ w u u′ and Σ w² u u′, by group."""
    crowding: Callable[[np.ndarray], float]
    own_drifts: bool

    @classmethod
    def of(
        cls, log: BanditLog, design: Design, grams: np.ndarray, by_cell: Tally, counts: np.ndarray
    ) -> "Periods":
        assert log.timeline is not None
        counts = counts.reshape(len(grams), -1)
        sums = np.zeros((counts.size, by_cell.sums.shape[1]))
        sums[by_cell.keys] = by_cell.sums
        by_group = sums.reshape(*counts.shape[::-1], -1, design.width).transpose(2, 1, 0, 3)
        return cls(
            log.timeline,
            counts,
            by_group,
            grams.swapaxes(0, 1),
            partial(_crowding, log, design),
            log.weighted and not design.drift,
        )

    def spreads(self, system: System, request: Request, fitted: slice) -> tuple[Spread, Spread]:
        """By equation, for the residuals that are in a pair. ``s[fitted]`` are the regressors."""
        weights = request.weights[..., : request.pairs.max() + 1]
        directions = system.directions(weights, len(self.counts))
        pools = system.groups.reshape(1, -1) if request.pooled else system.groups
        regressors = system.add_up(self.sums[0])[..., fitted] @ whitening(
            system.total(self.grams[0])[:, fitted, fitted]
        )
        if len(pools) < len(regressors):
            # An arm's regressors take up as much of a common shock as the arm has of the period.
            regressors = regressors.transpose(1, 0, 2).reshape(1, self.counts.shape[1], -1)
        found = spreads(
            self.counts[pools],
            (self.sums[0] @ directions.mT)[pools],
            ((directions @ self.grams[0]) * directions).sum(axis=2)[pools],
            self.timeline.trend,
            regressors,
            self.crowding(directions[:, 0]),
            self.own_drifts,
        )
        common, own = (
            Spread(*(part.repeat(len(system.groups) // len(pools), axis=0) for part in spread))
            for spread in found
        )
        return common, own

    def added(self, system: System, request: Request, common: Spread, own: Spread) -> np.ndarray:
        """To `Scatter.covariances`."""
        added = np.zeros((len(system.groups), len(request.pairs), request.size, request.size))
        for pair, (i, j) in enumerate(request.pairs):
            if common.covariance[:, i, j].any() or own.covariance[:, i, j].any():
                first, second = (self.sums[-int(request.weighted[side])] for side in (i, j))
                by_row = system.total(self.grams[request.weighted[[i, j]].sum() % len(self.grams)])
                together = system.add_up(first).mT @ system.add_up(second)
                for spread, products in ((common, together), (own, system.total(first.mT @ second))):
                    more = spread.covariance[:, i, j, None, None] * products
                    more -= spread.counted[:, i, j, None, None] * by_row
                    added[:, pair] += more[:, : request.size, : request.size]
        return added


def _crowding(log: BanditLog, design: Design, direction: np.ndarray) -> float:
    if not log.clusters:
        return 1.0
    assert log.timeline is not None
    periods = len(log.timeline.starts)
    squares, *ways = log.reduce(partial(_in_cells, design, direction, periods), "Measuring shocks")
    return crowding_of(ways, squares, periods)


def _in_cells(design: Design, direction: np.ndarray, periods: int, rows: Decisions) -> list[Any]:
    residuals, ways = np.empty(len(rows.group)), []
    for span, u in design.in_chunks(rows):
        residuals[span] = (u.T * direction[rows.group[span]]).sum(axis=1)
    for cluster in (rows.cluster, rows.other_cluster):
        if cluster is not None:
            ways.append(Tally.of(cluster * periods + rows.period, residuals))
    return [residuals @ residuals, *ways]
