"""What the text of a cell means: a number under one decimal mark or the other, or nothing."""

import math
import re
from contextlib import suppress

import numpy as np
import pandas as pd

from flowdro.base.text import tidied

MISSING = frozenset({"", "?", "na", "n/a", "nan", "null", "#n/a", "<na>"})
# These could name a category, but among numbers they can only mean that there is none.
NO_NUMBER = MISSING | {"none", "-", "--", "–", "—", "."}
LEADING_ZERO = re.compile(r"\s*0\d+\s*")

_GROUP_MARKS = " '’\u00a0\u202f"
_NUMBER = {
    decimal: re.compile(
        rf"[+-]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{group}{_GROUP_MARKS}]\d{{3}})+)"
        rf"(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][+-]?\d+)?",
        re.ASCII,
    )
    for decimal, group in (".,", ",.")
}
_TO_PYTHON = {
    decimal: str.maketrans(decimal, ".", group + _GROUP_MARKS) for decimal, group in (".,", ",.")
}


def to_number(cell: str, decimal: str) -> float:
    """The number in a cell: NaN if the cell marks a missing value, and infinity if it is text."""
    cell = cell.strip().replace("−", "-")
    if _NUMBER[decimal].fullmatch(cell):
        return float(cell.translate(_TO_PYTHON[decimal]))
    return math.nan if cell.casefold() in NO_NUMBER else math.inf


def to_numbers(cells: pd.Series, decimal: str) -> np.ndarray:
    """`to_number` of each cell."""
    texts = cells.to_numpy(object)
    joined = "".join(texts)
    # Python would also take 1_000, and the digits of other scripts.
    if decimal == "." and joined.isascii() and "_" not in joined:
        with suppress(ValueError):
            return np.where(texts == "", "nan", texts).astype(np.float64)
    codes, distinct = pd.factorize(texts)
    return np.array([to_number(cell, decimal) for cell in distinct], np.float64)[codes]


def is_word(cell: str) -> bool:
    """Whether a cell is neither a number, under either decimal mark, nor a missing value."""
    return all(math.isinf(to_number(cell, decimal)) for decimal in ".,")


def words_in(cells: pd.Series) -> pd.Series:
    """The cells of which `is_word` holds."""
    for decimal in ".,":
        cells = cells[np.isinf(to_numbers(cells, decimal))]
    return cells


def to_category(cell: str) -> str:
    """The category in a cell. All marks of a missing value give the empty string."""
    return "" if cell.strip().casefold() in MISSING else tidied(cell)


def from_number(number: float, decimal: str) -> str:
    """The cell for a number, to the 15 digits that a spreadsheet keeps."""
    return f"{number:.15g}".replace(".", decimal)
