"""Two items, p = 0.5: inside the gap condition the scores merge and the worse item is picked too often."""

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib import pyplot as plt

import selbias as sb
from analyses.output import save_figure, write_table

figure, axes = plt.subplots(2, 2, figsize=(9, 6), sharex=True, sharey="row", layout="constrained")
rows = []
for gap, (top, bottom) in zip((0.5, 0.2), axes.T, strict=True):
    logs = [
        sb.simulate.marketplace([gap, 0], 2000, preferences=sb.simulate.Bernoulli(0.5), seed=seed).log
        for seed in range(200)
    ]
    items, ratings = (np.array([log[column] for log in logs]) for column in ("item", "rating"))
    picks = {"better item": items == 0, "worse item": items == 1}
    scores = pd.DataFrame(
        {
            name: ((ratings * picked).cumsum(axis=1) / picked.cumsum(axis=1).clip(1)).mean(axis=0)
            for name, picked in picks.items()
        }
    )
    shares = (
        pd.DataFrame({name: picked.mean(axis=0) for name, picked in picks.items()}).ewm(alpha=0.02).mean()
    )
    sns.lineplot(scores, dashes=False, ax=top)
    sns.lineplot(shares, dashes=False, legend=False, ax=bottom)
    bottom.axhline(0.25, color="0.4", linestyle="--", label="the worse item's optimal share")
    side = "inside" if gap < sb.theory.gap_threshold(2, 0.5) else "outside"
    top.set(title=f"Δ = {gap}, {side} the gap condition", ylabel="average rating", ylim=(0.6, 1.3))
    bottom.set(xlabel="visit", ylabel="share of picks", ylim=(0, 1))
    bottom.legend()
    rows.append([gap, "{:.2f} and {:.2f}; {:.0%}".format(*scores.iloc[-1], shares.iloc[-1, 1])])
save_figure("gap-effect", figure)
write_table("gap-effect", ["Δ", "Final scores; the worse item's share"], rows)
