"""Tables as delimited text, such as CSV, TSV or columns aligned by spaces; gzipped or not."""

import csv
import gzip
import io
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from flowdro.base.errors import InputError
from flowdro.base.text import as_text, name_key
from flowdro.datamodules.core.limits import MAX_COLUMNS, MAX_TEXT_CELLS
from flowdro.datamodules.formats.tables.base import TableFormat, reading
from flowdro.datamodules.formats.tables.cells import is_word
from flowdro.datamodules.formats.tables.sheet import HEADER_WITHIN_ROWS, data_rows, trimmed
from flowdro.datamodules.formats.tables.table import Table
from flowdro.datamodules.formats.text import Text, read_text

_DELIMITERS = ",;\t|"
# The parser is slower on more than the processor's cache holds.
_CHUNK_CELLS = 100_000
_LINE_BREAK = re.compile(r"\r\n?|\n")


class _Row(NamedTuple):
    """One of a file's first rows, as a `delimiter` would divide it."""

    number: int
    delimiter: str
    cells: list[str]


class Delimited(TableFormat):
    """Text with a row of cells on each line."""

    def open(
        self, path: Path, expected: Collection[str], delimiter: str | None, encoding: str | None
    ) -> Table:
        with reading(path):
            text = read_text(path, encoding)
        header = _find_header(path, text.content, {*map(name_key, expected)}, delimiter)
        cells, notes = _read_cells(path, text.content, header.delimiter)
        frame, skipped = data_rows(path, cells.iloc[header.number + 1 :], header.cells)
        if encoding is None and not text.encoding.startswith("utf"):
            notes.append(f"{path} is read as {text.encoding}; --loader.encoding sets another.")
        newline = "\r\n" if "\r\n" in text.content[: text.content.find("\n") + 1] else "\n"
        writer = _Writer(cells, text._replace(content=""), header.delimiter, newline)
        written = frozenset(range(frame.shape[1]))
        return Table(
            path, frame, written, header.delimiter, skipped + notes, writer.alone, writer.in_place
        )


def _read_cells(path: Path, text: str, delimiter: str) -> tuple[pd.DataFrame, list[str]]:
    """Every cell as it is written, by the line on which its row begins; and any warning."""
    width = max(len(row.cells) for row in _first_rows(text, delimiter))
    lines = max(text.count("\n"), text.count("\r"))
    if width > MAX_COLUMNS or lines * width > MAX_TEXT_CELLS:
        raise InputError(
            f"{path} has over {MAX_COLUMNS:,} columns or {MAX_TEXT_CELLS:,} cells. Save it as "
            "Parquet, or as an .npz file."
        )
    try:
        # Only this engine tells a row that is cut short from one that ends in empty cells.
        chunks = pd.read_csv(
            io.StringIO(text, newline=""),
            engine="python",
            sep=delimiter,
            header=None,
            names=range(width),
            dtype=object,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=_skips_spaces(text, delimiter),
            chunksize=max(_CHUNK_CELLS // width, HEADER_WITHIN_ROWS),
        )
        cells = pd.concat(chunks)
    except (pd.errors.ParserError, csv.Error) as error:
        raise InputError(
            f"{path}: {error}. Give each row a cell for every column, quote cells that hold "
            f"{delimiter!r}, and look for a quote that is not closed."
        ) from error
    breaks = np.zeros(len(cells), int)
    swallowed = []
    if '"' in text:
        for row, own in enumerate(cells.to_numpy(object)):
            spanning = [cell for cell in own if cell and ("\n" in cell or "\r" in cell)]
            breaks[row] = sum(len(_LINE_BREAK.findall(cell)) for cell in spanning)
            if any(cell.count(delimiter) >= width - 1 for cell in spanning):
                swallowed.append(row)
    cells.index = np.cumsum(breaks + 1) - breaks
    spans = [f"{cells.index[row]} to {cells.index[row] + breaks[row]}" for row in swallowed[:10]]
    warning = (
        f"Lines {', '.join(spans)} of {path} are read as one row, since a quote opens on the first "
        f"and closes on the last. If they are rows of their own, {breaks[swallowed].sum():,} rows "
        'are lost: remove the quotes, or write " as """".'
    )
    return cells, [warning] if swallowed else []


def _find_header(path: Path, text: str, keys: set[str], delimiter: str | None) -> _Row:
    """The first row, under any delimiter, with most of the names `keys`.

    A table without one has its columns named by their numbers, from 1.
    """

    def found(row: _Row) -> int:
        return len(keys.intersection(map(name_key, row.cells)))

    def candidates(marks: str) -> list[_Row]:
        rows = (row for mark in marks for row in _first_rows(text, mark))
        return [row for row in rows if len(trimmed(row.cells)) > 1]

    rows = candidates(delimiter or _DELIMITERS)
    # Titles and cells hold spaces too, so those separate cells only where nothing else does.
    if delimiter is None and not any(map(found, rows)):
        spaced = candidates(" ")
        if len(spaced) > 2 * len(rows) or any(map(found, spaced)):
            rows = spaced
    if not rows:
        raise InputError(
            f"{path} has no row of two cells or more. Give a table with a header; "
            "if it is one, set --loader.delimiter or --loader.encoding."
        )
    if keys and all(map(str.isdecimal, keys)):
        numbers = _numbered_header(path, text, rows, keys)
        if numbers is not None:
            return numbers
    header = max(rows, key=lambda row: (found(row), len(trimmed(row.cells)), -row.number))
    return header._replace(cells=trimmed(header.cells))


def _numbered_header(path: Path, text: str, rows: list[_Row], keys: set[str]) -> _Row | None:
    """If the first row is data: what stands for a header."""
    shapes = Counter((len(row.cells), row.delimiter) for row in rows)
    # Under a decimal comma, the true delimiter gives fewer cells than the comma does.
    width, mark = max(shapes, key=lambda shape: (shapes[shape], shape[1] != ",", shape[0]))
    first, *later = (row for row in _first_rows(text, mark) if len(row.cells) == width)
    numeric = [at for at in range(width) if not any(is_word(row.cells[at]) for row in later)]
    if not all(1 <= int(key) <= width for key in keys):
        return None
    if any(is_word(first.cells[at]) for at in numeric):
        return None
    names = set(first.cells)
    if all(map(str.isdecimal, names)) and keys <= names and len(names) == width:
        if first.cells == sorted(first.cells, key=int):
            return None
        raise InputError(
            f"row {first.number + 1} of {path} could be a header of numbers or a row of data. Give "
            "the table a header of words, and name the label by it."
        )
    # A shorter row above that holds a number is no title, and must not be passed over as one.
    above = [row for row in rows if row.delimiter == mark and row.number < first.number]
    start = next((row for row in above if not all(map(is_word, trimmed(row.cells)))), first)
    return _Row(start.number - 1, mark, [str(number) for number in range(1, width + 1)])


def _first_rows(text: str, delimiter: str) -> Iterator[_Row]:
    lines = (match[0] for match in re.finditer(r"[^\r\n]+(?:\r\n?|\n)?|\r\n?|\n", text))
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=_skips_spaces(text, delimiter))
    with suppress(csv.Error):
        for number, cells in enumerate(islice(reader, HEADER_WITHIN_ROWS)):
            yield _Row(number, delimiter, cells)


def _skips_spaces(text: str, delimiter: str) -> bool:
    """Whether spaces after a delimiter only align, or stand before quotes. Else they are text."""
    return delimiter == " " or bool(re.search(f'{re.escape(delimiter)} +"[^"]', text))


@dataclass(frozen=True)
class _Writer:
    """Writes in the dialect and the encoding of the file whose `cells` these are."""

    cells: pd.DataFrame
    like: Text
    delimiter: str
    newline: str

    def alone(self, frame: pd.DataFrame, out: Path) -> list[str]:
        return self._write([frame.columns.tolist(), *frame.to_numpy(object).tolist()], out)

    def in_place(self, frame: pd.DataFrame, out: Path) -> list[str]:
        cells = self.cells.to_numpy(object, copy=True)
        cells[self.cells.index.get_indexer(frame.index), : frame.shape[1]] = frame.to_numpy(object)
        return self._write(cells.tolist(), out)

    def _write(self, rows: Iterable[list[str | None]], out: Path) -> list[str]:
        opener = gzip.open if out.suffix == ".gz" else open
        escaped = 0
        with opener(out, "wt", encoding=self.like.encoding, newline="") as file:
            if self.like.has_mark:
                file.write("\ufeff")
            writer = csv.writer(file, delimiter=self.delimiter, lineterminator=self.newline)
            for row in rows:
                cells = [cell for cell in row if cell is not None]
                shown = [as_text(cell) for cell in cells]
                escaped += shown != cells
                writer.writerow(shown)
        note = f"In {escaped:,} rows, text that a spreadsheet would run has a ' put before it."
        return [note] if escaped else []
