"""Regret and bias by policy. On `two-arm` OLS is wrong but chooses well; on `safe-risky` its bias costs."""

import numpy as np
import pandas as pd
import seaborn as sns
from joblib import Parallel, delayed
from matplotlib import pyplot as plt

import selbias as sb
from analyses.output import save_figure, write_table

POLICIES = {
    "two-arm": ["ols-greedy", "iv-greedy", "iv-greedy-published", "2sls-greedy", "control-function"],
    "safe-risky": ["ols-greedy", "iv-greedy"],
}


def play(scenario: str, policy: str, seed: int) -> tuple[np.ndarray, pd.Series]:
    run = sb.simulate.bandit(scenario, 20_000, policy=policy, seed=seed)
    # The agents of `safe-risky` act on the slope alone.
    return run.regret, (run.beliefs.iloc[-1] - run.truth).iloc[int(scenario == "safe-risky") :]


figure, axes = plt.subplots(2, 2, figsize=(10, 7), layout="constrained")
rows = []
for (scenario, policies), (left, right) in zip(POLICIES.items(), axes, strict=True):
    regrets, errors = {}, {}
    for policy in policies:
        paths, misses = zip(
            *Parallel(-1)(delayed(play)(scenario, policy, seed) for seed in range(200)), strict=True
        )
        regrets[policy], errors[policy] = np.array(paths), pd.DataFrame(misses)
        errors[policy].columns = [f"{arm}: {term}" for arm, term in misses[0].index]
        means = [
            f"{regrets[policy][:, t].mean():,.0f} ± {regrets[policy][:, t].std() / np.sqrt(200):,.0f}"
            for t in (9_999, 19_999)
        ]
        rmse = np.sqrt((errors[policy] ** 2).mean(axis=None))
        rows.append(
            [
                scenario,
                policy,
                *means,
                f"{regrets[policy][:, -1].max():,.0f}",
                f"{rmse:.2f}",
            ]
        )
    sb.report.regret(regrets, ax=left).set(title=scenario, xlabel="decision", yscale="log", ylim=(20, None))
    table = (
        pd.concat(errors, names=["policy"])
        .melt(var_name="coefficient", value_name="final estimate − truth", ignore_index=False)
        .reset_index()
    )
    palette = sns.color_palette("colorblind", len(policies))
    sns.boxplot(
        table,
        x="coefficient",
        y="final estimate − truth",
        hue="policy",
        palette=palette,
        showfliers=False,
        legend=False,
        ax=right,
    )
    right.axhline(0, color="0.4", linewidth=1)
save_figure("policies", figure)
write_table("policies", ["Scenario", "Policy", "Regret at 10,000", "At 20,000", "Worst", "RMSE"], rows)
