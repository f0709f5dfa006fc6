"""Bias, spread and coverage over replications, each with its Monte Carlo error (Morris, White and
Crowther, 2019).
"""

import numpy as np


def measure(errors: np.ndarray, standard_errors: np.ndarray, covered: np.ndarray) -> dict[str, float]:
    """Arrays are replication by parameter, with NaN where there is no estimate.

    Estimates from one replication are dependent, so each measure is first averaged within it.
    """
    present = ~np.isnan(errors)
    counts, rows = present.sum(axis=0), present.any(axis=1)

    def mean(values: np.ndarray) -> tuple[float, float, np.ndarray]:
        each = np.where(present, values, 0)[rows].sum(axis=1) / present[rows].sum(axis=1)
        with np.errstate(invalid="ignore"):
            return (
                (each.mean(), each.std(ddof=1) / np.sqrt(len(each)), each)
                if len(each) > 1
                else (np.nan, np.nan, each)
            )

    centred = errors - np.where(present, errors, 0).sum(axis=0) / np.maximum(counts, 1)
    bias, square, coverage, reported = mean(errors), mean(errors**2), mean(covered), mean(standard_errors)
    variances = centred**2 * counts / np.maximum(counts - 1, 1)
    own_spreads = np.sqrt(np.where(present, variances, 0).sum(axis=0) / np.maximum(counts, 1))
    with np.errstate(divide="ignore", invalid="ignore"):
        # The spread is the mean of the parameters' own; its error follows by the delta method.
        spread = mean(np.nan_to_num(own_spreads / 2 + variances / (2 * own_spreads)))
        ratio = np.divide(reported[0], spread[0])
        ratio_error = (
            np.std(reported[2] - ratio * spread[2]) / spread[0] / np.sqrt(rows.sum())
            if rows.sum() > 1
            else np.nan
        )
        return {
            "replications": int(rows.sum()),
            "bias": bias[0],
            "bias_mcse": bias[1],
            "rmse": np.sqrt(square[0]),
            "rmse_mcse": np.divide(square[1], 2 * np.sqrt(square[0])),
            "spread": spread[0],
            "spread_mcse": spread[1],
            "se_over_spread": ratio,
            "se_over_spread_mcse": ratio_error,
            "coverage": coverage[0],
            "coverage_mcse": coverage[1],
        }


def convergence_rate(sizes: np.ndarray, rmse: np.ndarray, rmse_errors: np.ndarray) -> tuple[float, float]:
    """The slope of log RMSE on log T, which is −0.5 for 1/√T, and its Monte Carlo error."""
    x = np.log(sizes) - np.log(sizes).mean()
    weights = x / (x @ x)
    return float(weights @ np.log(rmse)), float(np.linalg.norm(weights * rmse_errors / rmse))
