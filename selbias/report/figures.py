"""Figures of one result."""

import textwrap
from typing import Any

import numpy as np
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from selbias.report.findings import names, top_of
from selbias.report.style import CORRECTED, GUIDE, NAIVE, axes, literals, without_tex
from selbias.results import BernoulliResult, ClickResult, RatingResult, Result

MOST_LABELLED = 25


@without_tex
def estimates(result: Result, ax: Axes | None = None) -> Axes:
    """Naive against corrected estimates with 95% intervals: a row each if they are few, a scatter if many."""
    lower, upper = result.conf_int().to_numpy().T
    is_rating, count = isinstance(result, RatingResult), len(lower)
    ax = axes(ax)
    if count <= MOST_LABELLED or np.isnan(result.baseline).all():
        shown = np.argsort(-result.counts, kind="stable")[:MOST_LABELLED]
        keys = result.index
        shown = shown[np.argsort(-result.estimates[shown])] if is_rating else np.sort(shown)
        rows = np.arange(len(shown))
        sns.scatterplot(x=result.baseline[shown], y=rows, color=NAIVE, marker="X", s=55, label="naive", ax=ax)
        sns.scatterplot(
            x=result.estimates[shown], y=rows, color=CORRECTED, s=40, label="corrected, 95% interval", ax=ax
        )
        ends = np.concatenate([lower[shown], upper[shown], result.estimates[shown], result.baseline[shown]])
        low, high = ends[np.isfinite(ends)].min(), ends[np.isfinite(ends)].max()
        # An unbounded interval runs off the edge.
        low, high = low - (margin := 0.05 * (high - low) or 0.5), high + margin
        ax.hlines(rows, lower[shown].clip(low), upper[shown].clip(max=high), color=CORRECTED)
        ax.set_yticks(
            rows,
            literals(names(result, keys[shown], 200) if isinstance(result, RatingResult) else keys[shown]),
            fontsize=9 if len(rows) < 16 else 7.5,
        )
        ax.set(
            xlim=(low, high), ylim=(len(rows) - 0.5, -0.5), xlabel=getattr(result, "outcome", "coefficient")
        )
        ax.set_ylabel(
            ": ".join(map(str, result.index.names))
            + (f" ({len(rows)} most rated of {count:,})" if count > len(rows) else "")
        )
    else:
        with_interval = np.argsort(-result.counts, kind="stable")[:60]
        crowded = count > 500
        sns.scatterplot(
            x=result.baseline,
            y=result.estimates,
            color=CORRECTED,
            s=7 if crowded else 22,
            alpha=0.25 if crowded else 1,
            linewidth=0,
            rasterized=crowded,
            ax=ax,
        )
        note = "95% interval" + (
            f" ({len(with_interval)} with the most rows)" if count > len(with_interval) else ""
        )
        ax.vlines(
            result.baseline[with_interval],
            lower[with_interval],
            upper[with_interval],
            color="0.15" if crowded else CORRECTED,
            linewidth=0.9,
            label=note,
        )
        ax.axline(
            (np.nanmean(result.baseline),) * 2,
            slope=1,
            color=GUIDE,
            linestyle="--",
            linewidth=1,
            label="no bias",
        )
        ax.set(xlabel="naive estimate", ylabel="corrected estimate")
    ax.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, frameon=False, fontsize=9, borderaxespad=0)
    return _with_caveat(ax, result)


@without_tex
def rank_movement(result: RatingResult, ax: Axes | None = None, most: int = 12) -> Axes:
    """Of the items that are `misjudged` beyond chance, those that move furthest in the ranking."""
    moves, ax = result.rank_movement(), axes(ax)
    moves = moves[moves.index.isin(result.misjudged().index)].head(most)
    rows = np.arange(len(moves))
    ax.hlines(rows, moves["naive_rank"], moves["rank"], color="0.75", zorder=0)
    sns.scatterplot(
        x=moves["naive_rank"].to_numpy(), y=rows, color=NAIVE, marker="X", s=70, label="naive", ax=ax
    )
    sns.scatterplot(x=moves["rank"].to_numpy(), y=rows, color=CORRECTED, s=40, label="corrected", ax=ax)
    ax.set_yticks(rows, literals(names(result, moves.index, 200)), fontsize=9)
    ax.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    ax.set(
        ylim=(max(len(rows), 1) - 0.5, -0.5),
        xlabel=f"place among {len(result.estimates):,} items (1 is best)",
        ylabel="item",
    )
    if len(moves):
        ax.legend(
            loc="lower left", bbox_to_anchor=(0, 1), ncols=2, frameon=False, fontsize=9, borderaxespad=0
        )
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
    sns.lineplot(x=ranks, y=law, color=CORRECTED, marker="o", markersize=4, label="fitted law", ax=ax)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set(xlabel="rank (1 is the top)", ylabel="share of choices")
    ax.legend(frameon=False)
    return ax


@without_tex
def leaders(result: RatingResult, ax: Axes | None = None, most: int = 15) -> Axes:
    """The top of the leaderboard, with 95% intervals, beside the same items' plain figures."""
    board, ax = result.leaderboard(top_of(result)).head(most), axes(ax)
    rows, naive = np.arange(len(board)), result.baseline[result.index.get_indexer(board.index)]
    ax.hlines(rows, board["lower"], board["upper"], color=CORRECTED)
    sns.scatterplot(x=naive, y=rows, color=NAIVE, marker="X", s=55, label="naive", ax=ax)
    sns.scatterplot(x=board["estimate"].to_numpy(), y=rows, color=CORRECTED, s=40, label="leaderboard", ax=ax)
    ax.set_yticks(rows, literals(names(result, board.index, 200)), fontsize=9)
    ax.set(ylim=(len(rows) - 0.5, -0.5), xlabel=result.outcome, ylabel="item")
    ax.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, frameon=False, fontsize=9, borderaxespad=0)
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
    rows = result.counts[:: result._own_terms][: len(worth)]
    sns.scatterplot(x=rows, y=worth.to_numpy(), color=CORRECTED, label="an arm", ax=ax)
    ends = min(worth.min(), rows.min()), rows.max()
    ax.plot(ends, ends, color=GUIDE, linestyle="--", linewidth=1, label="equal weights")
    ax.set(xscale="log", yscale="log", xlabel="rows", ylabel="effective rows")
    ax.legend(frameon=False)
    return ax


def _with_caveat(ax: Axes, result: Result) -> Axes:
    if result.caveat:
        ax.annotate(
            textwrap.fill(textwrap.shorten(result.caveat, 240, placeholder=" …"), 70),
            (0.5, 0),
            (0, -6),
            ax.xaxis.label,
            "offset points",
            ha="center",
            va="top",
            fontsize=7.5,
            color=GUIDE,
        )
    return ax
