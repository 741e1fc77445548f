"""Keeps users' text from being run by the programs that open our files."""

import re

_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")


def as_text(cell: str) -> str:
    """`cell`, behind an apostrophe if a spreadsheet would take it for a formula.

    Signed numbers and a lone sign compute nothing, and stay as they are.
    """
    content = cell.strip()
    if len(content) > 1 and content[0] in "=+-@" and not _NUMBER.fullmatch(content):
        return "'" + cell
    return cell
