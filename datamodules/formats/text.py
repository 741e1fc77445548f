"""The text of a data file, gzipped or not."""

import gzip
from pathlib import Path
from typing import NamedTuple

from bs4.dammit import UnicodeDammit

from flowdro.base.errors import InputError
from flowdro.datamodules.core.limits import MAX_TEXT_BYTES


class Text(NamedTuple):
    """A file's characters, their encoding, and whether a byte-order mark stood before them."""

    content: str
    encoding: str
    has_mark: bool


def read_text(path: Path, encoding: str | None = None) -> Text:
    """Without an `encoding`: that of a byte-order mark, or else UTF-8, or else Windows-1252."""
    with path.open("rb") as file:
        is_gzip = file.read(2) == b"\x1f\x8b"
    with gzip.open(path) if is_gzip else path.open("rb") as unpacked:
        data = unpacked.read(MAX_TEXT_BYTES + 1)
    if len(data) > MAX_TEXT_BYTES:
        raise InputError(f"{path} holds over 1 GiB of text. Save it as Parquet, or give a part.")
    if not data:
        raise InputError(f"{path} is empty. Give a table with a header.")
    if encoding is None:
        found = UnicodeDammit(data, user_encodings=["utf-8", "windows-1252", "latin-1"])
        has_mark = found.detector.sniffed_encoding is not None
        return Text(found.unicode_markup or "", found.original_encoding or "utf-8", has_mark)
    try:
        content = data.decode(encoding)
    except UnicodeError as error:
        raise InputError(
            f"{path} is not {encoding} text ({error}). Set --loader.encoding."
        ) from error
    return Text(content.removeprefix("\ufeff"), encoding, content.startswith("\ufeff"))
