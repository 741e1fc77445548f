"""Where a table and its schema disagree. These counts are exact, so they are not private."""

from collections.abc import Iterator, Sequence

import numpy as np

from flowdro.privacy.inputs.cells import is_gap
from flowdro.privacy.inputs.preprocessing import Feature, OneHot
from flowdro.privacy.inputs.tables import TextTable

UNREADABLE = "not a number, and set to the middle of its range"


def misfits(table: TextTable, feature: Feature) -> dict[str, np.ndarray]:
    """The indices of the rows whose value the feature changes, by what it does to them."""
    cells = table.column(feature.name)
    values = feature.read(cells, table.decimal)
    absent = np.flatnonzero(np.isnan(values))
    if isinstance(feature, OneHot):
        fates = {"in no category": absent}
    else:
        low, high = feature.limits or (-np.inf, np.inf)
        gaps = np.array([is_gap(cells[row]) for row in absent], dtype=bool)
        fates = {
            "missing, and set to the middle of its range": absent[gaps],
            UNREADABLE: absent[~gaps],
            "clamped": np.flatnonzero((values < low) | (values > high)),
        }
    return {fate: rows for fate, rows in fates.items() if len(rows)}


def misfit_notes(table: TextTable, features: Sequence[Feature]) -> list[str]:
    """A sentence on the values that the features change, if there are any."""
    found = "; ".join(_phrases(table, features))
    return [f"In {table.source}, some values do not fit the schema: {found}."] if found else []


def _phrases(table: TextTable, features: Sequence[Feature]) -> Iterator[str]:
    for feature in features:
        for fate, rows in misfits(table, feature).items():
            yield f"{len(rows):,} of {feature.name!r} {fate}"
