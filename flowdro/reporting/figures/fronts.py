"""Figures of privacy-error fronts, from the tables of searches."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import cycle

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import FormatStrFormatter, MaxNLocator, NullFormatter

from flowdro.base.errors import InputError
from flowdro.privacy.pareto.terms import Terms, terms_in
from flowdro.reporting.style import GREY, new_figure

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")


def front(table: pd.DataFrame, baselines: Mapping[str, float], max_cost: float) -> Figure:
    """Every trial near the front, the front as it was measured again, and the baselines."""
    figure = new_figure(6.6, 4.0)
    axes, terms = figure.subplots(), terms_in(table)
    last = max(max_cost, table[terms.cost].min(), *remeasured(table)[terms.cost])
    shown = table[table[terms.cost] <= 2 * last]
    size = 6 if table["trial"].is_unique else 2.5
    axes.plot(
        shown[terms.cost],
        shown[terms.error],
        ".",
        c=GREY,
        alpha=0.6,
        ms=size,
        label="trials, as searched",
    )
    _steps(axes, table, COLOURS[0], "front, measured again", last)
    for (name, error), line in zip(baselines.items(), cycle(["--", ":"]), strict=False):
        axes.axhline(error, c="black", ls=line, lw=0.9, label=name)
    label_axes(axes, f"{terms.symbol} ({table['guarantee'].iloc[0]})", table["metric"].iloc[0])
    if len(set(baselines.values())) > 1:
        # Trials far worse than a trivial answer would flatten the part that matters.
        low, high = min(baselines.values()), max(baselines.values())
        best = shown[terms.error].min()
        low, top = min(low, best), min(axes.get_ylim()[1], max(high + (high - low) / 2, 1.1 * best))
        axes.set_ylim(min(low, *remeasured(table)[terms.fresh], top) - (top - low) / 20, top)
    figure.legend(loc="outside upper center", ncols=4)
    return figure


def progress(table: pd.DataFrame) -> Figure:
    """The hypervolume after each trial."""
    figure = new_figure(6.6, 2.8)
    _climb(figure.subplots(), {"": table})
    return figure


def by_seconds(table: pd.DataFrame) -> Figure:
    """The front of three objectives, with the running time as colour."""
    figure = new_figure(6.6, 4.0)
    axes, rows, terms = figure.subplots(), table[table["on_front"]], terms_in(table)
    dots = axes.scatter(rows[terms.cost], rows[terms.error], c=rows["seconds"], norm=LogNorm())
    _plain_ticks(figure.colorbar(dots, label="seconds for a trial").ax.yaxis)
    label_axes(axes, terms.symbol, f"{table['metric'].iloc[0]} in the search")
    return figure


def overlay(tables: Mapping[str, pd.DataFrame]) -> Figure:
    """The fronts of several searches, and their hypervolumes by trial."""
    terms = common_terms(tables.values())
    figure = new_figure(9.6, 3.8 + 0.18 * len(tables))
    left, right = figure.subplots(1, 2, width_ratios=[3, 2])
    last = max(remeasured(table)[terms.cost].to_numpy().max(initial=0) for table in tables.values())
    for (name, table), colour in zip(tables.items(), cycle(COLOURS), strict=False):
        label = f"{name}: {table['metric'].iloc[0]}; {table['guarantee'].iloc[0]}"
        _steps(left, table, colour, label, last)
    label_axes(left, terms.symbol, f"{terms.error}, measured again")
    _climb(right, tables)
    figure.legend(loc="outside upper left", fontsize=8)
    return figure


def common_terms(tables: Iterable[pd.DataFrame]) -> Terms:
    """What the objectives of all these searches are called."""
    terms, *others = {terms_in(table) for table in tables}
    if others:
        raise InputError("fronts over ε and over distortion do not compare. Report them apart.")
    return terms


def remeasured(table: pd.DataFrame) -> pd.DataFrame:
    """The rows that the search would choose for some cost, and that have a fresh error."""
    terms = terms_in(table)
    rows = table[table["status"] == "ok"].sort_values([terms.cost, terms.error])
    improves = rows[terms.error] < rows[terms.error].cummin().shift(fill_value=float("inf"))
    return rows[improves & rows[terms.fresh].notna()]


def hypervolumes(table: pd.DataFrame) -> pd.Series:
    """The hypervolume by the number of trials so far. A trial may have several rows."""
    volumes = table.drop_duplicates("trial")["hypervolume"]
    return volumes.set_axis(range(1, len(volumes) + 1))


def _steps(axes: Axes, table: pd.DataFrame, colour: str, label: str, last: float) -> None:
    # The steps may rise: taking the lower of two fresh errors would be choosing on test data.
    rows, terms = remeasured(table), terms_in(table)
    x, y = rows[terms.cost].tolist(), rows[terms.fresh].tolist()
    axes.errorbar(x, y, rows["fresh_sd"], fmt="o", ms=3.5, lw=0.9, c=colour)
    if x:
        axes.step([*x, last], [*y, y[-1]], where="post", c=colour, lw=1.4, label=label)


def _climb(axes: Axes, tables: Mapping[str, pd.DataFrame]) -> None:
    volumes = [*map(hypervolumes, tables.values())]
    for volume, colour in zip(volumes, cycle(COLOURS), strict=False):
        axes.step(volume.index, volume, where="post", c=colour)
    axes.set(xlabel="trials", ylabel=f"hypervolume on log {common_terms(tables.values()).symbol}")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    zoom_to_gains(axes, volumes)


def zoom_to_gains(axes: Axes, volumes: Sequence[pd.Series]) -> None:
    """Leave out the first few trials, which add so much that the rest would look flat."""
    early = min(volume.iloc[len(volume) // 8] for volume in volumes)
    final = max(volume.iloc[-1] for volume in volumes)
    if final > early:
        axes.set_ylim(early - (final - early) / 4, final + (final - early) / 10)


def label_axes(axes: Axes, x: str, y: str) -> None:
    """Name both axes, and make the first logarithmic."""
    axes.set(xscale="log", xlabel=x, ylabel=y)
    axes.grid(alpha=0.25)
    _plain_ticks(axes.xaxis)


def _plain_ticks(axis: Axis) -> None:
    """Plain numbers on a log axis, whose own labels are formulas that `render` does not parse."""
    low, high = axis.get_view_interval()
    axis.set_major_formatter(FormatStrFormatter("%g"))
    axis.set_minor_formatter(NullFormatter() if high > 10 * low else FormatStrFormatter("%g"))
