"""What the text of one cell means. No other cell has a say in that."""

import math
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from flowdro.base.text import name_key

_GAPS = frozenset({"", "?", "na", "n/a", "nan", "null", "#n/a", "<na>"})
# These could name a category, but among numbers they can only mean that there is none.
_NO_NUMBER = _GAPS | {"none", "-", "--", "–", "—", "."}
_SPACES = " '’\u00a0\u202f"
_THOUSANDS = {
    decimal: re.compile(rf"(?<=\d)[{mark}{_SPACES}](?=\d{{3}}(?!\d))")
    for decimal, mark in {".": ",", ",": "."}.items()
}


def cell_of(value: Any) -> str:
    """A value of a DataFrame or an array, as a file would hold it."""
    if isinstance(value, bytes):
        return value.decode("utf-8", "replace")
    return "" if value is None else str(value)


def to_number(cell: str, decimal: str | None) -> float:
    """The finite number in a cell, or else NaN.

    Args:
        decimal: The decimal mark. With None it is a point or a comma, and digits have no groups.

    Example:
        >>> to_number("1,234.5", "."), to_number("1.234,5", ","), to_number("2,5", ".")
        (1234.5, 1234.5, nan)
    """
    text = cell.replace("−", "-")
    if decimal is not None:
        text = _THOUSANDS[decimal].sub("", text)
    if decimal == "," and "." in text:
        return math.nan
    try:
        number = float(text if decimal == "." else text.replace(",", "."))
    except ValueError:
        return math.nan
    return number if math.isfinite(number) else math.nan


def is_gap(cell: str) -> bool:
    """Whether the cell says that a number is missing."""
    return name_key(cell) in _NO_NUMBER


def class_key(cell: str) -> str:
    """What all spellings of a class share, so that ` Yes` is `yes` and `1.0` is `1`."""
    key = name_key(cell)
    whole = re.fullmatch(r"\+?(-?)(\d+)(\.0*)?", key, re.ASCII)
    return whole[1] + (whole[2].lstrip("0") or "0") if whole else key


def category_key(cell: str) -> str:
    """Likewise for a category. Every mark of a missing value is the empty category."""
    key = class_key(cell)
    return "" if key in _GAPS else key


def codes(cells: Sequence[str], names: Sequence[str], key: Callable[[str], str]) -> np.ndarray:
    """Each cell's place among the `names`, or NaN. An exact spelling goes before another."""
    by_key = {key(name): place for place, name in enumerate(names)}
    exact = {name: place for place, name in enumerate(names)}
    return each_distinct(cells, lambda cell: exact.get(cell, by_key.get(key(cell), math.nan)))


def each_distinct(cells: Sequence[str], read: Callable[[str], float]) -> np.ndarray:
    """`read` of every cell, which is called once for cells that are equal."""
    values = {cell: read(cell) for cell in set(cells)}
    return np.array([values[cell] for cell in cells], dtype=np.float64)


def person_codes(cells: Sequence[str]) -> np.ndarray:
    """For each row the number of its person, from 0 up, or −1 if it names nobody."""
    keys = [category_key(cell) for cell in cells]
    numbers = {key: number for number, key in enumerate(dict.fromkeys(filter(None, keys)))}
    return np.array([numbers.get(key, -1) for key in keys], dtype=np.int64)
