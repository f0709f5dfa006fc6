"""Time every feature beside its peers, one case at a time under a memory cap. Needs Linux.

``python -m analyses.benchmarks.speed [WORD ...]`` runs the cases whose names hold any of the words.
With no word it runs them all and rewrites the manual's table.
"""

import ctypes
import gc
import multiprocessing
import os
import re
import resource
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from importlib.metadata import version
from pathlib import Path
from typing import Any

from analyses.output import write_table

MEMORY_CAP = 14 * 2**30


def _memory(field: str) -> int:
    return int(re.findall(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[0]) * 1024


def _measure(call: Callable[[], Any]) -> tuple[float, int]:
    """The best time of repeated calls, and the peak memory beyond what was held before.

    The first call also loads libraries, so it stands alone only if it is too long for that to matter.
    """
    times, peak = [], 0
    while not times or (times[0] < 8 and sum(times[1:]) < 0.5):
        if len(times) < 2:
            gc.collect()
            ctypes.CDLL(None).malloc_trim(0)
            Path("/proc/self/clear_refs").write_text("5")
        before, start = _memory("VmRSS"), time.perf_counter()
        returned = call()
        times.append(time.perf_counter() - start)
        if len(times) <= 2:
            peak = returned if type(returned) is int else _memory("VmHWM") - before
        del returned
    return min(times), peak


def _case(name: str) -> list[str]:
    from analyses.benchmarks.speed_cases import CASES

    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
    warnings.simplefilter("ignore")
    (seconds, peak), *peers = (
        measured := {who: _measure(call) for who, call in CASES[name]().items()}
    ).values()
    # Idle joblib workers would keep this process from ending.
    for child in multiprocessing.active_children():
        child.terminate()
    names = list(measured)[1:]
    others = [
        f"{who} {_duration(theirs)}, {_size(memory)}"
        for who, (theirs, memory) in zip(names, peers, strict=True)
    ]
    return [
        name,
        _duration(seconds),
        _size(peak),
        "; ".join(others) or "–",
        "; ".join(f"{theirs / seconds:.1f}×" for theirs, _ in peers) or "–",
    ]


def _duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 1 else f"{1000 * seconds:.3g} ms"


def _size(count: int) -> str:
    return f"{count / 1e6:,.0f} MB"


def main(words: list[str]) -> None:
    from analyses.benchmarks.speed_cases import CASES

    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.setdefault("SELBIAS_SCRATCH", scratch)
        for name in CASES:
            if not words or any(word in name for word in words):
                with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as worker:
                    rows.append(worker.submit(_case, name).result())
                print(" | ".join(rows[-1]), flush=True)
    if not words:
        processor = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()) or ["processor"]
        libraries = ", ".join(
            f"{name} {version(name)}"
            for name in (
                "numpy",
                "pandas",
                "numba",
                "statsmodels",
                "linearmodels",
                "pyfixest",
                "xlogit",
                "mabwiser",
            )
        )
        machine = (
            f"Measured on {os.cpu_count()} cores of an {processor[0]}, with "
            f"Python {sys.version.split()[0]}, {libraries}."
        )
        write_table("speed", ["Work", "Time", "Peak memory", "Peer", "selbias is faster by"], rows, machine)


if __name__ == "__main__":
    main(sys.argv[1:])
