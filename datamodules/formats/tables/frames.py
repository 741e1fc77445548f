"""What the types of a DataFrame's columns mean, and how moved cells keep them."""

from typing import Any

import numpy as np
import pandas as pd

_NUMBERS_AS_OBJECTS = ("decimal", "floating", "integer", "mixed-integer-float")


def is_numeric(cells: pd.Series) -> bool:
    """Whether the type is one of quantities, which booleans, dates and categories are not."""
    return cells.dtype.kind in "iuf"


def is_nested(cells: pd.Series) -> bool:
    """Whether it holds lists or records, which are neither numbers nor categories."""
    return cells.dtype.kind in "OV" and not all(map(pd.api.types.is_hashable, cells.tolist()))


def with_numbers(frame: pd.DataFrame) -> pd.DataFrame:
    """A copy in which numbers held as objects, such as a database's decimals, have their type."""
    columns = [cells for _, cells in frame.items()]
    for place, cells in enumerate(columns):
        if cells.dtype.kind == "O" and pd.api.types.infer_dtype(cells) in _NUMBERS_AS_OBJECTS:
            columns[place] = pd.to_numeric(cells.astype(object))
    return frame_of(columns, frame.columns)


def frame_of(columns: list[pd.Series], names: pd.Index) -> pd.DataFrame:
    """These columns side by side, under names that may repeat."""
    return pd.DataFrame(dict(enumerate(columns))).set_axis(names, axis=1)


def cells_of(column: pd.Series) -> list[str]:
    """Each value as a file would hold it. A gap is empty."""
    texts = [
        str(value).removesuffix(".0") if isinstance(value, float) else str(value)
        for value in column.tolist()
    ]
    return ["" if gap else text for text, gap in zip(texts, column.isna(), strict=True)]


def numbers_like(cells: pd.Series, values: np.ndarray, before: np.ndarray) -> pd.Series:
    """The new `values` of a column, in the type of its `cells` if that can hold them."""
    change = np.nan_to_num(values - before)
    if cells.dtype.kind == "f":
        return pd.Series(values).astype(cells.dtype)
    if (change % 1).any() or np.nanmax(np.abs(values)) >= 2**63:
        return pd.Series(values)
    wide = cells.astype("Int64" if cells.isna().any() else "int64") + change.astype(np.int64)
    limits = np.iinfo(f"{cells.dtype.kind}{cells.dtype.itemsize}")
    fits = limits.min <= np.nanmin(values) and np.nanmax(values) <= limits.max
    return wide.astype(cells.dtype) if fits else wide


def value_named(name: str, cells: pd.Series) -> Any:
    """A category that none of the `cells` shows, in their type."""
    if not name:
        return None
    typed = cells.cat.categories.to_series() if cells.dtype == "category" else cells
    if typed.dtype.kind == "b" or pd.api.types.infer_dtype(typed) == "boolean":
        return name == "True"
    return pd.to_numeric(name, errors="coerce") if is_numeric(typed) else name


def followed_by(cells: pd.Series, values: list[Any]) -> pd.Series:
    """The cells and then the values, in the cells' type if that can hold them."""
    further, dtype = pd.Series(values, dtype=object), cells.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        new = [value for value in further.dropna().unique() if value not in dtype.categories]
        cells = cells.cat.add_categories(new) if new else cells
    elif further.isna().any() and isinstance(dtype, np.dtype) and dtype.kind in "iub":
        cells = cells.astype(object if dtype.kind == "b" else float)
    return pd.concat([cells, further.astype(cells.dtype)], ignore_index=True)
