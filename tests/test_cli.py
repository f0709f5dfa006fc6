import base64
import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from conftest import impressions, market
from typer.testing import CliRunner

import selbias as sb
from selbias.cli import app

DATA, STORED = Path(__file__).parents[1] / "data", Path(__file__).parent / "stored"
BANDIT = ["--exog", "x", "--endog", "d", "--instrument", "z"]


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


@pytest.mark.parametrize(
    ("draw", "options", "expected"),
    [
        (lambda: market().log, [], "RelativeFeedbackEstimator"),
        (lambda: market().log.drop(columns="feedback"), [], "BernoulliDebiaser"),
        (lambda: market().slates, [], "BernoulliDebiaser"),
        (lambda: impressions().slates, [], "ChoiceDebiaser"),
        (lambda: market(preferences=sb.simulate.Normal()).log.drop(columns="feedback"), [], "NaiveMean"),
        (
            lambda: pd.read_csv(DATA / "panel.csv").rename(columns={"user": "userId", "item": "movieId"}),
            [],
            "CrossedEffectsEstimator",
        ),
        (lambda: pd.read_csv(DATA / "bandit.csv"), BANDIT, "Joint2SLS"),
        (
            lambda: sb.simulate.bandit("balanced", 2000, policy="random", seed=0).log.drop(
                columns="randomized"
            ),
            BANDIT,
            "ArmSpecific2SLS",
        ),
    ],
)
def test_analyze_takes_the_best_estimator_that_the_log_allows(draw, options, expected, tmp_path):
    draw().to_csv(tmp_path / "log.csv", index=False)
    assert (
        f"Using {expected}, because"
        in run("analyze", tmp_path / "log.csv", "--out", tmp_path, *options).stdout
    )
    table = pd.read_csv(tmp_path / "estimates.csv")
    assert table.columns[-7:].tolist() == ["estimate", "std_error", "lower", "upper", "naive", "bias", "n"]
    assert sb.load_result(tmp_path / "result.json").params.tolist() == pytest.approx(
        table["estimate"].tolist()
    )


def test_labels_stay_text(tmp_path):
    labels = ["<b>", "$x_{$", "=1+1"]
    sb.simulate.marketplace(dict(zip(labels, [1, 0.5, 0], strict=True)), 500, seed=0).log.to_csv(
        tmp_path / "log.csv", index=False
    )
    assert run("analyze", tmp_path / "log.csv", "--out", tmp_path).exit_code == 0
    page = (tmp_path / "report.html").read_text()
    figure = base64.b64decode(re.search(r'base64,([^"]+)', page)[1]).decode()
    assert "<b>" not in page and "&lt;b&gt;" in page
    assert all(f">{label}<" in figure for label in ("&lt;b&gt;", "$x_{$", "=1+1"))
    assert set(pd.read_csv(tmp_path / "estimates.csv")["item"]) == {"<b>", "$x_{$", "'=1+1"}
    assert set(json.loads((tmp_path / "result.json").read_text())["estimates"]["item"]) == set(labels)


def test_a_refusal_or_an_interruption_leaves_earlier_output_whole(tmp_path, monkeypatch):
    run("analyze", DATA / "ratings.csv", "--out", tmp_path)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    refused = run("analyze", DATA / "bandit.csv", "--out", tmp_path, *BANDIT, "--estimator", "arm-specific")
    assert refused.exit_code == 1 and "predicts arm" in refused.stderr

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("selbias.report.page.result_page", interrupt)
    assert run("analyze", DATA / "panel.csv", "--out", tmp_path).exit_code != 0
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before and len(before) == 4


def test_simulate_and_study_write_their_files(tmp_path):
    run("simulate", "safe-risky", "--size", 500, "--out", tmp_path / "log.parquet")
    assert len(pd.read_parquet(tmp_path / "log.parquet")) == 500
    run(
        "study",
        "balanced",
        "--out",
        tmp_path,
        "--replications",
        20,
        "--size",
        500,
        "--size",
        2000,
        "--jobs",
        1,
    )
    assert len(pd.read_csv(tmp_path / "fits.csv")) == 160
    assert (tmp_path / "report.html").read_text().count("<img") == 4


def test_importing_the_command_loads_no_heavy_library():
    script = (
        "import sys, selbias.cli; print([name for name in ('numpy', 'pandas', 'numba') if name in "
        "sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"


@pytest.mark.parametrize("path", sorted(STORED.glob("result-*.json")), ids=lambda path: path.stem)
def test_stored_results_open_whole(path, tmp_path):
    sb.load_result(path).save(tmp_path / "again.json")
    stored, again = (json.loads(file.read_text()) for file in (path, tmp_path / "again.json"))
    for end in ("lower", "upper"):
        assert again["estimates"].pop(end) == pytest.approx(stored["estimates"].pop(end))
    if stored.pop("format_version") < 3:
        result, details = sb.load_result(tmp_path / "again.json"), stored.pop("details")
        if stored["kind"] == "choice":
            old = np.array(details.pop("difference_covariance"))
            errors = np.sqrt(old.diagonal() + old[0, 0] - 2 * old[0])
            np.testing.assert_allclose(result.differences(reference=result.index[0])["std_error"], errors)
            assert result.level()["std_error"] == pytest.approx(details.pop("level_error"))
            np.testing.assert_allclose(result.differences()["std_error"], details.pop("difference_errors"))
        if stored["kind"] == "bandit":
            details["settings"]["known"] = dict(details["settings"]["known"])
            details["settings"]["time"] = None
            details["covariates"] = [own | {"means": []} for own in details["covariates"]]
        # These versions named the details after the result's attributes.
        for name, value in details.items():
            own = getattr(result, name)
            np.testing.assert_equal(
                own, np.array(value, float) if isinstance(own, np.ndarray | tuple | float) else value
            )
    assert_holds(again, stored)


def assert_holds(document, stored):
    """A later format may add entries, and must keep every one that was there."""
    for key, value in stored.items():
        if isinstance(value, dict):
            assert_holds(document[key], value)
        else:
            assert document[key] == value


def test_a_result_stored_without_its_covariance_says_so_and_gives_no_gain():
    result = sb.load_result(STORED / "result-1-bandit.json")
    with pytest.warns(UserWarning, match="stored without its covariance"):
        impact = result.decision_impact(DATA / "bandit.csv")
    log = pd.read_csv(DATA / "bandit.csv")
    assert impact["changed_share"] == (result.best_arm(log) != log["arm"]).mean()
    assert impact[["reward_forgone", "lower"]].isna().all()
    assert "Least squares misses" in result.summary()


def test_a_stored_policy_with_no_constant_keeps_its_base_level_and_its_decisions():
    policy = sb.IVGreedy.load(STORED / "policy-1-no-constant.json")
    assert policy.result(strict=False).params["A"].index.tolist() == ["town[b]", "d"]
    assert "".join(policy.choose({"town": town, "z": 0, "d": d}) for town in "ab" for d in (-2, 2)) == "BABA"


@pytest.mark.parametrize("version", [1, 2])
def test_a_stored_policy_still_opens(version):
    policy = sb.IVGreedy.load(STORED / f"policy-{version}.json")
    assert policy.result().nobs == 600
    assert [policy.choose({"x": 0, "z": 0, "d": d}) for d in (-2, 2)] == ["B", "A"]


def test_options_that_describe_the_file(tmp_path):
    rows = [f"{row % 23} {'thé' if row % 2 else 'café'} {row % 3 and 3 + row % 2} 88125" for row in range(90)]
    (tmp_path / "u.data").write_text("\n".join(rows), encoding="cp1252")
    command = ["analyze", tmp_path / "u.data", "--out", tmp_path, "--estimator", "naive"]
    for cause, option in {
        "--columns": ["--columns", "user,item,rating"],
        "--encoding": ["--encoding", "cp1252"],
        "--missing 0": [],
    }.items():
        assert cause in run(*command).output
        command += option
    for codes, expected in {"0": {"café": 3, "thé": 4}, "": {"café": 2, "thé": 8 / 3}}.items():
        assert run(*command, "--missing", codes).exit_code == 0
        assert sb.load_result(tmp_path / "result.json").params.to_dict() == pytest.approx(expected)


def test_items_and_clicks_are_a_bandit_log_only_beside_propensities(tmp_path):
    log = pd.DataFrame({"item_id": [1, 2] * 50, "click": [0, 0, 0, 1] * 25, "propensity_score": 0.5})
    log.to_csv(tmp_path / "log.csv")
    assert "Using ArmIPW" in run("analyze", tmp_path / "log.csv", "--out", tmp_path).output
    assert sb.load_result(tmp_path / "result.json").params.tolist() == [0, 0.5]
    log.drop(columns="propensity_score").to_csv(tmp_path / "log.csv")
    assert "no rating column" in run("analyze", tmp_path / "log.csv", "--out", tmp_path).output


def test_a_fallback_names_the_columns_that_it_lacked(tmp_path):
    market().log[["item", "rating"]].assign(rater=1).to_csv(tmp_path / "log.csv", index=False)
    said = " ".join(run("analyze", tmp_path / "log.csv", "--out", tmp_path).output.split())
    assert "lacks these columns: user, rank" in said and "'rater' is one, name it, as with --user" in said


def test_a_required_option_is_asked_for():
    refused = run("analyze", DATA / "ratings.csv")
    assert refused.exit_code == 2 and "Missing option" in refused.stderr


def test_no_arm_fits_all_rows_as_one_equation(tmp_path):
    assert run("analyze", DATA / "bandit.csv", "--out", tmp_path, *BANDIT, "--no-arm").exit_code == 0
    assert pd.read_csv(tmp_path / "estimates.csv")["term"].tolist() == ["const", "x", "d"]
