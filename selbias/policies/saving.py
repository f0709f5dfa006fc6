"""The saved policy, as docs/files.md describes it. A change needs a new version and a migration."""

import os
import zlib
from array import array
from collections.abc import Iterable
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from selbias import storage
from selbias.bandits.iv.design import Design
from selbias.policies.learner import Learner, refit
from selbias.policies.memory import Memory
from selbias.policies.outliers import range_of_sums

FORMAT, FORMAT_VERSION = "selbias policy", 2
_DESIGN = {"atoms": float, "factors": np.intp, "offsets": float, "regressors": np.intp}
_COUNTED = ("sizes", "totals", "unlike", "recent")
_LEARNED = ("own_rows", "grams", "shared", "own", "coefficients", "root")


def fingerprint(values: Iterable[float]) -> int:
    """Of a row and its arm, the same in every process."""
    return zlib.crc32(array("d", values))


def write(path: str | os.PathLike, content: dict[str, Any], memory: Memory) -> None:
    content |= {name: getattr(memory, name) for name in _COUNTED}
    if memory.learner is not None:
        content |= {
            "design": {name: getattr(memory.design, name) for name in (*_DESIGN, "given", "basis")},
            "learned": {name: getattr(memory.learner, name) for name in _LEARNED},
            "moments": memory.moments,
            "credible": memory.credible,
        }
    storage.write_document(path, FORMAT, FORMAT_VERSION, content)


def reading(path: str | os.PathLike) -> AbstractContextManager[dict[str, Any]]:
    return storage.reading_document(path, FORMAT, FORMAT_VERSION, [_from_version_1])


def restore(saved: dict[str, Any], memory: Memory) -> None:
    for name in _COUNTED:
        setattr(memory, name, saved[name])
    if not saved.keys() & {"design", "learned", "moments"}:
        return
    memory.design = design = Design(
        **saved["design"] | {name: np.array(saved["design"][name], kind) for name, kind in _DESIGN.items()}
    )
    memory.model = memory.model.without_bases([memory.names[column] for column in design.without_base])
    learned: dict[str, Any] = {name: np.array(saved["learned"][name], float) for name in _LEARNED}
    memory.learner = Learner.of(memory.model, design, memory.freeze_until is None, memory.controls)._replace(
        **learned
    )
    memory.moments = np.array(saved["moments"], float)
    credible = saved["credible"] or range_of_sums(design, memory.learner.grams, sum(memory.sizes))
    memory.credible = np.array(credible, float).tolist()
    if memory.controls:
        refit(memory.learner, True)


def _from_version_1(saved: dict[str, Any]) -> None:
    """It never explored after its opening, so it needs no totals. It kept each awaited row whole."""
    saved["settings"] |= {"epsilon": 0.0, "learner": "joint"}
    saved["awaited"] = [(fingerprint(key), count) for key, count in saved["awaited"]]
    saved |= {"totals": [0.0] * len(saved["sizes"]), "unlike": [0, 0], "newcomers": [], "exploration": None}
    if "learned" in saved:
        size = len(saved["learned"]["coefficients"])
        saved["learned"]["root"], saved["credible"] = np.zeros((size, size)), None
