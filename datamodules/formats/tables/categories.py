"""The categories of a column: their codes, and the values that a model gets for their text."""

import csv
import io
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from flowdro.base.text import tidied
from flowdro.datamodules.core.labels import class_key
from flowdro.datamodules.formats.tables.cells import to_category
from flowdro.datamodules.formats.tables.frames import cells_of


def category_names(cells: pd.Series, is_written: bool) -> tuple[np.ndarray, list[str]]:
    """Each cell's place among the distinct ones, and the category of each. A gap's is empty."""
    places, distinct = pd.factorize(cells, use_na_sentinel=False)
    names = cells_of(pd.Series(distinct))
    return places, [to_category(name) for name in names] if is_written else names


def in_order(parts: Sequence[Sequence[str]]) -> list[str]:
    """The categories of the training data in sorted order, with the missing value last.

    Those that only a later part has follow, so that they change no code that a model knows.
    """
    known: list[str] = []
    for part in parts:
        spellings = {name.casefold() for name in known}
        new = {name for name in part if name.casefold() not in spellings}
        names = sorted(new - {""})
        if all(name.removeprefix("-").isdecimal() for name in names):
            names.sort(key=float)
        known += [*names, ""] if "" in new else names
    return known


def codes_of(cells: pd.Series, is_written: bool, categories: list[str]) -> np.ndarray:
    """The place of each cell among `categories`, or of another spelling of it, or else −1."""
    places, names = category_names(cells, is_written)
    exact = {name: code for code, name in enumerate(categories)}
    loose = {class_key(name): code for name, code in reversed(exact.items())}
    codes = [exact.get(name, loose.get(class_key(to_category(name)), -1)) for name in names]
    return np.array(codes, np.float64)[places]


def as_fitted(cells: pd.Series, known: Sequence[Any] = ()) -> pd.Series:
    """Written cells as `pandas.read_csv` reads them, unless a model's categories say otherwise.

    `NA` is a gap or a region, ` north` has its space or not, and `007` is a number or a name, as
    the `known` categories have it. A cell that none of them accounts for is left to pandas.

    Example:
        >>> cells = pd.Series(["NA", " EU", "?"])
        >>> as_fitted(cells).tolist(), as_fitted(cells, ["EU", "NA"]).tolist()
        ([nan, ' EU', '?'], ['NA', 'EU', nan])
    """
    places, distinct = pd.factorize(cells.to_numpy(object))
    text = pd.Series(distinct).to_csv(index=False, header=False, quoting=csv.QUOTE_ALL)
    values = pd.read_csv(io.StringIO(text), header=None, low_memory=False)[0]
    if len(known):
        values = pd.Series(_known_values(distinct, values.tolist(), known))
    return values.take(places).set_axis(cells.index)


def _known_values(cells: Sequence[str], usual: list[Any], known: Sequence[Any]) -> list[Any]:
    exact = set(known)
    alike: dict[str, list[Any]] = {}
    for name, value in zip(cells_of(pd.Series(known, dtype=object)), known, strict=True):
        alike.setdefault(tidied(name), []).append(value)
    values: list[Any] = []
    for cell, value in zip(cells, usual, strict=True):
        matches = alike.get(tidied(cell), [])
        if cell in exact:
            values.append(cell)
        elif len(matches) == 1 and value not in exact:
            values.append(matches[0])
        else:
            values.append(value if to_category(cell) else np.nan)
    return values
