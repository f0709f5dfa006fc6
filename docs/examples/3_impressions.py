"""
An impression log
=================

Five of twenty items are shown, position matters, and many visits end with no choice.
"""

import numpy as np

import selbias as sb

service = {"shown": 5, "slate": "random", "score_noise": 0.5, "outside": 2, "position_effect": 0.3}
run = sb.simulate.marketplace(
    np.linspace(1, 0, 20), 30_000, preferences=sb.simulate.Normal(), **service, seed=0
)
result = sb.ChoiceDebiaser().fit(run.slates)
print(result.summary())
print(result.differences().assign(truth=run.truth - run.truth.mean()).head().round(2))
result.plot()
