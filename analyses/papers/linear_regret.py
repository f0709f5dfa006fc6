"""Inside the gap condition, exploring harder does not help: only debiasing bends the regret."""

from matplotlib import pyplot as plt

import selbias as sb
from analyses.output import save_figure

tastes = sb.simulate.Bernoulli(0.5)
paths = {
    server: [
        sb.simulate.marketplace([0.2, 0], 20_000, preferences=tastes, server=server, seed=seed)
        for seed in range(100)
    ]
    for server in ("average", "ucb", "thompson", "relative")
}
figure, ax = plt.subplots(figsize=(6.4, 4), layout="constrained")
sb.report.regret(paths, ax=ax).set(
    xlabel="visit", title=f"Two items 0.2 apart; the gap threshold is {sb.theory.gap_threshold(2, 0.5):.2f}"
)
save_figure("linear-regret", figure)
