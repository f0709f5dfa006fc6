"""Whether one noise serves all arms, as joint 2SLS needs.

A policy that sees what a user gains from one arm, and logs none of it, picks that arm where it pays more
than its coefficients say. No instrument undoes that. Random rows are free of it, so they test it.
"""

import numpy as np

from selbias.bandits.iv.checks import MISFIT_THAT_MATTERS
from selbias.bandits.iv.strength import score_tail
from selbias.bandits.iv.two_stage import Fit
from selbias.checks import TOO_LITTLE, Check, has_power, judge, note
from selbias.linalg import quadratic, whitening

ONE_NOISE = (
    "It also assumes one noise for all arms: a policy that saw a user's unlogged gain from one arm would "
    "bias it."
)
_CHECK = "one noise for all arms"


def check_one_noise(fit: Fit) -> list[Check]:
    """The over-identification test, aimed at the random rows' mean residual and at their own coefficients."""
    sums, arms = fit.sums, len(fit.sums.model.arms)
    if arms == 1 or not sums.sizes[:arms].any():
        return []
    groups = arms + sums.model.free
    if len(sums.sizes) == arms or not (rows := sums.sizes[groups].sum()):
        return [
            note(_CHECK, "untested", "It takes rows with random arms, marked as randomized, to test this.")
        ]

    spare, covariates = fit.form.z[..., fit.form.size :], sums.design.covariates
    products = fit.system.directions(spare, len(sums.sizes))[groups] @ sums.grams[groups]
    aims = [np.hstack(products @ covariates @ whitening(covariates.T @ sums.grams[groups] @ covariates))]
    if sums.model.constant:
        aims.append(products[..., :1].sum(axis=0) / np.sqrt(rows))
    tests, powered = [], False
    for aim in aims:
        left, shares, _ = np.linalg.svd(aim, full_matrices=False)
        # Where the chosen rows say nothing, the random ones already have their way.
        if (basis := left[:, shares > 0.05]).size:
            aimed, dof = spare @ basis, basis.shape[1]
            moments = fit.moments(aimed)
            [statistic] = quadratic(moments, aimed.mT @ fit.scatter.covariances[:, 0] @ aimed)
            pvalue = float(score_tail(statistic, dof, sums.gauge.clusters))
            if np.isnan(pvalue):
                continue
            tests.append((pvalue, statistic, (moments**2).sum()))
            # Chosen rows that pay a tenth of a standard deviation more.
            powered |= has_power(0.1**2 * rows * shares[0] ** 2, dof)
    if not tests:
        return [note(_CHECK, "untested", TOO_LITTLE)]

    pvalue, statistic, explained = min(tests)
    return [
        judge(
            _CHECK,
            statistic,
            min(1, pvalue * len(tests)),
            explained / rows > MISFIT_THAT_MATTERS * fit.residual_squares[0] / sums.sizes.sum()
            and not fit.is_exact[0],
            "Arms pay the same whether they were chosen or assigned at random.",
            "Arms pay differently when they are chosen than when they are assigned at random. The policy saw "
            "a gain that the log does not hold, or rewards changed between the two kinds of rows. Use "
            "ArmSpecific2SLS with propensities, or on the randomized rows alone.",
            powered=powered,
        )
    ]
