"""Tables in Excel workbooks."""

import zipfile
from collections.abc import Collection
from contextlib import closing
from pathlib import Path
from typing import Any

import pandas as pd

from flowdro.base.errors import InputError
from flowdro.base.imports import optional
from flowdro.base.text import name_key
from flowdro.datamodules.core.limits import MAX_SHEET_CELLS, MAX_SHEET_ROWS, MAX_WORKBOOK_BYTES
from flowdro.datamodules.formats.tables.base import TableFormat, reading
from flowdro.datamodules.formats.tables.cells import LEADING_ZERO, words_in
from flowdro.datamodules.formats.tables.columns import note
from flowdro.datamodules.formats.tables.frames import cells_of, frame_of
from flowdro.datamodules.formats.tables.sheet import (
    HEADER_WITHIN_ROWS,
    data_rows,
    is_filled,
    trimmed,
)
from flowdro.datamodules.formats.tables.table import Table


class Excel(TableFormat):
    """The one sheet of a workbook that has the expected columns, below any titles."""

    def open(
        self, path: Path, expected: Collection[str], delimiter: str | None, encoding: str | None
    ) -> Table:
        openpyxl = optional("openpyxl", "tables")
        with reading(path):
            _check_unpacked_size(path)
            with closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as book:
                sheet, line, header = _find_header(path, book, {*map(name_key, expected)})
                cells = _cells_below(path, sheet, line, len(header))
        # A table need not begin in column A.
        start = next(
            at
            for at, name in enumerate(header)
            if is_filled(name) or any(map(is_filled, cells[at]))
        )
        rows, notes = data_rows(path, cells.iloc[:, start:], header[start:])
        columns: list[pd.Series] = []
        written, as_text = set(), []
        for place, (name, own) in enumerate(rows.items()):
            if not is_filled(header[start + place]) and not any(map(is_filled, own)):
                continue
            column, is_written = _column(own)
            if is_written:
                written.add(len(columns))
                if all(isinstance(cell, str) for cell in own) and words_in(column).empty:
                    as_text.append(str(name))
            columns.append(column.rename(name))
        what = f"Numbers that {path} stores as text count as numbers (see --loader.categorical) in"
        frame = frame_of(columns, pd.Index([column.name for column in columns]))
        return Table(path, frame, frozenset(written), notes=notes + note(what, as_text), save=_save)


def _column(cells: pd.Series) -> tuple[pd.Series, bool]:
    """A column in the type of its cells, or else as text; and whether that is left to be read."""
    if not any(isinstance(cell, str) and is_filled(cell) for cell in cells):
        return pd.Series([cell if is_filled(cell) else None for cell in cells], cells.index), False
    texts = pd.Series(cells_of(cells), cells.index, dtype=object)
    # Zeros before a number show that it was typed as text on purpose.
    if any(map(LEADING_ZERO.fullmatch, texts)) and words_in(texts).empty:
        return texts.mask(texts == ""), False
    return texts, True


def _check_unpacked_size(path: Path) -> None:
    with zipfile.ZipFile(path) as archive:
        if sum(part.file_size for part in archive.infolist()) > MAX_WORKBOOK_BYTES:
            raise InputError(f"{path} unpacks to over 512 MiB. Save the table as CSV or Parquet.")


def _find_header(path: Path, book: Any, expected: set[str]) -> tuple[Any, int, list[Any]]:
    """The sheet, the line and the cells of the first row with most `expected` names."""
    found = []
    for sheet in book.worksheets:
        # The extent that a sheet declares is often wrong.
        sheet.reset_dimensions()
        rows = sheet.iter_rows(max_row=HEADER_WITHIN_ROWS, values_only=True)
        for line, row in enumerate(rows, 1):
            names = [name_key(str(cell)) for cell in row if is_filled(cell)]
            if len(names) > 1:
                found.append((len(expected.intersection(names)), len(names), sheet, line, row))
    if not found:
        raise InputError(f"{path} has no row of two cells or more. Give a table with a header.")
    most, _, sheet, line, row = max(found, key=lambda candidate: candidate[:2])
    titles = sorted({other.title for count, _, other, *_ in found if count == most})
    if most and len(titles) > 1:
        raise InputError(
            f"the sheets {titles} of {path} all have those columns. Save the one that you mean as "
            "a file of its own."
        )
    return sheet, line, ["" if cell is None else cell for cell in trimmed(row)]


def _cells_below(path: Path, sheet: Any, header_line: int, width: int) -> pd.DataFrame:
    """The cells under the header, by line. pandas would fill the sheet's whole extent first."""
    rows, extent = {}, width
    lines = enumerate(sheet.iter_rows(min_row=header_line + 1, values_only=True), header_line + 1)
    for line, row in lines:
        extent = max(extent, len(row))
        if line > MAX_SHEET_ROWS or line * extent > MAX_SHEET_CELLS:
            raise InputError(
                f"the sheet {sheet.title!r} of {path} reaches row {line:,} and column {extent:,}, "
                f"and the limit is {MAX_SHEET_CELLS:,} cells. Delete the rows and columns beyond "
                "the table, or save it as CSV or Parquet."
            )
        if any(map(is_filled, row[width:])):
            raise InputError(
                f"{path}, line {line} has a cell to the right of the header's {width}. Give that "
                "column a name, or delete the cell."
            )
        if row:
            cells = ["" if cell is None else cell for cell in row[:width]]
            rows[line] = cells + [""] * (width - len(cells))
    return pd.DataFrame(list(rows.values()), list(rows), range(width), dtype=object)


def _save(frame: pd.DataFrame, out: Path) -> None:
    with pd.ExcelWriter(out, engine="openpyxl") as writer:
        frame.to_excel(writer, index=False)
        for row in writer.book.active.iter_rows():
            for cell in row:
                # openpyxl takes any text that begins with = for a formula.
                if cell.data_type == "f":
                    cell.data_type = "s"
