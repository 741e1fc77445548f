"""What the types of a DataFrame's columns mean."""

from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from flowdro.base.text import tidied
from flowdro.datamodules.formats.tables.file import CHUNK_CELLS, Chunk, TableFile

_NUMBERS_AS_OBJECTS = ("decimal", "floating", "integer", "mixed-integer-float")


def is_numeric(cells: pd.Series) -> bool:
    """Whether the type is one of quantities, which booleans, dates and categories are not."""
    return cells.dtype.kind in "iuf"


def is_nested(cells: pd.Series) -> bool:
    """Whether it holds lists or records, which are neither numbers nor categories."""
    return cells.dtype.kind in "OV" and not all(map(pd.api.types.is_hashable, cells.tolist()))


def with_numbers(frame: pd.DataFrame) -> pd.DataFrame:
    """A copy in which numbers held as objects, such as a database's decimals, have their type."""
    columns = [cells for _, cells in frame.items()]
    for place, cells in enumerate(columns):
        if cells.dtype.kind == "O" and pd.api.types.infer_dtype(cells) in _NUMBERS_AS_OBJECTS:
            columns[place] = pd.to_numeric(cells.astype(object))
    return frame_of(columns, frame.columns)


def frame_of(columns: list[pd.Series], names: pd.Index) -> pd.DataFrame:
    """These columns side by side, under names that may repeat."""
    return pd.DataFrame(dict(enumerate(columns))).set_axis(names, axis=1)


def cells_of(column: pd.Series) -> list[str]:
    """Each value as a file would hold it. A gap is empty."""
    texts = [
        str(value).removesuffix(".0") if isinstance(value, float) else str(value)
        for value in column.tolist()
    ]
    return ["" if gap else text for text, gap in zip(texts, column.isna(), strict=True)]


def frame_table(frame: pd.DataFrame, path: Path = Path("the DataFrame")) -> TableFile:
    """The table with the frame's names on its first line, and then its rows."""
    header = [str(name) for name in frame.columns]

    def records() -> Iterator[tuple[int, list[str]]]:
        yield 1, [*header]
        for first in range(0, len(frame), size := 1 + CHUNK_CELLS // (len(header) or 1)):
            yield from enumerate(frame_chunk(frame.iloc[first : first + size]).rows, first + 2)

    return TableFile(path, [*map(tidied, header)], records, header_line=1, frame=frame)


def frame_chunk(frame: pd.DataFrame) -> Chunk:
    """Every row as text, even one that holds nothing."""
    rows = [*map(list, zip(*(cells_of(column) for _, column in frame.items()), strict=True))]
    return Chunk(rows, rows, [*range(2, len(rows) + 2)])
