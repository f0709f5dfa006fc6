"""
A log in Open Bandit's layout
=============================

Open Bandit (Saito and others, 2021) has a row for each item shown, with its click and its propensity. selbias
finds those columns by their names. This log is simulated in the same layout, with clicks that rise over the
week while Thompson sampling settles on its favourites.
"""

import numpy as np
import pandas as pd

import selbias as sb

run = sb.simulate.experiment(np.linspace(0.004, 0.012, 12), 400_000, days=7, drift=0.4, seed=0)
random = np.random.default_rng(0)
log = pd.DataFrame(
    {
        "timestamp": pd.Timestamp("2019-11-24")
        + pd.to_timedelta(run.log["time"] + random.random(400_000), "D"),
        "item_id": run.log["arm"],
        "position": random.integers(1, 4, 400_000),
        "click": run.log["reward"],
        "propensity_score": run.log["propensity"],
        "user_feature_0": random.choice(["a", "b", "c"], 400_000),
    }
)
result = sb.analyze(log)
print(result.summary())
result.plot()

# %%
# What would showing the items at random have earned? The truth is 0.008.
uniform = dict.fromkeys(range(12), 1 / 12)
print(sb.policy_value(log, uniform, exog=["position", "user_feature_0"], categorical=["position"]).summary())
