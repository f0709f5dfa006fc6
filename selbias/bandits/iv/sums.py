"""A bandit log as cross-products by group, and the engine that will fit it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from selbias import limits
from selbias.bandits.iv.design import Design, Model
from selbias.bandits.iv.scatter import FromRows, Gauge, Unadjusted
from selbias.bandits.iv.sweep import Sweep, sweep
from selbias.errors import AssumptionError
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

    @property
    def fitted_grams(self) -> np.ndarray:
        return self.grams if self.weighted_grams is None else self.weighted_grams

    def by_arm(self, by_group: np.ndarray) -> np.ndarray:
        return by_group.reshape(-1, len(self.model.arms), *by_group.shape[1:]).sum(axis=0)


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

    plain = Sweep(
        np.empty((groups, 0, design.width)), np.empty(0, bool), np.array([(0, 0), (0, 1)][: 1 + log.weighted])
    )
    shares = _shares(log, design) if model.endog and cov_type != "unadjusted" else None
    grams, sample = log.reduce(partial(_first_pass, design, plain, streams, shares), "Summing cross-products")
    from_rows = FromRows(partial(log.reduce, task="Standard errors"), design, sizes, log.clusters, streams)
    return Sums(
        model,
        design,
        sizes,
        grams[:, 0],
        Unadjusted(grams[:, 0], sizes) if cov_type == "unadjusted" else from_rows,
        grams[:, 1] if log.weighted else None,
        None if streams else log.whole(),
        None if shares is None else _on_sample(from_rows, sample, shares),
    )


def _shares(log: BanditLog, design: Design) -> np.ndarray | None:
    """Each group's share in the sample, unless that is all or too much to hold. Clusters stay whole."""
    sizes = log.group_sizes
    shares = _SAMPLE / np.maximum(sizes, _SAMPLE)
    if log.clusters:
        shares[:] = min(1.0, max(shares[sizes > 0].max(), _SAMPLE / 2 / log.clusters))
    return shares if shares.min() < 1 and shares @ sizes * design.width < _MOST_SAMPLED else None


def _first_pass(
    design: Design, plain: Sweep, streams: bool, shares: np.ndarray | None, rows: Decisions
) -> list[Any]:
    grams = sweep(design, plain, streams, rows)[0]
    if shares is None:
        return [grams, 0]
    keys = 0.6180339887 * rows.columns[-2] + rows.columns[-1] if rows.cluster is None else rows.cluster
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


def require_variation(sums: Sums, fewest_rows: int) -> None:
    """Refuse an arm whose own rows cannot separate its coefficients, and say why."""
    model, columns = sums.model, sums.design.regressors
    sizes, grams = sums.by_arm(sums.sizes), sums.by_arm(sums.grams)[:, columns[:, None], columns]
    for arm in model.free:
        place = model.place(arm)
        if sizes[arm] < fewest_rows:
            advice = ", leave the arm out, or give its reward with known" if place else ""
            raise AssumptionError(
                f"There are too few rows{place} to estimate: {sizes[arm]}, and this model needs at least "
                f"{fewest_rows}. Collect more{advice}."
            )
        if not (collinear := redundant(grams[arm])):
            continue
        for variable in (variable for variable in [*model.exog, *model.endog] if variable.levels):
            counts = grams[arm].diagonal()[[*map(model.terms.index, variable.terms)]]
            by_level = [sizes[arm] - counts.sum()] * variable.has_base + counts.tolist()
            if absent := [level for level, n in zip(variable.levels or (), by_level, strict=True) if n == 0]:
                raise AssumptionError(
                    f"Category {absent[0]!r} of {variable.name!r} is absent from arm {model.arms[arm]!r}, so "
                    "its effect there cannot be estimated. Merge it with another category, or drop its rows."
                )
        raise AssumptionError(
            f"The covariate {model.terms[collinear[0]]!r} is constant{place} or a combination of the others "
            "(collinear), so the model is not identified. Remove it."
        )
