"""The code of a user's own network. A release names it, but holds no path of the user's."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from flowdro.base.files import digest, write_text
from flowdro.base.imports import source_file
from flowdro.base.places import cache_dir


def described(spec: str | None, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The `own_model` of preprocessing.json. A network that was given as an object has no spec."""
    code = source_file(spec) if spec else None
    if spec is None or code is None:
        return {"spec": None, "arguments": dict(arguments), "sha256": None}
    home, _, name = spec.rpartition(":")
    public = f"{code.name}:{name}" if home.endswith(".py") else spec
    return {"spec": public, "arguments": dict(arguments), "sha256": digest(code)}


def remember(spec: str | None) -> None:
    """Note in the user's cache where this code lies, so that `found` finds it on this machine."""
    code = source_file(spec) if spec else None
    if code is not None:
        write_text(_note(digest(code)), str(code.resolve()))


def found(own: Mapping[str, Any]) -> str | None:
    """A spec of the very code that was trained: in the current folder, or where it was."""
    if own["spec"] is None:
        return None
    specs, note = [own["spec"]], _note(own["sha256"])
    if note.is_file():
        specs.append(f"{note.read_text(encoding='utf-8')}:{own['spec'].rpartition(':')[2]}")
    for spec in specs:
        code = source_file(spec)
        if code is not None and digest(code) == own["sha256"]:
            return spec
    return None


def _note(sha256: str) -> Path:
    return cache_dir() / "code" / f"{Path(sha256).name}.txt"
