"""Time every feature beside its peers, one case at a time under a memory cap. Needs Linux.

``python -m analyses.benchmarks.speed [WORD ...]`` runs the cases whose names hold any of the words.
With no word it runs them all and rewrites every table. ``manual`` runs and rewrites the manual's alone.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

from analyses.benchmarks.speed.cases import MANUAL, SECTIONS
from analyses.output import write_table

HEADER = ["Work", "Time", "Peak memory", "Peer", "Peer's time over ours"]
LIBRARIES = [
    "numpy",
    "pandas",
    "numba",
    "statsmodels",
    "linearmodels",
    "polars",
    "pyfixest",
    "xlogit",
    "mabwiser",
]


def _row(name: str, scratch: str) -> list[str]:
    output = subprocess.check_output(
        [sys.executable, "-m", "analyses.benchmarks.speed.measure", name, scratch]
    )
    peers = json.loads(output.splitlines()[-1])
    seconds, peak = peers.pop("selbias")
    return [
        name,
        _duration(seconds),
        _size(peak),
        "; ".join(f"{who} {_duration(theirs)}, {_size(memory)}" for who, (theirs, memory) in peers.items())
        or "–",
        "; ".join(f"{theirs / seconds:.3g}×" for theirs, _ in peers.values()) or "–",
    ]


def _duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{1000 * seconds:.3g} ms"


def _size(count: int) -> str:
    return f"{count / 1e6:,.0f} MB"


def _machine() -> str:
    processor = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()) or ["unnamed processor"]
    libraries = ", ".join(f"{name} {version(name)}" for name in LIBRARIES)
    python = sys.version.split()[0]
    return f"Measured on {os.cpu_count()} cores ({processor[0]}) with Python {python}, {libraries}."


def main(words: list[str]) -> None:
    tables: dict[str, list[list[str]]] = {section: [] for section in SECTIONS}
    with tempfile.TemporaryDirectory() as scratch:
        for section, cases in SECTIONS.items():
            for name in cases:
                if (
                    not words
                    or any(word in name for word in words)
                    or (words == ["manual"] and name in MANUAL)
                ):
                    tables[section].append(_row(name, scratch))
                    print(" | ".join(tables[section][-1]), flush=True)
    # Only at the end, so that the tables always come from one run.
    for section, rows in {} if words else tables.items():
        write_table(f"speed-{section}", HEADER, rows, _machine() if section == list(tables)[-1] else "")
    if words in ([], ["manual"]):
        write_table(
            "speed", HEADER, [row for rows in tables.values() for row in rows if row[0] in MANUAL], _machine()
        )


main(sys.argv[1:])
