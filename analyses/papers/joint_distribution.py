"""The covariate and the noise of `safe-risky`: the slope that OLS sees depends on which rows it gets."""

import numpy as np
import seaborn as sns
from matplotlib import pyplot as plt

import selbias as sb
from analyses.output import save_figure

sample = sb.simulate.SCENARIOS["safe-risky"].draw(np.random.default_rng(0), 200_000)
v, noise = sample["v"], sample["noise"]
figure, ax = plt.subplots(figsize=(6.4, 4.2), layout="constrained")
sns.histplot(x=v, y=noise, bins=80, cmap="Greys", ax=ax)
for belief in sb.theory.fixed_points(v, noise, alpha=1, safe=3)["estimate"]:
    pulled, ends = belief * v > 3, np.array([3 / belief, 5])
    line = np.polyfit(v[pulled], noise[pulled], 1)
    sns.lineplot(
        x=ends,
        y=np.polyval(line, ends),
        linewidth=2.5,
        label=f"belief {belief:.2f}: slope {line[0]:+.2f}",
        ax=ax,
    )
ax.set(xlabel="covariate v", ylabel="noise ε", title="Each belief selects the rows that confirm it")
save_figure("joint-distribution", figure)
