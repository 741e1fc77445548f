"""The files of a finished run, with a checksum of each, by which damage to them is found."""

from collections.abc import Iterable
from fnmatch import fnmatch
from pathlib import Path

from flowdro.base.files import digest

# What a run keeps of its way to the results. Everything else is made from these.
INTERMEDIATE = ("checkpoints/*", "outcomes/*", "curves.csv")

# Files with no checksum are judged by their ends: those of migrated runs, and the page, which
# `flowdro report` writes anew.
_ENDINGS = {".csv": b"\n", ".yaml": b"\n", ".png": b"IEND\xaeB`\x82", ".html": b"</html>"}

Inventory = dict[str, str | None]


def take(folder: Path, members: Iterable[str]) -> Inventory:
    """The checksum of each visible file among the `members` of a folder, by its relative path."""
    paths = (path for name in members for path in [folder / name, *folder.glob(f"{name}/**/[!.]*")])
    return {
        path.relative_to(folder).as_posix(): None if path.suffix == ".html" else digest(path)[:16]
        for path in sorted(filter(Path.is_file, paths))
    }


def matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatch(name, pattern) for pattern in patterns)


def is_whole(path: Path, checksum: str | None) -> bool:
    if not path.is_file():
        return False
    if checksum is not None:
        return digest(path).startswith(checksum)
    return path.suffix not in _ENDINGS or path.read_bytes().endswith(_ENDINGS[path.suffix])
