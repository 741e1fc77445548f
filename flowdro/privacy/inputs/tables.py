"""The rows of a table as text. No row decides how another is read, or whether reading fails.

A general CSV reader will not do: there one stray quote swallows all the rows below it. Only the
header is trusted, and no message repeats what the file holds. Nothing here imports torch.
"""

import csv
import gzip
import warnings
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from flowdro.base.errors import InputError
from flowdro.base.imports import optional
from flowdro.base.text import name_key
from flowdro.datamodules.core.options import LoaderConfig
from flowdro.datamodules.registry import FORMATS
from flowdro.privacy.inputs.cells import cell_of
from flowdro.privacy.inputs.preprocessing import Feature

if TYPE_CHECKING:
    import pandas as pd

Place = TypeVar("Place")

_SEPARATORS = (",", ";", "\t", "|")
# Titles may stand above the header.
_FIRST_LINES = 20


@dataclass(frozen=True)
class TextTable:
    """The rows below a header.

    Attributes:
        source: What messages call the table.
        lines: The line on which each row begins.
        cells: Gives the cells of the column at a place.
        decimal: The decimal mark, as `to_number` takes it.
        broken: The indices of the rows that could not be cut into a cell for each column. All
            their cells are empty.
    """

    source: str
    names: Sequence[str]
    lines: Sequence[int]
    cells: Callable[[int], list[str]]
    decimal: str | None = "."
    broken: Sequence[int] = ()

    def __len__(self) -> int:
        return len(self.lines)

    def place(self, name: str) -> int:
        """The place of the column with this name, or else with another spelling of it."""
        places = [place for place, own in enumerate(self.names) if own == name]
        if not places:
            places = [at for at, own in enumerate(self.names) if name_key(own) == name_key(name)]
        if len(places) != 1:
            raise InputError(
                f"{self.source} has {len(places)} columns named {name!r}, and needs one. "
                f"Its columns are {', '.join(map(repr, self.names))}."
            )
        return places[0]

    def column(self, name: str) -> list[str]:
        return self.cells(self.place(name))

    def values(self, features: Sequence[Feature]) -> np.ndarray:
        """Each row's numbers and indices of categories, shape (n, columns). NaN is neither."""
        return np.column_stack([f.read(self.column(f.name), self.decimal) for f in features])


def frame_table(frame: "pd.DataFrame") -> TextTable:
    """A DataFrame, whose cells then mean what they would in a file."""

    def cells(place: int) -> list[str]:
        column = frame.iloc[:, place]
        pairs = zip(column, column.isna(), strict=True)
        return ["" if is_gap else cell_of(value) for value, is_gap in pairs]

    names = [str(name) for name in frame.columns]
    return TextTable("the DataFrame", names, range(2, len(frame) + 2), cells)


def open_table(path: Path, expected: Collection[str], loader: LoaderConfig) -> TextTable:
    """Open a CSV, Parquet or Excel file whose header has the `expected` names."""
    kind = FORMATS.of(path)
    if kind not in _READERS:
        raise InputError(f"{path} cannot be read one row at a time. Save it as CSV or Parquet.")
    try:
        return _READERS[kind](path, expected, loader)
    except InputError:
        raise
    except Exception as error:  # Each library has errors of its own, whose text may quote a row.
        raise InputError(
            f"cannot read {path} ({type(error).__name__}). Check that the file is whole."
        ) from None


def _delimited(path: Path, expected: Collection[str], loader: LoaderConfig) -> TextTable:
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    with opener(path, "rb") as file:
        text = file.read().decode(loader.encoding or "utf-8", "replace").removeprefix("\ufeff")
    # The first line's own ending is that of the file: a stray \r in a row starts no other.
    ending = "\r" if "\r" in text.partition("\n")[0].rstrip("\r") else "\n"
    lines = [line.rstrip("\r") for line in text.split(ending)]
    separators = [loader.separator] if loader.separator else _SEPARATORS
    headers = {
        (number, separator): _split(line, separator)
        for number, line in enumerate(lines[:_FIRST_LINES], 1)
        for separator in separators
    }
    number, separator = _header_among(headers, path, expected)
    names = headers[number, separator]
    rows = dict(_rows(lines, number, separator, len(names)))
    return _table(path, names, rows, loader.decimal or (None if separator == ";" else "."))


def _rows(
    lines: list[str], start: int, separator: str, width: int
) -> Iterator[tuple[int, list[str]]]:
    """Each row's line number and cells. A quoted cell may span lines that are not rows."""

    def is_row(text: str) -> bool:
        return text.count('"') % 2 == 0 and _fits(_split(text, separator), width)

    while start < len(lines):
        cells, end = _split(lines[start], separator), start + 1
        if not cells and lines[start].count('"') % 2:
            last = end
            while last < len(lines) and lines[last].count('"') % 2 == 0 and not is_row(lines[last]):
                last += 1
            joined = "\n".join(lines[start : last + 1])
            if is_row(joined):
                cells, end = _split(joined, separator), last + 1
        if lines[start].strip(" "):
            yield start + 1, cells
        start = end


def _split(text: str, separator: str) -> list[str]:
    """The cells of one row, or none if its quotes are broken."""
    if '"' not in text:
        return text.split(separator)
    try:
        return next(csv.reader([text], delimiter=separator, skipinitialspace=True, strict=True))
    except csv.Error:
        return []


def _excel(path: Path, expected: Collection[str], loader: LoaderConfig) -> TextTable:
    with warnings.catch_warnings(action="ignore"):  # openpyxl's warnings quote cells.
        book = optional("openpyxl", "tables").load_workbook(path, data_only=True)
    sheets = [[[*map(cell_of, row)] for row in sheet.values] for sheet in book.worksheets]
    headers = {
        (number, sheet): cells
        for sheet, lines in enumerate(sheets)
        for number, cells in enumerate(lines[:_FIRST_LINES], 1)
    }
    number, sheet = _header_among(headers, path, expected)
    below = enumerate(sheets[sheet][number:], number + 1)
    rows = {line: cells for line, cells in below if any(cells)}
    return _table(path, headers[number, sheet], rows, _beside_numbers(loader))


def _parquet(path: Path, expected: Collection[str], loader: LoaderConfig) -> TextTable:
    stored = optional("pyarrow.parquet", "tables").read_table(path)

    def cell(value: Any) -> str:
        try:
            return cell_of(value.as_py())
        except (ValueError, OverflowError):  # Bytes that are no UTF-8, or a date beyond Python's.
            return ""

    def cells(place: int) -> list[str]:
        return [cell(value) for value in stored.column(place)]

    lines = range(2, len(stored) + 2)
    return TextTable(str(path), stored.column_names, lines, cells, _beside_numbers(loader))


_READERS = {"csv": _delimited, "excel": _excel, "parquet": _parquet}


def _table(
    path: Path, names: list[str], rows: dict[int, list[str]], decimal: str | None
) -> TextTable:
    whole = [cells if _fits(cells, len(names)) else None for cells in rows.values()]

    def cells(place: int) -> list[str]:
        return ["" if row is None else row[place].strip() for row in whole]

    broken = [index for index, row in enumerate(whole) if row is None]
    return TextTable(
        str(path), [name.strip() for name in names], list(rows), cells, decimal, broken
    )


def _fits(cells: list[str], width: int) -> bool:
    return len(cells) >= width and not any(map(str.strip, cells[width:]))


def _beside_numbers(loader: LoaderConfig) -> str | None:
    """The decimal mark of a file that also holds real numbers, whose text has a point."""
    return None if loader.decimal == "," else "."


def _header_among(headers: dict[Place, list[str]], path: Path, expected: Collection[str]) -> Place:
    """The place of the first line that has all the expected names."""
    missing = list(expected)
    for place, cells in headers.items():
        keys = {*map(name_key, cells)}
        absent = [name for name in expected if name_key(name) not in keys]
        if not absent:
            return place
        missing = min(missing, absent, key=len)
    raise InputError(
        f"{path} has no header with {', '.join(map(repr, missing))}. Check the spelling. Unless "
        "the file is in UTF-8 with one of , ; tab or | between its cells, give its encoding and "
        "its delimiter."
    )
