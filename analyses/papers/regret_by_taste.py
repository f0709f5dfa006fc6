"""Fifty items: regret of naive and of unbiased averages, under like-or-not and normal tastes."""

import numpy as np
from matplotlib import pyplot as plt

import selbias as sb
from analyses.output import save_figure, write_table

TASTES = {"Bernoulli": sb.simulate.Bernoulli(np.log(50) / 100), "Normal": sb.simulate.Normal()}
SERVERS = {"naive": "average", "unbiased": "relative"}
EXPECTED = iter(["92 and 142", "55 and 67", "–", "–"])

figure, axes = plt.subplots(1, 2, figsize=(9, 3.8), sharey=True, layout="constrained")
rows = []
for (name, tastes), ax in zip(TASTES.items(), axes, strict=True):
    qualities = np.random.default_rng(0).random((100, 50))
    paths = {
        label: np.array(
            [
                sb.simulate.marketplace(quality, 5000, preferences=tastes, server=server, seed=seed).regret
                for seed, quality in enumerate(qualities)
            ]
        )
        for label, server in SERVERS.items()
    }
    sb.report.regret(paths, ax=ax).set(title=f"{name} tastes", xlabel="visit")
    for label, regret in paths.items():
        ours = " and ".join(
            f"{regret[:, t].mean():.0f} ± {regret[:, t].std() / 10:.0f}" for t in (2499, 4999)
        )
        rows.append([name, label, ours, next(EXPECTED)])
save_figure("regret-by-taste", figure)
write_table(
    "regret-by-taste", ["Tastes", "Averages", "Regret at 2,500 and 5,000", "The authors' program"], rows
)
