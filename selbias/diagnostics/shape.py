"""How close studentised estimates are to N(0, 1)."""

import numpy as np

_FEWEST = 20


def describe(z: np.ndarray, independent: np.ndarray | None = None) -> dict[str, float]:
    """Moments of `z`, and p-values from its `independent` part: two tests of shape, and one against
    N(0, 1).
    """
    from scipy import stats
    from statsmodels.stats.stattools import jarque_bera

    z = z[np.isfinite(z)]
    tested = z if independent is None else independent[np.isfinite(independent)]
    names = ["mean", "sd", "skewness", "excess_kurtosis", "jarque_bera_p", "shapiro_p", "standard_normal_p"]
    if len(tested) < _FEWEST or np.ptp(tested) < 1e-9:
        return dict.fromkeys(names, np.nan)
    _, _, skewness, kurtosis = jarque_bera(z)
    tests = (
        jarque_bera(tested)[1],
        stats.shapiro(tested[:5000]).pvalue,
        stats.ks_1samp(tested, stats.norm.cdf, method="asymp").pvalue,
    )
    return dict(
        zip(names, map(float, [z.mean(), z.std(ddof=1), skewness, kurtosis - 3, *tests]), strict=True)
    )


def studentise(errors: np.ndarray, standard_errors: np.ndarray) -> np.ndarray:
    return np.divide(errors, standard_errors, out=np.full(len(errors), np.nan), where=standard_errors > 0)
