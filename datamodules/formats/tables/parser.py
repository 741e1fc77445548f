"""Turns the cells of a table into features and labels."""

import math

import numpy as np
import torch
from torch import Tensor

from flowdro.base.errors import InputError, unknown
from flowdro.datamodules.core.labels import Labels
from flowdro.datamodules.core.ranges import Bounds, Range
from flowdro.datamodules.core.schema import Column
from flowdro.datamodules.formats.tables.file import Chunk, TableFile
from flowdro.datamodules.formats.tables.text_cells import (
    NO_NUMBER,
    plain_numbers,
    to_category,
    to_number,
)

_LARGEST = float(np.finfo(np.float32).max)


class CellParser:
    """Reads the chunks of one file, whose columns may stand in any order."""

    def __init__(self, table: TableFile, decimal: str, columns: list[Column]) -> None:
        self.table, self.decimal, self.columns = table, decimal, columns
        self.places = [table.index(column.name) for column in columns]
        self.moving = np.array([not column.frozen for column in columns])

    def check_bounds(self, x: Tensor, bounds: Bounds | None) -> None:
        """Refuse rows with a number that may move and is out of bounds."""
        values = x[:, self.moving]
        Range.of(values[~values.isnan()]).check(bounds, str(self.table.path))

    def features(self, chunk: Chunk) -> np.ndarray:
        """Raw numbers and category codes as float64 of shape (rows, columns). NaN is missing."""
        values = [
            self.numbers(chunk, place)
            if column.categories is None
            else self._codes(chunk, place, column.categories)
            for column, place in zip(self.columns, self.places, strict=True)
        ]
        return np.stack(values, axis=1)

    def labels(self, chunk: Chunk, place: int, labels: Labels) -> Tensor:
        """The class indices or the float64 quantities of rows that all have a label."""
        if labels.classes is None:
            return torch.from_numpy(self.numbers(chunk, place))
        cells = chunk.column(place)
        numbers = {cell: to_number(cell, self.decimal) for cell in set(cells)}
        whole = {c: str(int(n)) for c, n in numbers.items() if n is not None and n.is_integer()}
        names = np.array([whole.get(cell, cell) for cell in cells])
        return labels.encode(names, lambda row: self.table.where(chunk.lines[row], place))

    def numbers(self, chunk: Chunk, place: int) -> np.ndarray:
        cells = chunk.column(place)
        values = plain_numbers(cells, self.decimal)
        if values is None:
            parsed = (to_number(cell, self.decimal) for cell in cells)
            values = np.array([math.inf if number is None else number for number in parsed])
        if len(wrong := np.flatnonzero(np.abs(values) > _LARGEST)):
            raise InputError(
                f"{self.table.where(chunk.lines[wrong[0]], place)}: {cells[wrong[0]]!r} is not a "
                f"finite number with the decimal mark {self.decimal!r}. Correct or empty the "
                "cell, or name the column in --loader.categorical or --loader.drop."
            )
        return values

    def _codes(self, chunk: Chunk, place: int, categories: list[str]) -> np.ndarray:
        cells = chunk.column(place)
        index = {name: code for code, name in enumerate(categories)}
        folded = {name.casefold(): code for name, code in reversed(index.items())}
        names = {cell: to_category(cell) for cell in dict.fromkeys(cells)}
        codes = {cell: index.get(name, folded.get(name.casefold())) for cell, name in names.items()}
        for cell, code in codes.items():
            if code is None:
                where = self.table.where(chunk.lines[cells.index(cell)], place)
                raise InputError(f"{where}: {unknown('category', cell, categories)}")
        return np.array([codes[cell] for cell in cells], dtype=np.float64)


def no_label(classes: list[str] | None, marks: frozenset[str] = NO_NUMBER) -> frozenset[str]:
    """The `marks` of a missing label. A class may have such a name, as `NA` or `none`."""
    return marks - {name.casefold() for name in classes or ()}


def from_origin(values: Tensor, origin: float | list[float]) -> Tensor:
    """Float64 rows or quantities as samples hold them: in float32, less their `origin`."""
    if not values.is_floating_point():
        return values
    return (values - values.new_tensor(origin)).float()


def filled(x: Tensor, columns: list[Column]) -> Tensor:
    """The samples `x` with each missing number replaced by the mean of its column."""
    return torch.where(x.isnan(), torch.tensor([column.center for column in columns]), x)
