"""The fronts and hypervolumes of repeated searches, with their spread over seeds."""

from collections.abc import Mapping, Sequence
from itertools import cycle

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from flowdro.privacy.pareto.terms import terms_in
from flowdro.reporting.figures import fronts
from flowdro.reporting.style import new_figure


def bands(searches: Mapping[str, Sequence[pd.DataFrame]]) -> Figure:
    """For each named search, the mean of its seeds' tables, in a band from least to greatest."""
    terms = fronts.common_terms(table for tables in searches.values() for table in tables)
    figure = new_figure(9.6, 3.6 + 0.18 * len(searches))
    left, right = figure.subplots(1, 2, width_ratios=[3, 2])
    steps = {name: [*map(_front, tables)] for name, tables in searches.items()}
    places = sorted({x for seeds in steps.values() for front in seeds for x in front.index})
    climbs = []
    for (name, tables), colour in zip(searches.items(), cycle(fronts.COLOURS), strict=False):
        # A line starts only where every seed has a point, so that none is left out of the mean.
        errors = pd.concat([front.reindex(places).ffill() for front in steps[name]], axis=1)
        _band(left, errors.dropna(), colour, f"{name or 'search'} ({len(tables)} seeds)")
        climbs.append(pd.concat(map(fronts.hypervolumes, tables), axis=1).ffill())
        _band(right, climbs[-1], colour)
    first = next(iter(searches.values()))[0]
    across = f"{terms.symbol} ({first['guarantee'].iloc[0]})"
    fronts.label_axes(left, across, f"{first['metric'].iloc[0]}, measured again")
    right.set(xlabel="trials", ylabel=f"hypervolume on log {terms.symbol}")
    fronts.zoom_to_gains(right, [volume for climb in climbs for _, volume in climb.items()])
    figure.legend(loc="outside upper left", fontsize=8)
    return figure


def _front(table: pd.DataFrame) -> pd.Series:
    terms = terms_in(table)
    return fronts.remeasured(table).set_index(terms.cost)[terms.fresh]


def _band(axes: Axes, seeds: pd.DataFrame, colour: str, label: str | None = None) -> None:
    axes.step(seeds.index, seeds.mean(axis=1), where="post", c=colour, label=label)
    low, high = seeds.min(axis=1), seeds.max(axis=1)
    axes.fill_between(seeds.index, low, high, step="post", color=colour, alpha=0.2, lw=0)
