"""The rules in docs/development.md."""

import ast
from collections import defaultdict
from graphlib import TopologicalSorter
from pathlib import Path

import numpy as np
import pytest
from conftest import COLUMNS, assert_same, bandit
from linearmodels import IV2SLS
from typer.testing import CliRunner

import selbias as sb
from selbias.cli import app

ROOT = Path(sb.__file__).parent
MODULES = {
    ".".join(path.relative_to(ROOT.parent).with_suffix("").parts).removesuffix(".__init__"): ast.parse(
        path.read_text(encoding="utf-8")
    )
    for path in ROOT.rglob("*.py")
}


def imports(node):
    if isinstance(node, ast.ImportFrom) and node.module in MODULES:
        names = (f"{node.module}.{alias.name}" for alias in node.names)
        yield from (name if name in MODULES else node.module for name in names)
    for child in ast.iter_child_nodes(node):
        if getattr(child, "name", "") not in ("summary", "plot") and not is_for_types(child):
            yield from imports(child)


def is_for_types(node):
    return isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"


def test_no_module_or_package_imports_itself_by_any_route():
    modules, packages = {name: set(imports(tree)) for name, tree in MODULES.items()}, defaultdict(set)
    for name, imported in modules.items():
        own, *others = (".".join(module.split(".")[:2]) for module in (name, *imported))
        packages[own] |= set(others) - {own}
    for graph in (modules, packages):
        assert len(list(TopologicalSorter(graph).static_order())) >= 15


def test_no_two_classes_share_a_name():
    homes = defaultdict(list)
    for module, tree in MODULES.items():
        for node in tree.body:
            if isinstance(node, ast.ClassDef):
                homes[node.name.lstrip("_")].append(module)
    assert {name: own for name, own in homes.items() if len(own) > 1} == {}


@pytest.fixture
def fits(monkeypatch):
    """linearmodels' fits, each with its covariance made four times as large."""
    made, fit = [], IV2SLS.fit

    def counted(model, **options):
        made.append(result := fit(model, **options))
        result._cov = 4 * result._cov
        return result

    monkeypatch.setattr(IV2SLS, "fit", counted)
    return made


def test_a_short_log_gets_its_numbers_from_linearmodels_and_repeated_fits_stream(fits, tmp_path):
    log, estimator = bandit().log, sb.Joint2SLS(**COLUMNS)
    streamed = sb.Joint2SLS(**COLUMNS, engine="stream").fit(log)
    sb.monte_carlo(bandit, {"it": estimator}, replications=2, n_jobs=1)
    sb.normality(estimator, log, replications=50)
    assert not fits
    np.testing.assert_allclose(estimator.fit(log).std_errors, 2 * streamed.std_errors)
    log.drop(columns="propensity").to_csv(tmp_path / "log.csv")
    options = f"--exog x --endog d --instrument z --out {tmp_path}".split()
    assert CliRunner().invoke(app, ["analyze", str(tmp_path / "log.csv"), *options]).exit_code == 0
    assert len(fits) == 2


@pytest.mark.parametrize("cluster", [None, "shop"])
@pytest.mark.parametrize("estimator", [sb.Joint2SLS, sb.ArmSpecific2SLS])
def test_sums_that_are_split_over_passes_to_save_memory_are_the_same(estimator, cluster, monkeypatch):
    log = bandit().log.assign(shop=np.arange(3000) % 200)
    model = estimator(**COLUMNS, cluster=cluster, engine="stream", strict=False)
    whole = model.fit(log)
    monkeypatch.setattr("selbias.bandits.iv.scatter._AT_ONCE", 500)
    split = model.fit(log)
    assert_same(split, whole)
    np.testing.assert_allclose(split.cov, whole.cov, atol=1e-12)
    np.testing.assert_allclose(split.checks["statistic"], whole.checks["statistic"])
