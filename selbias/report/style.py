"""What the figures share."""

from collections.abc import Iterable
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.text import Text

from selbias.report.labels import label, labels

# seaborn's "colorblind". A result's figures do without seaborn, whose import is a fifth of a command's time.
PALETTE = [
    "#0173b2",
    "#de8f05",
    "#029e73",
    "#d55e00",
    "#cc78bc",
    "#ca9161",
    "#fbafe4",
    "#949494",
    "#ece133",
    "#56b4e9",
]
CORRECTED, NAIVE, GUIDE = PALETTE[0], PALETTE[1], "0.45"
DASHED: dict[str, Any] = {"color": GUIDE, "linestyle": "--", "linewidth": 1}
# TeX would run users' labels as commands, and may not be installed.
without_tex = matplotlib.rc_context({"text.usetex": False})


def axes(ax: Axes | None) -> Axes:
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(figsize=(6.4, 4.2), layout="constrained")[1]
    for text in ax.findobj(Text):
        text.set_usetex(False)
    ax.spines[["top", "right"]].set_visible(False)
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
