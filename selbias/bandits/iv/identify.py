"""What an arm's own rows cannot tell. That costs its coefficients, and leaves the other arms' alone."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np

from selbias.bandits.iv.design import Design, Model
from selbias.bandits.iv.sums import Sums, cross_products
from selbias.bandits.result import BanditResult
from selbias.checks import Check, note
from selbias.errors import AssumptionError, listing
from selbias.linalg import independent, whitening
from selbias.logs.bandit import BanditLog

# An arm with fewer rows than this for each term may be too small for its instruments to show.
_ROWS_PER_TERM = 20


def usable_sums(
    log: BanditLog, model: Model, design: Design, cov_type: str, engine: str, own_instruments: bool = False
) -> Sums:
    """Without the rows of an arm that has too few to show any noise beyond its fit."""
    sums = cross_products(log, model, design, cov_type, engine)
    sizes, grams = sums.by_arm(sums.sizes)[model.free], sums.by_arm(sums.grams)[model.free]
    is_used = _independent(grams, design.regressors)
    needed = 2 + np.maximum(
        is_used.sum(axis=1), _independent(grams, np.arange(design.given * own_instruments)).sum(axis=1)
    )
    if (is_thin := sizes < needed).all():
        place = model.place(model.free[most := sizes.argmax()])
        raise AssumptionError(
            f"There are too few rows{place} to estimate: {sizes[most]}, and this model needs at least "
            f"{max(needed[most], len(model.terms) + 2)}. Collect more."
        )
    both = np.append(design.regressors, design.shared).astype(np.intp)
    has_use = _independent(grams[~is_thin].sum(axis=0), both)
    has_use[: len(model.terms)] &= is_used[~is_thin].any(axis=0)
    if not has_use.all():
        term, arms = int(has_use.argmin()), model.free[~is_thin]
        place = (model.place(arms[0]) if len(arms) == 1 else " in every arm") * (term < len(model.terms))
        raise AssumptionError(
            f"The covariate {[*model.terms, *model.shared_terms][term]!r} is constant{place} or a "
            "combination of the others (collinear), so the model is not identified. Remove it."
        )
    if not (is_thin & (sizes > 0)).any():
        return sums
    thin = np.isin(np.arange(len(model.arms)), model.free[is_thin])
    return cross_products(log.without(thin), model, design, cov_type, engine)


def _independent(grams: np.ndarray, columns: np.ndarray) -> np.ndarray:
    return independent(whitening(grams[..., columns[:, None], columns]))


def sparing_small_arms(
    log: BanditLog, model: Model, fit: Callable[[BanditLog], BanditResult], most_rows: float
) -> BanditResult:
    """If instruments cannot identify the model, try without its smallest arms, up to `most_rows` in all."""
    sizes, small = log.arm_sizes, np.zeros(len(log.arms), bool)
    small[model.free] = sizes[model.free] < min(_ROWS_PER_TERM * len(model.terms), sizes.max() / 20)
    if not small.any() or sizes[small].sum() > most_rows or small[model.free].all():
        return fit(log)
    with suppress(AssumptionError):
        result = fit(log)
        if all(check.status != "fail" for check in result.findings):
            return result
    return fit(log.without(small))


def check_identified(sums: Sums, is_open: np.ndarray) -> list[Check]:
    model = sums.model
    if not is_open.any():
        return []
    causes, sizes = [], sums.by_arm(sums.sizes)
    if empty := [model.arms[arm] for arm in model.free if not sizes[arm]]:
        causes.append(f"Arm {listing(empty, 3)} has too few rows.")
    if absent := _absent(sums):
        causes.append(absent)
    if not causes:
        drift = " If arms ran at different times, time=None assumes no drift." * bool(sums.design.drift)
        causes.append(f"Within their arms, their terms are constant or repeat others.{drift}")
    names = listing(map(model.coefficient_name, np.flatnonzero(is_open).tolist()), 6)
    message = f"The log does not identify {names}, so they have no estimate. {' '.join(causes)}"
    return [note("unidentified coefficients", "fail" if is_open.all() else "warn", message, is_open.sum())]


def _absent(sums: Sums) -> str:
    """The first category that some arm never met."""
    model, sizes = sums.model, sums.by_arm(sums.sizes)
    squares = sums.by_arm(sums.grams)[:, sums.design.regressors, sums.design.regressors]
    for variable in (variable for variable in [*model.exog, *model.endog] if variable.levels):
        for arm in model.free[sizes[model.free] > 0]:
            counts = squares[arm, [*map(model.terms.index, variable.terms)]]
            by_level = [sizes[arm] - counts.sum()] * variable.has_base + counts.tolist()
            if 0 in by_level:
                level = (variable.levels or ())[by_level.index(0)]
                return f"Category {level!r} of {variable.name!r} is absent from arm {model.arms[arm]!r}."
    return ""
