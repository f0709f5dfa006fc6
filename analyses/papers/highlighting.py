"""Showing items with few ratings at the top pays without the score floor. With it, exploring is free."""

import numpy as np
from matplotlib import pyplot as plt

import selbias as sb
from analyses.output import save_figure

qualities = np.random.default_rng(0).random((100, 50))
figure, axes = plt.subplots(1, 2, figsize=(9, 3.8), layout="constrained")
for floor, ax in zip((True, False), axes, strict=True):
    paths = {
        f"until {count} ratings" if count else "no highlighting": [
            sb.simulate.marketplace(
                quality, 10_000, server="relative", floor=floor, highlight=count, seed=seed
            )
            for seed, quality in enumerate(qualities)
        ]
        for count in (0, 3, 10)
    }
    sb.report.regret(paths, ax=ax).set(
        xlabel="visit", title=f"Unbiased averages, score floor {'on' if floor else 'off'}"
    )
save_figure("highlighting", figure)
