"""Figures, each of which accepts and returns axes, and the HTML page."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from selbias.report.figures import (
        chosen_ranks,
        estimates,
        examination,
        leaders,
        rank_movement,
        response,
        weights,
    )
    from selbias.report.page import result_page, study_page
    from selbias.report.study_figures import bias_by_size, coverage, density, qq, regret

__all__ = [
    "bias_by_size",
    "chosen_ranks",
    "coverage",
    "density",
    "estimates",
    "examination",
    "leaders",
    "qq",
    "rank_movement",
    "regret",
    "response",
    "result_page",
    "study_page",
    "weights",
]


def __getattr__(name: str) -> Any:
    # Text summaries live in this package too, and should not wait for matplotlib.
    for module in ("page", "figures", "study_figures") if name in __all__ else ():
        if hasattr(home := import_module(f"selbias.report.{module}"), name):
            return getattr(home, name)
    raise AttributeError(f"module 'selbias.report' has no attribute {name!r}")
