"""Figures of what adversaries learn from each privacy mechanism."""

from collections.abc import Mapping
from itertools import cycle

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from flowdro.privacy.mechanisms.registry import MECHANISMS
from flowdro.reporting.style import GREY, new_figure, short

_ADVERSARIES = {"fixed": "fixed classifier", "retrained": "best retrained adversary"}


def errors(table: pd.DataFrame, classes: int) -> Figure:
    """The paper's curves of both errors, for the fixed and for the retrained adversary."""
    figure = new_figure(8.4, 5.8)
    grid = figure.subplots(2, 2, sharex=True, sharey="col")
    measures = {
        "type1": ("type-I error", 1 / classes),
        "type2": ("type-II error", 1 - 1 / classes),
    }
    for line, (adversary, title) in zip(grid, _ADVERSARIES.items(), strict=True):
        for axes, (name, (label, blind)) in zip(line, measures.items(), strict=True):
            _curves(axes, table[table["adversary"] == adversary], name, "-o", "")
            axes.axhline(blind, c=GREY, ls=":", lw=1)
            axes.set(title=title, ylabel=label)
    for axes in grid[-1]:
        axes.set(xlabel="measured W₂ distance")
    figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=4)
    return figure


def overlay(tables: Mapping[str, pd.DataFrame]) -> Figure:
    """Both adversaries' accuracy against distance, in a line style for each named table."""
    figure = new_figure(10.4, max(3.6, 0.6 * len(tables)))
    panels = figure.subplots(1, 2, sharey=True)
    for axes, (adversary, title) in zip(panels, _ADVERSARIES.items(), strict=True):
        styles = zip(cycle(["-", "--", ":", "-."]), cycle("os^Dv"))
        for (run, table), (line, marker) in zip(tables.items(), styles, strict=False):
            prefix = f"{short(run, 24)}: " if len(tables) > 1 else ""
            rows = table[table["adversary"] == adversary]
            _curves(axes, rows, "accuracy", line + marker, prefix)
        axes.set(title=title, xlabel="measured W₂ distance", ylabel="accuracy on the secret")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right upper", fontsize=8)
    return figure


def panel(members: Mapping[tuple[str, float], Mapping[str, float]]) -> Figure:
    """A cell for each adversary against each (mechanism, radius)."""
    table = pd.DataFrame(list(members.values()))
    figure = new_figure(2 + 0.95 * table.shape[1], 0.5 + 0.26 * len(table))
    axes = figure.subplots()
    axes.imshow(table, cmap="Oranges", vmin=0, vmax=2.2, aspect="auto")
    for line, row in enumerate(table.to_numpy()):
        for column, value in enumerate(row):
            weight = "bold" if column == row.argmax() else "normal"
            axes.text(column, line, f"{value:.1%}", ha="center", va="center", weight=weight)
    axes.set_xticks(range(table.shape[1]), table.columns)
    axes.set_yticks(range(len(table)), [f"{name}, r = {radius:g}" for name, radius in members])
    axes.tick_params(length=0, labeltop=True, labelbottom=False)
    axes.spines[:].set_visible(False)
    return figure


def _curves(axes: Axes, rows: pd.DataFrame, name: str, style: str, prefix: str) -> None:
    clean = rows[rows["mechanism"] == "none"].head(1)
    for key, own in rows[rows["mechanism"] != "none"].groupby("mechanism", sort=False):
        points = pd.concat([clean, own.sort_values("w2")])
        # A stored run may have had a mechanism that is not registered here.
        colour = MECHANISMS[str(key)].colour if key in MECHANISMS else GREY
        label = f"{prefix}{key}"
        errors = points.get(f"{name}_se")
        axes.errorbar(points["w2"], points[name], errors, fmt=style, ms=4, c=colour, label=label)
        if f"{name}_low" in points:
            low, high = points[f"{name}_low"], points[f"{name}_high"]
            axes.fill_between(points["w2"], low, high, color=colour, alpha=0.2, lw=0)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(alpha=0.25)
