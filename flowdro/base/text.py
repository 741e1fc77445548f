"""Users' text: compared as it looks, and never run by the programs that open our files."""

import re
import unicodedata

_NUMBER = re.compile(r"[+-][\d.,'’ \u00a0\u202f]+([eE][+-]?\d+)?|--")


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
    """`text` without differences that do not show: in spacing, and in how accents are stored."""
    return " ".join(unicodedata.normalize("NFC", from_text(text)).split())
