"""
Stars, and who bothers to rate
==============================

Four in five buyers leave no rating, and the delighted leave one most often. Then the same in an impression
log, where people also rate only what they chose.
"""

import numpy as np

import selbias as sb

shop = sb.simulate.orders(20, 100_000, seed=0)
result = sb.ResponseDebiaser().fit(shop.log)
print(result.response_rates.round(2))
print(result.to_frame().assign(truth=shop.truth)[["naive", "estimate", "truth"]].head().round(2))
print(result.sensitivity().round(2))
result.plot()

# %%
service = {"preferences": sb.simulate.Normal(), "shown": 5, "slate": "random", "score_noise": 0.5}
stars = {"cuts": sb.simulate.STARS, "response": sb.simulate.DELIGHTED}
run = sb.simulate.marketplace(np.linspace(1, 0, 20), 60_000, **service, **stars, seed=0)
result = sb.ChoiceDebiaser().fit(run.slates)
print(
    result.to_frame()
    .assign(truth=run.truth)[["naive", "estimate", "lower", "upper", "truth"]]
    .head()
    .round(2)
)
