import numpy as np
import pandas as pd
import pytest
from conftest import COLUMNS, bandit, impressions, market

import selbias as sb


def test_a_study_counts_every_fit_and_ignores_the_number_of_workers():
    def draw(seed):
        return sb.simulate.bandit("balanced", 1000, policy="ols-greedy", seed=seed)

    estimators = {
        "joint": sb.Joint2SLS(**COLUMNS, engine="stream"),
        "refuses": sb.ArmSpecific2SLS(**COLUMNS, engine="stream"),
        "breaks": lambda run: 1 / 0,
    }
    study, parallel = (
        sb.monte_carlo(draw, estimators, replications=25, seed=3, n_jobs=jobs) for jobs in (1, 2)
    )
    pd.testing.assert_frame_equal(study.estimates, parallel.estimates)
    assert (
        study.overall[["replications", "refused", "failed"]].to_numpy().tolist() == (25 * np.eye(3)).tolist()
    )
    joint = study.estimates.query("estimator == 'joint'")
    np.testing.assert_allclose(study.rerun(7, "joint").params, joint.query("replication == 7")["estimate"])
    assert study.overall.loc["joint", "rmse"] == pytest.approx(
        np.sqrt(((joint["estimate"] - joint["truth"]) ** 2).mean())
    )


def test_a_consistent_estimator_converges_as_root_t_and_a_biased_one_does_not():
    estimators = {"naive": sb.NaiveMean(), "debiased": sb.BernoulliDebiaser()}
    study = sb.monte_carlo(
        lambda seed, size: market(seed, visits=size),
        estimators,
        replications=60,
        sizes=[2000, 32_000],
        seed=0,
        n_jobs=1,
    )
    assert study.convergence["rate"].tolist() == pytest.approx([0, -0.5], abs=0.06)


def test_the_bootstrap_tells_normal_from_skewed_from_thin():
    random = np.random.default_rng(0)
    ratings = np.concatenate([random.normal(size=500), random.lognormal(0, 1.5, 60), random.normal(size=5)])
    log = pd.DataFrame({"item": np.repeat(["a", "b", "c"], [500, 60, 5]), "rating": ratings})
    found = sb.normality(sb.NaiveMean(), log, seed=0)
    assert found.table["verdict"].tolist() == ["normal", "not normal", "too few ratings"]
    assert "adaptive collection" in found.summary()
    assert len(found.plot().collections) == 3


@pytest.mark.parametrize(
    ("estimator", "draw", "unit"),
    [
        (
            sb.Joint2SLS(**COLUMNS, cluster="shop"),
            lambda: bandit().log.assign(shop=np.arange(3000) % 200),
            "shop",
        ),
        (sb.ChoiceDebiaser(), lambda: impressions(visits=1500, users=400).slates, "user"),
        (sb.BernoulliDebiaser(), lambda: market(visits=1000).slates, "event"),
    ],
)
def test_the_bootstrap_resamples_whole_groups(estimator, draw, unit):
    found = sb.normality(estimator, draw(), replications=60, seed=0)
    assert (found.unit, found.failed) == (unit, 0)
    assert 0.5 < found.table["sd"].median() < 1.3
