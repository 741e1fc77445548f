"""Figures of result tables."""

from collections.abc import Mapping
from itertools import cycle
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from flowdro.attacks.registry import ATTACKS, CERTIFIED, COMBINED, EXACT, FLOWS
from flowdro.metrics.scale import Scale
from flowdro.reporting.fonts import legible
from flowdro.reporting.style import GREY, legend_of, line_styles, new_figure, short

_BLUE, _GREEN = "#0072b2", "#009e73"
_JOINT_ROWS = {
    COMBINED: {"label": "all combined", "color": "#aa4499"},
    EXACT: {"label": "exact solver", "color": "#aa4499"},
    CERTIFIED: {"label": "certified", "color": _GREEN},
}
_RUN_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#332288", "#000000")


def attack_legend(method: str) -> dict[str, Any]:
    """The `label` and `color` of a row of the table."""
    return dict(_JOINT_ROWS.get(method) or legend_of(method, FLOWS, ATTACKS))


def by_method(table: pd.DataFrame, scale: Scale) -> Figure:
    """A bar for each method of one radius, with its standard error: the metric, and the risk."""
    measures = [scale.name]
    if scale.name != "risk" and (table["objective"] == "risk").all() and scale.is_share:
        measures.append("risk")
    figure = new_figure(2 + 3.6 * len(measures), 0.8 + 0.3 * len(table))
    legends = pd.DataFrame(map(attack_legend, table["method"]), table.index)
    fault = table["method"].map(lambda name: " (further)" if name in FLOWS else " (inadmissible)")
    names = legends["label"].where(table["admissible"], legends["label"] + fault)
    panels = figure.subplots(1, len(measures), squeeze=False)[0]
    for axes, name in zip(panels, measures, strict=True):
        bars = axes.barh(names, table[name], xerr=table.get(f"{name}_se"), color=legends["color"])
        if name == scale.name:
            texts = [
                scale.written_bound(value) if method == CERTIFIED else scale.written(value)
                for method, value in zip(table["method"], table[name], strict=True)
            ]
            axes.bar_label(bars, texts, padding=3)
        else:
            axes.bar_label(bars, fmt="{:.4g}", padding=3)
        axes.set(xlabel=legible(scale.label) if name == scale.name else name)
        axes.margins(x=0.15)
        axes.invert_yaxis()
    if scale.is_share:
        panels[0].xaxis.set_major_formatter(PercentFormatter(1))
        panels[0].set_xticks([0, 0.25, 0.5, 0.75, 1])
    return figure


def by_radius(
    curve: pd.DataFrame, radius: float, scale: Scale, unit: str, reference: float = 0
) -> Figure:
    """The worst value found and the proved bound at every radius, with a mark at the run's own."""
    figure = new_figure(7.5, 2.5)
    axes, radii, name = figure.subplots(), curve["radius"], scale.name
    worst, error = curve[f"attacked_{name}"], curve[f"attacked_{name}_se"]
    axes.fill_between(radii, worst - 2 * error, worst + 2 * error, color=_BLUE, alpha=0.15, lw=0)
    axes.plot(radii, worst, color=_BLUE, lw=1.5, label="worst manipulation found")
    bound = curve[f"certified_{name}"]
    if bound.notna().any():
        axes.plot(radii, bound, "--", lw=1.5, color=_GREEN, label="proved bound")
    axes.axvline(radius, color="black", lw=0.8, label="the radius of this run")
    if reference:
        axes.axvline(reference, color=GREY, ls=":", label="shift of the reference")
    _label_radius_axes(axes, scale, unit)
    figure.legend(loc="outside right upper", fontsize=8)
    return figure


def models_by_radius(curves: Mapping[str, pd.DataFrame], scale: Scale) -> Figure:
    """The worst value against the radius, in a colour for each named run."""
    figure = new_figure(7.5, 3.2)
    axes = figure.subplots()
    for (run, curve), colour in zip(curves.items(), cycle(_RUN_COLOURS), strict=False):
        worst = curve[f"attacked_{scale.name}"]
        axes.plot(curve["radius"], worst, color=colour, label=short(run.lstrip("_"), 28))
    _label_radius_axes(axes, scale, "each run's own units")
    figure.legend(loc="outside right upper", fontsize=8)
    return figure


def _label_radius_axes(axes: Axes, scale: Scale, unit: str) -> None:
    axes.set(xlabel=f"radius, in {unit}", ylabel=legible(scale.label), xlim=0)
    if scale.is_share:
        axes.set(ylim=(0, 1.02))
        axes.yaxis.set_major_formatter(PercentFormatter(1))


def by_distance(tables: Mapping[str, pd.DataFrame]) -> Figure:
    """Each method's curve against the measured distance, in a line style for each named table.

    A measure that has `_low` and `_high` columns beside it gets a band.
    """
    measures = _measures(pd.concat(tables.values()))
    figure = new_figure(4 * len(measures) + 1.8, 3.4)
    panels = figure.subplots(1, len(measures), squeeze=False)[0]
    for (run, table), style in zip(tables.items(), line_styles(), strict=False):
        clean = table[table["method"] == "clean"].head(1)
        for method, rows in _plotted(table).groupby("method", sort=False):
            points = pd.concat([clean, rows.sort_values("w2")])
            points = points.reindex(columns=points.columns.union(measures))
            label, colour = attack_legend(str(method)).values()
            label = f"{short(run, 24)}: {label}" if len(tables) > 1 else label
            for axes, name in zip(panels, measures, strict=True):
                axes.plot(points["w2"], points[name], style, ms=4, c=colour, label=label)
                if f"{name}_low" in points:
                    band = points["w2"], points[f"{name}_low"], points[f"{name}_high"]
                    axes.fill_between(*band, color=colour, alpha=0.15, lw=0)
    for axes, name in zip(panels, measures, strict=True):
        axes.set(xlabel="measured W₂ distance", ylabel=name)
        if name == "accuracy":
            axes.yaxis.set_major_formatter(PercentFormatter(1))
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right upper", fontsize=8)
    return figure


def _plotted(table: pd.DataFrame) -> pd.DataFrame:
    """Against the measured distance, a flow that passed its radius stands where it belongs."""
    is_admissible = table["method"].isin(list(FLOWS)) | table.get("admissible", True)
    return table[is_admissible.astype(bool) & ~table["method"].isin(["clean", CERTIFIED])]


def _measures(table: pd.DataFrame) -> list[str]:
    names = dict.fromkeys([*table.get("metric", pd.Series()).dropna(), "risk", "accuracy", "rmse"])
    return [name for name in names if name in table and table[name].notna().any()][:3]
