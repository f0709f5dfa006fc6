"""
From a warehouse's three tables
===============================

Impressions, clicks and ratings usually live apart. Join them onto the impressions, so that a row is an item
shown in one visit, whether or not anything came of it.
"""

import pandas as pd

import selbias as sb

run = sb.simulate.impressions(40, 40_000, shuffled=0.05, seed=0)
names = {"event": "request_id", "user": "user_id", "item": "sku", "position": "slot"}
whole = run.log.rename(columns=names)
impressions = whole[["request_id", "user_id", "sku", "slot", "score", "shuffled"]]
clicks = whole.loc[whole["chosen"], ["request_id", "sku"]]
clicks = pd.concat([clicks, clicks.sample(frac=0.03, random_state=0)])  # some people click twice
ratings = whole.dropna(subset="rating")[["request_id", "sku", "rating"]]

# %%
# Left joins keep what nobody clicked. A click that is missing after the join means false, and must be filled
# in. A rating that is missing stays missing. The double clicks repeat rows, which selbias drops and counts.
# If your ratings name only a user and an item, attach each to that user's last click on the item before it,
# as ``pandas.merge_asof`` does.
log = impressions.merge(clicks.assign(clicked=1), how="left").merge(ratings, how="left")
log["clicked"] = log["clicked"].fillna(0)

# %%
# The clicks, with position taken out.
result = sb.analyze(log, estimator="position")
print(result.examination.assign(truth=run.examination).round(3))
print(result.summary())
result.plot()

# %%
# To train a ranker, weight each click by how seldom its position is looked at.
print(log.assign(weight=result.weights(log)).query("clicked == 1").head())

# %%
# The ratings. People rate what they chose to click, and the finding says that this is not corrected.
print(sb.analyze(log).summary().finding[0])
