"""``result.json``, as docs/files.md describes it. A change needs a new version and a migration."""

import os
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from selbias import storage
from selbias.checks import Check
from selbias.results.reweighting import Reweighting
from selbias.results.shared_errors import SharedErrors

FORMAT, FORMAT_VERSION = "selbias result", 4
_FACTORS = ("rating_edges", "by_rating", "by_item")


def _label(stored: Any) -> Any:
    """JSON writes a tuple as a list."""
    return tuple(map(_label, stored)) if isinstance(stored, list) else stored


def _number(stored: Any) -> float:
    return float(_numbers(stored))


def _by_grade(stored: dict[str, float]) -> dict[float, float]:
    return {float(grade): value for grade, value in stored.items()}


def _covariates(stored: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return [
        own | {"levels": _label(own["levels"]), "means": _numbers(own["means"]).tolist()} for own in stored
    ]


_numbers, _whole_numbers = partial(np.array, dtype=float), partial(np.array, dtype=np.int64)
# Each stored name, with the attribute of the result that it holds and the way to read it.
_Names = dict[str, tuple[str, Callable[[Any], Any]]]
_HEAD: _Names = {
    "estimator": ("estimator", str),
    "estimand": ("estimand", str),
    "caveat": ("caveat", str),
    "assumes": ("assumes", str),
    "nobs": ("nobs", int),
    "dropped": ("left_out", dict),
    "scale": ("scale", lambda ends: tuple(_numbers(ends).tolist())),
    "trials": ("trials", _numbers),
    "analysis": (
        "analysis",
        lambda own: {key: own[key] if key == "reasons" else _number(own[key]) for key in own},
    ),
}
_TABLE: _Names = {
    "estimate": ("estimates", _numbers),
    "std_error": ("errors", _numbers),
    "naive": ("baseline", _numbers),
    "n": ("counts", _whole_numbers),
    "bias_std_error": ("bias_errors", _numbers),
    "dof": ("dof", _numbers),
}
_DETAILS: dict[str, _Names] = {
    "rating": {},
    "response": {
        "response_rates": ("response", _by_grade),
        "grade_counts": ("grade_counts", _numbers),
        "columns": ("columns", dict),
    },
    "clicks": {
        "positions": ("positions", _numbers),
        "log_examination": ("log_examination", _numbers),
        "log_examination_std_error": ("log_examination_errors", _numbers),
        "columns": ("columns", dict),
    },
    "bernoulli": {
        "p": ("p_values", _numbers),
        "p_std_error": ("p_errors", _numbers),
        "p_by_item": ("p_by_item", bool),
        "bonus": ("bonus", _number),
        "rank_counts": ("rank_counts", _numbers),
        "fitted_rank_counts": ("fitted_rank_counts", _numbers),
    },
    "crossed": {
        "variance_components": ("variances", dict),
        "fixed_effects": ("coefficients", dict),
        "has_level": ("has_level", bool),
        "weights": (
            "reweighting",
            lambda own: own and Reweighting(own["columns"], *(_numbers(own[name]) for name in _FACTORS)),
        ),
    },
    "choice": {
        "family": ("family", str),
        "slope": ("slope", _number),
        "family_doubt": ("family_doubt", _number),
        "choice_params": ("choice_coefficients", dict),
        "log_likelihoods": ("log_likelihoods", dict),
        "response_rates": ("response", _by_grade),
        "errors_about_mean": ("stored_errors", _numbers),
        "like_or_not_gain": ("like_or_not_gain", _number),
    },
    "bandit": {
        "arms": ("arms", lambda arms: [*map(_label, arms)]),
        "known": ("known", _numbers),
        "constant": ("constant", bool),
        "covariates": ("covariates", _covariates),
        "shared_covariates": ("shared_covariates", int),
        "open_directions": ("open_directions", _numbers),
        "effective_rows": ("weighted_rows", _numbers),
        "stand_ins": ("stand_ins", _numbers),
        "settings": ("settings", lambda own: own | {"known": dict(_label(own["known"]))}),
        "online": ("is_online", bool),
        "bias_pvalue": ("bias_pvalue", _number),
        "self_fulfilling_bias": ("feedback_bias", _numbers),
        "first_stage_f": ("conditional_f", _numbers),
        "weak": ("weak", _whole_numbers),
        "anderson_rubin_z": ("weak_curves", _numbers),
    },
}


def write(result: Any, path: str | os.PathLike) -> None:
    def stored(names: _Names) -> dict[str, Any]:
        return {name: getattr(result, attribute) for name, (attribute, _) in names.items()}

    table = {
        name: column.to_numpy(object if column.dtype.kind in "mM" else None)
        for name, column in result.to_frame().reset_index().items()
    }
    details = stored(_DETAILS[result.kind])
    if result.kind == "crossed" and result.reweighting:
        details["weights"] = dict(zip(("columns", *_FACTORS), result.reweighting, strict=True))
    if result.kind == "bandit":
        # Arms may be numbers, which JSON keys may not.
        details["settings"] = result.settings | {"known": list(result.settings["known"].items())}
        covariance = {"root": result.covariance_root} if result.covariance_root.size else None
    else:
        table |= {"label": result.titles} if len(result.titles) else {}
        covariance = result.shared and {"loadings": result.shared.loadings.T, "core": result.shared.core}
    content = {
        "kind": result.kind,
        **stored(_HEAD),
        "checks": [check._asdict() for check in result.findings],
        "estimates": table | stored(_TABLE),
        "covariance": covariance,
        "details": details,
    }
    storage.write_document(path, FORMAT, FORMAT_VERSION, content)


def read(path: str | os.PathLike, build: Callable[[str, dict[str, Any]], Any]) -> Any:
    """`build` makes the result from its kind and its attributes."""
    with storage.reading_document(path, FORMAT, FORMAT_VERSION, _MIGRATIONS) as saved:
        kind, table, covariance = saved["kind"], saved["estimates"], saved["covariance"]
        values = {
            attribute: convert(part[name])
            for part, names in ((saved, _HEAD), (table, _TABLE), (saved["details"], _DETAILS[kind]))
            for name, (attribute, convert) in names.items()
        }
        values["findings"] = tuple(
            Check(**check | {name: _number(check[name]) for name in ("statistic", "pvalue")})
            for check in saved["checks"]
        )
        if kind == "bandit":
            return build(
                kind, values | {"covariance_root": _numbers(covariance["root"] if covariance else [])}
            )
        values["items"], values["shared"] = np.fromiter(map(_label, table["item"]), dtype=object), None
        values["titles"] = np.array(table.get("label", []), dtype=object)
        if covariance is not None:
            loadings = _numbers(covariance["loadings"]).reshape(-1, len(table["item"]))
            values["shared"] = SharedErrors(
                loadings.T, _numbers(covariance["core"]).reshape(len(loadings), len(loadings))
            )
        return build(kind, values)


def _from_version_1(saved: dict[str, Any]) -> None:
    """Its intervals were symmetric and unbounded, and a bandit fit kept no covariance."""
    saved["assumes"] = ""
    saved["details"] |= {"scale": ["-inf", "inf"], "trials": []}
    if saved["kind"] == "bandit":
        pvalues = {check["name"]: check["pvalue"] for check in saved["checks"]}
        saved["details"] |= {"covariance_root": [], "bias_pvalue": pvalues.get("endogeneity")}


def _from_version_2(saved: dict[str, Any]) -> None:
    """Its details had other names. Independent means and the choice model left enough for a covariance."""
    old, checks = saved["details"], {check["name"]: check["statistic"] for check in saved["checks"]}
    saved |= {
        "scale": old["scale"],
        "trials": old["trials"],
        "analysis": saved.get("analysis", {}),
        "covariance": None,
    }
    renamed = {
        "p_values": "p",
        "p_errors": "p_std_error",
        "variances": "variance_components",
        "coefficients": "fixed_effects",
        "choice_coefficients": "choice_params",
        "feedback_bias": "self_fulfilling_bias",
        "conditional_f": "first_stage_f",
        "weak_curves": "anderson_rubin_z",
    }
    saved["details"] = details = {renamed.get(name, name): value for name, value in old.items()}
    if saved["kind"] == "rating":
        saved["covariance"] = {"loadings": [], "core": []}
    elif saved["kind"] == "crossed":
        details |= {"has_level": bool(checks["common level"]), "weights": None}
    elif saved["kind"] == "choice":
        details["response_rates"] = {}
        details["like_or_not_gain"] = -_number(checks["tastes are continuous"])
        details["errors_about_mean"] = errors = _numbers([*old["difference_errors"], old["level_error"]])
        # Two items share their covariances with the mean, and that of their differences if it was kept.
        with_mean = (_numbers(saved["estimates"]["std_error"]) ** 2 - errors[:-1] ** 2) / 2
        shared = SharedErrors.additive(with_mean)
        if old["difference_covariance"]:
            shared += SharedErrors.dense(_numbers(old["difference_covariance"]))
        saved["covariance"] = {"loadings": shared.loadings.T, "core": shared.core}
    elif saved["kind"] == "bandit":
        details["online"] = saved["estimator"] == "IVGreedy"
        details["covariates"] = [own | {"means": []} for own in old["covariates"]]
        saved["covariance"] = {"root": old["covariance_root"]} if old["covariance_root"] else None


def _from_version_3(saved: dict[str, Any]) -> None:
    """Its bandit fits identified every coefficient, shared none, and used no time."""
    if saved["kind"] == "bandit":
        saved["details"] |= {
            "shared_covariates": 0,
            "open_directions": [],
            "stand_ins": [],
            "effective_rows": [],
        }
        saved["details"]["settings"]["time"] = None


_MIGRATIONS = [_from_version_1, _from_version_2, _from_version_3]
