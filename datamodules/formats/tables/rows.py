"""Rows of a table with their own columns, types and gaps, beside the samples that they make."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from flowdro.base.errors import InputError
from flowdro.datamodules.core.schema import Column, ColumnRule, Schema
from flowdro.datamodules.formats.tables.categories import as_fitted, codes_of
from flowdro.datamodules.formats.tables.cells import LEADING_ZERO, to_number, to_numbers
from flowdro.datamodules.formats.tables.frames import (
    followed_by,
    frame_of,
    numbers_like,
    value_named,
)
from flowdro.datamodules.formats.tables.table import Table, open_table

# Beyond this, float32 could not hold a row's number.
MOST_ROWS = 1 << 24


@dataclass(frozen=True)
class TableRows:
    """A `frame`, of which the columns at `places` are the features `columns`.

    Attributes:
        label: The place of the label, if the frame has one.
        lines: The line of each row in its file, or its position in the user's DataFrame.
        written: The places that hold a file's text as it is written. See `given`.
        known: By place, the categories that the model was fitted on.
        levels: By place, a value for each code of a categorical feature, as other rows have it.
        is_array: Whether the user gave an array, whose columns have neither names nor rules.
        observed: Of a DataFrame, the range of each numeric column in it and in its training rows.
    """

    frame: pd.DataFrame
    columns: list[Column]
    places: list[int]
    label: int | None = None
    lines: Sequence[int] = ()
    written: frozenset[int] = frozenset()
    known: Mapping[int, Sequence[Any]] = field(default_factory=dict)
    levels: Mapping[int, Sequence[Any]] = field(default_factory=dict)
    is_array: bool = False
    observed: dict[str, ColumnRule] = field(default_factory=dict)

    @classmethod
    def read(cls, path: Path, schema: Schema, lines: Sequence[int] | None = None) -> Self:
        """The rows on these lines, in that order, of a table like the schema's; by default all.

        The columns stand as in the training data, which matters to a model without names.
        """
        table, decimal = open_like(path, schema, lines)
        numeric, cells = _numeric_places(table, schema, decimal), list(table.columns)
        for place in sorted(numeric):
            cells[place] = table.numbers(place, decimal)
        order, texts = _training_order(table, schema), table.written - numeric
        frame = frame_of([cells[place] for place in order], table.frame.columns[order])
        written = frozenset(at for at, place in enumerate(order) if place in texts)
        return cls.like(Table(path, frame, written), schema, decimal)

    @classmethod
    def like(cls, table: Table, schema: Schema, decimal: str) -> Self:
        """The rows of a table whose features and label are those of the schema."""
        rows = cls.of(table, schema.columns or [], decimal)
        spellings = schema.reading.get("spellings", {})
        levels = {table.index(name): spellings[name] for name in spellings}
        return replace(rows, label=table.find(schema.reading["label"]), levels=levels)

    @classmethod
    def of(cls, table: Table, columns: list[Column], decimal: str) -> Self:
        """The rows of a table, with its numeric features read as numbers."""
        places, cells = [table.index(column.name) for column in columns], list(table.columns)
        numeric = {at for at, c in zip(places, columns, strict=True) if c.categories is None}
        for place in sorted(numeric):
            cells[place] = table.numbers(place, decimal)
        frame = frame_of(cells, table.frame.columns).reset_index(drop=True)
        return cls(
            frame, columns, places, None, table.frame.index.tolist(), table.written - numeric
        )

    def take(self, indices: Any) -> Self:
        """The rows at these positions, in that order."""
        indices = np.asarray(indices, np.int64)
        frame = self.frame.take(indices).reset_index(drop=True)
        lines = np.asarray(self.lines)[indices].tolist()
        return replace(self, frame=frame, lines=lines, levels=self.all_levels())

    def all_levels(self) -> dict[int, list[Any]]:
        """The `levels` for other rows, with the values that these show."""
        return {at: cells.iloc[len(self.frame) :].tolist() for at, cells in self._choices.items()}

    @cached_property
    def values(self) -> np.ndarray:
        """Numbers in their own units, with NaN for a gap; and codes, with −1 for a new category."""
        values = np.empty((len(self.frame), len(self.columns)), order="F")
        for at, (column, place) in enumerate(zip(self.columns, self.places, strict=True)):
            cells = self._cells[place]
            if column.categories is None:
                values[:, at] = cells.to_numpy(np.float64, na_value=np.nan)
            else:
                values[:, at] = codes_of(cells, place in self.written, column.categories)
        return np.ascontiguousarray(values)

    @cached_property
    def samples(self) -> Tensor:
        """The rows as the table's reader gives them."""
        return samples_of(self.values, self.columns)

    def numbered(self) -> Tensor:
        """`samples`, each followed by its row's number."""
        if len(self.frame) > MOST_ROWS:
            raise InputError(f"there are over {MOST_ROWS:,} rows. Set --evaluation.samples.")
        return torch.column_stack([self.samples, torch.arange(len(self.frame))])

    def moved_values(self, rows: np.ndarray, moved: Tensor) -> np.ndarray:
        """The `values` of those rows, as their samples have been `moved`. A gap stays a gap."""
        origin, low, high, integer = self._limits
        before = self.values[rows]
        after = moved[:, : len(self.columns)].detach().cpu().double().numpy()
        # Adding the change keeps the digits that float32 cannot hold.
        change = after - self.samples.numpy()[rows]
        values = before + np.where(integer > 0, change.round(), change)
        # But zero must be met exactly, since a sparse matrix takes it for a gap.
        values[(after + origin == 0) & ~np.isnan(before)] = 0
        return np.where(change == 0, before, values.clip(low, high))

    def changed(self, rows: np.ndarray, moved: Tensor) -> pd.DataFrame:
        """A copy of those rows of `frame`, with only the moved cells changed."""
        return self._changed(self._choices, rows, moved)

    def given(self, rows: np.ndarray, moved: Tensor) -> pd.DataFrame:
        """`changed` as a model gets it, with `written` text read as the model's own data was."""
        return self._changed(self._fitted, rows, moved)

    def every_value(self, place: int) -> list[Any]:
        """The sorted values that `given` may hold in a column of text."""
        cells = self._fitted.get(place, self._cells[place])
        return pd.Categorical(cells).categories.tolist()

    def spellings(self) -> dict[str, list[str]]:
        """How each category that may change is written, for the `levels` of other rows."""
        return {
            column.name: self._choices[place].iloc[len(self.frame) :].tolist()
            for column, place in zip(self.columns, self.places, strict=True)
            if column.rule.cost is not None and place in self.written
        }

    def _changed(
        self, texts: dict[int, pd.Series], rows: np.ndarray, moved: Tensor
    ) -> pd.DataFrame:
        index = pd.RangeIndex(len(rows))
        cells = [
            texts.get(at, own).take(rows).set_axis(index) for at, own in enumerate(self._cells)
        ]
        values, before = self.moved_values(rows, moved), self.values[rows]
        differs = (values != before) & ~np.isnan(before)
        for at in np.flatnonzero(differs.any(axis=0)).tolist():
            place = self.places[at]
            if self.columns[at].categories is None:
                cells[place] = numbers_like(cells[place], values[:, at], before[:, at])
            else:
                codes = len(self.frame) + values[:, at].round().astype(int)
                chosen = np.where(differs[:, at], codes, rows)
                cells[place] = texts[place].take(chosen).set_axis(index)
        return frame_of(cells, self.frame.columns)

    @cached_property
    def _cells(self) -> list[pd.Series]:
        return [cells for _, cells in self.frame.items()]

    @cached_property
    def _limits(self) -> np.ndarray:
        """Each feature's origin, least and greatest value, and whether it is whole."""
        return np.array([[c.origin, *c.rule.ends, c.rule.integer] for c in self.columns]).T

    @cached_property
    def _choices(self) -> dict[int, pd.Series]:
        """By place, each categorical feature's cells, and after them one value for each code."""
        choices = {}
        for at, (column, place) in enumerate(zip(self.columns, self.places, strict=True)):
            if column.categories is not None:
                cells = self._cells[place]
                shown = dict(zip(self.values[::-1, at].tolist(), cells.tolist()[::-1], strict=True))
                names = self.levels.get(place) or [
                    name if place in self.written else value_named(name, cells)
                    for name in column.categories
                ]
                levels = [shown.get(code, name) for code, name in enumerate(names)]
                choices[place] = followed_by(cells, levels)
        return choices

    @cached_property
    def _fitted(self) -> dict[int, pd.Series]:
        """`_choices` and all other text, as the model gets them."""
        fitted = dict(self._choices)
        for place in self.written:
            cells = fitted.get(place, self._cells[place])
            fitted[place] = as_fitted(cells, self.known.get(place, ()))
        return fitted


def samples_of(values: np.ndarray, columns: list[Column]) -> Tensor:
    """Rows as float32, less their origins, with each missing number at its column's mean."""
    filled = np.where(np.isnan(values), [column.mean for column in columns], values)
    return torch.from_numpy(filled - [column.origin for column in columns]).float()


def open_like(path: Path, schema: Schema, lines: Sequence[int] | None = None) -> tuple[Table, str]:
    """A table, or some of its lines, opened as the schema's was; and its decimal mark."""
    columns, reading, label = schema.columns or [], schema.reading, schema.reading["label"]
    expected = [*(column.name for column in columns), label]
    table = open_table(path, expected, reading["delimiter"], reading["encoding"])
    if table.frame.empty:
        raise InputError(f"{path} is empty. Give data with at least one row.")
    numeric = [column.name for column in columns if column.categories is None]
    if schema.classes is None and table.find(label) is not None:
        numeric.append(label)
    decimal = table.decimal(numeric, reading["decimal"])
    return table if lines is None else table.on_lines(lines), decimal


def _training_order(table: Table, schema: Schema) -> list[int]:
    """The places of the columns that the training data had, in its order, and then the others."""
    names = schema.reading.get("order", [])
    if len(set(names)) < len(names):
        names = []
    places = [place for place in map(table.find, names) if place is not None]
    return list(dict.fromkeys([*places, *range(len(table.names))]))


def _numeric_places(table: Table, schema: Schema, decimal: str) -> set[int]:
    """Those of the numeric features, and of any other text that is all numbers."""
    features = {table.index(column.name): column for column in schema.columns or ()}
    others = table.written - features.keys()
    # Among numbers, a class such as `none` would be a gap.
    if not all(math.isfinite(to_number(name, ".")) for name in schema.classes or ()):
        others -= {table.find(schema.reading["label"])}
    numeric = {place for place, column in features.items() if column.categories is None}
    return numeric | {place for place in others if _are_numbers(table.columns[place], decimal)}


def _are_numbers(cells: pd.Series, decimal: str) -> bool:
    """Whether nothing is lost if the text of a column that is no feature becomes numbers."""
    values = to_numbers(cells, decimal)
    return not (np.abs(values) > 2**53).any() and not any(map(LEADING_ZERO.fullmatch, cells))
