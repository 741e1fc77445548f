"""The rules that keep a table's moved rows possible, as far as its values show them."""

import re
from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from flowdro.datamodules.core.schema import Column, ColumnRule

_NUMBERED = re.compile(r"(?i:.*[\W_](no|nr|num|number|key)\.?)|.*[a-z](No|Nr|Number|Key)")
# With this many repeats expected, the chance of none is below 1 in 20,000.
_EXPECTED_REPEATS = 10
_FEWEST_ROWS = 20
# From 1990 to 2060, in a spreadsheet's days and in Unix seconds.
_TIMES = ((32_874, 58_440), (631_152_000, 2_840_140_800))


def assume_rules(
    columns: list[Column], values: np.ndarray, kept: Collection[str] = (), *, by_name: bool = False
) -> list[Column]:
    """Whole numbers stay whole, flags stay flags, no sign appears, and dates and identifiers stay.

    Args:
        values: All the rows, in their own units, with NaN for a gap.
        kept: Columns that the user has said are no identifiers.
        by_name: Whether a name such as `customer_number` is evidence. For the user's own model it
            is not, since the worst case must not depend on what a column is called.
    """
    ruled = []
    for column, own in zip(columns, values.T, strict=True):
        if not column.frozen:
            is_named = by_name and bool(_NUMBERED.fullmatch(column.name))
            column = _assumed(column, own[~np.isnan(own)], column.name in kept, is_named)
        ruled.append(column)
    return ruled


def as_category(column: Column) -> Column:
    """A column that a model encodes: it stays like any category, unless it has the user's rule."""
    if column.frozen or not column.assumed or column.given:
        return column
    return replace(column, frozen=True, rule=ColumnRule(), assumed=["category"])


def could_be_times(columns: list[Column], seen: Mapping[str, ColumnRule]) -> list[str]:
    """The columns that move under assumed rules, and could hold dates as well as amounts."""
    ranges = {
        column.name: seen[column.name].ends for column in columns if "integer" in column.assumed
    }
    return [
        name
        for name, (low, high) in ranges.items()
        if any(first <= low and high <= last for first, last in _TIMES)
    ]


def _assumed(column: Column, values: np.ndarray, is_kept: bool, is_named: bool) -> Column:
    is_whole = not (values % 1).any()
    if is_whole and _are_dates(values):
        return replace(column, frozen=True, assumed=["date"])
    if is_whole and not is_kept and _are_identifiers(values, is_named):
        return replace(column, frozen=True, assumed=["identifier"])
    low = 0.0 if values.min() >= 0 else None
    high = 1.0 if is_whole and low is not None and values.max() == 1 else None
    holds = {"integer": is_whole, "low": low is not None, "high": high is not None}
    rule = ColumnRule(low, high, integer=is_whole)
    return replace(column, rule=rule, assumed=[key for key in holds if holds[key]])


def _are_dates(values: np.ndarray) -> bool:
    """Whether all are days as in 20240131, or months as in 202401."""
    months = values
    if values.min() >= 1e7:
        months, days = np.divmod(values, 100)
        if not 1 <= days.min() <= days.max() <= 31:
            return False
    years, months = np.divmod(months, 100)
    return 1900 <= years.min() <= years.max() <= 2100 and 1 <= months.min() <= months.max() <= 12


def _are_identifiers(values: np.ndarray, is_named: bool) -> bool:
    """Whether no value repeats, although any measurement over that range would have.

    Of all laws on R whole numbers, the uniform one has the fewest repeats: n(n − 1) / 2R pairs.
    """
    count = len(values)
    if count <= _FEWEST_ROWS or len(np.unique(values)) < count:
        return False
    return is_named or count * (count - 1) / (2 * (np.ptp(values) + 1)) >= _EXPECTED_REPEATS
