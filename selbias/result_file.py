"""``result.json``. docs/files.md describes the format; a change to it needs a new version and a migration."""

import os
from dataclasses import fields
from typing import Any

import numpy as np

from selbias import storage
from selbias.bandits.result import BanditResult
from selbias.checks import Check
from selbias.logs.grades import UNBOUNDED
from selbias.results import BernoulliResult, ChoiceResult, CrossedEffectsResult, RatingResult, Result

FORMAT, FORMAT_VERSION = "selbias result", 2
_KINDS: dict[str, type[Result]] = {
    "rating": RatingResult,
    "bernoulli": BernoulliResult,
    "crossed": CrossedEffectsResult,
    "choice": ChoiceResult,
    "bandit": BanditResult,
}
_HEADLINE = ("estimator", "estimand", "caveat", "assumes", "nobs")
_COLUMNS = {
    "estimate": "estimates",
    "std_error": "errors",
    "naive": "baseline",
    "n": "counts",
    "bias_std_error": "bias_errors",
    "dof": "dof",
}
_WHOLE_NUMBERS = ("counts", "weak")


def save_result(result: Result, path: str | os.PathLike, analysis: dict[str, Any] | None = None) -> None:
    table = result.to_frame().assign(bias_std_error=result.bias_errors, dof=result.dof).reset_index()
    stored = {*_HEADLINE, *_COLUMNS.values(), "findings", "left_out", "items"}
    details = {
        field.name: getattr(result, field.name) for field in fields(result) if field.name not in stored
    }
    if isinstance(result, BanditResult):
        # Arms may be numbers, which JSON keys may not.
        details["settings"] = result.settings | {"known": list(result.settings["known"].items())}
        details["weak_curves"] = np.asarray(result.weak_curves)
    content = {
        "kind": next(kind for kind, cls in _KINDS.items() if type(result) is cls),
        **{name: getattr(result, name) for name in _HEADLINE},
        "dropped": result.dropped,
        "checks": [check._asdict() for check in result.findings],
        **({"analysis": analysis} if analysis else {}),
        "estimates": {
            name: column.to_numpy(object if column.dtype.kind in "mM" else None)
            for name, column in table.items()
        },
        "details": details,
    }
    storage.write_document(path, FORMAT, FORMAT_VERSION, content)


def load_result(path: str | os.PathLike) -> Any:
    """Open a ``result.json`` as the result that was saved."""
    with storage.reading_document(path, FORMAT, FORMAT_VERSION, [_from_version_1]) as saved:
        return _from_document(saved)


def _from_document(saved: dict[str, Any]) -> Result:
    cls, table = _KINDS[saved["kind"]], saved["estimates"]
    values = (
        {name: saved[name] for name in _HEADLINE}
        | saved["details"]
        | {name: table[column] for column, name in _COLUMNS.items()}
    )
    for field in fields(cls):
        if field.name in values and field.type in (np.ndarray, float):
            numbers = np.array(values[field.name], dtype=np.int64 if field.name in _WHOLE_NUMBERS else float)
            values[field.name] = numbers if field.type is np.ndarray else float(numbers)
    values["scale"] = tuple(map(float, values["scale"]))
    if cls is BanditResult:
        values["arms"] = [*map(_label, values["arms"])]
        values["covariates"] = [own | {"levels": _label(own["levels"])} for own in values["covariates"]]
        values["settings"]["known"] = dict(_label(values["settings"]["known"]))
        values["weak_curves"] = np.array(values["weak_curves"], dtype=float)
    else:
        values["items"] = np.fromiter(map(_label, table["item"]), dtype=object)
    checks = (
        check | {name: float(np.array(check[name], dtype=float)) for name in ("statistic", "pvalue")}
        for check in saved["checks"]
    )
    return cls(**values, left_out=saved["dropped"], findings=tuple(Check(**check) for check in checks))


def _label(stored: Any) -> Any:
    """JSON writes a tuple as a list."""
    return tuple(map(_label, stored)) if isinstance(stored, list) else stored


def _from_version_1(saved: dict[str, Any]) -> None:
    """Its intervals were symmetric and unbounded, and it kept no covariance."""
    saved["assumes"] = ""
    saved["details"] |= {"scale": UNBOUNDED, "trials": []}
    if saved["kind"] == "bandit":
        pvalues = {check["name"]: check["pvalue"] for check in saved["checks"]}
        saved["details"] |= {"covariance_root": [], "bias_pvalue": pvalues.get("endogeneity")}
