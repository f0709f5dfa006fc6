"""
Debias a marketplace
====================

The rank of each choice shows how much of its rating is the user's own taste.
"""

import numpy as np

import selbias as sb

run = sb.simulate.marketplace(np.linspace(1, 0, 20), 10_000, seed=0)
result = sb.BernoulliDebiaser().fit(run.log)
print(result.summary())
result.plot()
sb.report.chosen_ranks(result)
