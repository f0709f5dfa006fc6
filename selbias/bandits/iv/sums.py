"""A bandit log as cross-products by group, and the engine that will fit it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from selbias import limits
from selbias.bandits.iv.design import Design, Model
from selbias.bandits.iv.periods import Periods, by_period
from selbias.bandits.iv.scatter import FromRows, Gauge, Request, Unadjusted
from selbias.bandits.iv.sweep import Sweep, sweep
from selbias.bandits.iv.system import Columns, System
from selbias.linalg import redundant
from selbias.logs.bandit import BanditLog, Decisions
from selbias.logs.samples import in_sample

# "auto" takes linearmodels up to this many rows, and this many numbers in its stacked matrices.
_LINEARMODELS_ROWS, _LINEARMODELS_CELLS = 50_000, 4_000_000
_BULKY = 1_000_000
_SAMPLE, _MOST_SAMPLED = 10_000, 5_000_000


@dataclass(frozen=True)
class Sums:
    """All that a fit needs from a log. Arrays run over groups: the arms, then the arms when randomized."""

    model: Model
    design: Design
    sizes: np.ndarray
    grams: np.ndarray
    """Σ u u′."""
    gauge: Gauge
    weighted_grams: np.ndarray | None = None
    rows: Decisions | None = None
    """The whole log, if linearmodels is to fit it."""
    sampled: Gauge | None = None
    """The `gauge` on a sample of a long log."""
    unseen: float = 1.0
    """A factor on every variance, for what the rows at hand cannot show."""
    periods: Periods | None = None
    arm_sizes: np.ndarray | None = None
    """With the rows of any arm that has too few to be in `sizes`."""

    @property
    def fitted_grams(self) -> np.ndarray:
        return self.grams if self.weighted_grams is None else self.weighted_grams

    def by_arm(self, by_group: np.ndarray) -> np.ndarray:
        return by_group.reshape(-1, len(self.model.arms), *by_group.shape[1:]).sum(axis=0)

    def covariances(self, system: System, request: Request, gauge: Gauge | None = None) -> np.ndarray:
        """`Scatter.covariances` for a test, with all that the periods share."""
        scatter = (gauge or self.gauge).measure(system, request)
        covariances = scatter.covariances + scatter.overlap
        if self.periods is None:
            return covariances
        spreads = self.periods.spreads(system, request, slice(0))
        return covariances + self.periods.added(system, request, *spreads)

    def centred(self, columns: range) -> np.ndarray:
        """The map from u to these columns less their means, so that the constants stay averages."""
        mix = self.design.picking(columns)
        mix[0] -= self.model.constant * self.grams[:, 0, columns].sum(axis=0) / self.sizes.sum()
        return mix

    def common(self, free: Sequence[int], groups: Sequence[int]) -> list[Columns]:
        """The regressors that arms share. A known arm's reward is as stated, but drifts with the others."""
        design = self.design
        return [
            Columns(design.picking(design.shared), free),
            Columns(self.centred(design.drift), groups),
            Columns(self.centred(design.controls), groups),
        ]


def cross_products(log: BanditLog, model: Model, design: Design, cov_type: str, engine: str) -> Sums:
    sizes, groups = log.group_sizes, len(log.group_sizes)
    what = "cross-products (arms × columns²)"
    limits.require_within(groups * design.width**2, limits.CROSS_PRODUCTS, what, "Use fewer arms or columns.")
    if groups * design.width**2 > _BULKY:
        log.use_one_thread()
    cells = log.nobs * (design.basis + len(model.free) * (design.given + len(design.regressors)))
    is_short = log.nobs <= _LINEARMODELS_ROWS and cells <= _LINEARMODELS_CELLS
    # A single cluster fails a check, which says more than linearmodels' error would.
    streams = not (engine == "linearmodels" or (engine == "auto" and is_short)) or log.clusters == 1

    # Importing linearmodels and stacking the arms would take nine tenths of the time of weighted means.
    is_ipw = engine == "auto" and log.weighted and not model.endog
    plain = Sweep(
        np.empty((groups, 0, design.width)), np.empty(0, bool), np.array([(0, 0), (0, 1)][: 1 + log.weighted])
    )
    shares = _shares(log, design) if model.endog and cov_type != "unadjusted" else None
    periods = 0 if log.timeline is None else len(log.timeline.starts)
    first_pass = partial(_first_pass, design, plain, streams, periods, shares)
    (grams, *by_cell), sample = log.reduce(first_pass, "Summing cross-products")
    over_rows = partial(log.reduce, task="Standard errors")
    from_rows = FromRows(over_rows, design, sizes, log.cluster_counts, streams)
    return Sums(
        model,
        design,
        sizes,
        grams[:, 0],
        Unadjusted(grams[:, 0], sizes) if cov_type == "unadjusted" else from_rows,
        grams[:, 1] if log.weighted else None,
        None if streams or is_ipw else log.whole(),
        None if shares is None else _on_sample(from_rows, sample, shares),
        periods=Periods.of(log, design, grams, *by_cell) if periods else None,
        arm_sizes=log.arm_sizes,
    )


def _shares(log: BanditLog, design: Design) -> np.ndarray | None:
    """Each group's share in the sample, unless that is all or too much to hold. Clusters stay whole."""
    sizes = log.group_sizes
    if len(log.cluster_counts) > 1:
        return None
    shares = _SAMPLE / np.maximum(sizes, _SAMPLE)
    if log.clusters:
        shares[:] = min(1.0, max(shares[sizes > 0].max(), _SAMPLE / 2 / log.clusters))
    return shares if shares.min() < 1 and shares @ sizes * design.width < _MOST_SAMPLED else None


def _first_pass(
    design: Design, plain: Sweep, streams: bool, periods: int, shares: np.ndarray | None, rows: Decisions
) -> list[Any]:
    grams = (
        by_period(design, plain, streams, periods, rows)
        if periods
        else sweep(design, plain, streams, rows)[:1]
    )
    if shares is None:
        return [grams, 0]
    endog = rows.columns[int(design.atoms[design.factors[design.regressors[-1], 0], 0])]
    keys = 0.6180339887 * endog + rows.columns[-1] if rows.cluster is None else rows.cluster
    likely = in_sample(keys, shares.max())
    return [grams, rows[likely[in_sample(keys[likely], shares[rows.group[likely]])]]]


def _on_sample(gauge: FromRows, sample: Decisions, shares: np.ndarray) -> FromRows | None:
    """The rows' weights scale the sample up, so it serves only for residuals that carry them."""
    sizes, expected = np.bincount(sample.group, minlength=len(shares)), gauge.sizes * shares
    # Repeated rows, or a few huge clusters, make a sample lopsided. Its size gives that away.
    if (np.abs(sizes - expected) > 0.05 * expected).any():
        return None
    scale = gauge.sizes[sample.group] / sizes[sample.group]
    if gauge.clusters:
        scale[:] = gauge.sizes.sum() / sizes.sum()
    sample = replace(sample, weight=np.sqrt(scale) * (1 if sample.weight is None else sample.weight))

    def over_sample(sum_up: Callable[[Decisions], Any]) -> Any:
        return sum_up(sample)

    return replace(gauge, over_rows=over_sample, sizes=sizes)


def idle_instruments(sums: Sums) -> list[str]:
    """Those that are constant or repeat other columns."""
    names = sums.model.instrument_names
    return [names[column] for column in redundant(sums.grams[:, : len(names), : len(names)].sum(axis=0))]
