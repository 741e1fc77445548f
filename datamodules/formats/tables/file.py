"""A table in any format: the names of its columns, and its rows a chunk at a time."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from flowdro.base.errors import InputError, unknown
from flowdro.base.text import name_key
from flowdro.datamodules.formats.tables.text_cells import to_number
from flowdro.datamodules.registry import FORMATS

CHUNK_CELLS = 250_000

_LINE_BREAK = re.compile(r"\r\n?|\n")
_TOTALS = {"total", "total:", "totals", "grand total", "sum"}


@dataclass
class Chunk:
    """Consecutive records of a file.

    Attributes:
        records: All of them as they are, with titles, the header and empty rows.
        rows: The records that hold data: the same list objects.
        lines: The line of the file on which each of `rows` begins.
    """

    records: list[list[str]] = field(default_factory=list)
    rows: list[list[str]] = field(default_factory=list)
    lines: list[int] = field(default_factory=list)

    def column(self, index: int) -> list[str]:
        """The cells of one column, without the spaces around them."""
        return [row[index].strip() for row in self.rows]

    def having(self, index: int, blanks: Collection[str]) -> "Chunk":
        """The rows whose cell in one column, in lower case, is none of `blanks`."""
        kept = [row for row, cell in enumerate(self.column(index)) if cell.casefold() not in blanks]
        return Chunk(rows=[self.rows[row] for row in kept], lines=[self.lines[row] for row in kept])


@dataclass(frozen=True)
class TableFile:
    """A table on disk, as its format opens it.

    Attributes:
        path: The file.
        names: The name of each column.
        records: Gives every record as text, the header too, with the line on which it begins.
        write: Writes such records, without their lines, to a new file like this one.
        header_line: The line of the header. Records above it are titles.
        delimiter: What separates the cells, which may tell of the decimal mark.
        remarks: The lines below the header that hold text but no data, as `chunks` has found them.
        swallowed: Likewise, the first and last line of each row whose quotes hold further rows.
        frame: The table with its own types, if its format has any.
    """

    path: Path
    names: list[str]
    records: Callable[[], Iterable[tuple[int, list[str]]]]
    write: Callable[[Path, Iterable[Iterable[str]]], None] | None = None
    header_line: int = 0
    delimiter: str = ","
    remarks: set[int] = field(default_factory=set)
    swallowed: dict[int, int] = field(default_factory=dict)
    frame: Any = None

    def find(self, name: str) -> int | None:
        """The place of the column with this name, or else with another spelling of it."""
        places = [place for place, own in enumerate(self.names) if own == name] or [
            place for place, own in enumerate(self.names) if name_key(own) == name_key(name)
        ]
        if len(places) > 1:
            raise InputError(f"{self.path} has {len(places)} columns named {name!r}. Rename them.")
        return places[0] if places else None

    def index(self, name: str) -> int:
        """Like `find`, for a column that must be there."""
        if (place := self.find(name)) is None:
            is_bare = sum(to_number(own, ".") is not None for own in self.names) > 1
            hint = " If it has no header, give the column's number, from 1." * is_bare
            raise InputError(f"{self.path}: {unknown('column', name, self.names)}{hint}")
        return place

    def where(self, line: int, column: int) -> str:
        """The place of a cell, for a message."""
        return f"{self.path}, line {line}, column {self.names[column]!r}"

    def chunks(self) -> Iterator[Chunk]:
        """All of the file. Every row of data has a cell for each column."""
        chunk, width = Chunk(), len(self.names)
        header: list[str] = []
        for line, cells in self.records():
            if len(chunk.records) * width >= CHUNK_CELLS:
                yield chunk
                chunk = Chunk()
            chunk.records.append(cells)
            if line == self.header_line:
                header = cells
            elif line > self.header_line and any(map(str.strip, cells)):
                if cells == header or _is_remark(cells):
                    self.remarks.add(line)
                elif len(cells) < width or any(map(str.strip, cells[width:])):
                    raise InputError(
                        f"{self.path}, line {line} has {len(cells)} cells, but the header has "
                        f"{width}. Give each row a cell for every column, and quote cells with "
                        f"{self.delimiter!r}."
                    )
                else:
                    chunk.rows.append(cells)
                    chunk.lines.append(line)
                    self._note_swallowed(line, cells)
        if chunk.rows and name_key(next(filter(str.strip, chunk.rows[-1]))) in _TOTALS:
            chunk.rows.pop()
            self.remarks.add(chunk.lines.pop())
        yield chunk

    @property
    def notes(self) -> list[str]:
        """A warning that names the `swallowed` lines, if there are any."""
        spans = [f"{first} to {last}" for first, last in self.swallowed.items()]
        lost = sum(last - first for first, last in self.swallowed.items())
        note = (
            f"Lines {', '.join(spans[:10])}{', and others' * (len(spans) > 10)} of {self.path} are "
            "read as one row, since a quote opens on the first and closes on the last. If they are "
            f'rows of their own, {lost:,} rows are lost: remove the quotes, or write " as """".'
        )
        return [note] if spans else []

    def _note_swallowed(self, line: int, cells: list[str]) -> None:
        """Note the row if a cell holds a line break, and as many delimiters as a row has."""
        text = "".join(cells)
        if "\n" in text or "\r" in text:
            most = max(cell.count(self.delimiter) for cell in cells if _LINE_BREAK.search(cell))
            if most >= len(self.names) - 1:
                self.swallowed[line] = line + len(_LINE_BREAK.findall(text))


def open_table(
    path: Path, expected: Collection[str], delimiter: str | None, encoding: str | None
) -> TableFile:
    """Open a table by the format that its name stands for. See `TableFormat.open`."""
    table = FORMATS[FORMATS.of(path)]().open(path, expected, delimiter, encoding)
    cells = table.frame.astype(object).where(table.frame.notna(), "").map(str)
    records = list(zip(cells.index.tolist(), cells.to_numpy(object).tolist(), strict=True))
    return TableFile(path, table.names, lambda: records, delimiter=table.delimiter)


def _is_remark(cells: list[str]) -> bool:
    """Whether the row is a lone piece of text, such as a footnote."""
    is_alone = not any(map(str.strip, cells[1:]))
    return is_alone and all(to_number(cells[0].strip(), mark) is None for mark in ".,")
