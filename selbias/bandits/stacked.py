"""The linearmodels engine: all arms stacked into one ``IV2SLS``, which is given only clean arrays."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from selbias.bandits.equations import Equations, LeastSquares
from selbias.bandits.inference import Sums
from selbias.bandits.result import BanditResult
from selbias.logs.batch import Batch
from selbias.logs.grades import onto


def refit(
    result: BanditResult, sums: Sums, equations: Equations, batch: Batch, cov_type: str
) -> BanditResult:
    """Estimates and standard errors from linearmodels, on scaled columns since its rank checks need them."""
    scaled = LeastSquares(equations, sums.weighted_grams).estimate()
    u, batch = _rows(sums, equations, batch)
    fitted = _fit(
        u[-1],
        _stack(u, batch, equations, scaled.maps),
        _stack(u, batch, equations, equations.instruments),
        batch,
        cov_type,
    )
    count, size, _ = scaled.sensitivity.shape
    params = (scaled.sensitivity @ fitted.params.to_numpy().reshape(count, size, 1)).ravel()
    params[:: len(sums.design.regressors)] += sums.design.offsets[sums.model.free]
    blocks = fitted.cov.to_numpy().reshape(count, size, count, size)[np.arange(count), :, np.arange(count)]
    variances = ((scaled.sensitivity @ blocks) * scaled.sensitivity).sum(axis=2)
    params = onto(result.scale, params)
    # linearmodels knows nothing of the floor under a thin coefficient's error.
    errors = np.sqrt(variances.ravel().clip(0))
    errors = np.where(result.errors > (1 + 1e-6) * errors, result.errors, errors)
    # A baseline that is the estimate itself keeps a bias of exactly zero.
    baseline = params if result.baseline is result.estimates else result.baseline
    return replace(result, estimates=params, baseline=baseline, errors=errors)


def in_own_units(sums: Sums, equations: Equations, batch: Batch, cov_type: str) -> Any:
    model, design = sums.model, sums.design
    u, batch = _rows(sums, equations, batch)
    arm = batch.group % len(model.arms)
    covariates = u[design.regressors].T + design.centres
    regressors = pd.DataFrame(
        np.hstack([covariates * (arm == free)[:, None] for free in model.free]),
        columns=[f"{model.arms[free]}:{term}" for free in model.free for term in model.terms],
    )
    reward = pd.Series(batch.columns[-1] - np.nan_to_num(model.known)[arm], name="reward")
    return _fit(reward, regressors, _stack(u, batch, equations, equations.instruments), batch, cov_type)


def _rows(sums: Sums, equations: Equations, batch: Batch) -> tuple[np.ndarray, Batch]:
    if equations.groups.size < equations.all_groups:
        batch = batch[np.isin(batch.group, equations.groups)]
    raw = np.array(batch.columns, dtype=float)
    return sums.design.expand(raw, batch.group % len(sums.model.arms)), batch


def _stack(u: np.ndarray, batch: Batch, equations: Equations, maps: np.ndarray) -> np.ndarray:
    stacked = np.zeros((u.shape[1], len(maps), maps.shape[-1]))
    for (equation, slot), group in np.ndenumerate(equations.groups):
        rows = np.flatnonzero(batch.group == group)
        stacked[rows, equation] = u[:, rows].T @ maps[equation, slot]
    used = maps.any(axis=(1, 2)).ravel()
    return stacked.reshape(len(stacked), -1)[:, used]


def _fit(reward: Any, regressors: Any, instruments: np.ndarray, batch: Batch, cov_type: str) -> Any:
    from linearmodels.iv import IV2SLS

    model = IV2SLS(reward, None, regressors, instruments, weights=batch.weight)
    return (
        model.fit(cov_type=cov_type)
        if batch.cluster is None
        else model.fit(cov_type="clustered", clusters=batch.cluster)
    )
