"""A table as its format opens it: a DataFrame, and the places in the file that messages name."""

import math
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from flowdro.base.errors import InputError, unknown
from flowdro.base.text import name_key, tidied
from flowdro.datamodules.formats.tables.cells import is_word, to_number, to_numbers
from flowdro.datamodules.formats.tables.frames import is_numeric
from flowdro.datamodules.registry import FORMATS

# It may return sentences for the user on how it wrote.
Save = Callable[[pd.DataFrame, Path], list[str] | None]

_LARGEST = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class Table:
    """The rows of data in a file.

    Attributes:
        frame: Those rows, indexed by the line on which each begins.
        written: The places of the columns whose type the file does not declare. They hold each
            cell's text as it is written.
        delimiter: What separates the cells, which may tell of the decimal mark.
        notes: Sentences for the user on what was skipped.
        save: Writes a DataFrame to a new file of this kind.
        save_in_place: Likewise for a changed `frame`, amid the file's titles and remarks.
    """

    path: Path
    frame: pd.DataFrame
    written: frozenset[int] = frozenset()
    delimiter: str = ","
    notes: list[str] = field(default_factory=list)
    save: Save | None = None
    save_in_place: Save | None = None

    @cached_property
    def names(self) -> list[str]:
        """The names of the columns, without differences that do not show."""
        return [tidied(str(name)) for name in self.frame.columns]

    @cached_property
    def columns(self) -> list[pd.Series]:
        return [cells for _, cells in self.frame.items()]

    def on_lines(self, lines: Iterable[int]) -> Self:
        return replace(self, frame=self.frame.loc[list(lines)])

    def find(self, name: str) -> int | None:
        """The place of the column with this name, or else with another spelling of it."""
        alike = self._places.get(name_key(name), [])
        places = [place for place in alike if self.names[place] == name] or alike
        if len(places) > 1:
            raise InputError(f"{self.path} has {len(places)} columns named {name!r}. Rename them.")
        return places[0] if places else None

    def index(self, name: str) -> int:
        """Like `find`, for a column that must be there."""
        place = self.find(name)
        if place is None:
            message = f"{self.path}: {unknown('column', name, self.names)}"
            if sum(not is_word(own) for own in self.names) > 1:
                message += " If it has no header, give the column's number, from 1."
            raise InputError(message)
        return place

    def where(self, line: int, place: int) -> str:
        """The place of a cell, for a message."""
        return f"{self.path}, line {line}, column {self.names[place]!r}"

    def numbers(self, place: int, decimal: str) -> pd.Series:
        """A column that must hold numbers. Text becomes int64 or float64, as pandas has it."""
        cells = self.columns[place]
        if is_numeric(cells):
            values = cells.to_numpy(np.float64, na_value=np.nan)
        else:
            values = to_numbers(cells.astype(str).where(cells.notna(), ""), decimal)
        wrong = np.flatnonzero(np.abs(values) > _LARGEST)
        if len(wrong):
            raise InputError(
                f"{self.where(cells.index[wrong[0]], place)}: {str(cells.iloc[wrong[0]])!r} is not "
                f"a finite number with the decimal mark {decimal!r}. Correct or empty the cell, or "
                "name the column in --loader.categorical or --loader.drop."
            )
        if is_numeric(cells):
            return cells
        try:
            return pd.Series(cells.to_numpy(object).astype(np.int64), cells.index)
        except (ValueError, TypeError, OverflowError):
            return pd.Series(values, cells.index)

    def decimal(self, numeric: Iterable[str], usual: str | None = None) -> str:
        """The decimal mark that these columns prove, as 0,5 and 1.25 do and 1,234 does not.

        Without proof it is the `usual` one, that of the training data.
        """
        proofs: dict[str, str] = {}
        doubt = None
        for place in sorted(self.written.intersection(map(self.index, numeric))):
            for line, cell in zip(self.frame.index, self.columns[place].tolist(), strict=True):
                if "." not in cell and "," not in cell:
                    continue
                marks = [mark for mark in ".," if math.isfinite(to_number(cell, mark))]
                example = f"{cell!r} (line {line}, column {self.names[place]!r})"
                if len(marks) == 1:
                    proofs.setdefault(marks[0], example)
                    break
                # Semicolons are the sign of a country that writes 1.234 for a thousand and more.
                if marks and ("," in cell or self.delimiter == ";"):
                    doubt = doubt or example
        if len(proofs) == 2:
            raise InputError(
                f"{self.path} has both decimal marks: {proofs['.']} and {proofs[',']}. "
                "Use one throughout, or name the column in --loader.categorical."
            )
        if doubt and not proofs and usual is None:
            raise InputError(
                f"{self.path}: {doubt} could have a decimal mark or a thousands mark. "
                "Set --loader.decimal to '.' or ','."
            )
        return next(iter(proofs), usual or ".")

    @cached_property
    def _places(self) -> dict[str, list[int]]:
        places: dict[str, list[int]] = {}
        for place, name in enumerate(self.names):
            places.setdefault(name_key(name), []).append(place)
        return places


def open_table(
    path: Path, expected: Collection[str], delimiter: str | None, encoding: str | None
) -> Table:
    """Open a table by the format that its name stands for. See `TableFormat.open`."""
    return FORMATS[FORMATS.of(path)]().open(path, expected, delimiter, encoding)
