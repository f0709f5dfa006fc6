"""Machines and settings other than ours."""

import json
import os
import stat
import subprocess
import sys
from pathlib import Path

import joblib
import matplotlib
import pytest
from conftest import market
from test_cli import DATA, STORED, run

import selbias as sb


def python(*arguments, **environment):
    return subprocess.run([sys.executable, *arguments], env=os.environ | environment, capture_output=True)


def test_a_fit_runs_where_no_compiled_code_can_be_kept():
    # With no place to try, numba fails as it does when every place is read-only.
    script = f"""
from numba.core import caching
caching.CacheImpl._locator_classes = []
import selbias as sb
print(sb.NaiveMean().fit({str(DATA / "ratings.csv")!r}).nobs)
"""
    assert int(python("-c", script).stdout) > 1000


def test_output_runs_in_a_narrow_encoding(tmp_path):
    (tmp_path / "log.csv").write_text("item,rating\n茶,1\n茶,2\ncafé,4\ncafé,5\n", encoding="utf-8")
    done = python(
        "-m", "selbias", "analyze", tmp_path / "log.csv", "--out", tmp_path, PYTHONIOENCODING="cp1252"
    )
    assert done.returncode == 0 and "café" in done.stdout.decode("cp1252")
    assert str(sb.BernoulliDebiaser().fit(market().log).summary()).encode("cp1252")


@pytest.mark.skipif(os.name != "posix", reason="file modes are POSIX's")
def test_a_replaced_output_keeps_its_mode(tmp_path):
    modes = {"leaderboard.csv": 0o600, "estimates.csv": 0o600, "result.json": 0o664, "report.html": 0o400}
    for name, mode in modes.items():
        (tmp_path / name).touch()
        (tmp_path / name).chmod(mode)
    assert run("analyze", DATA / "ratings.csv", "--out", tmp_path).exit_code == 0
    assert {path.name: stat.S_IMODE(path.stat().st_mode) for path in tmp_path.iterdir()} == modes


@pytest.mark.parametrize("stored", sorted(STORED.glob("*.json")), ids=lambda path: path.name)
def test_a_stored_file_that_lacks_a_key_says_so(stored, tmp_path):
    document = json.loads(stored.read_text())
    load = sb.load_result if "result" in document["format"] else sb.IVGreedy.load
    for key in document.keys() - {"format", "format_version", "analysis"}:
        Path(tmp_path, "cut.json").write_text(json.dumps({k: v for k, v in document.items() if k != key}))
        with pytest.raises(ValueError, match=f"cut.json is not a whole .* lacks '{key}'"):
            load(tmp_path / "cut.json")


def test_running_out_of_memory_is_said(monkeypatch, tmp_path):
    def exhausted(*_, **__):
        raise MemoryError

    monkeypatch.setattr("selbias.analysis.analyze", exhausted)
    assert "not enough memory" in run("analyze", DATA / "ratings.csv", "--out", tmp_path).output


def test_joblibs_multiprocessing_backend_gives_the_same_resamples():
    def resamples(n_jobs):
        return sb.normality(sb.NaiveMean(), market().log, replications=50, seed=0, n_jobs=n_jobs).studentised

    with joblib.parallel_config("multiprocessing"):
        assert resamples(2).equals(resamples(1))


def test_figures_never_go_through_tex(tmp_path):
    result = sb.NaiveMean().fit(market().log.assign(item=lambda log: log["item"].map(r"\input {}_%".format)))
    with matplotlib.rc_context({"text.usetex": True}):
        figure = result.plot().figure
        figure.savefig(tmp_path / "figure.png")
        assert not any(text.get_usetex() for text in figure.findobj(matplotlib.text.Text))
        assert run("analyze", DATA / "ratings.csv", "--out", tmp_path).exit_code == 0
