"""The bases of the table formats."""

from abc import abstractmethod
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

import pandas as pd

from flowdro.base.errors import InputError
from flowdro.datamodules.formats.base import Format
from flowdro.datamodules.formats.tables.frames import with_numbers
from flowdro.datamodules.formats.tables.reader import read_table
from flowdro.datamodules.formats.tables.table import Table
from flowdro.datamodules.formats.tables.writer import release_table, rewrite_table


class TableFormat(Format):
    """A format that only has to `open` a file: what its columns mean is the same for all."""

    kinds = ("table",)
    read = staticmethod(read_table)
    rewrite = staticmethod(rewrite_table)
    release = staticmethod(release_table)

    @abstractmethod
    def open(
        self, path: Path, expected: Collection[str], delimiter: str | None, encoding: str | None
    ) -> Table:
        """The table in a file. It should have the `expected` columns, which may show its header."""


class FrameFormat(TableFormat):
    """A format that declares its columns' names and types. It may also `save(frame, out)`."""

    def open(
        self, path: Path, expected: Collection[str], delimiter: str | None, encoding: str | None
    ) -> Table:
        with reading(path):
            frame = with_numbers(self.load(path))
        # The lines are those of the same table under a header.
        frame.index = pd.RangeIndex(2, len(frame) + 2)
        return Table(path, frame, save=getattr(self, "save", None))

    @abstractmethod
    def load(self, path: Path) -> pd.DataFrame:
        """The table in a file."""


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Report a library's failure to read the file as bad input."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # Each library has errors of its own for a damaged file.
        raise InputError(f"cannot read {path}: {error}. Give an intact table.") from error
