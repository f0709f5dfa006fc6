"""Greedy OLS is right with exogenous noise. With endogenous noise, random arms remove only part of
its bias.
"""

from dataclasses import replace

import numpy as np
import seaborn as sns
from matplotlib import pyplot as plt

import selbias as sb
from analyses.output import save_figure

endogenous = sb.simulate.SCENARIOS["safe-risky"]


def unrelated_noise(random: np.random.Generator, n: int) -> dict[str, np.ndarray]:
    drawn = endogenous.draw(random, n)
    return drawn | {"noise": random.permutation(drawn["noise"])}


PLAYS = {
    "exogenous, greedy OLS": (replace(endogenous, draw=unrelated_noise), "ols-greedy", 0),
    "endogenous, greedy OLS": (endogenous, "ols-greedy", 0),
    "endogenous, random arms, OLS": (endogenous, "ols-greedy", 1),
    "endogenous, random arms, 2SLS": (endogenous, "2sls-greedy", 1),
}
figure, axes = plt.subplots(1, 4, figsize=(12, 3.6), sharey=True, layout="constrained")
steps = np.unique(np.geomspace(200, 20_000, 200).astype(int)) - 1
for (title, (scenario, policy, epsilon)), ax in zip(PLAYS.items(), axes, strict=True):
    for seed in range(30):
        run = sb.simulate.bandit(scenario, 20_000, policy=policy, explore=200, epsilon=epsilon, seed=seed)
        sns.lineplot(
            x=steps + 1,
            y=run.beliefs["risky", "v"].to_numpy()[steps],
            color="C0",
            linewidth=0.7,
            alpha=0.6,
            ax=ax,
        )
    ax.axhline(1, color="black", linestyle="--", linewidth=1)
    ax.set(xscale="log", xlabel="decision", ylabel="estimate of α (dashed: the truth)", ylim=(0, 4.2))
    ax.set_title(title, fontsize=11)
save_figure("three-kinds-of-play", figure)
