"""Tells from its cells what a column of a file holds, and whether it only names the rows."""

import re
from collections import Counter
from typing import Literal

import numpy as np

from flowdro.base.errors import InputError
from flowdro.datamodules.core.labels import FEW_VALUES
from flowdro.datamodules.core.limits import MAX_CATEGORIES
from flowdro.datamodules.formats.tables.cells import to_numbers, words_in
from flowdro.datamodules.formats.tables.frames import is_nested, is_numeric
from flowdro.datamodules.formats.tables.table import Table

Kind = Literal["numbers", "categories", "units", "lists", "nothing"]

_ID_NAME = re.compile(r"(?i:(.*[\W_])?(id|uuid|guid)|index|idx|row)|.*[a-z](Id|ID)")
_CODE = re.compile(r"[^\W\d_].*\d")
_FRACTION = re.compile(r"[.,]\d*[1-9]")
_WITH_UNIT = re.compile(
    r"[-+−(]?\s?[$€£¥]\s?[-\d][\d.,\s]*\)?"  # $5
    r"|[-+−]?\d[\d.,\s]*[-%$€£¥]"  # 12%, and the 3- of accounting software
    r"|[-+−]?\d+[.,]\d+\s?(?:[^\W\d]|[°/])+"  # 1.5 kg
    r"|\([\d.,]+\)"  # (3)
)


def kind_of(table: Table, place: int) -> Kind:
    """The declared type holds. Of text, a few words among numbers are taken for mistakes."""
    cells = table.columns[place]
    if place not in table.written:
        if not cells.count():
            return "nothing"
        if is_numeric(cells):
            return "numbers"
        return "lists" if is_nested(cells) else "categories"
    values = to_numbers(cells, ".")
    words = Counter(words_in(cells[np.isinf(values)]).tolist())
    numbers = np.count_nonzero(~np.isnan(values)) - words.total()
    if not words:
        return "numbers" if numbers else "nothing"
    if 2 * _matching(words, _WITH_UNIT) > words.total():
        return "units"
    if numbers < words.total():
        return "categories"
    # Such as the ticket AB 1042 among 1043 and 1044.
    are_codes = _matching(words, _CODE) >= max(0.05 * numbers, 3)
    return "categories" if are_codes and not _has_fractions(table, place) else "numbers"


def units_error(table: Table, place: int, alternative: str) -> InputError:
    """The refusal of a column of the kind `units`."""
    cells = table.columns[place].items()
    line, cell = next(pair for pair in cells if _WITH_UNIT.fullmatch(pair[1].strip()))
    return InputError(
        f"{table.where(line, place)}: {cell!r} is not a plain number. "
        f"Save the column without units, or {alternative}."
    )


def looks_like_identifier(table: Table, place: int, kind: Kind) -> bool:
    """Whether the column seems to name the rows rather than describe them."""
    name, cells = table.names[place], table.columns[place]
    if kind == "numbers" and _has_fractions(table, place):
        return False
    is_gap = cells.isna().to_numpy()
    if place in table.written or kind == "numbers":
        values = _numbers(table, place)
        is_gap = np.isnan(values)
        if len(values) > FEW_VALUES and np.isfinite(values).all() and (np.diff(values) == 1).all():
            return True
    if name.startswith("Unnamed: "):
        return True
    half = np.count_nonzero(~is_gap) / 2
    if _ID_NAME.fullmatch(name):
        return cells.nunique() > min(FEW_VALUES, half)
    return kind != "numbers" and cells.nunique() > min(max(FEW_VALUES, half), MAX_CATEGORIES)


def _matching(words: Counter[str], pattern: re.Pattern[str]) -> int:
    return sum(count for word, count in words.items() if pattern.fullmatch(word.strip()))


def _numbers(table: Table, place: int) -> np.ndarray:
    cells = table.columns[place]
    if place in table.written:
        return to_numbers(cells, ".")
    return cells.to_numpy(np.float64, na_value=np.nan)


def _has_fractions(table: Table, place: int) -> bool:
    if place in table.written:
        return bool(_FRACTION.search(" ".join(table.columns[place].tolist())))
    values = _numbers(table, place)
    return bool((values[np.isfinite(values)] % 1).any())
