"""The label's column of a table: which rows have a label, and what the labels mean."""

from collections import Counter

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from flowdro.base.errors import InputError
from flowdro.datamodules.core.labels import FEW_VALUES, Labels, from_names, from_numbers
from flowdro.datamodules.core.options import DataSource
from flowdro.datamodules.formats.tables.cells import MISSING, NO_NUMBER, to_numbers, words_in
from flowdro.datamodules.formats.tables.frames import cells_of
from flowdro.datamodules.formats.tables.kinds import kind_of, units_error
from flowdro.datamodules.formats.tables.table import Table


def unlabelled(
    table: Table, place: int, classes: list[str] | None, marks: frozenset[str] = NO_NUMBER
) -> pd.Index:
    """The lines whose label is one of the `marks`, unless a class has that name, as `NA` may."""
    cells = table.columns[place]
    if place not in table.written:
        return cells.index[cells.isna() | cells.isin([""])]
    marks -= {name.casefold() for name in classes or ()}
    return cells.index[[cell.strip().casefold() in marks for cell in cells.tolist()]]


def labelled(table: Table, source: DataSource) -> Table:
    """The rows that have a label. Among names, `none` and `-` are classes like any other."""
    place = table.index(source.label or "")
    marks = NO_NUMBER if holds_numbers(table, place) else MISSING
    lines = table.frame.index.difference(unlabelled(table, place, source.loader.classes, marks))
    if lines.empty:
        name = table.names[place]
        raise InputError(f"no row of {table.path} has a value for {name!r}. Give labelled rows.")
    return table.on_lines(lines)


def holds_numbers(table: Table, place: int) -> bool:
    """Whether the labels are numbers. A few words among many distinct numbers are mistakes."""
    if kind_of(table, place) != "numbers":
        return False
    cells = table.columns[place]
    return place not in table.written or words_in(cells).empty or cells.nunique() > FEW_VALUES


def find_labels(tables: list[Table], decimals: list[str], source: DataSource) -> Labels:
    """What the labels of the training table, and of any test table, mean."""
    first, label = tables[0], source.label or ""
    place = first.index(label)
    kind = kind_of(first, place)
    if kind == "lists":
        raise InputError(f"the column {label!r} holds lists. Give one label for each row.")
    if kind == "units" and not source.loader.classes:
        raise units_error(first, place, "list the classes in --loader.classes")
    if source.loader.classes or not holds_numbers(first, place):
        return from_names(Counter(cell.strip() for cell in cells_of(first.columns[place])), source)
    numbers = [
        table.numbers(table.index(label), decimal).to_numpy(np.float64)
        for table, decimal in zip(tables, decimals, strict=True)
    ]
    return from_numbers(np.unique(np.concatenate(numbers)), source, typed_as_integers=False)


def label_values(table: Table, place: int, decimal: str, labels: Labels, origin: float) -> Tensor:
    """The class indices, or the quantities less their origin, of rows that all have a label."""
    if labels.classes is None:
        return torch.tensor(table.numbers(place, decimal).to_numpy(np.float64) - origin).float()
    cells = table.columns[place]
    names = np.array(cells_of(cells), dtype=object)
    if place in table.written:
        numbers = to_numbers(cells, decimal)
        is_whole = np.isfinite(numbers) & (numbers == numbers.round())
        names[is_whole] = [str(int(number)) for number in numbers[is_whole]]
    return labels.encode(names.astype(str), lambda row: table.where(cells.index[row], place))
