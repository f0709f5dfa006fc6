"""
A normality study
=================

First against a known truth, then by the bootstrap on a single log.
"""

import numpy as np

import selbias as sb


def draw(seed):
    return sb.simulate.marketplace(np.linspace(1, 0, 10), 3000, seed=seed)


estimators = {"naive": sb.NaiveMean(), "debiased": sb.BernoulliDebiaser()}
study = sb.monte_carlo(draw, estimators, replications=200, seed=0, n_jobs=1)
print(study.summary())
study.plot()
print(sb.normality(sb.BernoulliDebiaser(), draw(0).log, seed=0).summary())
