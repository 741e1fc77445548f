"""Users' text: compared as it looks, and never run by the programs that open our files."""

import math
import re
import unicodedata

_NUMBER = re.compile(r"[+-][\d.,'’ \u00a0\u202f]+([eE][+-]?\d+)?|--")
# Padding, soft hyphens, zero-width spaces, direction marks and terminal colours.
_UNSEEN = re.compile(r"[\x00\xad\u200b\u200e\u200f\u2060\ufeff]|\x1b\[[\d;]*m")


def as_text(cell: str) -> str:
    """`cell`, behind an apostrophe if a spreadsheet would take it for a formula.

    Signed numbers and a lone sign compute nothing, and stay as they are.
    """
    content = cell.strip()
    if len(content) > 1 and content[0] in "=+-@" and not _NUMBER.fullmatch(content):
        return "'" + cell
    return cell


def from_text(cell: str) -> str:
    """The inverse of `as_text`."""
    return cell[1:] if cell.startswith("'") and as_text(cell[1:]) == cell else cell


def tidied(text: str) -> str:
    """`text` without differences that do not show: spacing, unseen marks, how accents are held."""
    return " ".join(unicodedata.normalize("NFC", _UNSEEN.sub("", from_text(text))).split())


def name_key(name: str) -> str:
    """What all spellings of a column's name share."""
    return tidied(name).casefold()


def figure(value: float) -> str:
    """Four significant digits or so, with no exponent unless the number is extreme."""
    if value and not 1e-4 <= abs(value) < 1e9:
        return f"{value:.2e}"
    return f"{value:,.{max(3 - math.floor(math.log10(abs(value) or 1)), 0)}f}"


def counted(count: int, noun: str) -> str:
    """The count and its noun, as in "1 task" or "1,200 tasks"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
