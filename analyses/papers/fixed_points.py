"""`safe-risky` has three fixed points. Greedy and UCB paths settle on the two stable ones."""

import numpy as np
import seaborn as sns
from matplotlib import pyplot as plt

import selbias as sb
from analyses.output import save_figure, write_table

sample = sb.simulate.SCENARIOS["safe-risky"].draw(np.random.default_rng(0), 2_000_000)
world = sample["v"], sample["noise"], 1, 3
points = sb.theory.fixed_points(*world)

figure, (left, *others) = plt.subplots(1, 3, figsize=(11, 4), sharey=True, layout="constrained")
beliefs = np.linspace(0.65, 4, 300)
sns.lineplot(x=beliefs, y=sb.theory.limit_map(beliefs, *world), ax=left)
left.axline((0, 0), slope=1, color="0.6", linewidth=1)
kinds = points["stable"].map({True: "stable", False: "unstable"}).rename("fixed point")
sns.scatterplot(
    x=points["estimate"], y=points["estimate"], style=kinds, color="black", s=70, zorder=3, ax=left
)
left.set(
    xlabel="belief that is acted on",
    ylabel="estimate of α (the truth is 1)",
    ylim=(0, 4.2),
    title="Where OLS tends",
)

steps, high = np.unique(np.geomspace(5, 20_000, 300).astype(int)) - 1, {}
for policy, ax in zip(("ols-greedy", "ols-ucb"), others, strict=True):
    paths = np.array(
        [
            sb.simulate.bandit("safe-risky", 20_000, policy=policy, seed=seed)
            .beliefs["risky", "v"]
            .to_numpy()[steps]
            for seed in range(200)
        ]
    )
    high[policy] = np.mean(paths[:, -1] > points["estimate"].iloc[1])
    for path in paths[:100]:
        ax.plot(steps + 1, path, color=sns.color_palette()[int(path[-1] < 1.5)], linewidth=0.7, alpha=0.6)
    for point in points.itertuples():
        ax.axhline(point.estimate, color="black", linewidth=1, linestyle="-" if point.stable else ":")
    ax.set(xscale="log", xlabel="decision", title=f"{policy}: {high[policy]:.0%} end high")
save_figure("fixed-points", figure)
rows = [
    [
        "Fixed points",
        ", ".join(
            f"{estimate:.2f} ({kind})" for estimate, kind in zip(points["estimate"], kinds, strict=True)
        ),
    ],
    ["OLS on all rows", f"{1 + points['ols_bias'].iloc[0]:.2f}"],
    ["Greedy paths that end high", f"{high['ols-greedy']:.0%} of 200"],
]
write_table("fixed-points", ["Figure", "Value"], rows)
