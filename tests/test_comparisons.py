"""Covariances, and the differences that follow from them."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from conftest import COLUMNS, assert_same, bandit, impressions, market
from linearmodels import IV2SLS
from linearmodels.datasets import card
from scipy import stats
from test_contract import CASES

import selbias as sb

STORED = Path(__file__).parent / "stored"


def shops(policy):
    random = np.random.default_rng(3)
    log = bandit(policy=policy).log.assign(shop=random.integers(120, size=3000), town=["a", "b", "c"] * 1000)
    return log.assign(reward=log["reward"] + random.normal(size=120)[log["shop"]])


@pytest.mark.parametrize("engine", ["stream", "linearmodels"])
@pytest.mark.parametrize("errors", [{}, {"cov_type": "unadjusted"}, {"cluster": "shop"}])
@pytest.mark.parametrize("estimator", [sb.ArmOLS, sb.ArmSpecific2SLS, sb.Joint2SLS])
def test_compare_is_the_same_contrast_in_linearmodels(estimator, errors, engine):
    is_joint, is_ols = estimator is sb.Joint2SLS, estimator is sb.ArmOLS
    log = shops("ols-greedy" if is_joint else "random").assign(const=1.0)
    given = ["z", *(name for name in bandit().columns["instruments"] if name != "z")]
    columns = {"exog": ["x", "d"]} if is_ols else COLUMNS | {"instruments": given}
    result = estimator(**columns, **errors, engine=engine, strict=False).fit(log)

    def by_arm(names):
        return np.hstack([log[names].to_numpy() * (log[["arm"]] == arm).to_numpy() for arm in "AB"])

    x, outside = by_arm(["const", "x", "d"]), ["const", "x", *given]
    z = log[outside] if is_joint else x if is_ols else by_arm(outside)
    options = {"cov_type": "clustered", "clusters": log["shop"]} if "cluster" in errors else errors
    theirs = IV2SLS(log["reward"], None, x, z).fit(**options)
    np.testing.assert_allclose(result.cov, theirs.cov, rtol=1e-7, atol=1e-12)
    for ours, weights in (
        (result.compare("A", "B", at={"x": 2, "d": -1}), [1, 2, -1, -1, -2, 1]),
        (result.compare("A", "B"), np.kron([1, -1], log[["const", "x", "d"]].mean())),
        (result.compare(("A", "d"), ("B", "d")), [0, 0, 1, 0, 0, -1]),
    ):
        gap, error = weights @ theirs.params, np.sqrt(weights @ theirs.cov @ weights)
        assert ours[["estimate", "std_error"]].tolist() == pytest.approx([gap, error], rel=1e-7)
        if np.isinf(result.dof).all() and not len(result.weak):
            assert ours["upper"] == pytest.approx(gap + stats.norm.ppf(0.975) * error)
            assert ours["pvalue"] == pytest.approx(2 * stats.norm.sf(abs(gap) / error), rel=1e-5, abs=1e-100)


def test_compare_takes_categories_known_arms_and_timestamps():
    log = shops("random")
    result = sb.ArmOLS(exog=["x", "town"], known={"B": 1.0}).fit(log)
    at = {"x": 0.5, "town": "c"}
    assert result.compare("B", "A", at=at)["estimate"] == pytest.approx(1 - result.predict(at)["A"].item())
    assert result.compare("A", "B")["estimate"] == pytest.approx(result.predict(log)["A"].mean() - 1)
    late = sb.ArmOLS(exog=["x", "town"], known={"B": 1.0}).fit(log.assign(x=log["x"] + 1.7e9))
    pd.testing.assert_series_equal(
        late.compare("A", "B", at=at | {"x": 1.7e9 + 0.5}), result.compare("A", "B", at=at), rtol=1e-4
    )
    for arms, values, message in (
        ("AC", None, "no arm 'C'"),
        ("AB", {"age": 1}, "'age', which is no covariate"),
        ("AB", {"town": "z"}, "no category 'z'"),
        ("AB", {"x": "high"}, "must be a finite number"),
    ):
        with pytest.raises(ValueError, match=message):
            result.compare(*arms, at=values)


def test_a_weak_instrument_leaves_a_comparison_unbounded():
    log = bandit(policy="random").log.assign(z=np.random.default_rng(9).normal(size=3000))
    found = sb.ArmSpecific2SLS(**COLUMNS, strict=False).fit(log).compare("A", "B", at={"d": 2})
    assert np.isinf(found[["lower", "upper"]]).all() and found["pvalue"] > 0.05


@pytest.mark.parametrize("name", CASES)
def test_compare_and_differences_follow_from_cov_and_survive_a_file(name, tmp_path):
    result = CASES[name][0].fit(CASES[name][1]())
    cov, (first, second) = result.cov, result.index[:2]
    np.testing.assert_allclose(np.diag(cov), result.std_errors**2)
    assert np.linalg.eigvalsh(cov).min() > -1e-12 and cov.index.equals(result.index)
    found = result.compare(first, second)
    assert found["std_error"] ** 2 == pytest.approx([1, -1] @ cov.iloc[:2, :2].to_numpy() @ [1, -1])
    if found["pvalue"] > 1e-9:
        touching = result.compare(first, second, 1 - found["pvalue"])
        assert touching[["lower", "upper"]].abs().min() < 1e-5 * found["std_error"]
    if hasattr(result, "items"):
        centring = np.eye(len(cov)) - 1 / len(cov)
        np.testing.assert_allclose(result.differences()["std_error"] ** 2, np.diag(centring @ cov @ centring))
        np.testing.assert_allclose(result.differences(reference=second).iloc[0], found.iloc[:4])
        assert result.compare(first, first).tolist() == [0, 0, 0, 0, 1]
    result.save(tmp_path / "result.json")
    pd.testing.assert_series_equal(sb.load_result(tmp_path / "result.json").compare(first, second), found)


def test_two_means_compare_as_in_welchs_test():
    random = np.random.default_rng(0)
    a, b = random.normal(0.2, 1, 400), random.normal(0, 2, 300)
    result = sb.NaiveMean().fit(pd.DataFrame({"item": ["a"] * 400 + ["b"] * 300, "rating": np.r_[a, b]}))
    found, theirs = result.compare("a", "b"), stats.ttest_ind(a, b, equal_var=False)
    assert found["estimate"] / found["std_error"] == pytest.approx(theirs.statistic)
    assert found[["lower", "upper"]].tolist() == pytest.approx(theirs.confidence_interval(), abs=5e-3)
    with pytest.raises(ValueError, match="no item 'c'"):
        result.compare("a", "c")


def test_two_rates_with_no_event_differ_by_no_more_than_either_could_be():
    log = pd.DataFrame({"item": ["a"] * 60 + ["b"] * 600 + ["c"], "rating": [0] * 660 + [1]})
    result = sb.NaiveMean().fit(log)
    upper = result.conf_int()["upper"]
    assert result.compare("a", "b")[["lower", "upper"]].tolist() == pytest.approx([-upper["b"], upper["a"]])


def few_users(seed, users=30, items=20, each=16):
    """Each user's generosity is an error that nearly all items share."""
    random = np.random.default_rng(seed)
    quality, user = 0.5 * random.normal(size=items), np.arange(users).repeat(each)
    item = random.random((users, items)).argsort()[:, :each].ravel()
    rating = quality[item] + random.normal(size=users)[user] + 0.5 * random.normal(size=len(user))
    return pd.DataFrame({"user": user, "item": item, "rating": rating}), pd.Series(quality)


def test_the_covariance_of_crossed_effects_is_that_of_hendersons_equations():
    log, _ = few_users(0)
    result = sb.CrossedEffectsEstimator(popularity=False).fit(log)
    user, item, noise = result.variance_components
    design = np.column_stack([np.ones(len(log)), np.eye(30)[log["user"]], np.eye(20)[log["item"]]])
    inverse = np.linalg.inv(design.T @ design / noise + np.diag([0] + [1 / user] * 30 + [1 / item] * 20))
    quality = np.column_stack([np.ones(20), np.zeros((20, 30)), np.eye(20)])
    np.testing.assert_allclose(result.cov, quality @ inverse @ quality.T, rtol=1e-5)


@pytest.mark.parametrize(
    ("estimator", "draw"),
    [
        (sb.CrossedEffectsEstimator(), few_users),
        (sb.BernoulliDebiaser(), lambda seed: ((run := market(seed)).log, run.truth)),
        (sb.ChoiceDebiaser(), lambda seed: ((run := impressions(seed)).slates, run.truth)),
    ],
)
def test_differences_between_items_cover(estimator, draw):
    held = []
    for seed in range(150):
        (log, truth), base = draw(seed), seed % 10
        table = estimator.fit(log).differences(reference=base)
        held.append((truth - truth[base]).between(table["lower"], table["upper"]).drop(base).mean())
    assert 0.93 <= np.mean(held) <= 0.97


def test_a_large_catalogue_compares_without_a_square_table():
    random = np.random.default_rng(0)
    log = pd.DataFrame({"user": np.arange(60_000) // 20, "item": random.permutation(60_000) % 12_000})
    log["rating"] = random.normal(size=12_000)[log["item"]] + random.normal(size=60_000)
    result = sb.CrossedEffectsEstimator().fit(log)
    assert result.shared.loadings.shape[1] < 100 and result.compare(0, 1)["std_error"] > result.std_errors[0]
    with pytest.raises(sb.LogError, match="Use compare"):
        _ = result.cov


@pytest.mark.parametrize("kind", ["bandit", "bernoulli", "crossed"])
def test_a_result_stored_without_its_covariance_says_so(kind):
    result = sb.load_result(STORED / f"result-1-{kind}.json")
    for ask in (lambda: result.cov, lambda: result.compare(*result.index[:2])):
        with pytest.raises(ValueError, match="stored without its covariance. Fit it again"):
            ask()


def test_no_arm_is_ordinary_iv(tmp_path):
    log, columns = card.load(), {"reward": "lwage", "exog": ["exper"], "endog": ["educ"], "arm": None}
    theirs = IV2SLS(log["lwage"], log.assign(const=1)[["const", "exper"]], log["educ"], log["nearc4"]).fit()
    for result in (
        sb.Joint2SLS(**columns, instruments=["nearc4"]).fit(log),
        sb.ArmSpecific2SLS(**columns, instruments=["nearc4"], engine="stream").fit(log),
        sb.analyze(log, **columns, instrument="nearc4"),
    ):
        np.testing.assert_allclose(result.params[theirs.params.index], theirs.params)
        np.testing.assert_allclose(result.cov, theirs.cov)
        np.testing.assert_allclose(result.to_linearmodels(log).params[result.index], result.params)
        assert "None" not in result.summary() and result.plot().get_ylabel() == "term"
        result.save(tmp_path / "result.json")
        assert_same(sb.load_result(tmp_path / "result.json"), result, 0)
    with pytest.raises(ValueError, match="no arms to choose between"):
        result.best_arm(log)
    with pytest.raises(ValueError, match="With arm=None, leave them out"):
        sb.Joint2SLS(**columns, instruments=["nearc4"], randomized="black").fit(log)
    with pytest.raises(sb.AssumptionError, match="not identified"):
        sb.Joint2SLS(**columns | {"endog": ["educ", "smsa"]}, instruments=["age"]).fit(log)
