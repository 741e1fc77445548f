"""Writes the rows that an attack has moved, so that the user's model gives its result on them."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
from torch import Tensor

from flowdro.base.files import atomic_path, write_text
from flowdro.base.text import as_text
from flowdro.datamodules.formats.tables.frames import cells_of, frame_of, is_numeric
from flowdro.datamodules.formats.tables.rows import TableRows


def write_moved_rows(path: Path, rows: TableRows, moved: Tensor) -> str | None:
    """Write a CSV file of the moved rows, in the order of their own file.

    Its text stays text in a spreadsheet. If `pandas.read_csv` then would not give back what the
    model got, that goes to a Parquet file of the same name.

    Returns:
        A sentence on which file to use, if there are two.
    """
    order = np.argsort(rows.lines)
    changed, given = rows.changed(order, moved[order]), rows.given(order, moved[order])
    shown = [
        cells if is_numeric(cells) else pd.Series([as_text(cell) for cell in cells_of(cells)])
        for _, cells in changed.items()
    ]
    names = pd.Index([as_text(str(name)) for name in changed.columns])
    # This line end has every cell with a line break of either kind quoted.
    text = frame_of(shown, names).to_csv(index=False, lineterminator="\r\n")
    write_text(path, text)

    twin = path.with_suffix(".parquet")
    if _same(pd.read_csv(io.StringIO(text), low_memory=False), given):
        twin.unlink(missing_ok=True)
        return None
    with atomic_path(twin) as partial:
        _storable(given).to_parquet(partial, index=False)
    return (
        f"To reproduce the result, give your model {twin.name}, which keeps every value and type. "
        f"{path.name} is for reading: it has no types, and an apostrophe stands before any text "
        "that a spreadsheet would run."
    )


def _same(found: pd.DataFrame, given: pd.DataFrame) -> bool:
    if found.shape != given.shape or found.columns.tolist() != given.columns.tolist():
        return False
    for (_, read), (_, own) in zip(found.items(), given.items(), strict=True):
        if is_numeric(read) and is_numeric(own):
            numbers = own.to_numpy(np.float64, na_value=np.nan)
            is_same = np.allclose(read, numbers, rtol=1e-12, atol=0, equal_nan=True)
        else:
            is_same = own.dtype != "category" and _values(read) == _values(own)
        if not is_same:
            return False
    return True


def _values(cells: pd.Series) -> list[str | None]:
    return [
        None if gap else repr(cell) for cell, gap in zip(cells.tolist(), cells.isna(), strict=True)
    ]


def _storable(frame: pd.DataFrame) -> pd.DataFrame:
    """The frame with names that differ, and text for a column of mixed types, as Parquet needs."""
    columns, names = [], pd.Series([str(name) for name in frame.columns])
    for _, cells in frame.items():
        is_mixed = cells.dtype == object and cells.dropna().map(type).nunique() > 1
        columns.append(cells.map(str, na_action="ignore") if is_mixed else cells)
    repeats = names.groupby(names).cumcount()
    return frame_of(columns, pd.Index(names.where(repeats == 0, names + "." + repeats.astype(str))))
