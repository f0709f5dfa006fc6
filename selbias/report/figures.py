"""Figures of one result."""

import textwrap
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from selbias.report.findings import names, top_of
from selbias.report.style import CORRECTED, DASHED, GUIDE, NAIVE, axes, literals, without_tex
from selbias.results import BernoulliResult, ClickResult, RatingResult, Result

MOST_LABELLED, _MOST_INTERVALS = 25, 60
# A length at which names stay whole, so that `literals` can keep the part in which they differ.
_WHOLE = 200


@without_tex
def estimates(result: Result, ax: Axes | None = None) -> Axes:
    """Naive against corrected estimates with 95% intervals: a row each if they are few, a scatter if many."""
    ax, by_rows = axes(ax), np.argsort(-result.counts, kind="stable")
    if len(by_rows) <= MOST_LABELLED or np.isnan(result.baseline).all():
        _estimates_in_rows(ax, result, by_rows[:MOST_LABELLED])
    else:
        _estimates_scattered(ax, result, by_rows[:_MOST_INTERVALS])
    if result.caveat:
        caveat = textwrap.fill(textwrap.shorten(result.caveat, 240, placeholder=" …"), 70)
        style: dict[str, Any] = {"ha": "center", "va": "top", "fontsize": 7.5, "color": GUIDE}
        ax.annotate(caveat, (0.5, 0), (0, -6), ax.xaxis.label, "offset points", **style)
    return ax


def _estimates_in_rows(ax: Axes, result: Result, shown: np.ndarray) -> None:
    if isinstance(result, RatingResult):
        shown = shown[np.argsort(-result.estimates[shown])]
        keys, outcome = names(result, result.index[shown], _WHOLE), result.outcome
    else:
        shown = np.sort(shown)
        keys, outcome = result.index[shown], "coefficient"
    lower, upper = result.conf_int().to_numpy()[shown].T
    naive, corrected = result.baseline[shown], result.estimates[shown]
    rows = _rows(ax, keys, naive, corrected, "corrected, 95% interval")
    ends = np.concatenate([lower, upper, corrected, naive])
    low, high = ends[np.isfinite(ends)].min(), ends[np.isfinite(ends)].max()
    # An unbounded interval runs off the edge.
    low, high = low - (margin := 0.05 * (high - low) or 0.5), high + margin
    ax.hlines(rows, lower.clip(low), upper.clip(max=high), color=CORRECTED)
    among = f" ({len(rows)} most rated of {len(result.counts):,})" * (len(result.counts) > len(rows))
    ax.set(xlim=(low, high), xlabel=outcome, ylabel=": ".join(map(str, result.index.names)) + among)


def _estimates_scattered(ax: Axes, result: Result, with_interval: np.ndarray) -> None:
    count, (lower, upper) = len(result.counts), result.conf_int().to_numpy()[with_interval].T
    size, alpha, ink = (7, 0.25, "0.15") if (crowded := count > 500) else (22, 1, CORRECTED)
    ax.scatter(
        result.baseline, result.estimates, size, color=CORRECTED, alpha=alpha, linewidth=0, rasterized=crowded
    )
    which = f" ({len(with_interval)} with the most rows)" * (count > len(with_interval))
    ax.vlines(
        result.baseline[with_interval], lower, upper, color=ink, linewidth=0.9, label=f"95% interval{which}"
    )
    middle = np.nanmean(result.baseline)
    ax.axline((middle, middle), slope=1, **DASHED, label="no bias")
    ax.set(xlabel="naive estimate", ylabel="corrected estimate")
    _legend_above(ax)


@without_tex
def rank_movement(result: RatingResult, ax: Axes | None = None, most: int = 12) -> Axes:
    """Of the items that are `misjudged` beyond chance, those that move furthest in the ranking."""
    moves, ax = result.rank_movement(), axes(ax)
    moves = moves[moves.index.isin(result.misjudged().index)].head(most)
    rows = _rows(ax, names(result, moves.index, _WHOLE), moves["naive_rank"], moves["rank"], "corrected")
    ax.hlines(rows, moves["naive_rank"], moves["rank"], color="0.75", zorder=0)
    ax.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    ax.set(xlabel=f"place among {len(result.estimates):,} items (1 is best)", ylabel="item")
    return ax


@without_tex
def chosen_ranks(result: BernoulliResult, ax: Axes | None = None) -> Axes:
    """The share of choices at each rank, against the fitted law."""
    observed, fitted, ax = result.rank_counts, result.fitted_rank_counts, axes(ax)
    last = np.flatnonzero(observed).max() + 1
    # Rank 1 stands alone. Many later ranks are averaged in bins.
    starts = np.unique(np.append(0, np.linspace(1, last, min(last, 61)).astype(int)[:-1]))
    widths = np.diff(starts, append=last)
    ranks = starts + (widths + 1) / 2
    seen, law = (
        np.add.reduceat(counts[:last], starts) / widths / observed.sum() for counts in (observed, fitted)
    )
    ax.bar(ranks, seen, 0.85 * widths, color="0.75", label="chosen")
    ax.plot(ranks, law, color=CORRECTED, marker="o", markersize=4, label="fitted law")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set(xlabel="rank (1 is the top)", ylabel="share of choices")
    ax.legend(frameon=False)
    return ax


@without_tex
def leaders(result: RatingResult, ax: Axes | None = None, most: int = 15) -> Axes:
    """The top of the leaderboard, with 95% intervals, beside the same items' plain figures."""
    board, ax = result.leaderboard(top_of(result)).head(most), axes(ax)
    naive = result.baseline[result.index.get_indexer(board.index)]
    rows = _rows(ax, names(result, board.index, _WHOLE), naive, board["estimate"], "leaderboard")
    ax.hlines(rows, board["lower"], board["upper"], color=CORRECTED)
    ax.set(xlabel=result.outcome, ylabel="item")
    return ax


@without_tex
def response(result: Any, ax: Axes | None = None) -> Axes:
    """The chance of rating, by the grade that would be given. The result must have `response_rates`."""
    rates, ax = result.response_rates, axes(ax)
    ax.bar([f"{grade:g}" for grade in rates.index], rates.to_numpy(), color=CORRECTED)
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.set(xlabel="the grade that a user would give", ylabel="chance that they rate")
    return ax


@without_tex
def examination(result: ClickResult, ax: Axes | None = None) -> Axes:
    """The chance that each position is looked at, against the top's, with its 95% interval."""
    curve, ax = result.examination, axes(ax)
    ax.fill_between(curve.index, curve["lower"], curve["upper"], color=CORRECTED, alpha=0.25, linewidth=0)
    ax.plot(curve.index, curve["estimate"], color=CORRECTED, marker="o" * (len(curve) <= 30), markersize=4)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.set(xlabel="position", ylabel="looked at, against the top", ylim=(0, None))
    return ax


@without_tex
def weights(result: Any, ax: Axes | None = None) -> Axes:
    """Each arm's rows, and what they are worth under weights of 1 / propensity."""
    worth, ax = result.effective_rows, axes(ax)
    rows = result.counts[:: result._rewards.own_terms][: len(worth)]
    ax.scatter(rows, worth, color=CORRECTED, label="an arm")
    ends = min(worth.min(), rows.min()), rows.max()
    ax.plot(ends, ends, **DASHED, label="equal weights")
    ax.set(xscale="log", yscale="log", xlabel="rows", ylabel="effective rows")
    ax.legend(frameon=False)
    return ax


def _rows(ax: Axes, keys: Any, naive: Any, corrected: Any, name: str) -> np.ndarray:
    """A labelled row for each key, with a cross and a dot. Gives their heights."""
    rows = np.arange(len(keys))
    if np.isfinite(naive).any():
        ax.scatter(naive, rows, 55, color=NAIVE, marker="X", edgecolor="white", linewidth=0.6, label="naive")
    ax.scatter(corrected, rows, 40, color=CORRECTED, edgecolor="white", linewidth=0.5, label=name)
    ax.set_yticks(rows, literals(keys), fontsize=9 if len(rows) < 16 else 7.5)
    ax.set_ylim(max(len(rows), 1) - 0.5, -0.5)
    _legend_above(ax)
    return rows


def _legend_above(ax: Axes) -> None:
    ax.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, frameon=False, fontsize=9, borderaxespad=0)
