"""What the figures share."""

from collections.abc import Iterable
from typing import Any

import matplotlib
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.text import Text

from selbias.report.labels import label, labels

PALETTE = sns.color_palette("colorblind")
CORRECTED, NAIVE, GUIDE = PALETTE[0], PALETTE[1], "0.45"
# TeX would run users' labels as commands, and may not be installed.
without_tex = matplotlib.rc_context({"text.usetex": False})


def axes(ax: Axes | None, height: float = 4.2) -> Axes:
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(figsize=(6.4, height), layout="constrained")[1]
    for text in ax.findobj(Text):
        text.set_usetex(False)
    sns.despine(ax=ax)
    return ax


def literal(value: Any) -> str:
    """A label that matplotlib neither reads as mathematics nor hides from a legend."""
    text = label(value, 28).replace("$", r"\$")
    return f" {text}" if text.startswith("_") else text


def literals(values: Iterable[Any]) -> list[str]:
    """The same for several, which stay distinct."""
    return [*map(literal, labels(values, 28))]


def colours(count: int) -> list[Any]:
    return [PALETTE[position % len(PALETTE)] for position in range(count)]
