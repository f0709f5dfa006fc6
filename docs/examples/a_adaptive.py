"""
An adaptive experiment
======================

Thompson sampling drops an arm that starts badly, so its bad luck is never averaged away. The sample mean is
then biased and not normal, even between equal arms. Weights of 1 / propensity remove the bias and restore the
normal shape. The studentised estimate keeps a small positive mean, since an unlucky arm gets the
larger error.
"""

import selbias as sb


def draw(seed):
    return sb.simulate.experiment([0, 0, 0], 2000, rewards="normal", days=40, floor=0.15, seed=seed)


estimators = {"sample mean": sb.ArmOLS(time=None), "weighted": sb.ArmIPW(time=None)}
study = sb.monte_carlo(draw, estimators, replications=1000, seed=0, n_jobs=1)
print(study.summary())
study.plot()
