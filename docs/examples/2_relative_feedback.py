"""
Relative feedback
=================

Asking how an item compared with expectations works under any tastes.
"""

import numpy as np
from scipy import stats

import selbias as sb

run = sb.simulate.marketplace(np.linspace(1, 0, 12), 10_000, preferences=stats.expon(), seed=0)
result = sb.RelativeFeedbackEstimator().fit(run.log)
print(result.to_frame().assign(truth=run.truth).round(2))
result.plot()
