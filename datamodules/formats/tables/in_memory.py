"""A DataFrame or an array that a library call was given, as a table."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from flowdro.base.errors import InputError
from flowdro.datamodules.core.assumed import assume_rules
from flowdro.datamodules.core.labels import listed
from flowdro.datamodules.core.rules import check_rules, observed, with_rules
from flowdro.datamodules.core.schema import Column
from flowdro.datamodules.core.units import with_origins, with_units
from flowdro.datamodules.formats.tables.categories import category_names, in_order
from flowdro.datamodules.formats.tables.frames import is_nested, is_numeric, with_numbers
from flowdro.datamodules.formats.tables.rows import TableRows


def table_of(
    data: pd.DataFrame | np.ndarray,
    rules: Mapping[Any, Any],
    shifted: bool,
    train: pd.DataFrame | np.ndarray | None = None,
) -> TableRows:
    """Numbers move, under the assumed rules and `rules` over those; all else is a category.

    Args:
        data: An array of shape (rows, features) has no rules, and distance is in its own units.
        shifted: Whether columns far from zero get an origin, as `Column` explains.
        train: The rows whose standard deviations are the units. By default, those of `data`.
    """
    if not isinstance(data, pd.DataFrame):
        return _array_rows(np.asarray(data), shifted)
    frames = [_typed(data)] if train is None else [_typed(_like(train, data)), _typed(data)]
    places = [place for place, (_, cells) in enumerate(frames[-1].items()) if not is_nested(cells)]
    columns = [_column([frame.iloc[:, place] for frame in frames]) for place in places]
    parts = [TableRows(frame, columns, places, lines=range(len(frame))) for frame in frames]
    values = [_finite(rows) for rows in parts]
    columns = with_origins(columns, values[0]) if shifted else columns
    columns = assume_rules(with_units(columns, values[0], robust=True), np.concatenate(values))
    columns = with_rules(columns, rules)
    check_rules(columns, values[-1], "the DataFrame")
    seen = observed(columns, np.concatenate(values))
    # The training rows show the values of categories that the data lacks.
    return replace(parts[-1], columns=columns, levels=parts[0].all_levels(), observed=seen)


def _array_rows(array: np.ndarray, shifted: bool) -> TableRows:
    if array.ndim != 2 or array.dtype.kind not in "biuf":
        raise InputError(
            f"the rows are {array.dtype} of shape {array.shape}. Give numbers of shape "
            "(rows, features), or a DataFrame."
        )
    places = list(range(array.shape[1]))
    columns = [Column(str(place)) for place in places]
    frame = pd.DataFrame(array.astype(np.float64))
    rows = TableRows(frame, columns, places, lines=range(len(frame)), is_array=True)
    values = _finite(rows)
    columns = with_origins(columns, values) if shifted else columns
    return replace(rows, columns=[replace(column, mean=column.origin) for column in columns])


def _typed(frame: pd.DataFrame) -> pd.DataFrame:
    if frame.empty:
        raise InputError("the DataFrame is empty. Give at least one row and one column.")
    if frame.columns.has_duplicates:
        names = listed(frame.columns[frame.columns.duplicated()])
        raise InputError(f"the DataFrame has several columns named {names}. Rename them.")
    return with_numbers(frame.reset_index(drop=True))


def _like(train: Any, data: pd.DataFrame) -> pd.DataFrame:
    lacking = [name for name in data.columns if name not in getattr(train, "columns", ())]
    if lacking:
        raise InputError(f"train lacks the columns {listed(lacking)}. Give it as a DataFrame too.")
    return train[data.columns]


def _column(parts: list[pd.Series]) -> Column:
    """A feature, from its training cells and then any others."""
    name = str(parts[0].name)
    if all(map(is_numeric, parts)):
        return Column(name)
    if any(is_numeric(cells) and cells.count() for cells in parts) and not any(
        cells.dtype == "category" for cells in parts
    ):
        raise InputError(
            f"the column {name!r} is {parts[0].dtype} in train and {parts[-1].dtype} in the data. "
            "Give both the same type."
        )
    categories = in_order([category_names(cells, is_written=False)[1] for cells in parts])
    return Column(name, categories=categories, frozen=True)


def _finite(rows: TableRows) -> np.ndarray:
    for column, is_infinite in zip(rows.columns, np.isinf(rows.values).any(axis=0), strict=True):
        if is_infinite:
            raise InputError(
                f"the column {column.name!r} holds infinity. Replace it, or leave it out."
            )
    return rows.values
