"""Finds the data among the cells of a text file or a worksheet, which people lay out by hand."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from flowdro.base.errors import InputError
from flowdro.base.text import name_key
from flowdro.datamodules.core.labels import listed
from flowdro.datamodules.formats.tables.cells import is_word

HEADER_WITHIN_ROWS = 100

_TOTALS = {"total", "total:", "totals", "grand total", "sum"}


def is_filled(cell: Any) -> bool:
    return cell is not None and str(cell).strip() != ""


def trimmed(cells: Sequence[Any]) -> list[Any]:
    """A row without the empty cells at its end."""
    kept = list(cells)
    while kept and not is_filled(kept[-1]):
        kept.pop()
    return kept


def data_rows(path: Path, cells: pd.DataFrame, header: list[Any]) -> tuple[pd.DataFrame, list[str]]:
    """The rows of data among those below a header, and a note on the others.

    Empty rows, footnotes, a repeated header and a final total are no data.

    Args:
        cells: Indexed by line. None stands beyond the end of a line.
    """
    width, lines, remarks = len(header), [], []
    for line, row in zip(cells.index, map(list, cells.to_numpy(object)), strict=True):
        if not any(map(is_filled, row)):
            continue
        is_footnote = not any(map(is_filled, row[1:])) and is_word(str(row[0]))
        # A second file's header may begin with its byte-order mark.
        is_header = row[1:width] == header[1:] and name_key(str(row[0])) == name_key(str(header[0]))
        if is_footnote or is_header:
            remarks.append(line)
        elif row[width - 1] is None or any(map(is_filled, row[width:])):
            raise InputError(
                f"{path}, line {line} has {len(row) - row.count(None)} cells, but the header has "
                f"{width}. Give each row a cell for every column, and quote cells that hold the "
                "delimiter."
            )
        else:
            lines.append(line)
    rows = cells.loc[lines].iloc[:, :width]
    if lines and _ends_in_total(rows):
        rows, remarks = rows.iloc[:-1], sorted([*remarks, lines[-1]])
    # pandas reads a column without a name, which is how it writes an index, under this one.
    names = [name if is_filled(name) else f"Unnamed: {at}" for at, name in enumerate(header)]
    notes = [f"These lines of {path} hold no data and are skipped: {listed(remarks)}."]
    return rows.set_axis(names, axis=1), notes if remarks else []


def _ends_in_total(rows: pd.DataFrame) -> bool:
    """Whether the last row begins with a word such as Total, which is no category above it."""
    place, cell = next((at, cell) for at, cell in enumerate(rows.iloc[-1]) if is_filled(cell))
    return name_key(str(cell)) in _TOTALS and cell not in rows.iloc[:-1, place].tolist()
