"""Figures over many fits or many paths."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import seaborn as sns
from matplotlib.axes import Axes
from scipy import special

from selbias.diagnostics.study import OVERALL, Study
from selbias.report.style import DASHED, GUIDE, axes, colours, literal, without_tex
from selbias.report.text import at_largest_size

_Z_RANGE = 6


@without_tex
def qq(studentised: Study | Mapping[Any, Any], ax: Axes | None = None) -> Axes:
    """Quantiles of studentised estimates, from a study or by name, against those of N(0, 1)."""
    ax, samples = axes(ax), _samples(studentised)
    for name, z, colour in samples:
        normal = np.linspace(-1, 1, min(len(z), 61)) * special.ndtri(1 - 1 / max(len(z), 3))
        sns.scatterplot(
            x=normal,
            y=np.quantile(z, special.ndtr(normal)),
            color=colour,
            s=18,
            linewidth=0,
            label=literal(name),
            ax=ax,
        )
    ax.axline((0, 0), slope=1, **DASHED, label="N(0, 1)")
    if max(map(abs, ax.get_ylim())) > 3 * _Z_RANGE:
        ax.set_yscale("symlog", linthresh=4, linscale=2)
        ax.yaxis.set_major_formatter("{x:g}")
        ax.lines[-1].remove()
        ax.plot([-4, 4], [-4, 4], **DASHED, label="N(0, 1)")
    ax.set(xlabel="standard normal quantile", ylabel="studentised estimate")
    ax.legend(frameon=False, fontsize=9)
    return ax


@without_tex
def density(studentised: Study | Mapping[Any, Any], ax: Axes | None = None) -> Axes:
    """Densities of studentised estimates, from a study or by name, against N(0, 1)."""
    ax, samples, edges = axes(ax), _samples(studentised), np.linspace(-_Z_RANGE, _Z_RANGE, 41)
    for name, z, colour in samples:
        heights = np.histogram(z, edges)[0] / len(z) / (edges[1] - edges[0])
        outside = np.mean(np.abs(z) > _Z_RANGE)
        note = f" ({outside:.0%} off the scale)" if outside > 0.005 else ""
        sns.lineplot(
            x=(edges[1:] + edges[:-1]) / 2,
            y=heights,
            color=colour,
            drawstyle="steps-mid",
            label=literal(name) + note,
            ax=ax,
        )
    grid = np.linspace(-_Z_RANGE, _Z_RANGE, 200)
    ax.plot(grid, np.exp(-(grid**2) / 2) / np.sqrt(2 * np.pi), color=GUIDE, linestyle="--", label="N(0, 1)")
    ax.set(xlabel="studentised estimate", ylabel="density", ylim=(0, 1.35 * ax.get_ylim()[1]))
    ax.legend(frameon=False, fontsize=9, loc="upper left")
    return ax


@without_tex
def coverage(study: Study, ax: Axes | None = None) -> Axes:
    """Each estimator's coverage: a dot for each parameter, and a diamond overall."""
    ax, table = axes(ax), at_largest_size(study.performance.reset_index())
    names = table["estimator"].unique()
    for row, (name, colour) in enumerate(zip(names, colours(len(names)), strict=True)):
        own = table[table["estimator"] == name]
        overall, parameters = own.iloc[0], own["coverage"].to_numpy()[1:]
        heights = row + (np.arange(len(parameters)) * 0.618 % 1 - 0.5) * 0.4
        sns.scatterplot(
            x=parameters,
            y=heights,
            color=colour,
            s=14,
            alpha=0.6,
            linewidth=0,
            rasterized=len(parameters) > 500,
            ax=ax,
        )
        ax.errorbar(
            overall["coverage"],
            row,
            xerr=2 * np.nan_to_num(overall["coverage_mcse"]),
            color="0.1",
            marker="D",
            markersize=5,
        )
        if not overall["replications"]:
            ax.text(0.5, row, "no fit: refused or failed", ha="center", va="center", color=GUIDE)
    ax.axvspan(study.level - 0.02, study.level + 0.02, color="0.9", zorder=0)
    ax.set_yticks(range(len(names)), [literal(name) for name in names])
    ax.set(
        xlim=(-0.03, 1.03), ylim=(len(names) - 0.5, -0.5), xlabel=f"coverage of {study.level:.0%} intervals"
    )
    return ax


@without_tex
def bias_by_size(study: Study, ax: Axes | None = None) -> Axes:
    """Each estimator's RMSE, and the root mean square of its parameters' biases, against the log's size."""
    rates, ax, table = study.convergence["rate"], axes(ax), study.performance.reset_index()
    for (name, own), colour in zip(table.groupby("estimator", sort=False), colours(len(rates)), strict=True):
        is_overall = own["parameter"] == OVERALL
        bias = own[~is_overall].groupby("size")["bias"].agg(lambda values: np.sqrt((values**2).mean()))
        if bias.notna().any():
            sns.lineplot(
                own[is_overall],
                x="size",
                y="rmse",
                color=colour,
                marker="o",
                label=f"{literal(name)} (rate {rates[name]:.2f})",
                ax=ax,
            )
            sns.lineplot(x=bias.index, y=bias.to_numpy(), color=colour, linestyle=":", ax=ax)
    ax.set(xscale="log", yscale="log", xlabel="size of the log, T", ylabel="RMSE (solid) and bias (dotted)")
    ax.set_xticks(sizes := table["size"].unique(), [f"{size:,}" for size in sizes])
    ax.set_xticks([], minor=True)
    ax.yaxis.set_major_formatter("{x:g}")
    return ax


@without_tex
def regret(paths: Mapping[Any, Any], ax: Axes | None = None) -> Axes:
    """Mean cumulative regret, with a 95% band for the mean. `paths` gives each name a run, or a
    list of runs or arrays.
    """
    ax = axes(ax)
    for (name, runs), colour in zip(paths.items(), colours(len(paths)), strict=True):
        curves = np.atleast_2d(
            [getattr(run, "regret", run) for run in ([runs] if hasattr(runs, "regret") else runs)]
        )
        steps = np.unique(np.linspace(0, curves.shape[1] - 1, 300).astype(int))
        mean = curves[:, steps].mean(axis=0)
        margin = 1.96 * curves[:, steps].std(axis=0) / np.sqrt(max(len(curves) - 1, 1))
        sns.lineplot(x=steps + 1, y=mean, color=colour, label=literal(name), ax=ax)
        ax.fill_between(steps + 1, mean - margin, mean + margin, color=colour, alpha=0.2, linewidth=0)
    ax.set(xlabel="step", ylabel="cumulative regret")
    ax.legend(frameon=False, fontsize=9)
    return ax


def _samples(studentised: Study | Mapping[Any, Any]) -> list[tuple[Any, np.ndarray, Any]]:
    if isinstance(studentised, Study):
        studentised = dict(list(at_largest_size(studentised.estimates).groupby("estimator", sort=False)["z"]))
    arrays = [np.asarray(z, dtype=float) for z in studentised.values()]
    coloured = zip(studentised, arrays, colours(len(arrays)), strict=True)
    return [(name, z[np.isfinite(z)], colour) for name, z, colour in coloured if np.isfinite(z).any()]
