"""Ratings of assigned items fix the level that all qualities share, whatever the family of tastes."""

from dataclasses import replace

import numpy as np

from selbias.checks import note, two_sided
from selbias.intervals import trials_for
from selbias.logs.assigned import Assigned
from selbias.results import ChoiceResult
from selbias.results.shared_errors import SharedErrors

_FEWEST = 20


def at_assigned_level(result: ChoiceResult, assigned: Assigned, scale: tuple[float, float]) -> ChoiceResult:
    """quality + mean(assigned rating − its item's quality). Errors that all items share cancel in that."""
    item = assigned.item.positions_in(result.items)
    rating, cluster, item = (own[item >= 0] for own in (assigned.rating, assigned.cluster, item))
    if (clusters := len(np.unique(cluster))) < _FEWEST:
        message = (
            f"The assigned ratings of {clusters} users or visits are too few to fix the level, and are "
            "not used."
        )
        return replace(result, findings=(*result.findings, note("common level", "warn", message, len(item))))
    gaps, shares = rating - result.estimates[item], np.bincount(item, minlength=len(result.items)) / len(item)
    noise = (np.bincount(cluster, gaps - gaps.mean()) ** 2).sum() / len(item) ** 2 * clusters / (clusters - 1)

    shared, variances = result._shared, result.errors**2
    through = shared.loadings @ shared.core
    with_mean = through @ (shares @ shared.loadings) + shares * (
        variances - (through * shared.loadings).sum(axis=1)
    )
    of_mean = shares @ with_mean
    parts = (of_mean + noise) / 2 - with_mean
    variances, dof = (variances + 2 * parts).clip(noise), np.minimum(result.dof, clusters - 1)
    estimates, z = (result.estimates + gaps.mean()).clip(*scale), gaps.mean() / np.sqrt(of_mean + noise)
    message = (
        f"{len(item):,} assigned ratings fix the level. They move it by {gaps.mean():+.2g} from the model's."
    )
    return replace(
        result,
        estimates=estimates,
        errors=np.sqrt(variances),
        shared=shared + SharedErrors.additive(parts),
        dof=dof,
        trials=trials_for(estimates, variances, dof, scale) if len(result.trials) else result.trials,
        bias_errors=np.sqrt((result.bias_errors**2 - of_mean).clip(0) + noise),
        family_doubt=0.0,
        assumes="The level rests on the assigned ratings; the differences, on the model of tastes.",
        findings=(
            *result.findings,
            note("common level", "info", message, z)._replace(pvalue=two_sided(z)),
        ),
    )
