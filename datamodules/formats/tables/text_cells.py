"""What the text of a cell means: a number under one decimal mark or the other, or nothing."""

import math
import re
from contextlib import suppress

import numpy as np

from flowdro.base.text import tidied

MISSING = frozenset({"", "?", "na", "n/a", "nan", "null", "#n/a", "<na>"})
# These could name a category, but among numbers they can only mean that there is none.
NO_NUMBER = MISSING | {"none", "-", "--", "–", "—", "."}

_GROUP_MARKS = " '’\u00a0\u202f"
_NUMBER = {
    decimal: re.compile(
        rf"[+-]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{group}{_GROUP_MARKS}]\d{{3}})+)"
        rf"(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][+-]?\d+)?|[+-]?(?i:inf|infinity)",
        re.ASCII,
    )
    for decimal, group in (".,", ",.")
}
_TO_PYTHON = {
    decimal: str.maketrans(decimal, ".", group + _GROUP_MARKS) for decimal, group in (".,", ",.")
}
WITH_UNIT = re.compile(
    r"[-+−(]?\s?[$€£¥]\s?[-\d][\d.,\s]*\)?"  # $5
    r"|[-+−]?\d[\d.,\s]*[-%$€£¥]"  # 12%, and the 3- of accounting software
    r"|[-+−]?\d+[.,]\d+\s?(?:[^\W\d]|[°/])+"  # 1.5 kg
    r"|\([\d.,]+\)"  # (3)
)


def to_number(cell: str, decimal: str) -> float | None:
    """The number in a cell, NaN if the cell marks a missing value, or None if it is text."""
    if cell.casefold() in NO_NUMBER:
        return math.nan
    cell = cell.replace("−", "-")
    return float(cell.translate(_TO_PYTHON[decimal])) if _NUMBER[decimal].fullmatch(cell) else None


def plain_numbers(cells: list[str], decimal: str) -> np.ndarray | None:
    """What `to_number` gives for each cell, much faster; or None unless all are plain numbers."""
    text = "\n".join(cells)
    if text.isascii() and "_" not in text and ("," if decimal == "." else ".") not in text:
        with suppress(ValueError):
            pointed = cells if decimal == "." else [cell.replace(",", ".") for cell in cells]
            return np.array([cell or "nan" for cell in pointed], dtype=np.float64)
    return None


def to_category(cell: str) -> str:
    """The category in a cell. All marks of a missing value give the empty string."""
    return "" if cell.casefold() in MISSING else tidied(cell)


def from_number(number: float, decimal: str) -> str:
    """The cell for a number, to the 15 digits that a spreadsheet keeps."""
    return f"{number:.15g}".replace(".", decimal)
