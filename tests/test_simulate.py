import numpy as np
import pytest
from conftest import market

import selbias as sb
from selbias.simulate import Bernoulli


@pytest.mark.parametrize("server", sb.simulate.SERVERS)
def test_the_log_and_the_slates_tell_one_story(server):
    run = market(
        server=server,
        shown=6,
        outside=1.5,
        arrivals=[0] * 9 + [1000],
        highlight=2,
        preferences=sb.simulate.Normal(),
    )
    picks = run.slates[run.slates["chosen"]]
    np.testing.assert_array_equal(
        picks[["event", "item", "rating", "position", "score"]],
        run.log[["time", "item", "rating", "rank", "score"]],
    )
    assert len(picks) < 3000 and (run.slates.groupby("event").size() == 6).all()
    assert run.slates.query("item == 9")["event"].min() == 1000
    assert (np.diff(run.regret) >= 0).all()


def test_an_oracle_has_no_regret_and_ranks_follow_the_law():
    run = market(items=3, visits=100_000, server="oracle", preferences=Bernoulli(0.1))
    assert run.regret[-1] < 1e-9
    assert run.log["rank"].value_counts(normalize=True).sort_index().tolist() == pytest.approx(
        [0.829, 0.09, 0.081], abs=0.004
    )


def test_regret_is_that_of_the_authors_program():
    qualities = np.random.default_rng(0).random((100, 50))
    for server, expected in (("average", 142), ("relative", 67)):
        regrets = [
            sb.simulate.marketplace(quality, 5000, server=server, seed=seed).regret[-1]
            for seed, quality in enumerate(qualities)
        ]
        assert np.mean(regrets) == pytest.approx(expected, rel=0.12)


def _regret(scenario, policy, paths):
    return np.mean(
        [
            sb.simulate.bandit(scenario, 20_000, policy=policy, seed=seed).regret[[9_999, -1]]
            for seed in range(paths)
        ],
        axis=0,
    )


def test_keeping_the_exploration_rows_cuts_regret_to_a_third():
    assert 3 * _regret("two-arm", "iv-greedy", 40)[1] < _regret("two-arm", "iv-greedy-published", 40)[1]


def test_ols_regret_doubles_on_safe_risky_and_iv_greedys_does_not():
    ols, iv = (_regret("safe-risky", policy, 40) for policy in ("ols-greedy", "iv-greedy"))
    assert ols[1] / ols[0] == pytest.approx(2, abs=0.05) and iv[1] / iv[0] < 1.4


def test_theory():
    assert sb.theory.gap_threshold(100, 0.02) == pytest.approx(0.869, abs=5e-4)
    assert sb.theory.regret_bound(100, 2, 0.5, gap=0.5) == pytest.approx(512 * np.log(400) + 17)
    sample = sb.simulate.SCENARIOS["safe-risky"].draw(np.random.default_rng(0), 500_000)
    points = sb.theory.fixed_points(sample["v"], sample["noise"], alpha=1, safe=3)
    assert points["estimate"].tolist() == pytest.approx([0.83, 1.51, 3.12], abs=0.03)
    assert points["stable"].tolist() == [True, False, True]
    assert 1 + points["ols_bias"][0] == pytest.approx(3.59, abs=0.02)
