"""One figure for each kind of real or plausible shift."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, PercentFormatter

from flowdro.ambiguity.base import WorstShift
from flowdro.metrics.base import Metric
from flowdro.metrics.scale import Scale
from flowdro.problem.problem import Problem
from flowdro.reporting.style import GREY, RED, Plot, new_figure, short

_Style = dict[str, Any]
_BLUE = "#0072b2"
_MOST_BARS, _MOST_TICKS = 10, 24


def history_plots(problem: Problem, metric: Metric, worst: WorstShift) -> Iterator[Plot]:
    """The past domains, and the forecast."""
    caption = (
        f"The {metric.label} in each past domain, with two standard errors. A dash is the figure "
        "that history gave for that domain without seeing it, and the last is for the next one."
    )
    ordered = problem.history is not None and problem.history.ordered
    yield "history", caption, partial(_history, worst, metric.scale, ordered)


def drift_plots(problem: Problem, metric: Metric, worst: WorstShift) -> Iterator[Plot]:
    """The worst drift by column, and its harm by radius."""
    caption = (
        f"The worst drift within a radius of {worst.size:.3g}, labelled in each column's own "
        f"units; and the {metric.label} under the worst drift found at each radius."
    )
    yield "drift", caption, partial(_drift, worst, metric.scale, problem.unit)


def subgroup_plots(problem: Problem, metric: Metric, worst: WorstShift) -> Iterator[Plot]:
    """The worst subgroup and its rules, and the classes' shares."""
    caption = f"The {metric.label} in the worst subgroup and under each of its rules"
    if "class_shares" in worst.tables:
        caption += "; and as a class grows or shrinks, with today's share marked"
    yield "subgroup", f"{caption}.", partial(_subgroup, worst, metric.scale)


def reference_plots(problem: Problem, metric: Metric, worst: WorstShift) -> Iterator[Plot]:
    """The causes of the change, and the columns that moved."""
    if worst.tables:
        caption = "How the reference differs from the data, in what exceeds chance."
        yield "reference", caption, partial(_reference, worst, metric.scale)


def _history(worst: WorstShift, scale: Scale, ordered: bool) -> Figure:
    table = worst.tables["history"]
    if not ordered:
        table = table.sort_values(scale.name, ascending=not scale.higher_is_better)
    figure, places = new_figure(9, 3), np.arange(len(table))
    axes = figure.subplots()
    axes.axhline(worst.details, color=GREY, linestyle=":", label="clean test data")
    if ordered:
        axes.plot(places, table[scale.name], color=_BLUE, alpha=0.3)
    for source, face in (("real", _BLUE), ("replayed", "white")):
        rows = (table["figure"] == source).to_numpy()
        if rows.any():
            values, errors = table[scale.name][rows], 2 * table["se"][rows]
            style: _Style = {"fmt": "o", "color": _BLUE, "markerfacecolor": face, "markersize": 4}
            axes.errorbar(places[rows], values, errors, label=f"{source} figure", **style)
    dash: _Style = {"marker": "_", "linestyle": "none", "color": RED, "markeredgewidth": 2}
    label = f"forecast at {100 * worst.size:.4g}% confidence"
    axes.plot(places, table["forecast"], markersize=9, label=label, **dash)
    step = -(-len(table) // _MOST_TICKS)
    following = len(table) - 1 + step
    axes.plot(following, worst.value, markersize=22, **dash)
    above: _Style = {"xytext": (0, 6), "textcoords": "offset points", "ha": "center"}
    axes.annotate(scale.written(worst.value), (following, worst.value), color=RED, **above)
    names = [*(short(name, 18) for name in table["domain"][::step]), "next"]
    slant: _Style = {"rotation": 40, "ha": "right"} if sum(map(len, names)) > 100 else {}
    axes.set_xticks([*places[::step], following], names, **slant)
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=4)
    _metric_axis(axes.yaxis, scale)
    return figure


def _drift(worst: WorstShift, scale: Scale, unit: str) -> Figure:
    changes, curve = worst.tables["drift"].head(_MOST_BARS), worst.tables["drift_curve"]
    figure = new_figure(9, 2.8)
    bars, line = figure.subplots(1, 2)
    lengths = changes["distance"] * np.sign(changes["change"])
    _bars(bars, changes["column"], lengths, [f"{each:+.3g}" for each in changes["change"]])
    bars.set_xlabel(f"change, in {unit}")
    line.plot(curve["radius"], curve[f"attacked_{scale.name}"], color=_BLUE)
    line.plot(worst.size, worst.value, "o", color=RED)
    line.set(xlabel="radius", xlim=(0, None))
    _metric_axis(line.yaxis, scale)
    return figure


def _subgroup(worst: WorstShift, scale: Scale) -> Figure:
    shares, rules = worst.tables.get("class_shares"), worst.tables.get("subgroup")
    figure = new_figure(9, 2.8)
    panels = figure.subplots(1, 1 if shares is None else 2, squeeze=False)[0]
    names, values = ["all rows", f"the worst {100 * worst.size:.3g}%"], [worst.details, worst.value]
    if rules is not None:
        names, values = [*names, *rules["rule"]], [*values, *rules[scale.name]]
    texts = [scale.written(each) if np.isfinite(each) else "" for each in values]
    _bars(panels[0], names, np.nan_to_num(values), texts, [GREY, RED] + [_BLUE] * (len(names) - 2))
    _metric_axis(panels[0].xaxis, scale)
    if shares is not None:
        for name, rows in shares.groupby("class", sort=False):
            today = np.flatnonzero(rows["odds_factor"] == 1).tolist()
            label = short(f"class {name}", 20)
            panels[1].plot(rows["share"], rows[scale.name], "o-", markevery=today, label=label)
        panels[1].set(xlabel="share of the class", xlim=(0, 1))
        panels[1].xaxis.set_major_formatter(PercentFormatter(1))
        if scale.is_share:
            # A change of a point must not fill the panel.
            low, high = panels[1].get_ylim()
            panels[1].set_ylim(min(low, high - 0.1), high)
        panels[1].legend(fontsize=7, ncols=2)
        _metric_axis(panels[1].yaxis, scale)
    return figure


def _reference(worst: WorstShift, scale: Scale) -> Figure:
    figure = new_figure(9, 2.8)
    panels = iter(figure.subplots(1, len(worst.tables), squeeze=False)[0])
    if "reference_causes" in worst.tables:
        causes, axes = worst.tables["reference_causes"], next(panels)
        texts = [scale.written_difference(each) for each in causes["change"]]
        colours = [RED if scale.is_worse(each, 0) else _BLUE for each in causes["change"]]
        lengths = causes["change"] * (100 if scale.is_share else 1)
        _bars(axes, causes["cause"], lengths, texts, colours)
        axes.set_xlabel(f"change of the {scale.label}" + (", in points" if scale.is_share else ""))
    if "reference_columns" in worst.tables:
        moved, axes = worst.tables["reference_columns"].head(_MOST_BARS), next(panels)
        _bars(axes, moved["column"], moved["size"], [short(each, 32) for each in moved["change"]])
        axes.set(
            xlabel="size of the change, as a share of the rows", xlim=(0, 1.9 * moved["size"].max())
        )
        axes.set_xticks([tick for tick in axes.get_xticks() if 0 <= tick <= 1])
        axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    return figure


def _bars(
    axes: Axes,
    names: pd.Series | list[str],
    lengths: pd.Series | np.ndarray,
    texts: list[str],
    colours: str | list[str] = _BLUE,
) -> None:
    """Labelled bars, from the top down."""
    places = np.arange(len(lengths))
    axes.bar_label(axes.barh(places, lengths, 0.6, color=colours), texts, padding=3, fontsize=8)
    lines = [[short(part, 34) for part in name.split(" and ")] for name in names]
    axes.set_yticks(places, ["\nand ".join(each) for each in lines])
    axes.axvline(0, color="black", linewidth=0.8)
    axes.use_sticky_edges = bool((np.asarray(lengths) >= 0).all())
    axes.margins(x=0.22)
    axes.set_ylim(max(len(places), 3) - 0.4, -0.6)


def _metric_axis(axis: Axis, scale: Scale) -> None:
    axis.set_label_text(scale.label)
    if scale.is_share:
        axis.set_major_formatter(FuncFormatter(lambda value, _: f"{100 * value:.4g}%"))
