"""Writes a table with its features moved: among its other cells, or alone as a release."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from flowdro.base.errors import InputError, unknown
from flowdro.base.files import atomic_path
from flowdro.datamodules.core.labels import Labels
from flowdro.datamodules.core.schema import Schema
from flowdro.datamodules.formats.base import Mover, Order, Rewritten, read_only
from flowdro.datamodules.formats.tables.cells import from_number
from flowdro.datamodules.formats.tables.columns import check_values, far_notes, missing_notes, note
from flowdro.datamodules.formats.tables.frames import cells_of, frame_of, is_numeric
from flowdro.datamodules.formats.tables.label_column import label_values, unlabelled
from flowdro.datamodules.formats.tables.rows import TableRows, open_like
from flowdro.datamodules.formats.tables.table import Save, Table


def rewrite_table(source: Path, out: Path, schema: Schema, mover: Mover) -> Rewritten:
    """Move the rows of the table `source`, and write it to `out` in its own dialect."""
    table, decimal = open_like(source, schema)
    rows, moved = _move(table, decimal, schema, mover)
    changed = rows.changed(np.arange(len(moved)), moved).set_axis(table.frame.index)
    cells = list(table.columns)
    for place in rows.places:
        new = changed.iloc[:, place]
        if place in table.written and place not in rows.written:
            # A cell that has not moved keeps its spelling.
            differs = new.notna() & (new != rows.frame.iloc[:, place].to_numpy())
            new = cells[place].mask(differs, new.map(_as_cell(schema, decimal)))
        cells[place] = new
    notes = _save(table.save_in_place or table.save, frame_of(cells, changed.columns), table, out)
    fate = "count as the training mean, and stay missing"
    return Rewritten(len(moved), _notes(table, rows, fate) + notes)


def release_table(source: Path, out: Path, schema: Schema, mover: Mover, order: Order) -> Rewritten:
    """Write the features of `source` alone, moved and in a new order.

    Every cell is written afresh, since its spelling or its emptiness could tell of the label.
    """
    table, decimal = open_like(source, schema)
    rows, moved = _move(table, decimal, schema, mover)
    shuffled, cells = order(len(moved)).numpy(), []
    for at, (column, place) in enumerate(zip(rows.columns, rows.places, strict=True)):
        if column.frozen:
            values = np.nan_to_num(rows.values[shuffled, at], nan=column.mean)
        else:
            values = moved[shuffled, at].double().numpy() + column.origin
        if column.categories is not None:
            cells.append(
                pd.Series(column.categories).take(values.astype(int)).reset_index(drop=True)
            )
            continue
        numbers = pd.Series(values.round() if column.rule.integer else values).clip(
            *column.rule.ends
        )
        cells.append(numbers.map(_as_cell(schema, decimal)) if place in table.written else numbers)
    names = pd.Index([column.name for column in rows.columns])
    notes = _notes(table, rows, "are filled with the training mean")
    notes += _save(table.save, frame_of(cells, names), table, out)
    features = set(rows.places)
    left_out = [name for place, name in enumerate(table.names) if place not in features]
    unprotected = [column.name for column in rows.columns if column.frozen]
    notes += note("These columns are left out", left_out)
    notes += note("These columns are released as they are, with no protection", unprotected)
    return Rewritten(len(moved), notes)


def write_rows(source: Path, out: Path, schema: Schema, rows: pd.DataFrame) -> list[str]:
    """Write other rows than those of the table `source`, as a new file of its kind."""
    table, decimal = open_like(source, schema)
    cells = [column for _, column in rows.reset_index(drop=True).items()]
    if table.written:
        cells = [_written(column, decimal) for column in cells]
    return _save(table.save, frame_of(cells, rows.columns), table, out)


def _written(cells: pd.Series, decimal: str) -> pd.Series:
    """Each cell as text. Numbers keep every digit, so that they give the same predictions."""
    texts = pd.Series(cells_of(cells), dtype=object)
    return texts.str.replace(".", decimal) if is_numeric(cells) else texts


def _move(table: Table, decimal: str, schema: Schema, mover: Mover) -> tuple[TableRows, Tensor]:
    """The rows of a table that has passed the checks of the training data, and where they go."""
    rows, y = TableRows.like(table, schema, decimal), None
    if mover.needs_labels:
        if rows.label is None:
            raise mover.no_labels(f"Add the column {schema.reading['label']!r} to {table.path}.")
        lacking = unlabelled(table, rows.label, schema.classes)
        if len(lacking):
            raise mover.no_labels(f"Fill in {table.where(lacking[0], rows.label)}.")
        labels = Labels(schema.classes, [])
        y = label_values(table, rows.label, decimal, labels, schema.label_origin)
    for column, place, codes in zip(rows.columns, rows.places, rows.values.T, strict=True):
        if column.categories is not None and (codes < 0).any():
            row = int(np.argmax(codes < 0))
            error = unknown("category", str(table.columns[place].iloc[row]), column.categories)
            raise InputError(f"{table.where(rows.lines[row], place)}: {error}")
    check_values(table.path, rows.columns, rows.values, schema.bounds)
    may_change = torch.tensor([column.may_change for column in rows.columns])
    return rows, torch.where(may_change, mover(rows.samples, y), rows.samples)


def _as_cell(schema: Schema, decimal: str) -> Callable[[float], str]:
    low, high = schema.bounds or (-np.inf, np.inf)
    return lambda number: from_number(min(max(number, low), high), decimal)


def _notes(table: Table, rows: TableRows, fate: str) -> list[str]:
    far = far_notes(table.path, rows.columns, rows.values)
    return far + missing_notes(table.path, rows.columns, rows.values, fate) + table.notes


def _save(save: Save | None, frame: pd.DataFrame, table: Table, out: Path) -> list[str]:
    if save is None:
        raise read_only(table.path)
    with atomic_path(out) as partial:
        return save(frame, partial) or []
