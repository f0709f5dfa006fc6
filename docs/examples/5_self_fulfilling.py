"""
A self-fulfilling bandit and its cure
=====================================

Greedy least squares confirms its own mistake. IV-Greedy does not.
"""

import selbias as sb

runs = {
    policy: [sb.simulate.bandit("safe-risky", 10_000, policy=policy, seed=seed) for seed in range(20)]
    for policy in ("ols-greedy", "iv-greedy")
}
print(
    {policy: round(float(paths[0].beliefs.iloc[-1]["risky", "v"]), 2) for policy, paths in runs.items()},
    "truth: 1",
)
sb.report.regret(runs)
