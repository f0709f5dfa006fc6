"""
A textbook IV result
====================

Card's return to schooling, 0.1315, as a log with one arm.
"""

from linearmodels.datasets import card

import selbias as sb

controls = ["exper", "expersq", "black", "smsa", "south", "smsa66", *(f"reg66{i}" for i in range(2, 10))]
result = sb.Joint2SLS(reward="lwage", exog=controls, endog=["educ"], instruments=["nearc4"]).fit(
    card.load().assign(arm="all")
)
print(result.summary())
result.plot()
