"""
IV-Greedy online
================

A hidden mood moves both traffic and the reward. A random promotion moves only traffic.
"""

import numpy as np

import selbias as sb

random, slopes = np.random.default_rng(0), {"A": 2.0, "B": 0.5}
policy = sb.IVGreedy(["A", "B"], endog=["traffic"], instruments=["promo"], seed=0)
for promo, mood in random.normal(size=(5000, 2)):
    row = {"promo": promo, "traffic": promo + mood}
    arm, propensity, randomized = policy.decide(row)
    policy.update(row, arm, slopes[arm] * row["traffic"] + mood, randomized)
print(policy.result().summary())
policy.result().plot()
