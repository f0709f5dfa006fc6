"""Bias, coverage and normality of every estimator, and the false alarms and power of every check.

``python -m analyses.benchmarks.accuracy [SECTION ...]`` rewrites their tables.
"""

import sys

from analyses.benchmarks.accuracy.bandits import bandits, limit_law, weak
from analyses.benchmarks.accuracy.choice import choice
from analyses.benchmarks.accuracy.ordinary_logs import ordinary_logs
from analyses.benchmarks.accuracy.ratings import ratings

SECTIONS = {
    section.__name__: section for section in (ratings, choice, bandits, weak, ordinary_logs, limit_law)
}

for name in sys.argv[1:] or SECTIONS:
    SECTIONS[name]()
